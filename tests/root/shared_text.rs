//! `MergeJson` and `Append` leave a file well-formed, and keep the text that isn't ours.

use crate::root::*;
use lab::Run;
use serde_json::json;
use std::process::Command;

const PATH: &str = "/etc/shared";

#[test]
fn a_script_still_runs_after_a_condition_is_appended() {
    let root = Root::new();
    let theirs = "if true; then\necho theirs\nfi\n";
    root.write(PATH, theirs);
    root.files("a", &[append(PATH, "if true; then\necho ours\nfi\n")]);
    root.apply();
    let output = Command::new("sh").arg(root.path(PATH)).run();
    assert!(output.success(), "{output}");
    assert_eq!(output.stdout, "theirs\nours\n");
    root.assert_settled();

    root.write(PATH, root.read(PATH) + "echo later\n");
    root.delete("a");
    root.apply();
    assert_eq!(root.read(PATH), format!("{theirs}echo later\n"));
}

#[test]
fn a_file_saved_on_windows_gets_no_line_twice() {
    let root = Root::new();
    root.write(PATH, "\u{feff}one\r\ntwo\r\n");
    root.files("a", &[append(PATH, "one\ntwo\nthree\n")]);
    root.apply();
    assert_eq!(root.read(PATH), "\u{feff}one\r\ntwo\r\nthree\r\n");
    root.assert_settled();
}

#[test]
fn a_long_list_is_appended_and_taken_out() {
    let root = Root::new();
    let ours: String = (0..60_000).map(|n| format!("0.0.0.0 h{n}\n")).collect();
    root.write(PATH, "theirs\n");
    root.files("a", &[append(PATH, &ours)]);
    root.apply();
    assert!(root.read(PATH) == format!("theirs\n{ours}"));

    root.write(PATH, root.read(PATH) + "later\n");
    root.delete("a");
    root.apply();
    assert_eq!(root.read(PATH), "theirs\nlater\n");
}

#[test]
fn their_json_keeps_its_text_on_merge_and_on_removal() {
    let root = Root::new();
    let theirs = "{\r\n\t\"n\": 18446744073709551616,\r\n\t\"e\": 1e3\r\n}\r\n";
    root.write(PATH, theirs);
    root.files("a", &[merge(PATH, json!({"ours": true}))]);
    root.apply();
    let merged = theirs.replace("1e3", "1e3,\r\n\t\"ours\":true");
    assert_eq!(root.read(PATH), merged);
    root.assert_settled();

    root.write(PATH, merged.replace("1e3", "2e3"));
    root.delete("a");
    root.apply();
    assert_eq!(root.read(PATH), theirs.replace("1e3", "2e3"));
}
