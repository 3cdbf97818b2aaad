//! A real kubelet and containerd for a guest.

use std::path::PathBuf;

use serde_json::json;

use super::base;
use super::{Arch, Image};
use crate::script::sh;
use crate::{ControlPlane, cache, program};

/// The one container image that guests have: a static busybox, whose default is to sleep.
pub const BUSYBOX: &str = "lab.invalid/busybox:1";

const PROGRAMS: [&str; 4] = ["kubelet", "kubectl", "etcd", "kube-apiserver"];

const DISK: &str = r#"mkdir -p disk/bin image/layer/bin; debian=$1; name=$2; shift 2
    cp "$@" "$debian"/usr/bin/{containerd,containerd-shim-runc-v2,ctr} "$debian/usr/sbin/runc" disk/bin
    cd image; cp "$debian/bin/busybox" layer/bin
    for applet in sh sleep mount cat; do ln -s busybox layer/bin/$applet; done
    tar -C layer -cf layer.tar .
    printf '{"architecture": "amd64", "os": "linux", "config": {"Cmd": ["/bin/sleep", "inf"]},
        "rootfs": {"type": "layers", "diff_ids": ["sha256:%.64s"]}}' "$(sha256sum layer.tar)" >config.json
    printf '[{"Config": "config.json", "RepoTags": ["%s"], "Layers": ["layer.tar"]}]' "$name" >manifest.json
    tar -cf ../disk/busybox.tar manifest.json config.json layer.tar
    cd ..; mkfs.erofs --all-root programs.erofs disk; rm -r disk image"#;

/// The disk for `/opt/kubernetes`. In the initrd, these would triple the time of each boot.
pub(super) fn programs_disk() -> PathBuf {
    let [a, b, c, d] = PROGRAMS.map(program);
    let dir = cache::cached(
        "programs",
        &format!("{:?} {DISK}", [&a, &b, &c, &d]),
        |dir| {
            let debian = base::unpacked(Arch::X86_64, "containerd busybox-static");
            sh(dir, DISK, &[&debian, &BUSYBOX, &a, &b, &c, &d]);
        },
    );
    dir.join("programs.erofs")
}

impl Image {
    /// Adds containerd, not enabled, and Kubernetes' programs in `/opt/kubernetes/bin`.
    pub fn container_runtime(mut self) -> Self {
        self.runtime = true;
        self.layer("runtime").enable("opt-kubernetes.mount")
    }

    /// Adds containerd, and a kubelet that joins `plane` by TLS bootstrapping, as kubeadm's does.
    ///
    /// The control plane needs its controllers, to sign kubelet's certificate.
    pub fn real_kubelet(self, plane: &ControlPlane) -> Self {
        let group = "system:bootstrappers:kubelet";
        let approval = "system:certificates.k8s.io:certificatesigningrequests:nodeclient";
        for role in ["system:node-bootstrapper", approval] {
            let binding = json!({
                "metadata": {"generateName": "lab-"},
                "roleRef": {"kind": "ClusterRole", "name": role},
                "subjects": [{"kind": "Group", "name": group}],
            });
            plane.create(
                "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings",
                &binding,
            );
        }
        let token = plane.bootstrap_token(group);
        let kubeconfig = plane.ca().token_kubeconfig(&plane.guest_url(), &token);
        self.container_runtime()
            .layer("kubelet")
            .file("/etc/kubernetes/bootstrap-kubelet.conf", kubeconfig)
            .enable("containerd.service")
            .enable("kubelet.service")
    }
}
