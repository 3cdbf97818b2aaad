//! A real etcd and kube-apiserver, on the loopback of a sandbox.

use std::ops::Deref;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use serde_json::json;

use crate::{Certificate, Output, Process, Run, Sandbox, files, program, wait_within};

/// The names in the server's certificate. A QEMU guest finds the host's loopback at 10.0.2.2.
pub(crate) const SERVER_NAMES: &str =
    "IP:127.0.0.1,IP:10.0.2.2,DNS:localhost,DNS:control-plane.minikube.internal";

/// A control plane. It dereferences to its [`Sandbox`], the only place where it can be reached.
pub struct ControlPlane {
    servers: Mutex<Servers>,
    ca: Certificate,
    pub(crate) admin: Certificate,
    // Last, so that it outlives the servers.
    sandbox: Sandbox,
}

struct Servers {
    port: u16,
    flags: Vec<String>,
    is_oldest: bool,
    api: Option<Process>,
    others: Vec<Process>,
}

impl ControlPlane {
    /// The control plane that this process's tests share. They must not stop it.
    pub fn shared() -> &'static Self {
        static SHARED: OnceLock<ControlPlane> = OnceLock::new();
        SHARED.get_or_init(Self::start)
    }

    /// A new control plane, ready, with `cluster-info` published.
    pub fn start() -> Self {
        Self::start_with(&[])
    }

    /// [`Self::start`], with more flags for the API server.
    pub fn start_with(flags: &[String]) -> Self {
        let plane = Self::unstarted(6443);
        plane.servers().flags = flags.to_vec();
        plane.start_servers();
        plane.publish_cluster_info();
        plane
    }

    /// [`Self::start`], with the API server of the oldest Kubernetes that bootunit supports.
    pub fn start_oldest() -> Self {
        let plane = Self::unstarted(6443);
        plane.servers().is_oldest = true;
        plane.start_servers();
        plane
    }

    /// Starts an [`Self::unstarted`] control plane with another's keys, and with no scheduler.
    pub(crate) fn start_with_keys(&self, ca: &Certificate, server: &Certificate) {
        for (stem, pair) in [("ca", ca), ("server", server)] {
            let stem = self.dir().join(stem);
            files::write(stem.with_extension("crt"), files::read(&pair.cert));
            files::write(stem.with_extension("key"), files::read(&pair.key));
        }
        ca.issue_client(&self.dir().join("admin"), "admin", &["system:masters"]);
        self.start_servers();
        self.start_controller("kube-controller-manager");
    }

    pub(crate) fn is_started(&self) -> bool {
        !self.servers().others.is_empty()
    }

    fn start_servers(&self) {
        let mut etcd = self.command(program("etcd"));
        etcd.args(ETCD_FLAGS)
            .arg("--data-dir")
            .arg(self.dir().join("etcd"));
        self.servers().others.push(self.spawn(&mut etcd));
        self.resume();
    }

    /// The sandbox, keys and kubeconfig, for servers that a guest will run.
    pub(crate) fn unstarted(port: u16) -> Self {
        let sandbox = Sandbox::new();
        let dir = sandbox.dir();
        let ca = Certificate::authority(&dir.join("ca"));
        ca.issue_server(&dir.join("server"), SERVER_NAMES);
        let plane = Self {
            admin: ca.issue_client(&dir.join("admin"), "admin", &["system:masters"]),
            servers: Mutex::new(Servers {
                port,
                flags: Vec::new(),
                is_oldest: false,
                api: None,
                others: Vec::new(),
            }),
            ca,
            sandbox,
        };
        plane.write_kubeconfig();
        plane
    }

    /// Adds a scheduler and a controller manager: Jobs make Pods, and owners collect garbage.
    pub fn with_controllers(self) -> Self {
        self.start_controller("kube-scheduler");
        self.start_controller("kube-controller-manager");
        self
    }

    fn start_controller(&self, name: &str) {
        let kubeconfig = format!("--kubeconfig={}", self.kubeconfig().display());
        let mut command = self.command(program(name));
        command.args([&kubeconfig, "--leader-elect=false", "--secure-port=0"]);
        if name == "kube-controller-manager" {
            command
                .arg("--cluster-signing-cert-file")
                .arg(&self.ca.cert);
            command.arg("--cluster-signing-key-file").arg(&self.ca.key);
            // An emulated node that reboots is silent for minutes.
            command.arg("--node-monitor-grace-period=30m");
        }
        self.servers().others.push(self.spawn(&mut command));
    }

    /// Kills the API server. etcd keeps its objects.
    pub fn stop(&self) {
        self.servers().api = None;
    }

    /// Starts the API server again on the same port, stopping it first if need be.
    pub fn resume(&self) {
        self.resume_on(self.port());
    }

    /// Starts the API server again on `port`, and rewrites [`Self::kubeconfig`] to match.
    pub fn resume_on(&self, port: u16) {
        self.stop();
        self.servers().port = port;
        self.write_kubeconfig();
        let is_oldest = self.servers().is_oldest;
        let mut command = self.command(if is_oldest {
            crate::programs::oldest_api_server()
        } else {
            program("kube-apiserver")
        });
        command.args(api_flags(&self.dir().to_string_lossy(), port));
        command.args(&self.servers().flags);
        let mut api = self.spawn(command.arg("--bind-address=127.0.0.1"));
        wait_within(
            Duration::from_secs(300),
            "the API server to be ready",
            || {
                api.assert_running();
                self.servers()
                    .others
                    .iter_mut()
                    .for_each(Process::assert_running);
                self.is_ready().then_some(())
            },
        );
        self.servers().api = Some(api);
    }

    pub(crate) fn is_ready(&self) -> bool {
        // The default namespace is made a moment after the server says that it is ready.
        let paths = [
            "/readyz",
            "/api/v1/namespaces/default",
            "/api/v1/namespaces/kube-public",
        ];
        paths
            .iter()
            .all(|path| self.request("GET", path, None).0 == 200)
    }

    pub fn port(&self) -> u16 {
        self.servers().port
    }

    /// The server's address inside the sandbox.
    pub fn url(&self) -> String {
        format!("https://127.0.0.1:{}", self.port())
    }

    /// The server's address as a QEMU guest sees it.
    pub fn guest_url(&self) -> String {
        format!("https://10.0.2.2:{}", self.port())
    }

    /// The cluster's authority.
    pub fn ca(&self) -> &Certificate {
        &self.ca
    }

    /// The path of the authority's certificate.
    pub fn ca_file(&self) -> PathBuf {
        self.ca.cert.clone()
    }

    /// The path of an administrator's kubeconfig, which needs no other file.
    pub fn kubeconfig(&self) -> PathBuf {
        self.dir().join("admin.conf")
    }

    /// A client certificate that the server accepts.
    pub fn client_certificate(&self, user: &str, groups: &[&str]) -> Certificate {
        self.ca
            .issue_client(&self.fresh_path("client"), user, groups)
    }

    /// The certificate that kubelet has on the node `name`.
    pub fn node_certificate(&self, name: &str) -> Certificate {
        self.client_certificate(&format!("system:node:{name}"), &["system:nodes"])
    }

    /// A command for the bootunit under test, inside the sandbox, with no kubeconfig.
    pub fn bootunit(&self) -> Command {
        let mut command = self.command(crate::binary());
        command.env_remove("KUBECONFIG");
        command
    }

    /// Runs one of bootunit's workstation commands, with the administrator's kubeconfig.
    pub fn as_admin(&self, args: &[&str]) -> Output {
        let mut command = self.bootunit();
        command
            .env("KUBECONFIG", self.kubeconfig())
            .current_dir(self.dir());
        command.args(args).run()
    }

    /// Runs `bootunit install`, and returns the directory with the node's config.
    pub fn install(&self) -> PathBuf {
        let out = self.fresh_path("node-config");
        self.as_admin(&["install", "--out", &out.to_string_lossy()])
            .ok();
        out
    }

    /// [`Self::install`] for `bake --node-config`, with the server's address as a guest sees it.
    pub fn install_for_guest(&self) -> String {
        let out = self.fresh_path("node-config");
        let config = out.join("config.yaml");
        let out = out.display().to_string();
        self.as_admin(&["install", "--out", &out, "--server", &self.guest_url()])
            .ok();
        files::write(&config, files::read(&config) + crate::EMULATED_DEADLINE);
        out
    }

    /// An administrator's kubeconfig for use in a guest.
    pub fn guest_kubeconfig(&self) -> String {
        self.ca.kubeconfig(&self.guest_url(), Some(&self.admin))
    }

    fn write_kubeconfig(&self) {
        files::write(
            self.kubeconfig(),
            self.ca.kubeconfig(&self.url(), Some(&self.admin)),
        );
    }

    /// Does what `kubeadm init` does for discovery.
    fn publish_cluster_info(&self) {
        let kubeconfig = self.ca.kubeconfig(&self.url(), None);
        let metadata = json!({"name": "cluster-info"});
        self.create(
            "/api/v1/namespaces/kube-public/configmaps",
            &json!({"metadata": metadata, "data": {"kubeconfig": kubeconfig}}),
        );
        let rbac = "/apis/rbac.authorization.k8s.io/v1/namespaces/kube-public";
        let rule = json!({
            "apiGroups": [""], "resources": ["configmaps"],
            "resourceNames": ["cluster-info"], "verbs": ["get"],
        });
        self.create(
            &format!("{rbac}/roles"),
            &json!({"metadata": metadata, "rules": [rule]}),
        );
        let binding = json!({
            "metadata": metadata,
            "roleRef": {"kind": "Role", "name": "cluster-info"},
            "subjects": [{"kind": "User", "name": "system:anonymous"}],
        });
        self.create(&format!("{rbac}/rolebindings"), &binding);
    }

    fn servers(&self) -> MutexGuard<'_, Servers> {
        self.servers.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Deref for ControlPlane {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.sandbox
    }
}

pub(crate) const ETCD_FLAGS: [&str; 5] = [
    "--listen-client-urls=http://127.0.0.1:2379",
    "--advertise-client-urls=http://127.0.0.1:2379",
    "--listen-peer-urls=http://127.0.0.1:2380",
    "--unsafe-no-fsync",
    "--log-level=warn",
];

/// The API server's flags, given the directory with `ca.crt`, `server.crt` and `server.key`.
pub(crate) fn api_flags(pki: &str, port: u16) -> Vec<String> {
    let flags = [
        "--etcd-servers=http://127.0.0.1:2379",
        &format!("--secure-port={port}"),
        // It refuses to advertise a loopback address, so it gets one from the documentation range.
        "--advertise-address=192.0.2.1",
        "--endpoint-reconciler-type=none",
        "--service-cluster-ip-range=10.96.0.0/16",
        "--authorization-mode=Node,RBAC",
        "--enable-bootstrap-token-auth",
        "--enable-admission-plugins=NodeRestriction",
        "--allow-privileged",
        &format!("--client-ca-file={pki}/ca.crt"),
        &format!("--tls-cert-file={pki}/server.crt"),
        &format!("--tls-private-key-file={pki}/server.key"),
        "--service-account-issuer=https://kubernetes.default.svc",
        &format!("--service-account-key-file={pki}/server.crt"),
        &format!("--service-account-signing-key-file={pki}/server.key"),
    ];
    flags.map(String::from).into()
}
