//! What these tests share: an installed cluster, its callers and its objects.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use lab::{Certificate, ControlPlane, Output, Process, Run, wait_for};
use serde_json::{Value, json};

pub const UNITS: &str = "/apis/core.systemd.warmmetal.tech/v1/units";
pub const REPORTS: &str = "/apis/bootunit.dev/v1alpha1/unitreports";
pub const NODES: &str = "/api/v1/nodes";
pub const SECRETS: &str = "/api/v1/namespaces/bootunit-system/secrets";
pub const TOKENS: &str = "/api/v1/namespaces/kube-system/secrets";
pub const GROUP: &str = "system:bootstrappers:bootunit";

/// The shared control plane, installed, and the directory with its node config.
///
/// Tests keep out of each other's way by their objects' names, and by selectors.
pub fn installed() -> (&'static ControlPlane, &'static Path) {
    static CONFIG: OnceLock<PathBuf> = OnceLock::new();
    let plane = ControlPlane::shared();
    (plane, CONFIG.get_or_init(|| plane.install()))
}

pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

pub fn read(path: impl AsRef<Path>) -> String {
    fs::read_to_string(&path).unwrap_or_else(|e| panic!("{}: {e}", path.as_ref().display()))
}

pub fn admin_command(plane: &ControlPlane, args: &[&str]) -> Command {
    let mut command = plane.bootunit();
    command.env("KUBECONFIG", plane.kubeconfig()).args(args);
    command
}

/// Runs bootunit as the cluster's administrator.
pub fn admin(plane: &ControlPlane, args: &[&str]) -> Output {
    admin_command(plane, args).run()
}

/// Asserts the exit status, and that the output has each of `words`.
#[track_caller]
pub fn says(output: &Output, status: i32, words: &[&str]) {
    assert_eq!(output.status, status, "{output}");
    let text = format!("{}{}", output.stdout, output.stderr);
    for word in words {
        assert!(text.contains(word), "no {word:?} in {output}");
    }
}

pub fn unit(name: &str, spec: Value) -> Value {
    json!({
        "apiVersion": "core.systemd.warmmetal.tech/v1", "kind": "Unit",
        "metadata": {"name": name}, "spec": spec,
    })
}

/// A spec that lays `/etc/TEAM` on the nodes labelled `team=TEAM`.
pub fn team_spec(team: &str, content: &str) -> Value {
    json!({
        "files": [{"path": format!("/etc/{team}"), "content": content}],
        "nodeLabelSelector": {"matchLabels": {"team": team}},
    })
}

pub fn add_node(plane: &ControlPlane, name: &str, team: &str) -> Value {
    let metadata = json!({"name": name, "labels": {"team": team}});
    plane.create(NODES, &json!({"metadata": metadata}))
}

#[track_caller]
pub fn patch(plane: &ControlPlane, path: &str, change: Value) -> Value {
    let (status, body) = plane.request("PATCH", path, Some(&change));
    assert_eq!(status, 200, "{body}");
    body
}

pub fn report(name: &str, units: Value) -> Value {
    json!({
        "apiVersion": "bootunit.dev/v1alpha1", "kind": "UnitReport", "metadata": {"name": name},
        "status": {"node": name.split(".user-").next(), "bootId": "b", "version": "0", "units": units},
    })
}

pub fn job(name: &str) -> Value {
    json!({
        "apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name},
        "spec": {"suspend": true, "template": {
            "metadata": {"labels": {"app": name}},
            "spec": {
                "restartPolicy": "Never",
                "containers": [{"name": "main", "image": "example.invalid/setup", "args": ["run"]}],
            },
        }},
    })
}

/// A command for the node `name`, whose `/` is `root`.
pub fn node_command(plane: &ControlPlane, config: &Path, root: &Path, name: &str) -> Command {
    fs::create_dir_all(root).unwrap();
    let mut command = plane.bootunit();
    command.arg("--root").arg(root);
    command.arg("--config").arg(config.join("config.yaml"));
    command.args(["--node-name", name, "--deadline", "60s"]);
    command
}

pub fn watch(plane: &ControlPlane, config: &Path, root: &Path, name: &str) -> Process {
    plane.spawn(node_command(plane, config, root, name).arg("watch"))
}

/// One of a node's two credentials.
pub enum Caller {
    Token(String),
    Node(Certificate),
}

impl Caller {
    /// The token that `install` wrote to `config`.
    pub fn token(config: &Path) -> Self {
        Self::Token(read(config.join("token")).trim().to_owned())
    }

    /// One request, as [`ControlPlane::request`] makes it.
    pub fn send(&self, plane: &ControlPlane, method: &str, path: &str, body: &Value) -> Answer {
        let mut curl = plane.command("curl");
        curl.args(["-q", "-gs", "-w", "\n%{http_code}", "-X", method]);
        curl.arg("--cacert").arg(plane.ca_file());
        match self {
            Self::Token(token) => curl.args(["--oauth2-bearer", token]),
            Self::Node(own) => curl.arg("--cert").arg(&own.cert).arg("--key").arg(&own.key),
        };
        if !body.is_null() {
            let kind = match method {
                "PATCH" => "Content-Type: application/merge-patch+json",
                _ => "Content-Type: application/json",
            };
            curl.args(["-H", kind, "--data-binary", &body.to_string()]);
        }
        let text = curl.arg(plane.url() + path).run().ok();
        let (reply, status) = text.rsplit_once('\n').unwrap();
        let who = match self {
            Self::Token(_) => "the token",
            Self::Node(_) => "the certificate",
        };
        Answer {
            status: status.parse().unwrap(),
            story: format!("{method} {path} with {who} gave {status}: {reply}\nsent: {body}"),
            reply: reply.to_owned(),
        }
    }

    pub fn get(&self, plane: &ControlPlane, path: &str) -> Answer {
        self.send(plane, "GET", path, &Value::Null)
    }

    pub fn delete(&self, plane: &ControlPlane, path: &str) -> Answer {
        self.send(plane, "DELETE", path, &Value::Null)
    }

    /// Waits until the server's caches let this caller read `path`.
    pub fn await_access(&self, plane: &ControlPlane, path: &str) {
        wait_for(path, || self.get(plane, path).status == 200);
    }
}

pub struct Answer {
    pub status: u16,
    reply: String,
    story: String,
}

impl Answer {
    #[track_caller]
    pub fn passes(&self) {
        assert!((200..300).contains(&self.status), "{}", self.story);
    }

    /// Refused by RBAC, or by NodeRestriction.
    #[track_caller]
    pub fn is_forbidden(&self) {
        assert_eq!(self.status, 403, "{}", self.story);
    }

    /// Refused by one of our policies, for this reason.
    #[track_caller]
    pub fn is_denied(&self, reason: &str) {
        assert_eq!(self.status, 422, "{}", self.story);
        assert!(self.reply.contains(reason), "{}", self.story);
    }
}
