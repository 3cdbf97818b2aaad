//! Files that someone moves or removes, and those that a Unit takes away.

use crate::root::*;
use lab::Run;
use serde_json::json;
use std::fs;
use std::process::Command;

#[test]
fn our_line_goes_from_a_file_that_was_moved_behind_a_link() {
    for (moved, path, passes) in [
        ("/etc/app/list", "/data", 0),
        ("/etc/app/list", "/data", 1),
        ("/etc/app", "/data/list", 1),
    ] {
        let root = Root::new();
        root.write("/etc/app/list", "theirs\n");
        root.files("a", &[append("/etc/app/list", "ours\n")]);
        root.apply();
        fs::rename(root.path(moved), root.path("/data")).unwrap();
        root.link(moved, "/data");
        for _ in 0..passes {
            root.apply();
            assert_eq!(root.read(path), "theirs\nours\n");
            root.assert_settled();
        }
        root.delete("a");
        root.apply();
        assert_eq!(root.read(path), "theirs\n");
        assert_eq!(root.item(moved), Some(Item::Link("/data".into())));
    }
}

#[test]
fn a_replaced_file_comes_back_in_a_directory_that_was_moved_behind_a_link() {
    let root = Root::new();
    root.write("/etc/app/config", "theirs");
    root.files("a", &[file("/etc/app/config", "ours")]);
    root.apply();
    fs::rename(root.path("/etc/app"), root.path("/data")).unwrap();
    root.link("/etc/app", "/data");
    root.apply();
    root.delete("a");
    root.apply();
    assert_eq!(root.read("/data/config"), "theirs");
}

#[test]
fn a_shared_file_that_is_moved_aside_gets_only_our_part_and_can_be_moved_back() {
    const POD: &str = "/etc/kubernetes/manifests/etcd.yaml";
    for is_moved_back in [false, true] {
        let root = Root::new();
        let theirs = "kind: Pod\npriority: 1\n";
        root.write(POD, theirs);
        let part = json!({"path": POD, "strategy": "MergeYaml", "content": "priority: 2"});
        root.files("a", &[part]);
        root.apply();
        fs::rename(root.path(POD), root.path("/aside")).unwrap();
        root.apply();
        assert_eq!(root.read(POD), "priority: 2\n");
        root.assert_settled();
        if is_moved_back {
            fs::rename(root.path("/aside"), root.path(POD)).unwrap();
            root.apply();
            assert_eq!(root.read(POD), "kind: Pod\npriority: 2\n");
        }
        root.delete("a");
        root.apply();
        assert_eq!(
            root.item(POD),
            plain(theirs, 0o644).filter(|_| is_moved_back)
        );
    }
}

#[test]
fn an_absent_file_or_link_comes_back_with_the_units_removal() {
    let root = Root::new();
    root.put("/etc/a", "theirs", 0o600);
    root.link("/etc/b", "a");
    let before = root.listing();
    let absent = |path| json!({"path": path, "absent": true});
    root.files("a", &["/etc/a", "/etc/b", "/etc/no/c"].map(absent));
    root.apply();
    for path in ["/etc/a", "/etc/b", "/etc/no"] {
        assert_eq!(root.item(path), None);
    }
    root.assert_settled();
    root.delete("a");
    root.apply();
    assert_eq!(root.listing(), before);
}

#[test]
fn a_file_that_another_program_makes_at_an_absent_path_goes_and_comes_back() {
    let root = Root::new();
    root.files("a", &[json!({"path": "/etc/a", "absent": true})]);
    root.apply();
    root.write("/etc/a", "later");
    root.apply();
    assert_eq!(root.item("/etc/a"), None);
    root.delete("a");
    root.apply();
    assert_eq!(root.read("/etc/a"), "later");
}

#[test]
fn a_directory_is_never_taken_away() {
    let root = Root::new();
    root.write("/etc/a/b", "theirs");
    root.files("a", &[json!({"path": "/etc/a", "absent": true})]);
    assert_has(&root.apply_failing("a"), &["/etc/a", "it is a directory"]);
    assert_eq!(root.read("/etc/a/b"), "theirs");
}

fn sh(root: &Root, script: &str) {
    let mut shell = Command::new("sh");
    shell.args(["-ec", script]).current_dir(root.path("/etc"));
    shell.run().ok();
}

#[test]
fn the_original_comes_back_wherever_links_have_come_to_lead() {
    let path = "/etc/d/f";
    let absent = json!({"path": path, "absent": true});
    let all = [append(path, "ours\n"), file(path, "ours\n"), absent];
    let shared = &all[..1];
    for (entries, first, later) in [
        (&all[..], "true", &["mv d e; ln -s e d", "rm d; mv e d"][..]),
        (&all, "mv d e; ln -s e d", &["mv e h; ln -sfn h d"]),
        (&all[..2], "mv d e; ln -s e d", &["cp -r e h; ln -sfn h d"]),
        (shared, "true", &["mv d/f g; ln -s ../g d/f", "mv g d/f"]),
        (shared, "mv d/f g; ln -s ../g d/f", &["sed -i s/x/x/ d/f"]),
    ] {
        for entry in entries {
            let root = Root::new();
            root.write(path, "theirs\n");
            sh(&root, first);
            root.files("a", &[entry.clone(), file("/etc/d/new/f", "ours\n")]);
            root.apply();
            for script in later {
                sh(&root, script);
                root.apply();
                root.assert_settled();
            }
            root.delete("a");
            root.apply();
            assert_eq!(root.read(path), "theirs\n", "{entry} {later:?}");
            sh(&root, "test -z \"$(grep -rl ours .)\"; test ! -e d/new/f");
        }
    }
}

#[test]
fn a_file_that_is_aside_during_an_edit_loses_our_earlier_part_when_it_is_back() {
    let root = Root::new();
    root.write("/etc/f", "theirs\n");
    root.files("a", &[append("/etc/f", "one\n")]);
    root.apply();
    sh(&root, "mv f g");
    for line in ["one\n", "two\n", "three\n"] {
        root.files("a", &[append("/etc/f", line)]);
        root.apply();
        root.assert_settled();
    }
    sh(&root, "echo more >>g; mv g f");
    root.apply();
    assert_eq!(root.read("/etc/f"), "theirs\nmore\nthree\n");
    root.assert_settled();
}

#[test]
fn no_directory_takes_the_place_of_a_file_that_is_to_come_back() {
    for later in [
        json!({"path": "/etc/f", "directory": true}),
        file("/etc/f/g", ""),
    ] {
        let root = Root::new();
        root.write("/etc/f", "theirs");
        root.files("a", &[json!({"path": "/etc/f", "absent": true})]);
        root.apply();
        root.files("a", &[later]);
        assert_has(&root.apply_failing("a"), &["not a directory"]);
        root.delete("a");
        root.apply();
        assert_eq!(root.read("/etc/f"), "theirs");
    }
}

#[test]
fn a_link_is_either_absent_or_led_through_and_the_older_unit_decides() {
    for [remover, user] in [["a", "b"], ["b", "a"]] {
        let root = Root::new();
        root.write("/etc/e/f", "theirs");
        root.link("/etc/d", "e");
        let before = root.listing();
        root.files(remover, &[json!({"path": "/etc/d", "absent": true})]);
        root.files(user, &[file("/etc/d/f", "ours")]);
        for _ in 0..2 {
            assert_has(&root.apply_failing("b"), &["clashes with the older Unit a"]);
            assert_eq!(root.item("/etc/d").is_some(), user == "a");
        }
        root.delete("a");
        root.delete("b");
        root.apply();
        assert_eq!(root.listing(), before);
    }
}

#[test]
fn a_yaml_comment_that_cannot_come_back_is_kept_aside() {
    let root = Root::new();
    root.write("/etc/f", "l:\n- a # why\n");
    let part = json!({"path": "/etc/f", "strategy": "MergeYaml", "content": "l: [x]"});
    root.files("a", &[part]);
    root.apply();
    sh(&root, "echo '# other' >>f");
    root.delete("a");
    root.apply();
    sh(&root, "grep -r why f ../var/lib/bootunit");
}
