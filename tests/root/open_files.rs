//! Files that another program has open for writing.

use crate::{root::*, watch::Watch};
use lab::wait_for;
use serde_json::{Value, json};
use std::{fs::File, io::Write};

/// An entry for `/etc/x`, and two halves of what another program writes there.
fn strategies() -> [(Value, [&'static str; 2]); 5] {
    let entry =
        |strategy, content| json!({"path": "/etc/x", "strategy": strategy, "content": content});
    [
        (entry("Replace", "ours\n"), ["the", "irs\n"]),
        (entry("Append", "ours\n"), ["", "theirs\n"]),
        (entry("MergeJson", "{\"ours\":1}"), ["{\"the", "irs\":1}"]),
        (entry("MergeToml", "ours = 1\n"), ["", "theirs = 1\n"]),
        (entry("MergeYaml", "ours: 1\n"), ["theirs: [", "1]\n"]),
    ]
}

#[track_caller]
fn assert_waits(root: &Root) {
    let output = root.try_apply();
    assert_eq!(output.status, 1, "{output}");
    let unit = unit_in(&output, "a");
    assert_eq!(unit["phase"], "Pending", "{output}");
    assert_has(unit["message"].as_str().unwrap(), &["writing /etc/x"]);
}

#[test]
fn an_open_file_is_neither_laid_nor_repaired_nor_taken_back_until_it_is_closed() {
    let run = |work: &str| {
        for (entry, [start, end]) in strategies() {
            let root = Root::new();
            root.files("a", &[entry]);
            if work != "lay" {
                root.apply();
            }
            if work == "remove" {
                root.delete("a");
            }
            let mut writer = File::create(root.path("/etc/x")).unwrap();
            writer.write_all(start.as_bytes()).unwrap();
            assert_waits(&root);
            writer.write_all(end.as_bytes()).unwrap();
            drop(writer);
            let theirs = [start, end].concat();
            assert_eq!(root.read("/etc/x"), theirs);
            root.apply();
            assert_eq!(root.read("/etc/x").contains("ours"), work != "remove");
            root.delete("a");
            root.apply();
            assert_eq!(root.read("/etc/x"), theirs);
        }
    };
    std::thread::scope(|scope| {
        for work in ["lay", "repair", "remove"] {
            scope.spawn(move || run(work));
        }
    });
}

#[test]
fn reset_leaves_an_open_file_on_record_and_capture_refuses_it() {
    let root = Root::new();
    root.write("/etc/x", "theirs\n");
    root.files("a", &[append("/etc/x", "ours\n")]);
    root.apply();
    let mut writer = File::options()
        .append(true)
        .open(root.path("/etc/x"))
        .unwrap();
    for command in [
        &["reset"][..],
        &["disable", "a"],
        &["capture", "b", "/etc/x"],
    ] {
        let output = root.run(command);
        assert_eq!(output.status, 1, "{output}");
        assert_has(&output.stderr, &["another program is writing", "/etc/x"]);
    }
    writer.write_all(b"more\n").unwrap();
    drop(writer);
    root.run(&["reset"]).ok();
    assert_eq!(root.read("/etc/x"), "theirs\nmore\n");
}

#[test]
fn watch_goes_on_when_the_file_is_closed() {
    let root = Root::new();
    root.write("/etc/x", "host = 1\n");
    let entry = json!({"path": "/etc/x", "strategy": "MergeToml", "content": "ours = 1"});
    root.files("a", &[entry]);
    root.apply();
    let _watch = Watch::start(&root);
    let has_phase = |phase| unit_in(&root.run(&["status", "-o", "json"]), "a")["phase"] == phase;
    let mut writer = File::create(root.path("/etc/x")).unwrap();
    writer.write_all(b"theirs = 1\n").unwrap();
    // `status` looks for itself, so only the record shows that `watch` has.
    wait_for("the Unit to wait", || {
        root.read("/run/bootunit/boot").contains("open_file")
    });
    assert!(has_phase("Pending"));
    assert_eq!(root.read("/etc/x"), "theirs = 1\n");
    drop(writer);
    wait_for("the Unit to go on", || has_phase("Applied"));
    assert_eq!(root.read("/etc/x"), "theirs = 1\nours = 1\n");
}
