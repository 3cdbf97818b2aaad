//! Files land whole, all or none, and what they replaced comes back.

use crate::root::*;
use serde_json::json;
use std::fs;

#[test]
fn every_source_lands_byte_for_byte() {
    let root = Root::new();
    root.unit(
        "all",
        json!({
            "unit": {
                "path": "/etc/systemd/system/a.service",
                "definition": "[Service]\nExecStart=/bin/true",
                "config": {"/etc/a.conf": "a\r\n\tb  "},
            },
            "files": [
                {"path": "/opt/blob", "contentBase64": "AP8K\n/w==", "mode": "4750"},
                {"path": "/opt/link", "symlink": "../nowhere"},
                {"path": "/opt/private", "directory": true, "mode": "0700"},
                {"path": "/opt/private/key", "content": "k", "mode": "0400"},
                {"path": "/data/empty", "content": ""},
            ],
        }),
    );
    root.apply();
    let definition = plain("[Service]\nExecStart=/bin/true", 0o644);
    assert_eq!(root.item("/etc/systemd/system/a.service"), definition);
    assert_eq!(root.item("/etc/a.conf"), plain("a\r\n\tb  ", 0o644));
    assert_eq!(fs::read(root.path("/opt/blob")).unwrap(), [0, 255, 10, 255]);
    assert!(matches!(
        root.item("/opt/blob"),
        Some(Item::File(_, 0o4750))
    ));
    assert_eq!(
        root.item("/opt/link"),
        Some(Item::Link("../nowhere".into()))
    );
    assert_eq!(root.item("/opt/private"), Some(Item::Directory(0o700)));
    assert_eq!(root.item("/opt/private/key"), plain("k", 0o400));
    assert_eq!(root.item("/data/empty"), plain("", 0o644));
    root.assert_settled();
}

#[test]
fn originals_come_back_after_edits_and_reboots() {
    let root = Root::new();
    root.put("/etc/file", "theirs", 0o2750);
    root.write("/etc/empty", "");
    root.link("/etc/link", "file");
    root.mkdir("/srv", 0o711);
    let before = root.listing();
    for edit in 0..4 {
        let text = format!("edit {edit}");
        let changing = match edit % 2 {
            0 => json!({"path": "/etc/file", "symlink": text}),
            _ => file("/etc/file", &text),
        };
        root.files(
            "a",
            &[
                changing,
                file("/etc/empty", &text),
                file("/etc/link", &text),
                file(&format!("/opt/{edit}/deep/new"), &text),
                json!({"path": "/srv", "directory": true, "mode": format!("077{edit}")}),
            ],
        );
        root.apply();
        assert_eq!(root.item("/etc/link"), plain(&text, 0o750));
        assert_eq!(root.walk("/opt").len(), 3);
        root.reboot();
    }
    root.delete("a");
    root.apply();
    assert_eq!(root.listing(), before);
    assert_eq!(root.walk(&format!("{STATE}/originals")), [""; 0]);
}

#[test]
fn a_file_that_was_the_same_already_stays() {
    let root = Root::new();
    root.write("/etc/x", "same");
    root.files("a", &[file("/etc/x", "same")]);
    root.apply();
    root.delete("a");
    root.apply();
    assert_eq!(root.read("/etc/x"), "same");
}

#[test]
fn a_file_moves_between_units_with_its_original() {
    let root = Root::new();
    root.write("/etc/x", "theirs");
    root.files("a", &[file("/etc/x", "a")]);
    root.apply();
    root.delete("a");
    root.files("b", &[file("/etc/x", "b")]);
    root.apply();
    assert_eq!(root.read("/etc/x"), "b");
    root.delete("b");
    root.apply();
    assert_eq!(root.read("/etc/x"), "theirs");
}

#[test]
fn an_edit_turns_any_kind_of_path_into_any_other() {
    let kinds = [
        file("/opt/x", "leaf"),
        file("/opt/x/below", "below"),
        json!({"path": "/opt/x", "directory": true}),
        json!({"path": "/opt/x", "symlink": "/srv"}),
        append("/opt/x", "line\n"),
    ];
    let fresh = |kind: &serde_json::Value| {
        let root = Root::new();
        root.mkdir("/srv", 0o755);
        root.files("a", std::slice::from_ref(kind));
        root.apply();
        root
    };
    for to in &kinds {
        let want = fresh(to).listing();
        for from in &kinds {
            let root = fresh(from);
            root.files("a", std::slice::from_ref(to));
            root.apply();
            assert_eq!(root.listing(), want, "{from} to {to}");
            root.assert_settled();
            root.delete("a");
            root.apply();
            assert!(!root.exists("/opt"), "{from} to {to}");
        }
    }
}

#[test]
fn a_units_files_land_all_or_none() {
    for (bad, cause) in [
        (file("/etc/dir", "x"), "it is a directory"),
        (file("/etc/kept/x", "x"), "/etc/kept is not a directory"),
        (
            json!({"path": "/etc/kept", "directory": true}),
            "not a directory",
        ),
        (merge("/etc/kept", json!({"a": 1})), "no JSON object"),
        (
            json!({"path": "/etc/y", "content": "", "owner": "nemo"}),
            "no such user",
        ),
        (
            json!({"path": "/etc/y", "content": "", "group": "nemo"}),
            "no such group",
        ),
        (file("/etc/pipe", "x"), "pipe"),
    ] {
        let root = Root::new();
        root.write("/etc/kept", "text");
        root.mkdir("/etc/dir", 0o755);
        nix::unistd::mkfifo(&root.path("/etc/pipe"), nix::sys::stat::Mode::S_IRWXU).unwrap();
        root.files("other", &[file("/etc/other", "1")]);
        root.apply();
        let before = root.listing();
        root.files("a", &[file("/a/first", "2"), bad.clone(), file("/z", "2")]);
        assert_has(
            &root.apply_failing("a"),
            &[bad["path"].as_str().unwrap(), cause],
        );
        assert_eq!(root.listing(), before);
        root.assert_settled();

        root.files("a", &[file("/a/first", "1")]);
        root.apply();
        let before = root.listing();
        root.files("a", &[file("/a/first", "2"), bad, file("/z", "2")]);
        root.apply_failing("a");
        assert_eq!(root.listing(), before);
    }
}

#[test]
fn the_older_unit_wins_a_path_until_it_goes() {
    let root = Root::new();
    for (name, year) in [("young", 2024), ("z-old", 2020)] {
        let files = [file("/etc/x", name), file(&format!("/etc/{name}"), "")];
        let mut unit = manifest(name, json!({"files": files}));
        unit["metadata"]["creationTimestamp"] = format!("{year}-01-01T00:00:00Z").into();
        root.write(&format!("{UNITS}/{name}.json"), unit.to_string());
    }
    assert_has(&root.apply_failing("young"), &["/etc/x", "z-old"]);
    assert_eq!(root.read("/etc/x"), "z-old");
    assert!(!root.exists("/etc/young"));
    root.delete("z-old");
    root.apply();
    assert_eq!(root.read("/etc/x"), "young");
}

#[test]
fn every_kind_of_clash_names_the_winner() {
    for (first, second) in [
        (file("/usr/lib/x", "1"), file("/lib//x", "2")),
        (file("/etc/x", "1"), file("/etc/x/y", "1")),
        (file("/etc/x/y", "1"), file("/etc/x", "1")),
        (file("/etc/x", "1\n"), append("/etc/x", "1\n")),
        (merge("/etc/x", json!({})), append("/etc/x", "1\n")),
        (
            json!({"path": "/etc/x", "content": "", "mode": "0600"}),
            json!({"path": "/etc/x", "content": "", "mode": "0644"}),
        ),
    ] {
        let root = Root::new();
        root.mkdir("/usr/lib", 0o755);
        root.link("/lib", "usr/lib");
        root.files("first", &[first]);
        root.files("second", &[second]);
        assert_has(&root.apply_failing("second"), &["older Unit first"]);
    }
}

#[test]
fn a_file_that_two_units_give_stays_until_both_go() {
    let root = Root::new();
    for name in ["a", "b"] {
        root.files(name, &[file("/etc/x", "same")]);
    }
    root.apply();
    root.delete("a");
    root.apply();
    assert_eq!(root.read("/etc/x"), "same");
    root.delete("b");
    root.apply();
    assert!(!root.exists("/etc/x"));
}

#[test]
fn another_writers_version_is_the_one_to_restore() {
    let root = Root::new();
    root.write("/etc/x", "first");
    root.files("a", &[file("/etc/x", "ours"), file("/etc/late", "ours")]);
    root.apply();
    root.put("/etc/x", "second", 0o600);
    root.apply();
    assert_eq!(root.item("/etc/x"), plain("ours", 0o600));
    root.write("/etc/late", "written just before the Unit goes");
    root.delete("a");
    root.apply();
    assert_eq!(root.item("/etc/x"), plain("second", 0o600));
    assert_has(&root.read("/etc/late"), &["just before"]);
}

#[test]
fn a_deletion_or_a_chmod_is_repaired_and_displaces_no_original() {
    let root = Root::new();
    root.put("/etc/sub/x", "theirs", 0o640);
    root.files("a", &[file("/etc/sub/x", "ours")]);
    root.apply();
    root.remove("/etc/sub");
    root.apply();
    root.chmod("/etc/sub/x", 0o666);
    root.apply();
    assert_eq!(root.item("/etc/sub/x"), plain("ours", 0o640));
    root.delete("a");
    root.apply();
    assert_eq!(root.item("/etc/sub/x"), plain("theirs", 0o640));
}

#[test]
fn a_program_that_keeps_rewriting_a_file_is_reported_and_not_fought() {
    let path = "/etc/docker/daemon.json";
    for ours in [file(path, "{\"ours\":1}"), merge(path, json!({"ours": 1}))] {
        let root = Root::new();
        root.files("a", &[ours]);
        root.apply();
        for round in 0..3 {
            root.write(path, json!({"round": round}).to_string());
            root.apply();
            assert_eq!(root.json(path)["ours"], 1);
        }
        root.write(path, "{\"last\":1}");
        assert_has(&root.apply_failing("a"), &[path, "keeps changing"]);
        root.assert_settled();
        root.delete("a");
        root.apply();
        assert_eq!(root.read(path), "{\"last\":1}");
    }
}

#[test]
fn only_our_own_empty_directories_are_removed() {
    let root = Root::new();
    root.mkdir("/theirs", 0o755);
    let paths = ["/theirs/x", "/ours/empty/x", "/ours/used/x"];
    root.files("a", &paths.map(|path| file(path, "")));
    root.apply();
    root.write("/ours/used/data", "theirs");
    root.delete("a");
    root.apply();
    assert_eq!(root.walk("/ours"), ["/ours/used", "/ours/used/data"]);
    assert_eq!(root.item("/theirs"), Some(Item::Directory(0o755)));
}

#[test]
fn a_file_laid_where_their_directory_was_deleted_goes_with_its_unit() {
    let root = Root::new();
    root.mkdir("/opt/x", 0o755);
    root.files("a", &[json!({"path": "/opt/x", "directory": true})]);
    root.apply();
    root.remove("/opt/x");
    root.files("a", &[file("/opt/x", "ours")]);
    root.apply();
    root.delete("a");
    root.apply();
    assert!(!root.exists("/opt/x"));
}

#[test]
fn removing_one_drop_in_leaves_the_others() {
    let root = Root::new();
    let drop_in = |name| format!("/etc/systemd/system/docker.service.d/{name}.conf");
    for name in ["a", "b"] {
        root.files(name, &[file(&drop_in(name), "[Service]\n")]);
    }
    root.apply();
    root.delete("a");
    root.apply();
    assert!(root.exists(&drop_in("b")) && !root.exists(&drop_in("a")));
    root.delete("b");
    root.apply();
    assert!(!root.exists("/etc/systemd"));
}

#[test]
fn a_crlf_script_is_laid_as_it_is_with_a_warning() {
    let root = Root::new();
    let script = "#!/bin/sh\r\necho hi\r\n";
    root.files("a", &[file("/opt/run.sh", script)]);
    assert_has(&root.apply().stderr, &["/opt/run.sh", "#!", "CRLF"]);
    assert_eq!(root.read("/opt/run.sh"), script);
}

#[test]
fn a_mask_is_a_link_that_gives_the_unit_file_back() {
    let root = Root::new();
    let path = "/etc/systemd/system/vendor.service";
    root.write(path, "[Service]\n");
    root.unit("off", json!({"unit": {"path": path, "mask": true}}));
    root.apply();
    assert_eq!(root.item(path), Some(Item::Link("/dev/null".into())));
    root.delete("off");
    root.apply();
    assert_eq!(root.read(path), "[Service]\n");
}

#[test]
fn a_reboot_rewrites_no_file_and_no_state_on_the_disk() {
    let root = Root::new();
    root.write("/etc/hosts", "theirs\n");
    root.files(
        "a",
        &[
            file("/etc/x", "1"),
            append("/etc/hosts", "ours\n"),
            file("/run/v", "1"),
        ],
    );
    root.apply();
    let on_disk = || {
        let mut stamps = root.stamps();
        stamps.retain(|path, _| !path.starts_with("/run"));
        stamps
    };
    let before = on_disk();
    root.reboot();
    root.apply();
    assert_eq!(on_disk(), before);
    assert_eq!(root.read("/run/v"), "1");
}

#[test]
fn kube_systemds_fields_keep_the_mode_and_owner_of_what_they_replace() {
    use std::os::unix::fs::{MetadataExt, chown};
    let root = Root::new();
    root.put("/etc/private.conf", "theirs", 0o600);
    root.put("/etc/hook", "theirs", 0o755);
    root.put("/etc/systemd/system/a.service", "theirs", 0o640);
    let owner = || fs::metadata(root.path("/etc/private.conf")).unwrap().uid();
    // Only root can give it away.
    let _ = chown(root.path("/etc/private.conf"), Some(1234), None);
    let before = root.listing();
    let first_owner = owner();
    for text in ["one", "two"] {
        let config = json!({"/etc/private.conf": text, "/etc/hook": text, "/etc/new.conf": text});
        let unit =
            json!({"path": "/etc/systemd/system/a.service", "definition": text, "config": config});
        root.unit("a", json!({"unit": unit}));
        root.apply();
        assert_eq!(root.item("/etc/private.conf"), plain(text, 0o600));
        assert_eq!(root.item("/etc/hook"), plain(text, 0o755));
        assert_eq!(root.item("/etc/new.conf"), plain(text, 0o644));
        assert_eq!(
            root.item("/etc/systemd/system/a.service"),
            plain(text, 0o640)
        );
        assert_eq!(owner(), first_owner);
        root.assert_settled();
    }
    root.run(&["reset"]).ok();
    assert_eq!((root.listing(), owner()), (before, first_owner));
}
