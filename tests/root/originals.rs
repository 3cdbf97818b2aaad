//! What a user is told, and what is kept, when a Unit or another writer would lose something.

use crate::root::*;
use serde_json::json;

/// What each copy in the store holds.
fn copies(root: &Root) -> Vec<String> {
    let content = |copy: &String| root.read(copy).splitn(3, '\n').last().unwrap().to_owned();
    let copies = root.walk(&format!("{STATE}/originals"));
    let mut contents = Vec::from_iter(copies.iter().map(content));
    contents.sort();
    contents
}

#[test]
fn an_original_that_another_writers_version_displaces_is_kept_and_status_says_where() {
    for is_repaired_first in [true, false] {
        let root = Root::new();
        root.write("/etc/motd", "the host's\n");
        root.files("a", &[file("/etc/motd", "ours\n")]);
        root.apply();
        for line in ["one\n", "two\n"] {
            root.write("/etc/motd", line);
            if is_repaired_first {
                root.apply();
            }
        }
        root.delete("a");
        root.apply();
        assert_eq!(root.read("/etc/motd"), "two\n");
        assert_eq!(copies(&root), ["the host's\n"]);
        let copy = &root.walk(&format!("{STATE}/originals"))[0];
        assert_has(
            &root.run(&["status"]).stderr,
            &["/etc/motd", "tail -n +3", copy],
        );
        root.remove(copy);
        assert_eq!(root.run(&["status"]).stderr, "");
    }
}

#[test]
fn an_edit_of_our_file_is_kept_aside_and_the_original_comes_back() {
    for is_repaired_first in [true, false] {
        let root = Root::new();
        root.write("/etc/motd", "the host's\n");
        root.files("a", &[file("/etc/motd", "ours\n")]);
        root.apply();
        root.write("/etc/motd", "ours\ntheirs\n");
        root.reboot();
        if is_repaired_first {
            root.files("a", &[file("/etc/motd", "edited\n")]);
            root.apply();
            root.assert_settled();
        }
        root.delete("a");
        root.apply();
        assert_eq!(root.read("/etc/motd"), "the host's\n");
        assert_eq!(copies(&root), ["ours\ntheirs\n"]);
        let status = root.run(&["status"]).stderr;
        assert_has(&status, &["/etc/motd", "tail -n +3", ".edited"]);
    }
}

#[test]
fn a_program_that_keeps_editing_our_file_does_not_fill_the_store() {
    let root = Root::new();
    root.files("a", &[file("/etc/motd", "ours\n")]);
    for edit in 0..13 {
        root.apply();
        root.write("/etc/motd", format!("ours\n{edit}\n"));
        root.reboot();
    }
    assert_eq!(copies(&root).len(), 10);
    assert!(copies(&root).contains(&"ours\n11\n".to_owned()));
}

#[test]
fn the_edits_of_a_thousand_files_are_kept_aside_in_one_pass() {
    let root = Root::new();
    let paths = Vec::from_iter((0..1000).map(|number| format!("/etc/many/{number}")));
    root.files(
        "a",
        &Vec::from_iter(paths.iter().map(|it| file(it, "ours\n"))),
    );
    root.apply();
    for path in &paths {
        root.write(path, "ours\ntheirs\n");
    }
    root.apply();
    assert!(paths.iter().all(|path| root.read(path) == "ours\n"));
    assert_eq!(copies(&root).len(), 1000);
}

#[test]
fn a_replaced_file_keeps_its_mode_unless_the_unit_gives_one() {
    for (original, kept) in [(0o600, 0o600), (0o6750, 0o750)] {
        let root = Root::new();
        root.put("/etc/key", "theirs", original);
        for (mode, laid) in [(None, kept), (Some("0644"), 0o644), (None, kept)] {
            root.files(
                "a",
                &[json!({"path": "/etc/key", "content": "ours", "mode": mode})],
            );
            assert!(!root.apply().stderr.contains("warning"));
            assert_eq!(root.item("/etc/key"), plain("ours", laid));
            root.reboot();
            root.apply();
            assert_eq!(root.item("/etc/key"), plain("ours", laid));
        }
        root.delete("a");
        root.apply();
        assert_eq!(root.item("/etc/key"), plain("theirs", original));
    }
}

#[test]
fn a_file_in_place_of_a_link_has_no_more_readers_than_the_links_target() {
    for (dir, target, laid) in [
        (0o755, 0o600, 0o600),
        (0o700, 0o644, 0o600),
        (0o755, 0o666, 0o644),
    ] {
        let root = Root::new();
        root.put("/srv/target", "theirs", target);
        root.chmod("/srv", dir);
        root.link("/etc/key", "../srv/target");
        let unit = json!({"path": "/etc/systemd/system/a.service", "config": {"/etc/key": "ours"}});
        root.unit("a", json!({"unit": unit}));
        root.apply();
        assert_eq!(root.item("/etc/key"), plain("ours", laid));
        root.remove("/srv");
        root.reboot();
        root.apply();
        assert_eq!(root.item("/etc/key"), plain("ours", laid));
    }
}

#[test]
fn a_unit_whose_file_is_renamed_and_broken_at_once_keeps_its_files() {
    let root = Root::new();
    root.files("keep", &[file("/etc/keep", "")]);
    root.files("drop", &[file("/etc/drop", "")]);
    root.apply();
    let text = root.read(&format!("{UNITS}/keep.json"));
    ["keep", "drop"]
        .into_iter()
        .for_each(|name| root.delete(name));
    root.write(&format!("{UNITS}/renamed.json"), &text[..text.len() - 1]);
    for _ in 0..2 {
        assert_has(&root.apply_failing("keep"), &["renamed.json"]);
        assert_eq!(
            (root.exists("/etc/keep"), root.exists("/etc/drop")),
            (true, false)
        );
    }
    root.remove(&format!("{UNITS}/renamed.json"));
    root.apply();
    assert!(!root.exists("/etc/keep"));
}

#[test]
fn a_hostname_stays_text_in_node_env() {
    let root = Root::new();
    root.write("/etc/hostname", "it's \"$(touch x)\" `y`\\\n");
    root.apply();
    let mut shell = std::process::Command::new("sh");
    shell.args([
        "-c",
        ". ./run/bootunit/node.env; printf %s \"$BOOTUNIT_NODE_NAME\"",
    ]);
    let output = lab::Run::run(shell.current_dir(root.dir()));
    assert_eq!(
        (&*output.stdout, &*output.stderr),
        ("it's \"$(touch x)\" `y`\\", "")
    );
}
