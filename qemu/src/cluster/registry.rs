//! A real container registry on a cluster's workstation, with busybox in it.

use std::fs;

use serde_json::json;

use super::{Cluster, preload};
use crate::{BUSYBOX, Certificate, Process, Run, debian, files, wait_for_some};

/// The user `me`, with the password `hunter2`.
const LOGIN: &str = "me:$2b$04$rQTYLMDPLEoSjCmxpj7i2eQ1iLpd7th4eNDgJuscbFnxuylPkUxH6\n";

/// It serves `library/busybox:1` over TLS, to anyone on port 443 and with a login on another.
pub struct Registry {
    /// The authority that has signed its certificate. No node trusts it at first.
    pub authority: Certificate,
    /// The port that asks for the user `me` and the password `hunter2`.
    pub private_port: u16,
    open: Process,
    _private: Process,
}

impl Registry {
    /// Starts it, with a certificate for [`Cluster::HOST`] and for `names`.
    pub fn start(cluster: &Cluster, names: &[&str]) -> Self {
        let network = cluster.network();
        let dir = network.fresh_path("registry");
        files::write(dir.join("logins"), LOGIN);
        let authority = Certificate::authority(&dir.join("ca"));
        let names = String::from_iter(names.iter().map(|name| format!(",DNS:{name}")));
        let names = format!("IP:{}{names}", Cluster::HOST);
        let pair = authority.issue_server(&dir.join("server"), &names);
        let program =
            debian::unpacked("bookworm", "docker-registry").join("usr/bin/docker-registry");
        let serve = |port: u16, auth| {
            let config = json!({
                "version": 0.1,
                "storage": {"filesystem": {"rootdirectory": dir}},
                "http": {"addr": format!(":{port}"), "tls": {"certificate": pair.cert, "key": pair.key}},
                "auth": auth,
            });
            let path = network.fresh_path("registry-config");
            fs::write(&path, config.to_string()).expect("the sandbox can be written");
            let mut server = network.spawn(network.command(&program).arg("serve").arg(path));
            let port = wait_for_some("the registry's port", || {
                server.assert_running();
                let log = server.stderr();
                let (address, _) = log.split_once("listening on ")?.1.split_once(',')?;
                address.rsplit(':').next()?.parse().ok()
            });
            (server, port)
        };
        // The README's mirror has no port.
        let (open, _) = serve(443, json!({}));
        let login = json!({"htpasswd": {"realm": "lab", "path": dir.join("logins")}});
        let (private, private_port) = serve(0, login);

        // Docker takes any certificate from its own loopback.
        let push = r#"docker load -i "$0"; docker tag "$1" "$2"; docker push "$2""#;
        let mut shell = cluster.command("sh");
        shell.args(["-ec", push]).arg(preload::busybox());
        shell
            .args([BUSYBOX, "127.0.0.1:443/library/busybox:1"])
            .run()
            .ok();
        Self {
            authority,
            private_port,
            open,
            _private: private,
        }
    }

    /// The access log of port 443: a line for each request, which starts with the client's address.
    pub fn requests(&self) -> String {
        self.open.stdout()
    }
}
