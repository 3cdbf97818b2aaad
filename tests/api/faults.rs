//! Replies that a real server gives only at a bad moment. None may remove a file.

use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use lab::wait_for;
use serde_json::json;

use crate::node::Node;
use crate::tap::{Fault, Request, Tap};
use crate::team::{Team, file, text, unit};
use crate::values::{from_secret, put_secret};

fn reply(head: &'static str, body: &str) -> Fault {
    Fault::Reply(head, body.to_owned())
}

fn gone() -> serde_json::Value {
    json!({"kind": "Status", "code": 410, "reason": "Expired", "message": "too old resource version"})
}

/// Changes if `/etc/motd` is removed and laid again.
fn incarnation(node: &Node) -> (u64, i64, i64) {
    let file = node.path("/etc/motd").metadata().unwrap();
    (file.ino(), file.ctime(), file.ctime_nsec())
}

#[test]
fn a_list_is_read_page_by_page_and_begun_again_after_a_410() {
    let team = Team::new("pages");
    let node = team.node(1);
    for number in 0..7 {
        team.put_named(
            &format!("pages-{number}"),
            file(&format!("/etc/page-{number}"), "laid"),
        );
    }
    let tap = Tap::before(&node);
    let mut expired = Some(Fault::Reply("410 Gone", gone().to_string()));
    tap.script(move |request| {
        request.path = request.path.replace("limit=500", "limit=3");
        expired.take_if(|_| request.path.contains("continue="))
    });
    assert_eq!(node.pull()["units"].as_array().unwrap().len(), 7);
    assert!((0..7).all(|number| node.read(&format!("/etc/page-{number}")).is_some()));
    assert_eq!(
        tap.count(|request| request.lists_units() && !request.path.contains("continue=")),
        2
    );

    // The first page alone would lack most of them.
    tap.script(|request| {
        request.path = request.path.replace("limit=500", "limit=1");
        request
            .path
            .contains("continue=")
            .then(|| reply("500 Internal Server Error", "etcd is down"))
    });
    node.configure(json!({"deadline": "3s"}));
    assert_eq!(node.apply().json()["source"], "cache");
    assert!((0..7).all(|number| node.read(&format!("/etc/page-{number}")).is_some()));
}

#[test]
fn a_reply_that_is_no_whole_list_replays_the_cache() {
    let node = Team::new("broken").synced_node();
    let tap = Tap::before(&node);
    node.configure(json!({"deadline": "3s"}));
    for (fault, words) in [
        (Fault::CutOff, "cut off"),
        (reply("200 OK", ""), "cut off"),
        (
            reply("200 OK", r#"{"kind":"Status","metadata":{}}"#),
            "not the API's",
        ),
        (
            reply("200 OK", "<html>Sign in to the Wi-Fi</html>"),
            "not the API's",
        ),
        (reply("302 Found\r\nLocation: /api", ""), "302"),
        (
            reply("429 Too Many Requests\r\nRetry-After: 3600", "slow down"),
            "429",
        ),
    ] {
        tap.script(move |request| request.lists_units().then(|| fault.clone()));
        node.assert_replays(&[words]);
    }
}

#[test]
fn a_list_past_the_limits_is_refused_by_name() {
    let node = Team::new("limits").synced_node();
    let tap = Tap::before(&node);
    let many = (0..10_001)
        .map(|number| unit(&format!("u{number}"), json!({})))
        .collect();
    let large = vec![unit("large", file("/etc/large", &"x".repeat(17 << 20)))];
    for (items, words) in [(many, "10,000 Units"), (large, "16 MiB")] {
        let list = json!({"metadata": {"resourceVersion": "1"}, "items": items});
        tap.once(
            Request::lists_units,
            Fault::Reply("200 OK", list.to_string()),
        );
        node.assert_replays(&[words]);
    }
}

#[test]
fn a_429_is_tried_again_no_sooner_than_the_server_asks() {
    let node = Team::new("busy").synced_node();
    let tap = Tap::before(&node);
    tap.once(
        Request::lists_units,
        reply(
            "429 Too Many Requests\r\nRetry-After: 2",
            "Too many requests",
        ),
    );
    node.pull();
    let lists = tap.requests(Request::lists_units);
    assert!(lists[1].at - lists[0].at >= Duration::from_secs(2));
}

/// A list from each node that has had to wait would keep a busy server busy.
#[test]
fn a_watch_that_is_turned_away_and_then_answered_late_costs_no_list() {
    let team = Team::new("queued");
    let node = team.synced_node();
    let tap = Tap::before(&node);
    node.configure(json!({"deadline": "5s"}));
    let mut faults = vec![
        Fault::Delay(Duration::from_secs(7)),
        reply("429 Too Many Requests\r\nRetry-After: 1", "{}"),
    ];
    tap.script(move |request| request.watches_units().then(|| faults.pop()).flatten());
    let _watch = node.watch();
    wait_for("a watch", || tap.count(Request::watches_units) > 0);
    let lists = tap.count(Request::lists_units);
    wait_for("its renewal", || tap.count(Request::watches_units) > 2);
    assert_eq!(tap.count(Request::lists_units), lists);
    team.say("renewed");
    node.await_motd("renewed");
}

#[test]
fn watch_outlasts_every_broken_watch() {
    let team = Team::new("outlast");
    let node = team.synced_node();
    let tap = Tap::before(&node);
    let laid = incarnation(&node);
    node.configure(json!({"deadline": "2s"}));
    let event = |kind, object| json!({"type": kind, "object": object}).to_string() + "\n";
    let deletion = event("DELETED", team.get(&team.unit_path()));
    for (number, fault) in [
        reply("200 OK", &event("ERROR", gone())),
        Fault::Reply("410 Gone", gone().to_string()),
        reply("429 Too Many Requests\r\nRetry-After: 1", "{}"),
        reply("200 OK", &deletion[..deletion.len() - 3]),
        reply("200 OK", ""),
        reply("503 Service Unavailable", "starting"),
    ]
    .into_iter()
    .enumerate()
    {
        tap.once(Request::watches_units, fault);
        let watches = tap.count(Request::watches_units);
        let mut watch = node.watch();
        wait_for("a second watch", || {
            tap.count(Request::watches_units) >= watches + 2
        });
        team.put_named("outlast-probe", file("/etc/probe", &number.to_string()));
        wait_for("the edit", || {
            node.read("/etc/probe") == Some(number.to_string())
        });
        assert_eq!(incarnation(&node), laid, "fault {number}");
        watch.assert_running();
    }
}

#[test]
fn watch_says_why_lists_fail_and_catches_up_afterwards() {
    let team = Team::new("catch-up");
    let node = team.synced_node();
    let tap = Tap::before(&node);
    let laid = incarnation(&node);
    tap.script(|_| Some(Fault::CutOff));
    let _watch = node.watch();
    wait_for("the cause", || {
        text(&node.status()["sourceError"]).contains("cut off")
    });
    team.say("caught up");
    assert_eq!(incarnation(&node), laid);
    tap.script(|_| None);
    node.await_motd("caught up");
    wait_for("the cause to go", || node.status()["sourceError"].is_null());
}

#[test]
fn watch_leaves_a_dead_connection_with_no_new_list() {
    let team = Team::new("dead");
    let node = team.synced_node();
    let tap = Tap::before(&node);
    node.configure(json!({"deadline": "2s"}));
    let _watch = node.watch();
    wait_for("a watch", || tap.count(Request::watches_units) > 0);
    let lists = tap.count(Request::lists_units);
    tap.freeze_watches();
    team.say("alive");
    wait_for("the edit", || {
        let motd = node.motd();
        assert_ne!(motd, "");
        motd == "alive"
    });
    assert_eq!(tap.count(Request::lists_units), lists);
}

#[test]
fn watch_leaves_a_server_that_never_answers_its_list() {
    let team = Team::new("mute");
    let node = team.synced_node();
    let tap = Tap::before(&node);
    node.configure(json!({"deadline": "2s"}));
    tap.once(Request::lists_units, Fault::Silence);
    team.say("heard");
    let watch = node.watch();
    node.await_motd("heard");
    assert!(
        watch.stderr().contains("did not answer"),
        "{}",
        watch.stderr()
    );
}

#[test]
fn a_restarted_server_that_has_yet_to_read_its_roles_fails_no_unit() {
    let team = Team::new("roles");
    let node = team.node(1);
    let tap = Tap::before(&node);
    node.configure(json!({"deadline": "2s"}));
    put_secret(&team, "before");
    team.put(from_secret(&team));
    let watch = node.watch();
    node.await_phase("Applied");
    wait_for("a watch", || {
        tap.count(|request| request.path.contains("secrets?watch")) > 0
    });

    let mut restart = Some(reply("503 Service Unavailable", "shutting down"));
    let mut denial = Some(reply("403 Forbidden", "not yet"));
    tap.script(move |request| {
        let restart = restart.take_if(|_| request.path.contains("secrets?watch"));
        restart.or_else(|| denial.take_if(|_| request.path.contains("secrets?limit")))
    });
    tap.freeze_watches();
    put_secret(&team, "after");
    node.await_motd("after");
    let log = watch.stderr();
    assert!(log.contains("not yet") && !log.contains("Failed"), "{log}");
}
