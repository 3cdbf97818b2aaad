//! A fleet in the middle of an upgrade, with the real program of the first release.

use lab::{ControlPlane, Run, first_release, wait_for};
use serde_json::json;

use crate::node::Node;
use crate::team::{Team, assert_mentions, entry, text};
use crate::values::put_secret;

/// Takes two old nodes and two new ones through a good edit, a bad one, the mended one and the deletion.
fn work_side_by_side(team: &Team) {
    let nodes = [1, 2, 3, 4].map(|number| team.node(number));
    let _watches = Vec::from_iter(nodes.iter().enumerate().map(|(index, node)| {
        node.give_certificate(&team.plane.node_certificate(&node.name));
        node.write("/etc/bad", "");
        if index >= 2 {
            return node.watch();
        }
        let mut old = team.plane.command(first_release());
        team.plane
            .spawn(old.arg("--root").arg(node.path("/")).arg("watch"))
    }));
    let secret = json!({"path": "/etc/motd", "secretKeyRef": {"name": team.name, "key": "key"}});
    let good =
        json!({"files": [secret], "restart": ["kubelet.service"], "rollout": {"maxParallel": 1}});
    put_secret(team, "one");
    team.put(good.clone());
    team.admin(&["wait", team.name]).ok();
    assert_eq!(nodes.each_ref().map(Node::motd), ["one"; 4]);

    team.put(json!({"files": [secret, {"path": "/etc/bad/x", "content": ""}]}));
    // Old nodes and new ones take their turns apart.
    for pair in nodes.chunks(2) {
        wait_for("one to fail and the other to wait", || {
            let phase = |node: &Node| text(&entry(&node.report()["status"], team.name)["phase"]);
            let mut phases = Vec::from_iter(pair.iter().map(phase));
            phases.sort();
            phases == ["Failed", "Pending"]
        });
    }
    assert_mentions(&team.admin(&["wait", team.name]).stderr, &["/etc/bad"]);

    put_secret(team, "two");
    team.put(good);
    team.admin(&["wait", team.name]).ok();
    assert_eq!(nodes.each_ref().map(Node::motd), ["two"; 4]);

    team.delete(&team.unit_path());
    wait_for("the removal", || {
        nodes.iter().all(|it| it.motd().is_empty())
    });
}

#[test]
#[ignore = "slow: it builds the first release"]
fn old_and_new_nodes_work_with_the_new_manifests() {
    work_side_by_side(&Team::alone(&ControlPlane::start(), "upgraded"));
}

#[test]
#[ignore = "slow: it builds the first release"]
fn old_and_new_nodes_work_with_the_old_manifests() {
    let plane = ControlPlane::start();
    let config = plane.fresh_path("config");
    let mut install = plane.command(first_release());
    install.env("KUBECONFIG", plane.kubeconfig());
    install.args(["install", "--out"]).arg(&config).run().ok();
    work_side_by_side(&Team {
        plane: &plane,
        name: "behind",
        config,
    });
}
