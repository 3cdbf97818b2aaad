//! Files that someone moves or removes, and those that a Unit takes away.

use crate::root::*;
use serde_json::json;
use std::fs;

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
        let (root, theirs) = (Root::new(), "kind: Pod\npriority: 1\n");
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
