//! What `minikube start` does to a guest that has booted, in its order.

use std::ops::Deref;
use std::path::Path;

use serde_json::{Value, json};

use super::{BUSYBOX, Iso, Vm};
use crate::control_plane::{ETCD_FLAGS, api_flags};
use crate::{ControlPlane, Shell, files};

const PORT: u16 = 8443;
const CERTS: &str = "/var/lib/minikube/certs";
const CLIENT: &str = "/var/lib/kubelet/pki/kubelet-client-current.pem";

/// A one-node cluster, whose kubelet runs etcd and the API server as static Pods.
pub struct Minikube {
    pub vm: Vm,
    /// Reaches the guest's API server through a forwarded port.
    pub plane: ControlPlane,
}

impl Minikube {
    /// A guest that is still off. The ISO needs [`super::Image::container_runtime`].
    pub fn new(iso: Iso) -> Self {
        let plane = ControlPlane::unstarted(PORT);
        let mut vm = Vm::new(iso, &plane);
        vm.forward(PORT);
        Self { vm, plane }
    }

    /// Sets the hostname, starts the runtime, writes kubelet's unit, and starts kubelet.
    pub fn provision(&self, profile: &str) {
        self.sh(&format!(
            "hostname {profile}; echo {profile} >/etc/hostname"
        ));
        self.sh("systemctl restart containerd");
        for name in ["ca.crt", "server.crt", "server.key"] {
            self.copy(&self.plane.dir().join(name), &format!("{CERTS}/{name}"));
        }
        // kubeadm's own bootstrap would need a controller manager, which this cluster lacks.
        if !self.exists(CLIENT) {
            self.write(CLIENT, self.plane.node_certificate(profile).pem());
        }
        let unit = "usr/lib/systemd/system/kubelet.service";
        self.copy(&files::layer("kubelet").join(unit), &format!("/{unit}"));
        self.sh("echo 127.0.0.1 control-plane.minikube.internal >>/etc/hosts");
        self.sh("systemctl daemon-reload; systemctl start kubelet");
        self.kubeadm_init();
    }

    /// Waits until the static Pods serve the API.
    pub fn wait_for_api(&self) {
        self.wait_for("kubelet to start the API server", || self.plane.is_ready());
    }

    fn kubeadm_init(&self) {
        self.sh("systemctl stop kubelet");
        let server = format!("https://control-plane.minikube.internal:{PORT}");
        let user = format!("client-certificate: {CLIENT}\n    client-key: {CLIENT}");
        let kubeconfig = self.plane.ca().kubeconfig_for(&server, Some(&user));
        self.write("/etc/kubernetes/kubelet.conf", kubeconfig);
        let data = "--data-dir=/var/lib/minikube/etcd";
        let etcd = ETCD_FLAGS
            .into_iter()
            .chain([data])
            .map(String::from)
            .collect();
        for (name, flags) in [("etcd", etcd), ("kube-apiserver", api_flags(CERTS, PORT))] {
            let manifest = format!("/etc/kubernetes/manifests/{name}.yaml");
            self.write(&manifest, static_pod(name, flags).to_string());
        }
        self.sh("systemctl start kubelet");
    }

    fn copy(&self, from: &Path, to: &str) {
        self.write(to, files::read(from));
    }
}

impl Deref for Minikube {
    type Target = Vm;

    fn deref(&self) -> &Vm {
        &self.vm
    }
}

/// A Pod in busybox's image that runs a program of the guest's, with the guest's libraries.
fn static_pod(program: &str, flags: Vec<String>) -> Value {
    let mounts = [
        ("programs", "/opt/kubernetes"),
        ("lib", "/lib"),
        ("lib64", "/lib64"),
        ("state", "/var/lib/minikube"),
    ];
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": program, "namespace": "kube-system"},
        "spec": {
            "hostNetwork": true,
            "containers": [{
                "name": program,
                "image": BUSYBOX,
                "imagePullPolicy": "Never",
                "command": [format!("/opt/kubernetes/bin/{program}")],
                "args": flags,
                "volumeMounts": mounts.map(|(name, path)| json!({"name": name, "mountPath": path})),
            }],
            "volumes": mounts.map(|(name, path)| json!({"name": name, "hostPath": {"path": path}})),
        },
    })
}
