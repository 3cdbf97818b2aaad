//! Talking to a control plane as its administrator.

use std::process::Command;

use serde_json::{Value, json};

use crate::{ControlPlane, Output, Run, program, wait_for};

impl ControlPlane {
    /// A `kubectl` command, inside the sandbox, with the administrator's kubeconfig.
    pub fn kubectl_command(&self) -> Command {
        let mut command = self.command(program("kubectl"));
        command.env("KUBECONFIG", self.kubeconfig());
        command.env("KUBECACHEDIR", self.dir().join("kubectl-cache"));
        command
    }

    /// Runs `kubectl`, which may fail.
    pub fn kubectl(&self, args: &[&str]) -> Output {
        self.kubectl_command().args(args).run()
    }

    /// Runs `helm`, which may fail.
    pub fn helm(&self, args: &[&str]) -> Output {
        let mut command = self.command(crate::helm());
        command.env("KUBECONFIG", self.kubeconfig());
        command.env("HOME", self.dir()).args(args).run()
    }

    /// Runs `kubeadm`, which may fail.
    pub fn kubeadm(&self, args: &[&str]) -> Output {
        let mut command = self.command(program("kubeadm"));
        command
            .env("KUBECONFIG", self.kubeconfig())
            .args(args)
            .run()
    }

    /// Runs `kubectl apply` on YAML or JSON text, which may be refused.
    pub fn try_apply(&self, manifests: &str) -> Output {
        let mut command = self.kubectl_command();
        command
            .args(["apply", "-f", "-"])
            .run_with(manifests.as_bytes())
    }

    /// Runs `kubectl apply` on YAML or JSON text.
    #[track_caller]
    pub fn apply(&self, manifests: &str) {
        self.try_apply(manifests).ok();
    }

    /// The result of `kubectl get ARGS -o json`.
    #[track_caller]
    pub fn get(&self, args: &[&str]) -> Value {
        let output = self.kubectl(&[&["get", "-o", "json"], args].concat());
        assert!(output.success(), "{output}");
        output.json()
    }

    /// One request, at a tenth of kubectl's cost. A `PATCH` is a JSON merge patch.
    ///
    /// Returns the status, 0 if there was no answer, and the body, as a string if it isn't JSON.
    pub fn request(&self, method: &str, path: &str, body: Option<&Value>) -> (u16, Value) {
        let mut curl = self.curl(path);
        curl.arg("--cert")
            .arg(&self.admin.cert)
            .arg("--key")
            .arg(&self.admin.key);
        curl.args(["-X", method]);
        if body.is_some() {
            let kind = if method == "PATCH" {
                "merge-patch+json"
            } else {
                "json"
            };
            let header = format!("Content-Type: application/{kind}");
            curl.args(["-H", &header, "--data-binary", "@-"]);
        }
        answer(&curl.run_with(body.map(Value::to_string).unwrap_or_default().as_bytes()))
    }

    /// The object or list at an API path, if the server gives one. Cheap enough to poll.
    pub fn fetch(&self, path: &str) -> Option<Value> {
        let (status, body) = self.request("GET", path, None);
        (status == 200).then_some(body)
    }

    /// Whether a kubelet has reported this Node `Ready`.
    pub fn node_is_ready(&self, name: &str) -> bool {
        let node = self
            .fetch(&format!("/api/v1/nodes/{name}"))
            .unwrap_or_default();
        let mut conditions = node["status"]["conditions"]
            .as_array()
            .into_iter()
            .flatten();
        conditions.any(|condition| condition["type"] == "Ready" && condition["status"] == "True")
    }

    /// Creates an object in the collection at `path`, and returns it.
    #[track_caller]
    pub fn create(&self, path: &str, object: &Value) -> Value {
        let (status, body) = self.request("POST", path, Some(object));
        assert_eq!(status, 201, "POST {path}: {body}");
        body
    }

    /// Makes a bootstrap token in `group`, and waits until the server accepts it.
    ///
    /// Its Secret is `kube-system/bootstrap-token-ID`, where ID is the part before the dot.
    pub fn bootstrap_token(&self, group: &str) -> String {
        let word = |length| {
            (0..length)
                .map(|_| fastrand::lowercase())
                .collect::<String>()
        };
        let id = word(6);
        let secret = word(16);
        let object = json!({
            "metadata": {"name": format!("bootstrap-token-{id}")},
            "type": "bootstrap.kubernetes.io/token",
            "stringData": {
                "token-id": id, "token-secret": secret,
                "usage-bootstrap-authentication": "true", "auth-extra-groups": group,
            },
        });
        self.create("/api/v1/namespaces/kube-system/secrets", &object);
        let token = format!("{id}.{secret}");
        wait_for("the server to accept a new token", || {
            answer(&self.curl("/api").args(["--oauth2-bearer", &token]).run()).0 == 200
        });
        token
    }

    fn curl(&self, path: &str) -> Command {
        let mut curl = self.command("curl");
        curl.args(["-q", "-gs", "--max-time", "60", "-w", "\n%{http_code}"]);
        curl.arg("--cacert")
            .arg(self.ca_file())
            .arg(self.url() + path);
        curl
    }
}

fn answer(output: &Output) -> (u16, Value) {
    let (body, status) = output.stdout.rsplit_once('\n').unwrap_or_default();
    let body = serde_json::from_str(body).unwrap_or_else(|_| body.into());
    (status.parse().unwrap_or(0), body)
}
