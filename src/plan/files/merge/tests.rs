//! Tables for `Append` and `MergeJson`, through the functions that the planner calls.

use super::*;
use Strategy::{Append, MergeJson};
use serde_json::Value;

fn json(text: &[u8]) -> Value {
    serde_json::from_slice(text).unwrap()
}

/// As the planner does it while the parts are unedited.
pub fn put_in(strategy: Strategy, base: &[u8], parts: &[&[u8]], present: &Bytes) -> Result<Shared> {
    let lists = Lists::Replace;
    let parts = Vec::from_iter(parts.iter().map(|text| Part { text, lists }));
    let mut shared = super::put_in(strategy, base, &parts, present)?;
    if shared.is_present {
        shared.content = present.clone();
    }
    Ok(shared)
}

pub fn take_out(strategy: Strategy, base: &[u8], trace: &[u8], present: &Bytes) -> Bytes {
    super::take_out(strategy, Lists::Replace, [base, trace, present]).0
}

fn is_intact(strategy: Strategy, base: &[u8], trace: &[u8], present: &[u8]) -> bool {
    super::take_out(strategy, Lists::Replace, [base, trace, present]).1
}

pub fn put(strategy: Strategy, base: &str, part: &str) -> Shared {
    put_in(strategy, base.as_bytes(), &[part.as_bytes()], &base.into()).unwrap()
}

#[test]
fn merging_follows_rfc_7386() {
    for (base, patch, want) in [
        ("", r#"{"a":1}"#, r#"{"a":1}"#),
        (r#"{"a":1,"b":2}"#, r#"{"a":null}"#, r#"{"b":2}"#),
        (r#"{"a":[1]}"#, r#"{"a":[2]}"#, r#"{"a":[2]}"#),
        (
            r#"{"a":{"b":1}}"#,
            r#"{"a":{"c":2}}"#,
            r#"{"a":{"b":1,"c":2}}"#,
        ),
        (
            r#"{"a":1}"#,
            r#"{"a":{"b":null,"c":{}}}"#,
            r#"{"a":{"c":{}}}"#,
        ),
    ] {
        assert_eq!(
            json(&put(MergeJson, base, patch).content),
            json(want.as_bytes())
        );
    }
}

#[test]
fn unmerging_leaves_the_other_writers_changes() {
    let base = r#"{"kept":1,"changed":1,"deleted":1}"#;
    let laid = put(
        MergeJson,
        base,
        r#"{"changed":2,"deleted":null,"new":{"ours":1},"both":1}"#,
    );
    let present = r#"{"kept":5,"changed":2,"new":{"ours":1,"theirs":1},"both":9}"#;
    let without = take_out(MergeJson, base.as_bytes(), &laid.trace, &present.into());
    let want = r#"{"kept":5,"changed":1,"deleted":1,"new":{"theirs":1},"both":9}"#;
    assert_eq!(json(&without), json(want.as_bytes()));
}

#[test]
fn lines_are_added_once_and_blocks_whole() {
    for (base, part, want) in [
        ("a", "b", "a\nb\n"),
        ("a\nb\n", "b\nc\nc\n", "a\nb\nc\n"),
        ("a\nb", "b\n", "a\nb"),
        ("-B\n1\n-E\n", "-B\n2\n-E\n", "-B\n1\n-E\n-B\n2\n-E\n"),
        ("-B\n1\n-E\n", "-B\n1\n-E\n", "-B\n1\n-E\n"),
    ] {
        assert_eq!(
            put(Append, base, part).content,
            want.into(),
            "{base:?} + {part:?}"
        );
    }
}

#[test]
fn only_the_added_lines_are_taken_out() {
    let laid = put(Append, "a\n", "a\nb\n");
    let without = take_out(Append, b"a\n", &laid.trace, &"a\nb\ntheirs\n".into());
    assert_eq!(without, "a\ntheirs\n".into());
}

pub fn text(bytes: &[u8]) -> &str {
    str::from_utf8(bytes).unwrap()
}

/// Checks the content, that a second pass keeps it, and that removal gives `base` back.
#[track_caller]
pub fn assert_round_trip(strategy: Strategy, base: &str, part: &str, want: &str) {
    let laid = put(strategy, base, part);
    assert_eq!(text(&laid.content), want, "{base:?} + {part:?}");
    let base = base.as_bytes();
    let parts = [part.as_bytes()];
    for base in [base, &laid.content] {
        let again = put_in(strategy, base, &parts, &laid.content).unwrap();
        assert_eq!(text(&again.content), want);
    }
    assert!(is_intact(strategy, base, &laid.trace, &laid.content));
    assert_eq!(
        text(&take_out(strategy, base, &laid.trace, &laid.content)),
        text(base)
    );
}

#[test]
fn a_construct_keeps_the_lines_that_the_file_has_elsewhere() {
    for shape in [
        "if true; then\necho @\nfi\n",
        "if [ -e /@ ]\nthen\necho same\nfi\n",
        "for x in @; do\necho $x\ndone\n",
        "true && while false; do echo @\ndone </dev/null\n",
        "case @ in\n*) true ;;\nesac\n",
        "f@() {\ntrue\n}\n",
        "list=(\n@\n)\n",
        "cat <<EOF\n@\nEOF\n",
        "echo \\\n@\n",
        "true &&\necho @\n",
        "text=\"one\n@\nlast\"\n",
        "Host @\nUser git\n",
        "[@]\nkey=1\n",
    ] {
        let base = shape.replace('@', "a");
        let part = shape.replace('@', "b");
        assert_round_trip(Append, &base, &part, &format!("{base}{part}"));
    }
}

#[test]
fn a_script_takes_every_part_whole() {
    let base = "#!/bin/sh\ncd /a\nmake\n";
    assert_round_trip(
        Append,
        base,
        "cd /b\nmake\n",
        &format!("{base}cd /b\nmake\n"),
    );
    assert_round_trip(Append, base, "cd /a\nmake\n", base);
    assert_round_trip(Append, base, "", base);
}

#[test]
fn a_list_takes_only_the_lines_that_it_lacks() {
    for line in [
        "::1 localhost",
        "# don't edit",
        "A=\"b c\"",
        "root ALL=(ALL) ALL",
        "hosts: files",
    ] {
        let want = format!("{line}\nnew\n");
        assert_round_trip(Append, &format!("{line}\n"), &want, &want);
    }
}

#[test]
fn line_ends_trailing_spaces_and_a_bom_make_no_duplicates() {
    for (base, part, want) in [
        ("a\r\n", "a\nb\n", "a\r\nb\r\n"),
        ("a\n", "a\r\nb\r\n", "a\nb\n"),
        ("a\r\nb", "c", "a\r\nb\r\nc\r\n"),
        ("", "a\r\n", "a\r\n"),
        ("[s]\r\nk\r\n", "[s]\nk\n", "[s]\r\nk\r\n"),
        ("\u{feff}a\n", "a\nb\n", "\u{feff}a\nb\n"),
        ("\u{feff}[s]\r\nk", "[s]\nk\n", "\u{feff}[s]\r\nk"),
        ("\u{feff}", "a\n", "\u{feff}a\n"),
        ("a\n", "\u{feff}a\nb\n", "a\nb\n"),
        ("a \t\n", "a\nb \n", "a \t\nb \n"),
    ] {
        assert_round_trip(Append, base, part, want);
    }
}

#[test]
fn sixty_thousand_lines_go_in_and_come_out() {
    let list = |name| -> String { (0..60_000).map(|n| format!("{name} {n}\n")).collect() };
    let blanks = "\n".repeat(59_999);
    for (base, part) in [
        (list("theirs"), list("ours")),
        (list("theirs"), format!("[block]\n{}", list("theirs"))),
        (format!("{blanks}x\n{blanks}x\n"), format!("{blanks}\n")),
    ] {
        assert_round_trip(Append, &base, &part, &format!("{base}{part}"));
    }
}

#[test]
fn twenty_thousand_items_come_out_of_a_list_that_another_writer_has_added_to() {
    let list = |items: Vec<u32>| serde_json::json!({"l": items}).to_string();
    let base = list((0..20_000).collect());
    let laid = put(MergeJson, &base, &list((20_000..40_000).collect()));
    let present = list((20_000..=40_000).collect()).as_str().into();
    let rest = take_out(MergeJson, base.as_bytes(), &laid.trace, &present);
    assert_eq!(text(&rest), list((0..20_000).chain([40_000]).collect()));
}

#[test]
fn a_block_is_found_among_repeated_lines() {
    let base = "-a\n-b\n-a\n-a\n-a\n";
    assert_round_trip(Append, base, "-b\n-a\n-a\n", base);
}

#[test]
fn merging_keeps_their_text_and_ours() {
    for (base, part, want) in [
        (
            r#"{"n":18446744073709551616,"e":1e3,"\u0073":"\/"}"#,
            r#"{"a": 1.50}"#,
            r#"{"n":18446744073709551616,"e":1e3,"\u0073":"\/","a": 1.50}"#,
        ),
        (
            "\u{feff}{\r\n\t\"t\" : [ 1 ]\r\n}\r\n",
            "{\n  \"a\": {\n    \"b\": [1]\n  }\n}\n",
            "\u{feff}{\r\n\t\"t\" : [ 1 ],\r\n\t\"a\": {\r\n    \"b\": [1]\r\n  }\r\n}\r\n",
        ),
        ("{ }", "{\n  \"a\": 1\n}", "{\n  \"a\": 1\n}"),
        (r#"{"o": { }}"#, r#"{"o":{"a":1}}"#, r#"{"o": {"a":1}}"#),
        (r#"{"a": 1e3}"#, r#"{"a":{"b":1}}"#, r#"{"a": {"b":1}}"#),
        (r#"{"a": {"b": 1e3}}"#, r#"{"a":1}"#, r#"{"a": 1}"#),
        (
            r#"{"a":[ 1 ]}"#,
            r#"{"a":[1],"b":2}"#,
            r#"{"a":[ 1 ],"b":2}"#,
        ),
        (r#"{"a":1,"b":1e3}"#, r#"{"b":null}"#, r#"{"a":1}"#),
        (
            r#"{"a":1,"\u0061":2}"#,
            r#"{"a":3}"#,
            r#"{"a":1,"\u0061":3}"#,
        ),
        (
            r#"{"n":[18446744073709551616]}"#,
            r#"{"n":[18446744073709551617]}"#,
            r#"{"n":[18446744073709551617]}"#,
        ),
    ] {
        assert_round_trip(MergeJson, base, part, want);
    }
}

#[test]
fn null_deletes_a_key_wherever_and_however_often_it_stands() {
    for (base, want) in [
        (r#"{"a": 1, "b": 2}"#, r#"{"b": 2}"#),
        (r#"{"b":1 ,"a":2 ,"c":3}"#, r#"{"b":1 ,"c":3}"#),
        (r#"{"a":1,"b":2,"a":3}"#, r#"{"b":2}"#),
        (r#"{"a":1}"#, "{}"),
    ] {
        assert_eq!(text(&put(MergeJson, base, r#"{"a":null}"#).content), want);
    }
}

#[test]
fn removal_keeps_the_text_that_another_writer_left() {
    for (strategy, base, part, present, want) in [
        (
            Append,
            "a\n",
            "b\n",
            "\u{feff}b\r\na\r\nc",
            "\u{feff}a\r\nc",
        ),
        (
            Append,
            "fi\n",
            "if\nx\nfi\n",
            "fi\nif\nx\nfi\nfi\n",
            "fi\nfi\n",
        ),
        (
            MergeJson,
            r#"{"o":{"e":1e3}}"#,
            r#"{"o":{"a":1}}"#,
            "{\r\n\t\"o\": {\"a\": 1, \"e\": 10e2},\r\n\t\"n\": 18446744073709551616\r\n}",
            "{\r\n\t\"o\": {\"e\": 10e2},\r\n\t\"n\": 18446744073709551616\r\n}",
        ),
        (MergeJson, "{}", r#"{"a":1}"#, "", ""),
    ] {
        let laid = put(strategy, base, part);
        let rest = take_out(strategy, base.as_bytes(), &laid.trace, &present.into());
        assert_eq!(text(&rest), want);
    }
}

#[test]
fn traces_of_the_first_release_are_still_taken_out() {
    let rounded = "{\n  \"n\": 1.8446744073709552e+19,\n  \"e\": 1000.0,\n  \"a\": 1\n}\n";
    for (strategy, base, trace, present, want) in [
        // `if` and `x`, without their `fi`.
        (
            Append,
            "fi\n",
            r#"["aWYK","eAo="]"#,
            "fi\nif\nx\nnew\n",
            "fi\nnew\n",
        ),
        // A second `a`, which differs only in its line end.
        (
            Append,
            "a\r\n",
            r#"["YQo="]"#,
            "a\r\na\nnew\n",
            "a\r\nnew\n",
        ),
        (Append, "a\r\n", r#"["YQo="]"#, "a\r\nnew\n", "a\r\nnew\n"),
        (
            Append,
            "\u{feff}a\n",
            r#"["YQo="]"#,
            "\u{feff}a\na\nb\n",
            "\u{feff}a\nb\n",
        ),
        // An `a` with its part's BOM.
        (
            Append,
            "b\n",
            r#"["77u/YQo="]"#,
            "b\n\u{feff}a\nc\n",
            "b\nc\n",
        ),
        (Append, "", r#"["77u/YQo="]"#, "\u{feff}a\n", ""),
        (
            MergeJson,
            r#"{"n":18446744073709551616,"e":1e3}"#,
            rounded,
            r#"{"n":18446744073709551616,"a":1,"e":1000.0}"#,
            r#"{"n":18446744073709551616,"e":1000.0}"#,
        ),
    ] {
        let rest = take_out(strategy, base.as_bytes(), trace.as_bytes(), &present.into());
        assert_eq!(text(&rest), want, "{trace}");
    }
}

#[test]
fn our_part_is_intact_only_if_removal_takes_all_of_it() {
    let lines = (Append, "a\n", "key=secret\nb\n");
    let block = (Append, "a\n", "[s]\nkey=secret\n");
    let keys = (
        MergeJson,
        r#"{"t":1,"d":1}"#,
        r#"{"o":{"k":"secret"},"d":null}"#,
    );
    for ((strategy, base, part), content, want) in [
        (lines, "b\nnew\nkey=secret", true),
        (lines, "a\r\nkey=secret\r\nb\r\n", true),
        (lines, "a\n#key=secret\nb\n", false),
        (lines, "a\nkey=secret\nb\nkey=secret\n", false),
        (lines, "a\nb\n", false),
        (block, "[s]\nkey=secret\nnew\n", true),
        (block, "a\n[s]\nnew\nkey=secret\n", false),
        (keys, r#"{"t":2,"d":2,"o":{"new":1,"k":"secret"}}"#, true),
        (keys, r#"{"t":1,"o":{"k":"secret2"}}"#, false),
        (keys, r#"{"t":1,"o":{"renamed":"secret"}}"#, false),
        (keys, r#"{"t":1,"o":{"k":"secret""#, false),
    ] {
        let trace = put(strategy, base, part).trace;
        let base = base.as_bytes();
        let bytes = content.as_bytes();
        assert_eq!(is_intact(strategy, base, &trace, bytes), want, "{content}");
        assert!(!is_intact(strategy, base, b"damaged", bytes));
    }
}
