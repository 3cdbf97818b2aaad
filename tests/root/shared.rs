//! `MergeJson` and `Append` share a file with its other writers.

use crate::root::*;
use serde_json::json;

const JSON: &str = "/etc/docker/daemon.json";
const HOSTS: &str = "/etc/hosts";

#[test]
fn an_untouched_file_comes_back_byte_for_byte() {
    let root = Root::new();
    root.put(JSON, "\u{feff}{ \"keep\" : 1.50, \"drop\":true }", 0o600);
    root.put(HOSTS, "no newline at the end", 0o640);
    let before = root.listing();
    for edit in 0..3 {
        let line = format!("edit {edit}\n");
        let patch = json!({"drop": null, "log": {"edit": edit}});
        root.files("a", &[merge(JSON, patch), append(HOSTS, &line)]);
        root.apply();
        let merged = format!("\u{feff}{{ \"keep\" : 1.50, \"log\":{{\"edit\":{edit}}} }}");
        assert_eq!(root.read(JSON), merged);
        let hosts = format!("no newline at the end\n{line}");
        assert_eq!(root.item(HOSTS), plain(&hosts, 0o640));
        root.assert_settled();
        root.reboot();
    }
    root.delete("a");
    root.apply();
    assert_eq!(root.listing(), before);
}

#[test]
fn removal_takes_out_only_what_was_put_in() {
    let root = Root::new();
    root.write(JSON, r#"{"log":{"size":1},"debug":false}"#);
    root.write(HOSTS, "had\n");
    root.files(
        "a",
        &[
            merge(JSON, json!({"log": {"a": 1}, "debug": true})),
            append(HOSTS, "had\na\nboth\n"),
        ],
    );
    root.files(
        "b",
        &[
            merge(JSON, json!({"log": {"b": 1}})),
            append(HOSTS, "both\nb\n"),
        ],
    );
    root.apply();
    assert_eq!(root.read(HOSTS), "had\na\nboth\nb\n");

    let mut theirs = root.json(JSON);
    theirs["log"]["theirs"] = 1.into();
    root.write(JSON, theirs.to_string());
    root.write(HOSTS, root.read(HOSTS) + "theirs\n");
    root.apply();
    assert_eq!(root.read(JSON), theirs.to_string(), "their layout is kept");
    root.assert_settled();

    root.delete("a");
    root.apply();
    assert_eq!(
        root.json(JSON),
        json!({"log": {"size": 1, "b": 1, "theirs": 1}, "debug": false})
    );
    assert_eq!(root.read(HOSTS), "had\ntheirs\nboth\nb\n");
    root.delete("b");
    root.apply();
    assert_eq!(
        root.json(JSON),
        json!({"log": {"size": 1, "theirs": 1}, "debug": false})
    );
    assert_eq!(root.read(HOSTS), "had\ntheirs\n");
}

#[test]
fn a_file_that_we_began_goes_unless_another_wrote_to_it() {
    let root = Root::new();
    root.files("a", &[merge(JSON, json!({"a": 1})), append(HOSTS, "a\n")]);
    root.apply();
    root.write(JSON, "{\"a\":1}");
    root.write(HOSTS, "a\ntheirs\n");
    root.delete("a");
    root.apply();
    assert!(!root.exists("/etc/docker"));
    assert_eq!(root.read(HOSTS), "theirs\n");
}

#[test]
fn a_failing_units_part_stays_while_another_edits_the_file() {
    let root = Root::new();
    root.write(HOSTS, "theirs\n");
    root.files("a", &[append(HOSTS, "a\n")]);
    root.files("b", &[append(HOSTS, "b1\n")]);
    root.apply();
    root.unit("a", json!({"typo": 1}));
    root.files("b", &[append(HOSTS, "b2\n")]);
    root.apply_failing("a");
    assert_eq!(root.read(HOSTS), "theirs\na\nb2\n");
}

#[test]
fn json_that_another_writer_broke_is_left_as_it_is() {
    let root = Root::new();
    root.files("a", &[merge(JSON, json!({"a": 1}))]);
    root.apply();
    root.write(JSON, "{\"a\": 1, \"half");
    assert_has(&root.apply_failing("a"), &[JSON, "JSON"]);
    root.delete("a");
    root.apply();
    assert_eq!(root.read(JSON), "{\"a\": 1, \"half");
}

#[test]
fn merging_changes_none_of_their_numbers() {
    let root = Root::new();
    let numbers = [
        "18446744073709551615",
        "-9223372036854775808",
        "0.30000000000000004",
        "2.2250738585072011e-300",
        "1.0715660391465826e-75",
    ];
    root.write(JSON, format!("{{\"n\":[{}]}}", numbers.join(",")));
    root.files("a", &[merge(JSON, json!({"a": 1}))]);
    root.apply();
    let want = format!("{{\"n\":[{}],\"a\":1}}", numbers.join(","));
    assert_eq!(root.read(JSON), want);
    root.assert_settled();
}

#[test]
fn a_file_changes_its_strategy_and_keeps_its_original() {
    let root = Root::new();
    root.write(HOSTS, "theirs\n");
    for (ours, want) in [
        (file(HOSTS, "whole\n"), "whole\n"),
        (append(HOSTS, "part\n"), "theirs\npart\n"),
        (file(HOSTS, "whole\n"), "whole\n"),
    ] {
        root.files("a", &[ours]);
        root.apply();
        assert_eq!(root.read(HOSTS), want);
    }
    root.delete("a");
    root.apply();
    assert_eq!(root.read(HOSTS), "theirs\n");
}
