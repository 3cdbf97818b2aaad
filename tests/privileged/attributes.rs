//! Set-id bits, ACLs and other extended attributes.

use crate::root::*;
use lab::{Run, host};
use serde_json::json;
use std::{os::unix::fs::chown, process::Command};

fn sh(root: &Root, script: &str) -> String {
    host::need_root();
    host::need(&[("setfacl", "acl"), ("setfattr", "attr")]);
    Command::new("sh")
        .args(["-ec", script])
        .current_dir(root.dir())
        .run()
        .ok()
}

#[test]
fn a_users_setuid_file_does_not_become_setuid_root() {
    host::need_root();
    for (mode, laid) in [(json!(null), 0o755), (json!("4755"), 0o4755)] {
        let root = Root::new();
        root.write("/opt/tool", "theirs\n");
        chown(root.path("/opt/tool"), Some(4711), Some(4711)).unwrap();
        root.chmod("/opt/tool", 0o6755);
        let mut line = append("/opt/tool", "ours\n");
        (line["owner"], line["mode"]) = (json!("root"), mode);
        root.files("a", &[line]);
        root.apply();
        assert_eq!(root.item("/opt/tool"), plain("theirs\nours\n", laid));
        root.delete("a");
        root.apply();
        assert_eq!(root.item("/opt/tool"), plain("theirs\n", 0o6755));
    }
}

#[test]
fn a_replaced_file_keeps_its_selinux_label() {
    let root = Root::new();
    root.write("/etc/a", "theirs");
    let label = "system_u:object_r:shadow_t:s0";
    sh(
        &root,
        &format!("setfattr -n security.selinux -v {label} etc/a"),
    );
    for mode in [json!(null), json!("0600")] {
        let content = mode.to_string();
        root.files(
            "a",
            &[json!({"path": "/etc/a", "content": content, "mode": mode})],
        );
        root.apply();
        assert_eq!(root.read("/etc/a"), content);
        assert_has(&sh(&root, "getfattr -n security.selinux etc/a"), &[label]);
    }
}

#[test]
fn a_shared_file_keeps_its_attributes_and_an_original_comes_back_with_them() {
    let root = Root::new();
    root.put("/etc/shared", "theirs\n", 0o600);
    root.put("/etc/whole", "theirs\n", 0o600);
    sh(
        &root,
        "cd etc; setfacl -m u:4711:rw shared whole; setfattr -n trusted.note -v 1 shared whole",
    );
    let attributes = |names: &str| {
        sh(
            &root,
            &format!("cd etc; getfacl -n {names}; getfattr -d -m trusted {names}"),
        )
    };
    let shared = attributes("shared");
    let both = attributes("shared whole");
    assert_has(&shared, &["user:4711:rw-", "group::---", "trusted.note"]);

    root.files(
        "a",
        &[
            append("/etc/shared", "ours\n"),
            file("/etc/whole", "ours\n"),
        ],
    );
    root.apply();
    assert_eq!(attributes("shared"), shared);
    root.assert_settled();
    root.delete("a");
    root.apply();
    assert_eq!(attributes("shared whole"), both);
}

#[test]
fn a_replaced_file_keeps_its_owner_and_its_readers_and_gains_none_from_its_directory() {
    let root = Root::new();
    root.put("/etc/listed", "theirs\n", 0o600);
    root.put("/etc/plain", "theirs\n", 0o640);
    sh(
        &root,
        "cd etc; chown 7:8 listed plain; setfacl -m u:4711:r listed; setfacl -d -m u:4712:r .",
    );
    let access = || sh(&root, "cd etc; getfacl -n listed plain");
    let before = access();
    assert_has(&before, &["owner: 7", "user:4711:r--", "group::---"]);
    for (content, mode) in [
        ("one", None),
        ("two", None),
        ("two", Some("0644")),
        ("two", None),
    ] {
        let entry = |path| json!({"path": path, "content": content, "mode": mode});
        root.files("a", &["/etc/listed", "/etc/plain"].map(entry));
        root.apply();
        assert_eq!(access() == before, mode.is_none(), "{}", access());
        root.assert_settled();
    }
}
