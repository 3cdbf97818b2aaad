//! Tables for `MergeToml` and `MergeYaml`.

use super::tests::{assert_round_trip, put, put_in, take_out, text};
use super::*;
use Strategy::{MergeToml, MergeYaml};

fn error(strategy: Strategy, base: &str, part: &str) -> anyhow::Error {
    let merged = put_in(strategy, base.as_bytes(), &[part.as_bytes()], &base.into());
    merged.err().expect(base)
}

#[test]
fn toml_keeps_their_comments_quotes_and_line_ends() {
    for (base, part, want) in [
        ("", "[a]\nb = 1", "[a]\nb = 1\n"),
        ("a = 1 # why\n", "a = 'x'", "a = 'x' # why\n"),
        ("a = 0x10\n", "a = 16", "a = 0x10\n"),
        ("a = [1, 2]\n", "a = [3]", "a = [3]\n"),
        (
            "[t]\n\t# c\n\ta = 1\n# end\n",
            "[t]\n  b = 2",
            "[t]\n\t# c\n\ta = 1\n\tb = 2\n# end\n",
        ),
        (
            "\u{feff}# c\r\n[t]\r\na = 1\r\n",
            "t.b = 2\n",
            "\u{feff}# c\r\n[t]\r\na = 1\r\nb = 2\r\n",
        ),
        (
            "[p.\"a.b\".x]\n[p.'a.b'.y]\n[q]\n",
            "[p.'a.b'.z]\nk = 1",
            "[p.\"a.b\".x]\n[p.'a.b'.y]\n[q]\n\n[p.\"a.b\".z]\nk = 1\n",
        ),
        ("[a.b]\n", "[a]\nk = 1", "[a.b]\n\n[a]\nk = 1\n"),
        (
            "[t]\n# a = 1\n[u]\n\n# b = 1\n",
            "[t.new]\nk = 1",
            "[t]\n# a = 1\n[u]\n\n# b = 1\n\n[t.new]\nk = 1\n",
        ),
        ("t = { a = 1 }\n", "[t]\na = 2", "t = { a = 2 }\n"),
        ("[t]\n", "t = { a = 1, b = 2 }", "[t]\na = 1\nb = 2\n"),
        ("a.b = 1\n", "[a]\nc = 2", "a.b = 1\na.c = 2\n"),
        ("[[r]]\nn = 1\n", "r = [{ n = 1 }]", "[[r]]\nn = 1\n"),
        ("[[r]]\nn = 1\n", "[[r]]\nn = 2", "[[r]]\nn = 2\n"),
    ] {
        assert_round_trip(MergeToml, base, part, want);
    }
}

#[test]
fn toml_for_another_version_is_the_parts_fault() {
    for (base, cause) in [
        ("version = 3 # c\n", "version 3"),
        ("disabled_plugins = ['cri']\n", "no version"),
    ] {
        let error = error(MergeToml, base, "version = 2");
        assert!(error.is::<BadPart>());
        let want =
            format!("line 1 of the Unit's content is for version 2, and the file has {cause}");
        assert_eq!(error.to_string(), want);
    }
    assert_round_trip(MergeToml, "", "version = 2", "version = 2\n");
    // Another program has added to the file that the part made.
    let present = "version = 2\na = 1\n".into();
    let again = put_in(MergeToml, b"a = 1\n", &[b"version = 2"], &present);
    assert_eq!(again.unwrap().content, present);
}

#[test]
fn a_target_that_does_not_parse_is_named_by_its_line_and_never_quoted() {
    for (strategy, base, part) in [
        (MergeToml, "a = 1\nb = \"hunter2\n", "c = 1"),
        (MergeToml, "a = 1\na = 'hunter2'\n", "c = 1"),
        (MergeYaml, "a: 1\n\tb: hunter2\n", "c: 1"),
        (MergeYaml, "a: 1\na: hunter2\n", "c: 1"),
        (MergeYaml, "a: 1\n---\nb: hunter2\n", "c: 1"),
        (MergeYaml, "a: 1\nb: !Join [hunter2]\n", "c: 1"),
    ] {
        let message = format!("{:#}", error(strategy, base, part));
        assert!(message.contains("line 2"), "{message}");
        assert!(!message.contains("hunter2"), "{message}");
    }
}

#[test]
fn yaml_keeps_every_other_value_and_its_type() {
    for kept in [
        "a: no\nb: \"no\"\nc: 0644\nd: \"0644\"\ne: 1e3\nf: 1.10\n\"on\": on\n",
        "a: 18446744073709551616\nb: 2001-01-01\nc: 0s\nd: \"\"\ne: null\n1: .inf\n",
        "a: !!str 1\nb: !!binary aGk=\nc: !env HOME\n",
        "a: {}\nb: []\nc:\n  - d: 1\n    e:\n      - f\n",
    ] {
        assert_round_trip(MergeYaml, kept, "new: 1", &format!("{kept}new: 1\n"));
    }
    for (base, part, want) in [
        ("", "a: {b: 1, c: null}", "a:\n  b: 1\n"),
        ("# c\n---\n", "a: 1", "# c\n---\na: 1\n"),
        ("a: 1\n# c\nb: 2\n", "a:", "# c\nb: 2\n"),
        ("\"a.b\": 1\n", "a.b: 2", "\"a.b\": 2\n"),
        ("a: \"1.5\"\n", "a: 1.5", "a: 1.5\n"),
        ("a: 0% # c\n", "a: '0%'", "a: 0% # c\n"),
        ("a: -8\n", "a: -010", "a: -8\n"),
        ("a: -10\n", "a: -010", "a: -010\n"),
        ("", "k: |\n  x", "k: \"x\"\n"),
        ("", "k: |\n  x\n", "k: \"x\\n\"\n"),
        ("#c\nk: |\n  x", "a: 1", "#c\nk: \"x\"\na: 1\n"),
        (
            "{\"a\": [1]}",
            "a: [2]\nb: x,y\nc: 1",
            "{\"a\": [2], b: \"x,y\", c: 1}",
        ),
        (
            "a: &x {k: {l: 1}}\nb: {<<: *x} # c\n",
            "b: {k: {m: 2}}",
            "a: &x {k: {l: 1}}\nb: {<<: *x, k: {l: 1, m: 2}} # c\n",
        ),
    ] {
        assert_eq!(text(&put(MergeYaml, base, part).content), want);
    }
}

#[test]
fn yaml_keeps_their_comments_quotes_and_line_ends() {
    for (base, part, want) in [
        ("#cloud-config\n", "a: 1", "#cloud-config\na: 1\n"),
        (
            "#cloud-config\n\na: 1 # why\nb: 'it''s'\nc: >\n  d\n  e\n# end\n",
            "a: 2\nf: [1]\ng: 2",
            "#cloud-config\n\na: 2 # why\nb: 'it''s'\nc: >\n  d\n  e\n# end\nf:\n  - 1\ng: 2\n",
        ),
        (
            "\u{feff}---\r\nt:\r\n    a: &x 1\r\nu: *x\r\n",
            "t: {b: {c: 1}, d: 2}",
            "\u{feff}---\r\nt:\r\n    a: &x 1\r\n    b:\r\n      c: 1\r\n    d: 2\r\nu: *x\r\n",
        ),
    ] {
        assert_round_trip(MergeYaml, base, part, want);
    }
}

#[test]
fn an_edit_of_what_an_alias_repeats_changes_only_its_own_key() {
    let laid = put(MergeYaml, "a: &x {k: 1}\nb: *x\n", "a: {k: 2}");
    let want = serde_json::json!({"a": {"k": 2}, "b": {"k": 1}});
    assert_eq!(crate::unit::yaml::parse(&laid.content).unwrap(), want);
}

#[test]
fn another_writers_comments_stay_when_our_keys_go() {
    for (strategy, base, part, present, want) in [
        (
            MergeToml,
            "[t]\na = 1\n",
            "[t]\n# ours\nx = 1",
            "[t]\n# a = 1\n# ours\nx = 1 # theirs\n",
            "[t]\n# a = 1\n# theirs\n",
        ),
        (
            MergeToml,
            "a = 1\n",
            "[t]\nx = 1",
            "a = 1\n# b = 2\n\n[t]\n  # c\nx = 1\n# end\n",
            "a = 1\n# b = 2\n  # c\n# end\n",
        ),
        (
            MergeYaml,
            "a: 1\n",
            "t: {x: 1}",
            "# new\na: 1\nt:\n  # c\n  x: 1 # d\nb: 'b'\n",
            "# new\na: 1\n  # c\n  # d\nb: 'b'\n",
        ),
    ] {
        let laid = put(strategy, base, part);
        let rest = take_out(strategy, base.as_bytes(), &laid.trace, &present.into());
        assert_eq!(text(&rest), want);
    }
}

#[test]
fn items_are_added_to_a_list_and_only_those_are_taken_back() {
    for (strategy, base, part, laid, edited, left) in [
        (
            MergeToml,
            "l = [\n  'a', # why\n]\n",
            "l = [\"a\", 'b', 'c']",
            "l = [\n  'a', # why\n  'b',\n  'c',\n]\n",
            "l = [\n  'z',\n  'a', # why\n  'b',\n]\n",
            "l = [\n  'z',\n  'a', # why\n]\n",
        ),
        (
            MergeToml,
            "[[l]]\nn = 1\n[t]\n",
            "[[l]]\nn = 2",
            "[[l]]\nn = 1\n[t]\n\n[[l]]\nn = 2\n",
            "[[l]]\nn = 1\n[t]\n\n[[l]]\nn = 2\n[[l]]\nn = 3\n",
            "[[l]]\nn = 1\n[t]\n[[l]]\nn = 3\n",
        ),
        (
            MergeToml,
            "[[l]]\nn = 1\n[t]\n",
            "[[l]]\nn = 2",
            "[[l]]\nn = 1\n[t]\n\n[[l]]\nn = 2\n",
            "[[l]]\nn = 1\n[t]\nk = 1\n\n[[l]]\nn = 2\n",
            "[[l]]\nn = 1\n[t]\nk = 1\n",
        ),
        (
            MergeYaml,
            "l:\n- a # why\n",
            "l: [a, b, c]",
            "l:\n- a # why\n- b\n- c\n",
            "l:\n- z\n- a # why\n- b\n",
            "l:\n- z\n- a # why\n",
        ),
        (
            Strategy::MergeJson,
            r#"{"l": [1, 2]}"#,
            r#"{"l":[2,3,4,4]}"#,
            r#"{"l": [1, 2, 3, 4]}"#,
            r#"{"l": [0, 1, 2, 3]}"#,
            r#"{"l": [0, 1, 2]}"#,
        ),
    ] {
        let base = base.as_bytes();
        let parts = [Part {
            text: part.as_bytes(),
            lists: Lists::Add,
        }];
        let shared = super::put_in(strategy, base, &parts, base).unwrap();
        assert_eq!(text(&shared.content), laid);
        let (rest, _) = super::take_out(
            strategy,
            Lists::Add,
            [base, laid.as_bytes(), edited.as_bytes()],
        );
        assert_eq!(text(&rest), left);
    }
}
