//! Several Units reach one service, and only the one that is at fault is undone.

use crate::node::Node;
use crate::picky::*;
use lab::Shell;
use serde_json::{Value, json};

fn appends(line: &str, restart: &[&str]) -> Value {
    let mut spec = lays(KUBELET_CONFIG, &format!("{line}\n"), restart);
    spec["files"][0]["strategy"] = json!("Append");
    spec
}

/// The words that kubelet read at its last start.
fn running_with(node: &Node) -> String {
    node.wait_until_running(KUBELET);
    let said = node.log().pop().unwrap();
    let known = ["host", "first", "second", "bad"];
    let words = said.split(' ').filter(|word| known.contains(word));
    Vec::from_iter(words).join(" ")
}

#[test]
fn a_bad_line_is_blamed_on_its_own_unit_though_another_restarts_kubelet() {
    let node = image("10m").boot();
    node.put("innocent", &appends("first", &[KUBELET]));
    node.wait_until_good("innocent");
    let run = node.run_id(KUBELET);

    let mut invalid = appends("bad", &[]);
    invalid["validate"] = json!(["false"]);
    node.put("guilty", &invalid);
    node.wait_for_message("guilty", "RolledBack", "validate failed");
    node.wait_until_good("innocent");
    assert_eq!(node.run_id(KUBELET), run);
    assert_eq!(node.log().len(), 2);

    node.put("guilty", &appends("bad", &[]));
    node.wait_for_message("guilty", "RolledBack", KUBELET);
    node.wait_until_good("innocent");
    assert_eq!(running_with(&node), "host first");
}

#[test]
fn of_two_edits_that_fail_together_the_innocent_one_is_applied() {
    for (guilty, innocent) in [("a", "b"), ("b", "a")] {
        let node = image("10m").boot();
        node.sh("systemctl stop bootunit-watch");
        node.put(guilty, &appends("bad", &[KUBELET]));
        node.put(innocent, &appends("second", &[KUBELET]));
        node.sh("systemctl start bootunit-watch");
        node.wait_for_message(guilty, "RolledBack", KUBELET);
        node.wait_until_good(innocent);
        assert_eq!(running_with(&node), "host second");
    }
}
