//! A shared file is private for as long as a Secret's value may be in it, and no message quotes one.

use crate::team::{Team, assert_mentions, entry, text};
use crate::{node::Node, values::put_secret};
use lab::{Run, wait_for_some};
use serde_json::{Value, json};
use std::os::unix::fs::MetadataExt;

const SHARED: &str = "/etc/shared";

/// A node on which the main Unit appends a Secret to the host's file, and another Unit a plain line.
fn sharing<'a>(team: &Team<'a>) -> (Node<'a>, Value) {
    let node = team.node(1);
    node.write(SHARED, "theirs\n");
    put_secret(team, "token=hunter2\n");
    let secret = json!({"path": SHARED, "strategy": "Append", "secretKeyRef": {"name": team.name, "key": "key"}});
    team.put(json!({"files": [secret]}));
    say(team, "one");
    node.pull();
    assert_eq!(mode(&node), 0o600);
    (node, secret)
}

fn say(team: &Team, line: &str) {
    let plain = json!({"path": SHARED, "strategy": "Append", "content": format!("{line}\n")});
    team.put_named(&format!("{}-plain", team.name), json!({"files": [plain]}));
}

fn mode(node: &Node) -> u32 {
    node.path(SHARED).metadata().unwrap().mode() & 0o7777
}

#[test]
fn it_stays_private_while_the_secrets_unit_fails_on_another_file() {
    let team = Team::new("lingers");
    let (node, secret) = sharing(&team);
    team.put(json!({"files": [secret, {"path": "/etc/other", "content": ""}]}));
    node.pull();
    std::fs::remove_file(node.path("/etc/other")).unwrap();
    node.write("/etc/other/in-the-way", "");
    say(&team, "two");
    assert!(!node.apply().success());
    assert!(
        node.read(SHARED).unwrap().ends_with("two\n")
            && node.read(SHARED).unwrap().contains("hunter2")
    );
    assert_eq!(mode(&node), 0o600);

    team.delete(&team.unit_path());
    node.pull();
    assert_eq!(
        (&*node.read(SHARED).unwrap(), mode(&node)),
        ("theirs\ntwo\n", 0o644)
    );
}

#[test]
fn it_stays_private_when_someone_has_edited_the_secrets_line() {
    let team = Team::new("edited");
    let (node, _) = sharing(&team);
    let edited = node
        .read(SHARED)
        .unwrap()
        .replace("hunter2", "hunter2 # mine");
    std::fs::write(node.path(SHARED), edited).unwrap();
    team.delete(&team.unit_path());
    node.pull();
    say(&team, "two");
    assert!(
        !node
            .command(&["apply", "--dry-run"])
            .run()
            .stdout
            .contains("hunter2")
    );
    node.pull();
    assert_eq!(mode(&node), 0o600);
    team.delete(&format!("{}-plain", team.unit_path()));
    node.pull();
    assert_eq!(
        (&*node.read(SHARED).unwrap(), mode(&node)),
        ("theirs\n", 0o600)
    );
}

/// Stands in each Secret below, in the place that an error would quote.
const WORD: &str = "hunter2";

fn merge_secret(team: &Team, strategy: &str, value: &str) {
    put_secret(team, value);
    let source = json!({"name": team.name, "key": "key"});
    team.put(json!({"files": [{"path": SHARED, "strategy": strategy, "secretKeyRef": source}]}));
}

/// Asserts that `unit` fails with `place` in its report, and that nothing tells of [`WORD`].
#[track_caller]
fn assert_names_only(node: &Node, unit: &str, place: &str) {
    let mut said = String::new();
    for args in [
        &["apply", "--dry-run"][..],
        &["apply"],
        &["status"],
        &["status", "-o", "json"],
    ] {
        let output = node.command(args).env("BOOTUNIT_LOG", "trace").run();
        said += &output.to_string();
    }
    let report = node.report();
    let failed = entry(&report["status"], unit);
    assert_eq!(failed["phase"], "Failed", "{said}");
    assert_mentions(&failed.to_string(), &[place]);
    said += &format!("{report} {}", node.team.get(&node.team.unit_path()));
    assert!(!said.contains(WORD), "{said}");
}

#[test]
fn a_secret_that_cannot_be_merged_is_named_by_its_line_alone() {
    let team = Team::new("unquoted");
    let node = team.node(1);
    node.write(SHARED, "version = 3\n");
    for (strategy, value, line) in [
        ("MergeYaml", "a: 1\nhunter2: 1\nhunter2: 2\n", 3),
        ("MergeYaml", "a: 1\nb: !hunter2 [c]\n", 2),
        ("MergeJson", "{\n\n\n\"a\": hunter2}", 4),
        ("MergeToml", "hunter2 = 1\nhunter2 = 2\n", 2),
        ("MergeToml", "# c\r\na = 1\r\nversion = 'hunter2'\r\n", 3),
    ] {
        merge_secret(&team, strategy, value);
        assert_names_only(&node, team.name, &format!("line {line} of"));
    }

    let watch = node.watch();
    merge_secret(&team, "MergeYaml", "\n\n\nhunter2: 1\nhunter2: 2\n");
    let events = wait_for_some("the Event", || {
        let all = team.items("/api/v1/events").into_iter();
        let messages = Vec::from_iter(all.map(|event| text(&event["message"])));
        let is_it = |it: &String| it.contains(team.name) && it.contains("line 5 of");
        messages.iter().any(is_it).then(|| messages.concat())
    });
    let said = events + &watch.stderr();
    assert!(!said.contains(WORD), "{said}");
}

#[test]
fn another_units_failure_does_not_quote_the_secret_in_their_file() {
    let team = Team::new("beside");
    let node = team.node(1);
    merge_secret(&team, "MergeToml", "version = 'hunter2'\n");
    node.pull();
    let plain = json!({"path": SHARED, "strategy": "MergeToml", "content": "a = 1\nversion = 2"});
    team.put_named("beside-plain", json!({"files": [plain]}));
    assert_names_only(&node, "beside-plain", "line 2 of the Unit's content");
}

#[test]
fn a_file_that_someone_has_broken_is_not_quoted_while_it_may_hold_a_secret() {
    let team = Team::new("doubled");
    let node = team.node(1);
    merge_secret(&team, "MergeYaml", "hunter2: 1\n");
    node.pull();
    node.write(SHARED, "hunter2: 1\nhunter2: 2\n");
    assert_names_only(&node, team.name, "line 2 of the file");
}
