//! The workstation's commands find the cluster as `kubectl` does.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use lab::{ControlPlane, Output, Process, Run, wait_for};
use serde_json::{Value, json};

use crate::support::*;

/// Any workstation command would do; this one changes nothing and says that it got through.
fn reach(plane: &ControlPlane, variables: &[(&str, String)], args: &[&str]) -> Output {
    let mut command = plane.bootunit();
    command
        .env("HOME", plane.dir())
        .envs(variables.iter().cloned());
    command.args(["wait", "absent"]).args(args).run()
}

#[track_caller]
fn gets_through(output: &Output) {
    says(output, 1, &["there is no Unit absent"]);
}

fn save(path: &Path, config: &Value) -> String {
    lab::write(path, config.to_string());
    path.display().to_string()
}

fn context(name: &str, cluster: &str) -> Value {
    json!({"name": name, "context": {"cluster": cluster, "user": "me"}})
}

fn cluster(name: &str, server: &str, ca: &Path) -> Value {
    json!({"name": name, "cluster": {"server": server, "certificate-authority": ca}})
}

#[test]
fn a_kubeconfig_list_is_merged_and_the_first_file_wins() {
    let (plane, _) = installed();
    let dir = plane.fresh_path("list");
    let me = plane.client_certificate("me", &["system:masters"]);
    lab::write(dir.join("users/me.pem"), me.pem());
    let closed = "https://127.0.0.1:1";
    let first = json!({
        "current-context": "good",
        "contexts": [context("good", "lab"), context("bad", "closed")],
        "clusters": [cluster("lab", &plane.url(), &plane.ca_file())],
    });
    let second = json!({
        "current-context": "bad",
        "clusters": [cluster("lab", closed, &plane.ca_file()), cluster("closed", closed, &plane.ca_file())],
        "users": [{"name": "me", "user": {"client-certificate": "me.pem", "client-key": "me.pem"}}],
    });
    let first = save(&dir.join("first"), &first);
    let second = save(&dir.join("users/second"), &second);
    let list = [("KUBECONFIG", format!("{first}:{first}.missing::{second}"))];
    gets_through(&reach(plane, &list, &[]));
    says(
        &reach(plane, &list, &["--context", "bad"]),
        1,
        &["refused", closed],
    );
    gets_through(&reach(
        plane,
        &list,
        &["--context", "bad", "--server", &plane.url()],
    ));
    says(&reach(plane, &list, &["--context", "other"]), 2, &["other"]);
}

#[test]
fn the_flag_beats_the_variable_which_beats_the_home_directory() {
    let (plane, _) = installed();
    let home = plane.fresh_path("home");
    let at_home = ("HOME", home.display().to_string());
    says(
        &reach(plane, std::slice::from_ref(&at_home), &[]),
        2,
        &["no kubeconfig", ".kube/config"],
    );
    lab::write(home.join(".kube/config"), read(plane.kubeconfig()));
    gets_through(&reach(plane, std::slice::from_ref(&at_home), &[]));
    let both = [
        at_home,
        ("KUBECONFIG", home.join("missing").display().to_string()),
    ];
    says(&reach(plane, &both, &[]), 2, &["no kubeconfig", "missing"]);
    gets_through(&reach(
        plane,
        &both,
        &["--kubeconfig", plane.kubeconfig().to_str().unwrap()],
    ));
}

#[test]
fn an_exec_plugin_gives_a_token_or_a_certificate() {
    let (plane, config) = installed();
    let dir = plane.fresh_path("exec");
    let plugin = dir.join("login");
    lab::write(
        &plugin,
        "#!/bin/sh\n[ \"$1\" = get ] && [ -n \"$REPLY\" ] && printf %s \"$REPLY\" && exit\necho 'log in first' >&2; exit 3\n",
    );
    fs::set_permissions(&plugin, fs::Permissions::from_mode(0o755)).unwrap();
    let version = "client.authentication.k8s.io/v1";
    let through = |reply: String| {
        let exec = json!({
            "apiVersion": version, "command": "./login", "args": ["get"],
            "env": [{"name": "REPLY", "value": reply}], "interactiveMode": "Never",
        });
        let kubeconfig = json!({
            "current-context": "lab", "contexts": [context("lab", "lab")],
            "clusters": [cluster("lab", &plane.url(), &plane.ca_file())],
            "users": [{"name": "me", "user": {"exec": exec}}],
        });
        reach(
            plane,
            &[("KUBECONFIG", save(&dir.join("config"), &kubeconfig))],
            &[],
        )
    };
    let credential = |status| {
        json!({"apiVersion": version, "kind": "ExecCredential", "status": status}).to_string()
    };
    let me = plane.client_certificate("me", &["system:masters"]);
    gets_through(&through(credential(
        json!({"token": read(config.join("token")).trim()}),
    )));
    gets_through(&through(credential(
        json!({"clientCertificateData": read(&me.cert), "clientKeyData": read(&me.key)}),
    )));
    says(&through(credential(json!({"token": "wrong"}))), 1, &["401"]);
    says(&through(String::new()), 2, &["log in first", "login"]);
}

/// A plugin that prints what the test last gave it, and counts its runs.
struct Plugin {
    plane: &'static ControlPlane,
    dir: PathBuf,
}

impl Plugin {
    fn new(plane: &'static ControlPlane) -> Self {
        let dir = plane.fresh_path("plugin");
        let exec = json!({
            "apiVersion": "client.authentication.k8s.io/v1", "interactiveMode": "Never",
            "command": "sh", "args": ["-c", "cat \"$0/reply\"; echo >>\"$0/runs\"", dir],
        });
        let kubeconfig = json!({
            "current-context": "lab", "contexts": [context("lab", "lab")],
            "clusters": [cluster("lab", &plane.url(), &plane.ca_file())],
            "users": [{"name": "me", "user": {"exec": exec}}],
        });
        save(&dir.join("config"), &kubeconfig);
        Self { plane, dir }
    }

    fn give(&self, status: Value) {
        let reply = json!({"kind": "ExecCredential", "status": status});
        let staged = save(&self.dir.join("staged"), &reply);
        fs::rename(staged, self.dir.join("reply")).unwrap();
    }

    fn runs(&self) -> usize {
        read(self.dir.join("runs")).lines().count()
    }

    /// Starts `wait` on a new Unit whose one node has yet to run, and returns once it is waiting.
    fn start_wait(&self, name: &str) -> Process {
        self.plane.create(UNITS, &unit(name, team_spec(name, "x")));
        add_node(self.plane, name, name);
        let mut command = self.plane.bootunit();
        command.env("KUBECONFIG", self.dir.join("config"));
        let mut wait = self.plane.spawn(command.args(["wait", name]));
        wait_for("a line from wait", || {
            wait.assert_running();
            wait.stderr().contains("waiting for Unit")
        });
        wait
    }
}

/// Runs the Unit's one node, and asserts that `wait` sees it.
#[track_caller]
fn assert_ends_well(mut wait: Process, name: &str) {
    let (plane, config) = installed();
    let mut node = node_command(plane, config, &plane.fresh_path(name), name);
    node.arg("apply").run().ok();
    says(&wait.wait(), 0, &["is good on 1 node"]);
}

fn revoke(plane: &ControlPlane, token: &str) {
    let path = format!("{TOKENS}/bootstrap-token-{}", &token[..6]);
    assert_eq!(plane.request("DELETE", &path, None).0, 200);
}

#[test]
fn an_exec_plugin_runs_again_each_time_its_token_is_rejected() {
    let (plane, _) = installed();
    let plugin = Plugin::new(plane);
    let [first, second] = [(); 2].map(|()| plane.bootstrap_token(GROUP));
    plugin.give(json!({"token": first}));
    let wait = plugin.start_wait("renewed");
    assert_eq!(plugin.runs(), 1);

    plugin.give(json!({"token": second}));
    revoke(plane, &first);
    wait_for("a second run", || plugin.runs() == 2);
    // A line about a second node shows that the second token has worked.
    add_node(plane, "renewed-2", "renewed");
    wait_for("a look with it", || wait.stderr().contains("of 2 nodes"));
    let other = format!("{NODES}/renewed-2");
    assert_eq!(plane.request("DELETE", &other, None).0, 200);

    let me = plane.client_certificate("me", &["system:masters"]);
    plugin.give(json!({"clientCertificateData": read(&me.cert), "clientKeyData": read(&me.key)}));
    revoke(plane, &second);
    wait_for("a third run", || plugin.runs() == 3);
    assert_ends_well(wait, "renewed");
    assert_eq!(plugin.runs(), 3);
}

#[test]
fn an_exec_plugin_runs_again_at_its_expiration_timestamp() {
    let (plane, _) = installed();
    let plugin = Plugin::new(plane);
    // The server never rejects it, so only the timestamp can cause a run.
    let token = plane.bootstrap_token(GROUP);
    let until = |seconds| {
        let end = humantime::format_rfc3339(SystemTime::now() + Duration::from_secs(seconds));
        json!({"token": token, "expirationTimestamp": end.to_string()})
    };
    plugin.give(until(2));
    let wait = plugin.start_wait("expiring");
    wait_for("a second run", || plugin.runs() > 1);
    plugin.give(until(3600));
    let before = plugin.runs();
    assert_ends_well(wait, "expiring");
    // One run may have been under way, and the next gets the lasting token.
    assert!(plugin.runs() <= before + 2);
}

#[test]
fn an_exec_plugin_that_keeps_giving_a_bad_token_ends_the_wait() {
    let (plane, _) = installed();
    let plugin = Plugin::new(plane);
    let token = plane.bootstrap_token(GROUP);
    plugin.give(json!({"token": token}));
    let mut wait = plugin.start_wait("revoked");
    revoke(plane, &token);
    let words = ["401", "exec plugin `sh`", "again did not help"];
    let output = wait.wait();
    says(&output, 1, &words);
    assert!(!output.stderr.contains("timed out"), "{output}");
    assert_eq!(plugin.runs(), 2);
}
