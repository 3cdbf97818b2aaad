//! A value of `vars` stays text, and can't outgrow the limits.

use crate::root::*;
use serde_json::{Value, json};

fn with(value: &str, files: &[Value]) -> Value {
    json!({"vars": {"V": {"label": "none", "default": value}}, "files": files})
}

#[test]
fn a_value_loses_its_last_line_ends_and_sets_no_other_key() {
    let root = Root::new();
    root.write("/etc/b", r#"{"safe": true}"#);
    let value = "p%C3\", \"safe\": false, \"c\": \"";
    let unit_file = "/etc/systemd/system/a.service";
    let files = [
        file("/etc/a", "<$(V)>\n"),
        merge("/etc/b", json!({"p": "$(V)"})),
        file(unit_file, "[Service]\nEnvironment=P=$(V)\n"),
    ];
    root.unit("a", with(&format!("{value}\r\n\n"), &files));
    root.apply();
    assert_eq!(root.read("/etc/a"), format!("<{value}>\n"));
    assert_eq!(root.json("/etc/b"), json!({"safe": true, "p": value}));
    assert_has(&root.read(unit_file), &["P=p%%C3"]);

    let laid = root.read(unit_file);
    root.unit("a", with("1\nExecStartPre=/bin/false", &files));
    assert_has(&root.apply_failing("a"), &[unit_file, "$(V)"]);
    assert_eq!(root.read(unit_file), laid);
}

#[test]
fn an_empty_value_deletes_no_key_of_a_yaml_file() {
    let root = Root::new();
    root.write("/etc/a", "k: theirs\n");
    let part = json!({"path": "/etc/a", "strategy": "MergeYaml", "content": "k: $(V)"});
    root.unit("a", with("", &[part]));
    assert_has(&root.apply_failing("a"), &["$(V)", "isn't null"]);
    assert_eq!(root.read("/etc/a"), "k: theirs\n");
}

#[test]
fn a_small_unit_that_expands_to_gigabytes_fails_alone() {
    let root = Root::new();
    let text = "$(V)".repeat(28_000);
    root.unit("a", with(&"x".repeat(70_000), &[file("/etc/a", &text)]));
    root.files("b", &[file("/etc/b", "b")]);
    assert_has(&root.apply_failing("a"), &["64 MiB"]);
    assert_eq!(root.read("/etc/b"), "b");
}
