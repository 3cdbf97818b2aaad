//! Records what a release leaves on a node, for the tests of later upgrades.
//!
//! `BOOTUNIT_BIN=RELEASE cargo run -p lab --example fixtures -- DIR` fills `DIR` with the node at
//! rest, in a trial, after a rollback and in quarantine. Each has the state directory,
//! `/run/bootunit` and the files, and in `facts` what ties the records to their boot.

use std::path::Path;
use std::process::Command;

use lab::{Container, ControlPlane, Run, Shell, Systemd, wait_for};
use serde_json::{Value, json};

const PATHS: &str = "var/lib/bootunit run/bootunit run/note etc/bootunit/units.d \
    etc/app.toml etc/daemon.conf etc/host.conf etc/hosts etc/key \
    etc/systemd/system/daemon.service etc/systemd/system/once.service \
    usr/lib/systemd/system/host.service usr/lib/systemd/system/kubelet.service";

const FACTS: &str = r#"
    echo "boot $(cat /proc/sys/kernel/random/boot_id)"
    echo "started $(systemctl show --value -p ActiveEnterTimestampMonotonic daemon.service)"
    for name in systemd-tmpfiles-setup daemon host kubelet; do
        echo "$name.service $(systemctl show --value -p InvocationID $name.service)"
    done"#;

const SLEEPS: &str = "/bin/sleep infinity";
const DIES_ON_DEMAND: &str = "/bin/sh -c 'until [ -e /run/die ]; do sleep 0.1; done; exit 1'";

/// A service that notes each of its starts in `/run/noted`.
fn service(name: &str, command: &str) -> String {
    format!(
        "[Service]\nExecStartPre=/bin/sh -c 'echo {name} >>/run/noted'\nExecStart={command}\n\
         [Install]\nWantedBy=multi-user.target\n"
    )
}

fn unit(name: &str, spec: Value) -> String {
    let version = "core.systemd.warmmetal.tech/v1";
    json!({"apiVersion": version, "kind": "Unit", "metadata": {"name": name}, "spec": spec})
        .to_string()
}

fn daemon(command: &str, seconds: u32) -> String {
    let own = json!({
        "path": "/etc/systemd/system/daemon.service",
        "definition": service("daemon", command),
        "config": {"/etc/daemon.conf": "ours\n"},
    });
    unit("daemon", json!({"unit": own, "minReadySeconds": seconds}))
}

fn conf(content: &str) -> String {
    let files = json!([{"path": "/etc/host.conf", "content": content}]);
    let spec = json!({"files": files, "restart": ["host.service"], "minReadySeconds": 1});
    unit("conf", spec)
}

fn shared() -> String {
    let files = json!([
        {"path": "/etc/hosts", "strategy": "Append", "content": "10.0.0.1 $(NODE_NAME)\n"},
        {"path": "/etc/app.toml", "strategy": "MergeToml", "content": "ours = 1\n"},
        {"path": "/etc/key", "secretKeyRef": {"name": "key", "key": "key"}},
        {"path": "/run/note", "content": "ours\n"},
    ]);
    unit("shared", json!({"files": files, "vars": {}}))
}

fn once() -> String {
    let definition = "[Service]\nType=oneshot\nExecStart=/bin/sh -c 'echo once >>/run/noted'\n";
    let own = json!({"path": "/etc/systemd/system/once.service", "definition": definition});
    unit("once", json!({"unit": own}))
}

fn status(node: &Container, name: &str) -> Value {
    let report = node.run("bootunit status -o json").json();
    let mut units = report["units"].as_array().into_iter().flatten();
    let unit = units.find(|unit| unit["name"] == name);
    unit.cloned().unwrap_or_default()
}

fn wait_until(node: &Container, name: &str, generation: u32, key: &str, value: Value) {
    wait_for(&format!("{name} to have {key}: {value}"), || {
        let unit = status(node, name);
        unit["generation"] == generation && unit[key] == value
    });
}

fn wait_until_lasted(node: &Container) {
    wait_for("the boot to have lasted", || {
        !node
            .read("/var/lib/bootunit/cache")
            .contains("\"suspects\"")
    });
}

fn record(node: &Container, dir: &Path) {
    lab::write(dir.join("facts"), node.sh(FACTS) + "\n");
    node.sh(&format!(
        "flock /run/bootunit/lock tar -cf /tmp/node.tar -C / --exclude reserve --exclude 'probe-*' {PATHS}"
    ));
    let mut tar = Command::new("tar");
    tar.arg("-xf").arg(node.path("/tmp/node.tar"));
    tar.arg("-C").arg(dir).run().ok();
}

fn main() {
    let dir = std::env::args().nth(1).expect("usage: fixtures DIR");
    let dir = Path::new(&dir);
    assert!(!dir.exists(), "fixtures are never made again");
    let plane = ControlPlane::start();
    let config = plane.install();
    let secret = [
        "create",
        "secret",
        "generic",
        "key",
        "--from-literal=key=hunter2",
    ];
    plane
        .kubectl(&[&secret[..], &["-n", "bootunit-system"]].concat())
        .ok();
    for unit in [daemon(SLEEPS, 1), conf("first\n"), shared()] {
        plane.apply(&unit);
    }
    let mut image = Container::builder(Systemd::V257)
        .persistent_etc()
        .network(&plane)
        .bake(&["--node-config", &config.to_string_lossy()])
        .file(
            "/usr/lib/bootunit/config.d/lab.yaml",
            "deadline: 60s\nconfirmTimeout: 10s\n",
        )
        .file("/etc/bootunit/units.d/once.json", once())
        .file("/etc/host.conf", "theirs\n")
        .file("/etc/app.toml", "# theirs\ntheirs = 1\n");
    for name in ["host", "kubelet"] {
        let path = format!("/usr/lib/systemd/system/{name}.service");
        image = image.file(&path, service(name, SLEEPS));
    }
    let mut node = image.boot();
    node.sh("systemctl enable host kubelet");
    node.reboot();
    for name in ["daemon", "conf", "shared"] {
        wait_until(&node, name, 1, "good", json!(true));
    }
    wait_until_lasted(&node);
    record(&node, &dir.join("rest"));

    plane.apply(&daemon(DIES_ON_DEMAND, 30));
    wait_until(&node, "daemon", 2, "phase", json!("Applied"));
    record(&node, &dir.join("trial"));
    assert_eq!(status(&node, "daemon")["good"], false, "the trial was over");

    node.sh("touch /run/die");
    wait_until(&node, "daemon", 2, "phase", json!("RolledBack"));
    wait_for("the good revision", || {
        node.property("daemon", "ExecStart").contains(SLEEPS)
            && node.succeeds("systemctl is-active daemon")
    });
    record(&node, &dir.join("rollback"));

    plane.apply(&daemon(SLEEPS, 1));
    wait_until(&node, "daemon", 3, "good", json!(true));
    plane.apply(&conf("second\n"));
    wait_until(&node, "conf", 2, "good", json!(true));
    wait_until_lasted(&node);
    // Each of these boots is cut off before it has lasted.
    wait_for("the quarantine", || {
        node.reboot();
        status(&node, "conf")["phase"] == "RolledBack"
    });
    wait_until(&node, "daemon", 3, "phase", json!("Applied"));
    wait_until_lasted(&node);
    record(&node, &dir.join("quarantine"));
}
