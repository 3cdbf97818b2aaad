//! `status.lastGoodSpec`: what a node that remembers nothing boots during an edit.

use std::fs;

use lab::{ControlPlane, Run, wait_for};
use serde_json::json;

use crate::node::Node;
use crate::team::{Team, assert_mentions, entry, file, text};
use crate::values::put_secret;

/// Cuts the power of a node that has no disk, and runs the pass before kubelet.
fn boot_afresh(node: &Node) -> String {
    for dir in ["/run", "/var/lib/bootunit", "/srv"] {
        let _ = fs::remove_dir_all(node.path(dir));
    }
    let _ = fs::remove_file(node.path("/etc/motd"));
    let output = node.command(&["apply", "--gate", "-o", "json"]).run();
    text(&entry(&output.json(), node.team.name)["message"])
}

#[test]
fn a_node_with_no_disk_boots_the_last_good_spec_and_waits_its_turn() {
    for plane in [ControlPlane::start(), ControlPlane::start_oldest()] {
        let team = Team::alone(&plane, "amnesia");
        let [counter, diskless] = [1, 2].map(|number| team.node(number));
        put_secret(&team, "old");
        let secret = json!({"path": "/srv/key", "secretKeyRef": {"name": team.name, "key": "key"}});
        let files = json!([{"path": "/etc/motd", "content": "good"}, secret]);
        let good = team.put(json!({"files": files, "rollout": {"maxParallel": 1}}))["spec"].clone();
        boot_afresh(&diskless);
        diskless.pull();
        let _watch = counter.watch();
        team.await_count("2/2", "Ready");
        assert_eq!(team.status()["lastGoodSpec"], good);

        // It would do on the second node, which has nothing in the way.
        counter.write("/etc/bad", "");
        team.put(json!({"files": [{"path": "/etc/motd", "content": "bad"}, {"path": "/etc/bad/x", "content": ""}]}));
        team.assert_stalled(&["has halted"]);
        put_secret(&team, "new");
        assert_mentions(&boot_afresh(&diskless), &["has halted"]);
        assert_eq!(diskless.motd(), "good");
        assert_eq!(diskless.read("/srv/key").unwrap(), "new");
        assert_mentions(&diskless.pull().to_string(), &["has halted"]);
        assert_eq!(diskless.motd(), "good");

        let mut paused = file("/etc/motd", "mended");
        paused["paused"] = json!(true);
        team.put(paused);
        assert_mentions(&boot_afresh(&diskless), &["paused"]);
        assert_eq!(diskless.motd(), "good");

        let mended = team.put(json!({"paused": null}))["spec"].clone();
        let _watch = diskless.watch();
        team.await_count("2/2", "Ready");
        assert_eq!(
            (diskless.motd(), diskless.read("/srv/key")),
            ("mended".into(), None)
        );
        assert_eq!(team.status()["lastGoodSpec"], mended);

        team.put(file("/etc/motd", &"x".repeat(256 << 10)));
        wait_for("the copy to go", || team.status()["lastGoodSpec"].is_null());
    }
}
