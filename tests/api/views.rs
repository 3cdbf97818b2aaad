//! Which view of the cluster, and which object of a name, a node goes by.

use crate::{
    tap::{Request, Tap},
    team::{Team, assert_mentions, file, text, unit},
    values::put_secret,
};
use lab::Run;
use serde_json::json;
use std::time::Duration;

#[test]
fn a_watcher_whose_connection_is_silent_does_not_undo_what_apply_pulled() {
    let team = Team::new("overtaken");
    let node = team.node(1);
    let tap = Tap::before(&node);
    team.say("old");
    let mut watch = node.watch();
    node.await_phase("Applied");
    tap.freeze_watches();
    team.say("new");
    node.pull();
    assert_eq!(node.motd(), "new");

    // Its own list, that of `apply`, and the one by which it catches up.
    lab::wait_for("the watcher to list again", || {
        tap.count(Request::lists_units) >= 3
    });
    assert_eq!(node.motd(), "new");
    team.say("newer");
    node.await_motd("newer");
    watch.signal(lab::Signal::SIGTERM);
    let output = watch.wait();
    assert_eq!(
        output.stderr.matches("laid /etc/motd").count(),
        2,
        "{output}"
    );
}

#[test]
fn apply_lays_no_edit_that_was_reverted_while_it_waited_for_the_lock() {
    let team = Team::new("reverted");
    let node = team.synced_node();
    let tap = Tap::before(&node);
    team.say("bad");
    let (sender, locks) = std::sync::mpsc::channel();
    let mut lock = std::fs::File::open(node.path("/run/bootunit/lock")).ok();
    tap.script(move |_| {
        if let Some(lock) = lock.take() {
            lock.lock().unwrap();
            sender.send(lock).unwrap();
        }
        None
    });
    let mut command = node.command(&["apply"]);
    let mut apply = team.plane.spawn(command.env("BOOTUNIT_LOG", "debug"));
    let lock = locks.recv_timeout(Duration::from_secs(60)).unwrap();
    lab::wait_for("its pull to end", || apply.stderr().contains("waiting for"));
    team.say("cached");
    // A long pass.
    std::thread::sleep(Duration::from_millis(300));
    drop(lock);
    let output = apply.wait();
    assert!(!output.stderr.contains("laid /etc/motd"), "{output}");
    output.ok();
    assert_eq!(node.motd(), "cached");
}

#[test]
fn a_unit_that_is_deleted_and_made_again_between_two_passes_is_an_edit() {
    let team = Team::new("reborn");
    let node = team.node(1);
    let from = |secret| json!({"files": [{"path": "/etc/motd", "secretKeyRef": {"name": secret, "key": "key"}}]});
    put_secret(&team, "the old one's");
    team.put(from("reborn"));
    node.pull();
    assert_eq!(node.motd(), "the old one's");

    team.delete(&team.unit_path());
    team.put(from("no-such-secret"));
    assert_eq!(node.apply().json()["units"][0]["phase"], "Failed");
    assert_eq!(node.motd(), "the old one's");
    node.reboot();
    node.command(&["apply", "--offline"]).run();
    assert_eq!(node.motd(), "the old one's");
}

#[test]
fn a_dry_run_of_a_unit_that_the_cluster_has_too_says_that_the_clusters_wins() {
    let team = Team::new("shadowed");
    let node = team.synced_node();
    node.write(
        "/mine.json",
        unit(team.name, file("/etc/motd", "mine")).to_string(),
    );
    for flags in [&["--dry-run"][..], &[]] {
        let output = node
            .command(&["apply", "-o", "json", "-f"])
            .arg(node.path("/mine.json"))
            .args(flags)
            .run();
        assert_mentions(
            &text(&output.json()["warnings"][0]),
            &["the cluster's Unit of this name wins"],
        );
    }
    assert_eq!(node.motd(), "cached");
}
