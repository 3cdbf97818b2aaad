//! When bootunit takes over what minikube has copied into a node whose runtime is Docker. The
//! cluster tier's nodes have no Docker, so these tests play minikube, with stand-ins for the runtimes.

use std::process::Command;

use lab::{Container, Run, Shell, wait_for};
use serde_json::{Value, json};

use crate::node::{Image, Node, image};

fn unit(name: &str, spec: Value) -> String {
    json!({"apiVersion": "core.systemd.warmmetal.tech/v1", "kind": "Unit", "metadata": {"name": name}, "spec": spec})
        .to_string()
}

/// Runs `bootunit bake` on the workstation's `~/.minikube/files`, which the node sees as `/srv/files`.
/// The other files in `args` are in `/srv` too.
fn bake(node: &Container, args: &[&str]) {
    let mut bake = Command::new(lab::binary());
    bake.args(["bake", "--minikube", "--dir"]);
    for arg in ["files"].iter().chain(args) {
        if arg.starts_with("--") {
            bake.arg(arg);
        } else {
            bake.arg(node.path("/srv").join(arg));
        }
    }
    bake.run().ok();
}

/// As `minikube start` does: it writes regular files in place, deletes none, and restarts the runtime.
fn minikube_start(node: &Container) {
    node.sh(
        "cd /srv/files; find . -type f -print0 | xargs -0 cp -p --parents -t /
             systemctl daemon-reload; systemctl restart containerd",
    );
}

#[test]
fn docker_gets_a_merged_setting_with_no_restart_but_minikubes_own() {
    let mirror = json!({
        "files": [{"path": "/etc/docker/daemon.json", "strategy": "MergeJson", "content": r#"{"mirror": 1}"#}],
        "restart": ["docker.service"],
    });
    let after = "[Unit]\nWants=containerd.service\nAfter=containerd.service\n";
    let node = image()
        .stand_in("containerd", "true")
        .stand_in("docker", "cat /etc/docker/daemon.json")
        .file("/etc/systemd/system/docker.service.d/after.conf", after)
        .file("/etc/docker/daemon.json", "{}")
        .file("/srv/mirror.yaml", unit("mirror", mirror))
        .boot();
    node.sh("systemctl restart docker");
    bake(&node, &["--units", "mirror.yaml"]);
    minikube_start(&node);
    node.sh("systemctl stop containerd");
    node.write("/etc/docker/daemon.json", r#"{"theirs": 2}"#);
    node.sh("systemctl restart docker");
    let config: Value = serde_json::from_str(&node.saw("docker", 2)).unwrap();
    assert_eq!(config, json!({"theirs": 2, "mirror": 1}));
    wait_for("the Unit to be good", || {
        node.status("mirror")["good"] == true
    });
    assert_eq!(node.starts("docker"), 2);
}

#[test]
fn a_unit_may_restart_the_runtime_whose_start_runs_the_replay() {
    let config = |content: &str| {
        let files = json!([{"path": "/etc/runtime.conf", "content": content}]);
        unit(
            "runtime",
            json!({"files": files, "restart": ["containerd.service"]}),
        )
    };
    let node = image()
        .stand_in("containerd", "cat /etc/runtime.conf")
        .stand_in("docker", "true")
        .file("/srv/runtime.yaml", config("baked"))
        .boot();
    bake(&node, &["--units", "runtime.yaml"]);
    minikube_start(&node);
    assert_eq!(node.saw("containerd", 1), "baked");
    node.apply(&config("by apply"));
    assert_eq!(node.saw("containerd", 2), "by apply");

    node.sh("systemctl stop bootunit-watch");
    node.write(
        "/etc/bootunit/units.d/example.yaml",
        config("by the replay"),
    );
    node.sh("systemctl start docker");
    assert_eq!(node.saw("containerd", 3), "by the replay");
    wait_for("the Unit to be good", || {
        node.status("runtime")["good"] == true
    });
    assert_eq!(node.starts("containerd"), 3);
    assert!(!node.journal("bootunit-replay").contains("Failed"));
}
