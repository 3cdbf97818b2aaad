//! Which nodes count in the one verdict of `wait`, the conditions and `status --cluster`.

use lab::ControlPlane;
use serde_json::json;

use crate::team::{NODES, Team, entry, file};
use crate::values::{SECRETS, from_secret, put_secret};

#[test]
fn other_systems_and_deleted_nodes_hold_nothing_up_and_unreadable_values_stall_their_units() {
    let plane = ControlPlane::start();
    let team = Team::alone(&plane, "verdict");
    let node = team.node(1);
    node.configure(json!({"deadline": "2s"}));
    let labels = json!({"team": team.name, "kubernetes.io/os": "windows"});
    let windows = json!({"metadata": {"name": "windows", "labels": labels}});
    plane.create(NODES, &windows);
    team.say("one");
    team.unregistered(2).pull();
    put_secret(&team, "two");
    team.put(from_secret(&team));
    team.put_named("plain", file("/etc/plain", "one"));
    let _watch = node.watch();
    team.await_count("1/1", "Ready");
    team.admin(&["wait", "--all"]).ok();
    team.admin(&["status", "--cluster"]).ok();

    let binding = ["-n", "bootunit-system", "rolebinding/bootunit-node"];
    plane.kubectl(&[&["delete"], &binding[..]].concat()).ok();
    node.await_phase("Failed");
    team.assert_stalled(&["may not read the Secrets"]);
    team.put_named("plain", file("/etc/plain", "two"));
    let ready = [
        "wait",
        "--for=condition=Ready",
        "unit/plain",
        "--timeout=2m",
    ];
    plane.kubectl(&ready).ok();
    assert_eq!(node.motd(), "two");

    plane.install();
    team.await_count("1/1", "Ready");
}

#[test]
fn the_published_revision_confirms_no_guess_at_a_secret() {
    let team = Team::new("keyed");
    let node = team.node(1);
    team.put(from_secret(&team));
    let revisions = [0, 1].map(|_| {
        put_secret(&team, "hunter2");
        node.pull();
        team.admin(&["wait", team.name]).ok();
        team.delete(&format!("{SECRETS}/{}", team.name));
        let modified = node.path("/etc/motd").metadata().unwrap().modified();
        let reported = entry(&node.report()["status"], team.name);
        (reported["revision"].clone(), modified.unwrap())
    });
    assert_ne!(revisions[0].0, revisions[1].0);
    assert_eq!(revisions[0].1, revisions[1].1, "the file was laid again");
}
