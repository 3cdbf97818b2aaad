//! What starts bootunit in a baked image: `--before`, and minikube's `files` directory.

use std::process::Command;

use lab::{Container, ControlPlane, Run, Shell, Systemd, wait_for};

use crate::node::{Image, Node, image};

/// A required Unit whose service ends only once `/run/go` has been written to.
const SLOW: &str = r#"
apiVersion: core.systemd.warmmetal.tech/v1
kind: Unit
metadata: {name: slow}
spec:
  required: true
  unit:
    path: /etc/systemd/system/slow.service
    definition: |
      [Service]
      Type=oneshot
      RemainAfterExit=yes
      ExecStart=/bin/sh -c 'mkfifo /run/go; cat /run/go >/run/prepared'
"#;

pub const MOTD: &str = "
apiVersion: core.systemd.warmmetal.tech/v1
kind: Unit
metadata: {name: motd}
spec:
  files: [{path: /etc/greeting, content: hello}]
";

#[test]
fn k3s_given_as_before_waits_for_a_required_unit_past_the_deadline() {
    for systemd in Systemd::ALL {
        let node = Container::builder(systemd)
            .stand_in("k3s", "cat /run/prepared")
            .enable("k3s")
            .file("/etc/bootunit/config.yaml", "deadline: 2s\n")
            .unit(SLOW)
            .bake(&["--before", "k3s.service"])
            .start();
        wait_for("the wait for required Units", || {
            node.property("bootunit-required", "ActiveState") == "activating"
                && node.exists("/run/go")
        });
        assert_eq!(node.starts("k3s"), 0);
        node.sh("echo ready >/run/go");
        assert_eq!(node.saw("k3s", 1), "ready");
    }
}

#[test]
fn k3s_given_as_before_starts_with_the_clusters_units_and_a_token_from_a_credential() {
    let plane = ControlPlane::start();
    let config = plane.install();
    plane.apply(MOTD);
    let token = std::fs::read(config.join("token")).unwrap();
    let node = image()
        .network(&plane)
        .stand_in("k3s", "cat /etc/greeting")
        .enable("k3s")
        .file("/etc/credstore/bootunit.token", token)
        .file(
            "/etc/bootunit/ca.crt",
            std::fs::read(plane.ca_file()).unwrap(),
        )
        .file(
            "/etc/bootunit/config.yaml",
            format!("server: {}\ncaFile: ca.crt\n", plane.url()),
        )
        .bake(&["--before", "k3s"])
        .boot();
    assert_eq!(node.saw("k3s", 1), "hello");
    // Commands that are run by hand get no credential from systemd, and have to find it.
    for remove in ["true", "rm /etc/credstore/bootunit.token"] {
        node.sh(remove);
        assert!(node.sh("bootunit doctor").contains("is accepted"));
        assert_eq!(node.run("bootunit apply -o json").json()["source"], "api");
    }
}

#[test]
fn files_copied_into_a_booted_node_take_effect_before_the_runtime_and_kubelet() {
    let node = image()
        .stand_in("containerd", "cat /etc/greeting")
        .stand_in("kubelet", "cat /etc/greeting")
        .boot();
    let files = node.path("/tmp/files");
    let unit = node.path("/tmp/motd.yaml");
    lab::write(&unit, MOTD);
    let mut bake = Command::new(lab::binary());
    bake.args(["bake", "--minikube", "--dir"]).arg(files);
    bake.arg("--units").arg(unit).run().ok();

    // As `minikube start` does: regular files alone, with their modes, and later one reload.
    node.sh("cd /tmp/files; find . -type f -exec cp -p --parents -t / {} +");
    node.sh("systemctl daemon-reload; systemctl restart containerd");
    assert_eq!(node.saw("containerd", 1), "hello");
    node.sh("systemctl start kubelet");
    assert_eq!(node.saw("kubelet", 1), "hello");
    wait_for("the watcher", || {
        node.succeeds("systemctl is-active bootunit-watch")
    });
    assert!(node.exists("/var/lib/minikube/bootunit"));
}

#[test]
fn systemd_finds_no_fault_in_the_baked_units() {
    // systemd 247 passes over `LoadCredential=` with no path, and the newest finds fault with its own units.
    for systemd in [Systemd::V252, Systemd::V257] {
        let node = Container::builder(systemd)
            .stand_in("kubelet", "true")
            .enable("kubelet")
            .bake(&["--minikube"])
            .boot();
        let verify = "systemd-analyze verify --man=no kubelet.service /usr/lib/systemd/system/bootunit*.service 2>&1";
        assert_eq!(node.sh(verify), "");
        assert_eq!(
            node.sh("systemctl is-active bootunit-replay bootunit-watch"),
            "active\nactive"
        );
    }
}
