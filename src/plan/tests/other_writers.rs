//! What becomes of a file that another program edits, or has open, on a node in memory.

use crate::plan::testing::*;

const SECRET: &str = "secretKeyRef: {name: s, key: k}";

fn rotate(world: &mut World, value: &str) {
    (world.cluster.values).insert("Secret/s/k".into(), value.into());
}

#[test]
fn no_edit_of_a_file_from_a_secret_brings_its_password_back() {
    let json = r#"{"auths":{"r":{"auth":"dTpodW50ZXIy"}}}"#;
    for (ours, edited) in [
        ("user=a\npw=x\n", "user=b\npw=x\n"),
        ("user=a password=hunter2\n", "user=b password=hunter2\n"),
        ("password=hunter2\n", "#password=hunter2\n"),
        (json, "{\"auths\": {\n\"r\": {\"auth\": \"dTpodW50ZXIy\"}}}"),
    ] {
        for original in [Some("the host's\n"), None] {
            for order in [
                "edit pass rotate",
                "edit rotate",
                "rotate pass edit",
                "edit",
            ] {
                let mut world = World::default();
                original.map(|it| world.write("/etc/x", it, 0o640));
                let before = world.disk.clone();
                rotate(&mut world, ours);
                world.put("a", &file("/etc/x", SECRET)).settle();
                for step in order.split(' ') {
                    match step {
                        "edit" => drop(world.write("/etc/x", edited, 0o600)),
                        "rotate" => rotate(&mut world, "password=rotated\n"),
                        _ => drop(world.settle()),
                    }
                }
                if order != "edit" {
                    world.settle();
                    assert_eq!(world.read("/etc/x"), Some("password=rotated\n"));
                }
                world.delete("a").settle();
                assert_eq!(world.disk, before, "{edited}: {order}");
            }
        }
    }
}

#[test]
fn a_version_with_only_punctuation_and_the_hosts_lines_of_ours_becomes_the_original() {
    for fields in [SECRET, r#"content: "{\n  host\n\n  ours\n}\n""#] {
        let mut world = World::default();
        rotate(&mut world, "{\n  host\n\n  ours\n}\n");
        world.write("/etc/x", "host\n", 0o644);
        world.put("a", &file("/etc/x", fields)).settle();
        let theirs = "{\n  host\n\n  theirs\n}\n";
        world.write("/etc/x", theirs, 0o644).settle();
        world.delete("a").settle();
        assert_eq!(world.read("/etc/x"), Some(theirs));
    }
}

#[test]
fn a_programs_own_file_with_lines_that_ours_has_too_outlasts_the_unit() {
    let plain = r#"content: "kind: K\nours: 1\n""#;
    let pem = |body| format!("[key]\n-----BEGIN X-----\n{body}\n-----END X-----\n");
    for (fields, original, theirs) in [
        (plain, None, "kind: K\ntheirs: 1\nmore: 1\n"),
        (plain, Some(""), "kind: K\ntheirs: 1\nmore: 1\n"),
        (r#"content: "[s]\nours\n""#, Some("old\n"), "[s]\ntheirs\n"),
        (r#"content: "a\n""#, Some("a\nb\n"), "a\nc\n"),
        (SECRET, None, &pem("theirs")),
    ] {
        for is_repaired_first in [false, true] {
            let mut world = World::default();
            rotate(&mut world, &pem("ours"));
            original.map(|it| world.write("/etc/x", it, 0o644));
            world.put("a", &file("/etc/x", fields)).settle();
            world.write("/etc/x", theirs, 0o644);
            if is_repaired_first {
                world.settle();
            }
            world.delete("a").settle();
            assert_eq!(world.read("/etc/x"), Some(theirs));
        }
    }
}

#[test]
fn an_edit_of_a_file_that_the_unit_made_goes_with_the_unit() {
    for is_repaired_first in [false, true] {
        let mut world = World::default();
        let keys = |content| file("/etc/x", &format!("content: {content:?}"));
        world.put("a", &keys("user=a\nkey=revoked\n")).settle();
        world.write("/etc/x", "user=b\nkey=revoked\n", 0o644);
        if is_repaired_first {
            world.put("a", &keys("user=a\nkey=new\n")).settle();
        }
        world.delete("a").settle();
        assert_eq!(world.read("/etc/x"), None);
    }
}

#[test]
fn a_file_that_begins_with_ours_never_becomes_the_original() {
    for fields in ["content: hunter2", SECRET] {
        for original in [None, Some("old\n")] {
            let mut world = World::default();
            rotate(&mut world, "hunter2");
            original.map(|it| world.write("/etc/x", it, 0o644));
            world.put("a", &file("/etc/x", fields)).settle();
            world.write("/etc/x", "hunter2theirs\n", 0o644).settle();
            world.delete("a").settle();
            assert_eq!(world.read("/etc/x"), original);
        }
    }
}

#[test]
fn of_a_shared_file_only_what_was_not_copied_from_ours_stays() {
    let pem = |body: &str| format!("-----BEGIN X-----\n{body}\n-----END X-----\n");
    let [our_pem, their_pem] = ["ours", "theirs"].map(pem);
    let [our_certificate, their_certificate] =
        ["ours", "theirs"].map(|it| pem(&format!("MIIB0issuer\n{it}")).replace('X', "CERTIFICATE"));
    for (strategy, base, ours, present, left) in [
        ("Append", "a\n", "b\n", "a\nb\nc\nb\n", "a\nc\nb\n"),
        (
            "Append",
            "a\n",
            "pw=secret\n",
            "a\npw=secret\nc\npw=secret\n",
            "a\nc\n",
        ),
        // What is left of a block gives the writer's lines their meaning.
        (
            "Append",
            "a\n",
            "[s]\nk=1\nl=1\n",
            "a\n[s]\nk=1\nl=2\n",
            "a\n[s]\nk=1\nl=2\n",
        ),
        (
            "Append",
            "",
            "Host a\n k 1\n l 1\n",
            "Host b\n k 1\n l 1\n",
            "Host b\n k 1\n l 1\n",
        ),
        (
            "Append",
            "",
            "1.1.1.1 registry.internal\n",
            "2.2.2.2 registry.internal\n",
            "2.2.2.2 registry.internal\n",
        ),
        (
            "Append",
            "",
            "login deploy\npassword hunter2\n",
            "login deploy\npassword hunter2\nmachine b\nlogin deploy\n",
            "machine b\nlogin deploy\n",
        ),
        (
            "Append",
            "",
            &our_certificate,
            &their_certificate,
            &their_certificate,
        ),
        ("Append", "", &our_pem, &their_pem, &their_pem),
        (
            "Append",
            "",
            &our_pem,
            &(our_pem.clone() + &their_pem),
            &their_pem,
        ),
        (
            "Append",
            "a\n",
            "pw=secret\n",
            "a\n#pw=secret\nc\n",
            "a\nc\n",
        ),
        (
            "Append",
            "",
            "ssh-ed25519 AAAAC3NzaC1ours\n",
            "ssh-ed25519 B\n",
            "ssh-ed25519 B\n",
        ),
        (
            "MergeJson",
            r#"{"l":[1]}"#,
            r#"{"l":[2]}"#,
            r#"{"l":[2,3]}"#,
            r#"{"l":[1,3]}"#,
        ),
        (
            "MergeJson",
            r#"{"l":[1]}"#,
            r#"{"l":[1,2]}"#,
            r#"{"l":[2,3]}"#,
            r#"{"l":[3]}"#,
        ),
        (
            "MergeJson",
            r#"{"l":[1]}"#,
            r#"{"l":[2]}"#,
            r#"{"l":[3]}"#,
            r#"{"l":[3]}"#,
        ),
        (
            "MergeJson",
            "{}",
            r#"{"l":[1,2]}"#,
            r#"{"l":[2],"t":1}"#,
            r#"{"l":[2],"t":1}"#,
        ),
        (
            "MergeJson",
            r#"{"l":["-x",1]}"#,
            r#"{"l":["-y",2]}"#,
            r#"{"l":["-z",2]}"#,
            r#"{"l":["-z",2]}"#,
        ),
        (
            "MergeJson",
            "{}",
            r#"{"l":[{"a":"/","b":[1]}]}"#,
            r#"{"l":[{"b": [ 1 ],"a":"\/"},2]}"#,
            r#"{"l":[2]}"#,
        ),
        ("MergeYaml", "", "dns: [a, b]", "dns: [b]\n", "dns: [b]\n"),
        ("MergeYaml", "", "dns: [a]", "dns: ['a', b]\n", "dns: [b]\n"),
        (
            "MergeYaml",
            "",
            "kind: K\nk: 1\n",
            "kind: K\nt: 1\n",
            "kind: K\nt: 1\n",
        ),
        ("MergeYaml", "", "kind: K\nk: 1\n", "kind: K\n", ""),
        (
            "MergeYaml",
            "t: 1\n",
            "kind: K\n",
            "t: 2\nkind: K\n",
            "t: 2\n",
        ),
        (
            "MergeToml",
            "",
            "version = 2\n[a]\ntype = 'io.containerd.runc.v2'\npw = 'hunter2'\n",
            "version = 2\n[b]\ntype = 'io.containerd.runc.v2'\n",
            "version = 2\n[b]\ntype = 'io.containerd.runc.v2'\n",
        ),
        (
            "MergeJson",
            "{}",
            r#"{"k":"secret"}"#,
            r#"{"moved":"secret","t":1}"#,
            r#"{"t":1}"#,
        ),
        (
            "MergeJson",
            "{}",
            r#"{"k":"hunter2"}"#,
            r#"{"k":"hunter2","l":["hunter2",1]}"#,
            r#"{"l":[1]}"#,
        ),
        (
            "MergeJson",
            "{}",
            r#"{"k":"deploy"}"#,
            r#"{"k":"deploy","t":"deploy"}"#,
            r#"{"t":"deploy"}"#,
        ),
        (
            "MergeToml",
            "l = [1] # c\n",
            "l = [2]",
            "l = [2, 3] # c\n",
            "l = [1, 3] # c\n",
        ),
        (
            "MergeToml",
            "",
            "[[r]]\nn = 1\n",
            "[[r]]\nn = 1\n[[r]]\nn = 2\n",
            "\n[[r]]\nn = 2\n",
        ),
        (
            "MergeToml",
            "",
            "k = 'secret'",
            "# k = 'secret'\nt = 1\n",
            "t = 1\n",
        ),
        (
            "MergeYaml",
            "l: [a]\n",
            "l: [b]",
            "l: [b, c]\n",
            "l:\n  - a\n  - c\n",
        ),
    ] {
        for is_rotated in [false, true] {
            let mut world = World::default();
            rotate(&mut world, ours);
            world.write("/etc/x", base, 0o600);
            let fields = format!("{SECRET}, strategy: {strategy}");
            world.put("a", &file("/etc/x", &fields)).settle();
            world.write("/etc/x", present, 0o600);
            if is_rotated {
                rotate(&mut world, if strategy == "MergeJson" { "{}" } else { "" });
                world.settle();
            }
            world.delete("a").settle();
            assert_eq!(
                world.read("/etc/x").map(str::trim),
                Some(left.trim()),
                "{present}"
            );
        }
    }
}

#[test]
fn a_merged_file_that_no_longer_parses_loses_nothing_but_the_password() {
    let mut world = World::default();
    rotate(&mut world, r#"{"k":"hunter2"}"#);
    world.write("/etc/x", r#"{"t":1}"#, 0o600);
    let fields = format!("{SECRET}, strategy: MergeJson");
    world.put("a", &file("/etc/x", &fields)).settle();
    world.write("/etc/x", r#"{"t":1,"k":"hunter2",}"#, 0o600);
    assert_eq!(world.settle(), "");
    assert!(world.status("a").starts_with("Failed"));
    world.delete("a").settle();
    assert_eq!(world.read("/etc/x"), Some(r#"{"t":1,"k":"",}"#));
}

const WAITS: &str = "waits until another program has finished writing /etc/z";

/// Two files, and a restart of `a.service`, which reads the first.
fn two_files(content: &str) -> String {
    let files = ["/etc/a.conf", "/etc/z"].map(|it| format!("{{path: {it}, content: {content}}}"));
    format!("files: [{}], restart: [a.service]", files.join(", "))
}

fn node() -> World {
    let mut world = World::default();
    world.host("a.service").write("/etc/z", "theirs", 0o644);
    world
}

#[test]
fn a_new_revision_waits_whole_for_an_open_file_and_holds_up_no_other_unit() {
    let mut world = node();
    for content in ["one", "two"] {
        world.open.insert("/etc/z".into());
        world.put("a", &two_files(content));
        world.put("b", &file("/etc/b", &format!("content: {content}")));
        assert_eq!(world.settle(), "+/etc/b");
        assert_eq!(world.status("a"), format!("Pending {WAITS}"));
        world.open.clear();
        assert_eq!(world.settle(), "+/etc/a.conf, +/etc/z, Restart a.service");
        assert_eq!(world.status("a"), "Applied");
    }
}

#[test]
fn an_open_file_that_is_as_it_was_laid_holds_nothing_up() {
    let mut world = node();
    world.put("a", &two_files("one")).settle();
    world.open.insert("/etc/z".into());
    assert_eq!(world.settle(), "");
    assert_eq!(world.status("a"), "Applied");
}

#[test]
fn a_rollback_waits_only_at_the_open_file() {
    let mut world = node();
    world.put("a", &two_files("one")).settle();
    world.put("a", &two_files("bad"));
    world.pass(crate::plan::revisions::desired::Trigger::Command);
    world.open.insert("/etc/z".into());
    assert_eq!(world.settle(), "+/etc/a.conf, Start a.service");
    let status = world.status("a");
    assert!(status.starts_with("Pending a.service failed"), "{status}");
    assert!(status.ends_with(WAITS), "{status}");
    world.open.clear();
    assert_eq!(world.settle(), "+/etc/z, Restart a.service");
    assert!(world.status("a").starts_with("RolledBack"));
    assert_eq!(world.read("/etc/z"), Some("one"));
}

#[test]
fn a_removal_restarts_for_the_file_that_it_had_to_wait_for() {
    for is_disabled in [false, true] {
        let mut world = node();
        world.put("a", &two_files("one")).settle();
        world.open.insert("/etc/z".into());
        if is_disabled {
            world.disabled.insert("a".to_owned());
        } else {
            world.delete("a");
        }
        assert_eq!(world.settle(), "-/etc/a.conf, Restart a.service");
        assert_eq!(world.status("a"), format!("Pending {WAITS}"));
        world.open.clear();
        assert_eq!(world.settle(), "+/etc/z, Restart a.service");
        assert_eq!(world.disk, node().disk);
    }
}

#[test]
fn a_units_own_service_is_stopped_although_it_has_one_of_the_files_open() {
    let mut world = World::default();
    world.put("a", &service("a", "one")).settle();
    world.open.insert("/etc/a.conf".into());
    assert!(world.delete("a").settle().starts_with("Stop a.service"));
    world.open.clear();
    assert_eq!(world.settle(), "-/etc/a.conf");
    assert_eq!(world.status("a"), "gone");
}
