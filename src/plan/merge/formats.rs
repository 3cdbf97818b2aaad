//! Tables for `MergeToml` and `MergeYaml`.

use super::tests::{assert_round_trip, put, text};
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
            "[p.\"a.b\".x]\n[p.'a.b'.y]\n\n[p.\"a.b\".z]\nk = 1\n[q]\n",
        ),
        ("[a.b]\n", "[a]\nk = 1", "[a]\nk = 1\n[a.b]\n"),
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
        ("# c\n---\n", "a: 1", "a: 1\n"),
        ("a: 1\nb: 2\n", "a:", "b: 2\n"),
        (
            "a: 'it''s'\nb: >\n  c\n  d\n",
            "b2: 1",
            "a: \"it's\"\nb: \"c d\\n\"\nb2: 1\n",
        ),
        ("\"a.b\": 1\n", "a.b: 2", "\"a.b\": 2\n"),
        ("a: \"1.5\"\n", "a: 1.5", "a: 1.5\n"),
        ("a: 0% # c\n", "a: '0%'", "a: 0% # c\n"),
        ("{\"a\": [1]}", "a: [2]", "\"a\":\n  - 2\n"),
        (
            "a: &x {k: {l: 1}}\nb: {<<: *x}\n",
            "b: {k: {m: 2}}",
            "a:\n  k:\n    l: 1\nb:\n  k:\n    l: 1\n    m: 2\n",
        ),
    ] {
        assert_eq!(text(&put(MergeYaml, base, part).content), want);
    }
}
