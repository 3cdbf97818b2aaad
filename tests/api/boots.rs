//! Nodes with a real systemd, through edits and reboots.

use lab::{Container, ControlPlane, Shell, Systemd, wait_for};
use serde_json::{Value, json};

use crate::team::{NODES, REPORTS, Team, assert_mentions, entry, text};

/// Notes what `/run/marker` held when it started, and each of its starts.
const KUBELET: &str = "[Service]
ExecStartPre=/bin/sh -c 'cat /run/marker >/run/kubelet-saw; echo start >>/run/kubelet-starts'
ExecStart=/bin/sleep infinity
";

fn boot(team: &Team, hostname: &str) -> Container {
    Container::builder(Systemd::V257)
        .network(team.plane)
        .hostname(hostname)
        .file("/usr/lib/systemd/system/kubelet.service", KUBELET)
        .file(
            "/usr/lib/systemd/system/multi-user.target.d/kubelet.conf",
            "[Unit]\nWants=kubelet.service\n",
        )
        .file(
            "/usr/lib/bootunit/config.d/lab.yaml",
            "confirmTimeout: 10s\n",
        )
        .bake(&["--node-config", team.config.to_str().unwrap()])
        .boot()
}

/// A Unit whose service runs `script`.
fn service(kind: &str, script: &str) -> Value {
    let definition =
        format!("[Service]\nType={kind}\nRemainAfterExit=yes\nExecStart=/bin/sh -c '{script}'\n");
    json!({"unit": {"path": "/etc/systemd/system/marker.service", "definition": definition}})
}

fn reported(team: &Team, node: &str) -> Value {
    entry(&team.get(&format!("{REPORTS}/{node}"))["status"], team.name)
}

#[test]
fn a_service_is_in_effect_before_kubelet_after_a_reboot_with_the_api_down() {
    let plane = ControlPlane::start();
    let team = Team::alone(&plane, "down");
    team.register("down-1");
    team.put(service("oneshot", "sleep 1; echo pulled >/run/marker"));
    let mut node = boot(&team, "down-1");
    assert_eq!(node.read("/run/kubelet-saw"), "pulled\n");
    wait_for("watch to stamp the Unit", || {
        team.get(&team.unit_path())["status"]["execTimestamp"].is_string()
    });

    plane.stop();
    node.reboot();
    assert_eq!(node.read("/run/kubelet-saw"), "pulled\n");
    assert_eq!(
        node.run("bootunit status -o json").json()["source"],
        "cache"
    );
}

#[test]
fn a_failing_service_is_rolled_back_across_a_reboot_and_halts_its_rollout() {
    let team = Team::new("failing");
    team.register("failing-1");
    team.put(service("oneshot", "echo good >/run/marker"));
    team.put(json!({"rollout": {"maxParallel": 1}}));
    let mut node = boot(&team, "failing-1");
    let other = team.node(2);
    other.pull();
    team.admin(&["wait", "failing"]).ok();

    team.put(service(
        "exec",
        "echo bad >/run/marker; echo try >>/var/tries; sleep 2; exit 3",
    ));
    let rolled_back = |node: &Container, tries: usize| {
        wait_for("the rollback", || {
            node.run("cat /var/tries").stdout.lines().count() == tries
                && reported(&team, "failing-1")["phase"] == "RolledBack"
                && node.read("/run/marker") == "good\n"
        });
        assert_mentions(
            &text(&reported(&team, "failing-1")["message"]),
            &["marker.service"],
        );
        wait_for("the halt", || team.failed_on() == ["failing-1"]);
        assert_eq!(entry(&other.pull(), "failing")["phase"], "Pending");
    };
    rolled_back(&node, 1);
    node.reboot();
    assert_eq!(node.read("/run/kubelet-saw"), "good\n");
    rolled_back(&node, 1);

    team.put(service("oneshot", "echo mended >/run/marker"));
    let _watch = other.watch();
    team.admin(&["wait", "failing"]).ok();
    assert_eq!(node.read("/run/marker"), "mended\n");
    wait_for("the Lease to be returned", || {
        team.lease_holders().is_empty()
    });
}

#[test]
fn an_edit_of_kubelets_own_unit_restarts_one_kubelet_at_a_time() {
    let plane = ControlPlane::start();
    let team = Team::alone(&plane, "staggered");
    let drop_in = |value| {
        let content = format!("[Service]\nEnvironment=FLAGS={value}\n");
        let files = json!([{"path": "/etc/systemd/system/kubelet.service.d/flags.conf", "content": content}]);
        team.put(
            json!({"files": files, "restart": ["kubelet.service"], "rollout": {"maxParallel": 1}}),
        )
    };
    drop_in("old");
    let nodes = ["staggered-1", "staggered-2"].map(|name| {
        team.register(name);
        boot(&team, name)
    });
    team.admin(&["wait", "staggered"]).ok();

    drop_in("new");
    team.admin(&["wait", "staggered"]).ok();
    let restarted = nodes.each_ref().map(|node| {
        assert_eq!(node.read("/run/kubelet-starts"), "start\nstart\n");
        assert_eq!(node.property("kubelet.service", "Environment"), "FLAGS=new");
        node.property("kubelet.service", "ExecMainStartTimestampMonotonic")
            .parse::<u64>()
            .unwrap()
    });
    // The containers share one monotonic clock, and a restart takes 10 s to prove good.
    assert!(
        restarted[0].abs_diff(restarted[1]) >= 9_000_000,
        "{restarted:?}"
    );
}

#[test]
fn a_provisional_hostname_is_followed_until_a_certificate_fixes_the_name() {
    let team = Team::new("renamed");
    for name in ["renamed-1", "renamed-2"] {
        team.register(name);
        team.patch(
            &format!("{NODES}/{name}"),
            json!({"metadata": {"labels": {"only": name}}}),
        );
        let files = json!([{"path": format!("/etc/{name}"), "content": ""}]);
        team.put_named(
            name,
            json!({"files": files, "nodeLabelSelector": {"matchLabels": {"only": name}}}),
        );
    }
    let node = boot(&team, "provisional");
    let has_report = |name: &str| !team.get(&format!("{REPORTS}/{name}")).is_null();
    wait_for("a first report", || has_report("provisional"));

    node.sh("hostname Renamed-1");
    wait_for("the new name's Unit", || node.exists("/etc/renamed-1"));
    wait_for("the report to move", || {
        has_report("renamed-1") && !has_report("provisional")
    });

    node.write(
        "/var/lib/kubelet/pki/kubelet-client-current.pem",
        team.plane.node_certificate("renamed-1").pem(),
    );
    node.sh("hostname renamed-2");
    assert_eq!(
        node.run("bootunit apply -o json").json()["node"],
        "renamed-1"
    );
    assert!(
        node.exists("/etc/renamed-1") && !node.exists("/etc/renamed-2") && !has_report("renamed-2")
    );
}
