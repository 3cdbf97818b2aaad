//! What nodes write: their `UnitReport`s, and the `Unit.status` that they share.

use lab::wait_for;
use serde_json::json;

use crate::tap::{Fault, Request, Tap};
use crate::team::{NODES, Team, assert_mentions, entry, text};

const LONG_AGO: &str = "2020-01-01T00:00:00Z";

fn stamp(team: &Team) -> String {
    text(&team.get(&team.unit_path())["status"]["execTimestamp"])
}

fn set_status(team: &Team, status: serde_json::Value) {
    team.patch(
        &format!("{}/status", team.unit_path()),
        json!({"status": status}),
    );
}

fn writes_status(request: &Request) -> bool {
    request.writes() && request.path.ends_with("/status")
}

#[test]
fn a_report_gives_the_boot_the_version_and_each_unit() {
    let team = Team::new("report");
    let node = team.unregistered(1);
    node.write(
        "/etc/bootunit/units.d/local.yaml",
        crate::team::unit("local", crate::team::file("/etc/l", "")).to_string(),
    );
    team.say("one");
    let unit = team.say("two");
    node.pull();
    let report = node.report();
    let status = &report["status"];
    let found = entry(&report["status"], "report");
    assert!(report["metadata"]["ownerReferences"][0].is_null());
    assert_eq!(status["version"], env!("CARGO_PKG_VERSION"));
    assert_eq!(
        json!([status["applied"], status["pending"], status["failed"]]),
        json!([2, 0, 0])
    );
    assert_eq!(
        json!([found["generation"], found["phase"], found["good"]]),
        json!([2, "Applied", true])
    );
    assert_eq!(found["uid"], unit["metadata"]["uid"]);
    assert_ne!(text(&found["revision"]), "");
    assert!(entry(status, "local")["generation"].is_null());

    let owner = team.register(&node.name);
    node.reboot();
    node.pull();
    assert_eq!(
        node.report()["metadata"]["ownerReferences"][0]["uid"],
        owner["metadata"]["uid"]
    );
    assert_ne!(node.report()["status"]["bootId"], status["bootId"]);
}

#[test]
fn a_report_that_was_deleted_or_refused_is_written_again() {
    let team = Team::new("rewritten");
    let node = team.node(1);
    let tap = Tap::before(&node);
    node.configure(json!({"deadline": "2s"}));
    tap.once(
        |it| it.writes() && it.path.contains("unitreports"),
        Fault::Reply("500 Oops", String::new()),
    );
    team.say("one");
    let _watch = node.watch();
    node.await_phase("Applied");
    team.delete(&node.report_path());
    node.await_phase("Applied");
}

#[test]
fn wait_ends_only_once_the_edit_is_on_the_node() {
    let team = Team::new("waited");
    let node = team.synced_node();
    team.say("edited");
    assert_eq!(team.admin(&["wait", "waited", "--timeout", "1s"]).status, 1);
    let _watch = node.watch();
    team.admin(&["wait", "waited"]).ok();
    assert_eq!(node.motd(), "edited");

    team.spoil();
    let failed = team.admin(&["wait", "waited"]);
    assert_eq!(failed.status, 1);
    assert_mentions(&failed.to_string(), &["waited-1", "no-such-user"]);
}

#[test]
fn the_stamp_advances_only_after_applying_and_only_when_old() {
    let plane = lab::ControlPlane::start();
    let team = Team::alone(&plane, "stamp");
    let first = team.node(1);
    let second = team.node(2);
    team.spoil();
    assert_eq!(first.apply().status, 1);
    assert_eq!(stamp(&team), "");

    team.say("one");
    first.pull();
    let stamped = stamp(&team);
    assert_ne!(stamped, "");
    second.pull();
    assert_eq!(stamp(&team), stamped);
    let tap = Tap::before(&second);
    second.pull();
    assert_eq!(tap.count(writes_status), 0);

    set_status(&team, json!({"execTimestamp": LONG_AGO}));
    second.reboot();
    second.pull();
    assert!(stamp(&team).as_str() > LONG_AGO);
}

#[test]
fn only_the_node_that_counts_writes_the_error_and_keeps_it_while_it_is_true() {
    let plane = lab::ControlPlane::start();
    let team = Team::alone(&plane, "blame");
    let [first, second, counter] = [1, 2, 3].map(|number| team.node(number));
    let give_user = |node: &crate::node::Node| {
        let uid = std::os::unix::fs::MetadataExt::uid(&node.path("/").metadata().unwrap());
        node.write(
            "/etc/passwd",
            format!("no-such-user:x:{uid}:0::/:/bin/false\n"),
        );
    };
    let await_error = |start: &str| wait_for(start, || team.error().starts_with(start));
    team.spoil();
    give_user(&counter);
    counter.configure(json!({"deadline": "1s"}));
    counter.give_certificate(&plane.node_certificate(&counter.name));
    counter.write(crate::node::TOKEN, "");
    let _watch = counter.watch();
    team.await_count("1/3", "Reconciling");

    let tap = Tap::before(&second);
    second.apply();
    await_error("blame-2: ");
    assert_mentions(&team.error(), &["no-such-user"]);
    assert_eq!(tap.count(writes_status), 0);
    first.apply();
    wait_for("both to be counted", || {
        text(&team.status()["conditions"][0]["message"]).contains("blame-1, blame-2")
    });
    assert!(team.error().starts_with("blame-2: "));

    team.delete(&format!("{NODES}/blame-2"));
    team.delete(&second.report_path());
    await_error("blame-1: ");
    set_status(&team, json!({"error": null}));
    await_error("blame-1: ");
    give_user(&first);
    first.reboot();
    first.pull();
    wait_for("the error to go", || team.error().is_empty());
}

#[test]
fn no_character_in_a_message_keeps_a_report_from_the_server() {
    let team = Team::new("unprintable");
    let node = team.node(1);
    let path = "/etc/a\u{2028}\u{feff}\u{ffff}é😀";
    node.write(&format!("{path}/in-the-way"), "");
    team.put(crate::team::file(path, ""));
    let message = text(&entry(&node.apply().json(), "unprintable")["message"]);
    assert_mentions(&message, &[path]);
    assert_eq!(
        entry(&node.report()["status"], "unprintable")["message"],
        message
    );
}
