//! A shared file is private for as long as a Secret's value may be in it.

use crate::{node::Node, team::Team, values::put_secret};
use lab::Run;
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
