//! Owners, other users' links, and `--root` with no privilege.

use crate::{root::*, scene};
use lab::{Run, host::need_root};
use serde_json::json;
use std::{
    os::unix::{
        fs::{MetadataExt, lchown},
        process::CommandExt,
    },
    process::Command,
};

const USER: u32 = 4711;

fn owner(root: &Root, path: &str) -> (u32, u32) {
    let meta = root.path(path).symlink_metadata().unwrap();
    (meta.uid(), meta.gid())
}

#[test]
fn owners_come_from_the_nodes_own_accounts_and_go_back() {
    need_root();
    let root = scene::host();
    root.write("/etc/passwd", "apple:x:1:1::/:\napp:x:1200:1200::/:\n");
    root.write("/etc/group", "staff:x:1300:\n");
    let paths = ["/etc/file", "/etc/link", "/srv", "/etc/hosts"];
    paths
        .iter()
        .for_each(|path| lchown(root.path(path), Some(7), Some(8)).unwrap());
    root.chmod("/etc/file", 0o6750);
    let before = root.listing();
    root.files("a", &[
        json!({"path": "/etc/file", "content": "", "owner": "app", "group": "staff", "mode": "4755"}),
        json!({"path": "/etc/link", "symlink": "x", "owner": 1200}),
        json!({"path": "/srv", "directory": true, "group": "1300"}),
        append("/etc/hosts", "ours\n"),
    ]);
    root.apply();
    assert_eq!(
        paths.map(|path| owner(&root, path)),
        [(1200, 1300), (1200, 0), (7, 1300), (7, 8)]
    );
    assert_eq!(root.item("/etc/file"), plain("", 0o4755));
    root.assert_settled();
    root.reboot();
    scene::assert_restores(&root, &before, "");
    assert_eq!(paths.map(|path| owner(&root, path)), [(7, 8); 4]);
}

#[test]
fn a_new_directory_below_a_users_own_is_that_users() {
    need_root();
    let root = Root::new();
    root.mkdir("/home/old", 0o700);
    lchown(root.path("/home/old"), Some(USER), Some(8)).unwrap();
    let before = root.listing();
    root.files(
        "a",
        &[
            json!({"path": "/home/old/.kube/config", "content": "", "owner": USER}),
            json!({"path": "/home/old/.ssh", "directory": true, "mode": "0700"}),
            json!({"path": "/home/new", "directory": true, "owner": 7, "group": 8}),
            json!({"path": "/home/new/.ssh", "directory": true}),
            file("/home/new/a/b/c", ""),
            json!({"path": "/srv/a/b", "content": "", "owner": USER}),
        ],
    );
    root.apply();
    for (path, want) in [
        ("/home/old/.kube", (USER, 8)),
        ("/home/old/.ssh", (USER, 8)),
        ("/home/new/.ssh", (7, 8)),
        ("/home/new/a/b", (7, 8)),
        ("/home/new/a/b/c", (0, 0)),
        ("/srv/a", (0, 0)),
    ] {
        assert_eq!(owner(&root, path), want, "{path}");
    }
    root.assert_settled();
    root.delete("a");
    root.apply();
    assert_eq!(root.listing(), before);
}

#[test]
fn a_link_that_another_user_owns_is_not_followed() {
    need_root();
    let root = scene::host();
    for (link, target) in [("/home/u/dir", "/etc"), ("/home/u/file", "/etc/file")] {
        root.link(link, target);
        lchown(root.path(link), Some(USER), None).unwrap();
    }
    root.link("/ours", "/home/u/dir");
    let before = root.listing();
    for wanted in [
        file("/home/u/dir/file", "x"),
        file("/ours/file", "x"),
        append("/home/u/file", "x"),
        json!({"path": "/home/u/dir", "directory": true, "owner": USER}),
    ] {
        root.files("a", &[wanted]);
        assert_has(
            &root.apply_failing("a"),
            &["/home/u/", "belongs to user 4711"],
        );
        assert_eq!(root.listing(), before);
    }
}

#[test]
fn nothing_is_restored_through_a_link_that_another_user_put_in_the_way() {
    need_root();
    let root = scene::host();
    root.write("/home/u/dir/file", "the user's");
    root.files("a", &[file("/home/u/dir/file", "their file\n")]);
    root.apply();
    root.remove("/home/u/dir");
    root.link("/home/u/dir", "/etc");
    lchown(root.path("/home/u/dir"), Some(USER), None).unwrap();
    root.delete("a");
    assert_has(
        &root.apply_failing("a"),
        &["cannot restore /home/u/dir/file"],
    );
    assert_eq!(root.read("/etc/file"), "their file\n");
}

#[test]
fn an_unprivileged_user_lays_and_restores_a_tree() {
    need_root();
    let root = scene::host();
    let bin = tempfile::tempdir().unwrap();
    let original = root.listing();
    scene::edit(&root, 1);
    root.files(
        "owned",
        &[json!({"path": "/etc/owned", "content": "", "owner": "root", "mode": "0400"})],
    );
    let program = bin.path().join("bootunit");
    Command::new("cp")
        .arg(lab::binary())
        .arg(&program)
        .run()
        .ok();
    Command::new("chown")
        .args(["-hR", "4711:4711"])
        .args([root.dir(), bin.path()])
        .run()
        .ok();
    let run = |verb| {
        let mut command = Command::new(&program);
        command
            .args([verb, "--deadline=2m", "--root"])
            .arg(root.dir());
        command.uid(USER).gid(USER).current_dir("/").run().ok()
    };
    run("apply");
    assert_eq!(root.read("/etc/file"), "edit 1\n");
    assert_eq!(owner(&root, "/etc/owned"), (USER, USER));
    let before = root.stamps();
    run("apply");
    assert_eq!(root.stamps(), before);
    run("reset");
    assert_eq!(root.listing(), original);
}
