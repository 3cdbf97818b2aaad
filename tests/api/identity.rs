//! A node writes only under a name that is its own.

use serde_json::json;

use crate::tap::{Request, Tap};
use crate::team::{NODES, Team, assert_mentions};

const UUID: &str = "/sys/class/dmi/id/product_uuid";

#[test]
fn a_second_host_with_the_same_name_says_so_and_takes_nothing_of_the_first() {
    let team = Team::new("twins");
    let first = team.node(1);
    let second = team.unregistered(1);
    let uuid = "6F1E2B7C-0000-4000-8000-000000000001";
    team.patch(
        &format!("{NODES}/twins-1/status"),
        json!({"status": {"nodeInfo": {"systemUUID": uuid}}}),
    );
    first.write(UUID, uuid.to_lowercase() + "\n");
    second.write(UUID, uuid.replace("01", "02"));
    second.configure(json!({"nodeLabels": null}));
    team.say("for the first");
    first.pull();
    assert_eq!(first.motd(), "for the first");
    first.await_phase("Applied");

    let tap = Tap::before(&second);
    assert_mentions(
        &second.apply().stderr,
        &["two hosts have the name twins-1", uuid],
    );
    assert_eq!(second.motd(), "");
    assert_eq!(tap.count(Request::writes), 0);
}

#[test]
fn localhost_applies_its_units_and_does_not_report() {
    let team = Team::new("nameless");
    let node = team.unregistered(1);
    let tap = Tap::before(&node);
    node.configure(json!({"nodeName": "localhost"}));
    team.say("laid");
    assert_mentions(&node.apply().stderr, &["localhost", "nodeName"]);
    assert_eq!(node.motd(), "laid");
    assert_eq!(tap.count(Request::writes), 0);
}

#[test]
fn a_node_whose_machine_id_is_new_at_each_boot_is_the_same_node() {
    let team = Team::new("forgetful");
    let node = team.node(1);
    // With no UUID in the firmware, kubelet reported the machine id of the boot before.
    let earlier = json!({"systemUUID": "1".repeat(32), "machineID": "1".repeat(32)});
    team.patch(
        &format!("{NODES}/forgetful-1/status"),
        json!({"status": {"nodeInfo": earlier}}),
    );
    node.write("/etc/machine-id", "2".repeat(32));
    node.configure(json!({"nodeLabels": null}));
    team.say("selected by label");
    assert_eq!(node.apply().stderr.matches("two hosts").count(), 0);
    assert_eq!(node.motd(), "selected by label");
    node.await_phase("Applied");
}
