//! The workstation's commands find the cluster as `kubectl` does.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use lab::{ControlPlane, Output, Run};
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
    let (first, second) = (
        save(&dir.join("first"), &first),
        save(&dir.join("users/second"), &second),
    );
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
