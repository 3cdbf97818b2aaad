//! A server that refuses a node: while it starts, or for good.

use std::ops::Range;

use lab::{Run, wait_for};
use serde_json::json;

use crate::tap::{Fault, Request, Tap};
use crate::team::{Team, assert_mentions, text};

const ADVICE: &str = "bootunit install";

/// Gives the lists of Units with these numbers a refusal, and those before them a failure.
fn refuse(tap: &Tap, lists: Range<usize>, status: &'static str) {
    let mut numbers = 0..lists.end;
    tap.script(move |request| {
        let number = request.lists_units().then(|| numbers.next())??;
        let is_up = lists.contains(&number);
        let status = if is_up { status } else { "502 Bad Gateway" };
        Some(Fault::Reply(status, "not yet".to_owned()))
    });
}

#[test]
fn watch_advises_nothing_while_a_server_starts() {
    let team = Team::new("starting");
    let node = team.node(1);
    let tap = Tap::before(&node);
    // Until the server has read its Secrets, it knows no bootstrap token.
    for status in ["403 Forbidden", "401 Unauthorized"] {
        refuse(&tap, 2..5, status);
        team.say(status);
        let watch = node.watch();
        node.await_motd(status);
        let log = watch.stderr();
        assert_mentions(&log, &["may still be starting", status]);
        assert!(!log.contains(ADVICE), "{log}");
    }
}

#[test]
fn apply_and_the_gate_wait_for_a_server_that_starts() {
    let team = Team::new("premature");
    let node = team.node(1);
    let tap = Tap::before(&node);
    for command in [&["apply", "--gate"][..], &["apply"]] {
        refuse(&tap, 0..2, "403 Forbidden");
        team.say(&command.join(" "));
        let output = node.command(command).run();
        assert_eq!(node.motd(), command.join(" "), "{output}");
        assert!(!output.to_string().contains(ADVICE), "{output}");
    }
}

#[test]
fn a_lasting_refusal_gets_its_advice_from_watch_after_few_attempts() {
    let team = Team::new("unwelcome");
    let node = team.synced_node();
    let tap = Tap::before(&node);
    refuse(&tap, 0..usize::MAX, "403 Forbidden");
    node.configure(json!({"deadline": "6s"}));
    node.reboot();
    let gate = node.command(&["apply", "--gate"]).run().to_string();
    assert!(gate.contains("403") && !gate.contains(ADVICE), "{gate}");
    assert_eq!(node.motd(), "cached");

    let before = tap.count(Request::lists_units);
    let _watch = node.watch();
    wait_for("the advice", || {
        text(&node.status()["sourceError"]).contains(ADVICE)
    });
    // The shortest pauses make 15.
    let attempts = tap.count(Request::lists_units) - before;
    assert!(attempts <= 20, "{attempts} attempts");
}

#[test]
fn a_lasting_denial_of_secrets_fails_only_the_units_that_need_them() {
    let team = Team::new("secretless");
    let node = team.node(1);
    let tap = Tap::before(&node);
    let denial = Fault::Reply("403 Forbidden", "no secrets".to_owned());
    tap.script(move |request| request.path.contains("/secrets").then(|| denial.clone()));
    let file = json!({"path": "/etc/secret", "secretKeyRef": {"name": "any", "key": "key"}});
    team.put_named("secretless-needy", json!({"files": [file]}));
    team.say("laid");
    let watch = node.watch();
    node.await_motd("laid");
    assert_mentions(&watch.stderr(), &["no secrets", ADVICE]);
}
