//! State that is cut short, bit-flipped, missing, from a newer version, or can't be written.

use crate::{root::*, scene, strace};
use std::fs;

const DAMAGES: [&str; 4] = ["cut", "emptied", "flipped", "missing"];
const NEWER: &str = "bootunit-state 3 0123abcd\nwho knows";

fn damage(root: &Root, path: &str, how: &str) {
    let mut bytes = fs::read(root.path(path)).unwrap();
    let middle = bytes.len() / 2;
    match how {
        "cut" => bytes.truncate(middle),
        "emptied" => bytes.clear(),
        "flipped" => bytes[middle] ^= 4,
        _ => return root.remove(path),
    }
    root.put(path, bytes, 0o600);
}

fn state_files(root: &Root, of: impl Fn(&str) -> bool) -> Vec<String> {
    let mut paths = [root.walk(STATE), root.walk("/run/bootunit")].concat();
    let sealed = |path: &str| matches!(root.item(path), Some(Item::File(text, _)) if text.starts_with("bootunit-state"));
    paths.retain(|path| sealed(path) && of(path));
    paths
}

fn copy_of(root: &Root, path: &str) -> String {
    let label = format!("{{\"path\":\"{path}\",\"original\":{{");
    state_files(root, |copy| {
        copy.contains("/originals/") && root.read(copy).contains(&label)
    })
    .remove(0)
}

/// Edited once, with a volatile file and a disabled Unit, so that it has every state file.
fn busy_node() -> Root {
    let root = scene::applied();
    root.files("volatile", &[file("/run/ours", "")]);
    root.files("off", &[file("/etc/off", "")]);
    root.run(&["disable", "off"]).ok();
    scene::edit(&root, 2);
    root.run(&["apply"]).ok();
    root
}

#[test]
fn a_damaged_record_is_named_mended_and_costs_nothing() {
    let start = busy_node();
    let original = scene::host().listing();
    let records = state_files(&start, |path| !path.contains("/originals/"));
    let packs = records.iter().filter(|it| it.contains("/specs/")).count();
    assert!(packs >= 2 && records.len() == 10 + packs, "{records:?}");
    for (path, how) in records
        .iter()
        .flat_map(|path| DAMAGES.map(|how| (path, how)))
    {
        let root = start.copy();
        let case = format!("{path} {how}");
        damage(&root, path, how);
        let unprepared = root.copy();
        let output = root.try_apply();
        assert!(
            output.success() && output.stderr.contains(path),
            "{case}: {output}"
        );
        assert_eq!(root.listing(), start.listing(), "{case}");
        assert_eq!(root.try_apply().stderr, "", "{case}");
        scene::assert_restores(&root, &original, &case);
        scene::assert_restores(&unprepared, &original, &case);
    }
}

#[test]
fn originals_come_back_with_both_generations_of_every_record_lost() {
    let original = scene::host().listing();
    for (how, edited) in DAMAGES.into_iter().zip([false, true, false, true]) {
        let root = busy_node();
        for path in state_files(&root, |path| !path.contains("/originals/")) {
            damage(&root, &path, how);
        }
        if edited {
            scene::edit(&root, 3);
        } else {
            scene::delete(&root);
        }
        assert_has(&root.apply().stderr, &["the ledger is lost"]);
        scene::delete(&root);
        root.apply();
        for path in ["/etc/file", "/etc/link", "/etc/hosts", "/etc/daemon.json"] {
            assert_eq!(root.item(path).as_ref(), original.get(path), "{how}");
        }
    }
}

#[test]
fn a_damaged_copy_costs_only_its_own_original_and_is_never_laid() {
    let start = scene::applied();
    let original = scene::host().listing();
    for path in ["/etc/file", "/etc/hosts", "/etc/daemon.json"] {
        for how in DAMAGES {
            let root = start.copy();
            let copy = copy_of(&start, path);
            damage(&root, &copy, how);
            let remains = root.item(&copy);
            root.apply();
            scene::delete(&root);
            let output = root.try_apply();
            assert_eq!(output.status, 1, "{path} {how}: {output}");
            assert_has(&output.stderr, &[path, "can't come back"]);
            let mut want = original.clone();
            want.insert(path.to_owned(), start.item(path).unwrap());
            assert_eq!(root.listing(), want, "{how}");
            assert_eq!(root.item(&format!("{copy}.damaged")), remains);
            root.apply();
        }
    }
}

#[test]
fn a_links_copy_and_a_trace_are_not_needed_while_the_file_is_as_laid() {
    let start = scene::applied();
    let original = scene::host().listing();
    let traces = state_files(&start, |path| path.ends_with(".trace"));
    assert_eq!(traces.len(), 2);
    for path in traces.into_iter().chain([copy_of(&start, "/etc/link")]) {
        for how in DAMAGES {
            let root = start.copy();
            damage(&root, &path, how);
            scene::delete(&root);
            root.apply();
            assert_eq!(root.listing(), original, "{path} {how}");
        }
    }
}

#[test]
fn a_shared_file_that_cannot_be_told_apart_is_left_and_named() {
    let start = scene::applied();
    start.write("/etc/hosts", start.read("/etc/hosts") + "their new line\n");
    let traces = state_files(&start, |path| path.ends_with(".trace"));
    traces
        .iter()
        .for_each(|path| damage(&start, path, "flipped"));
    scene::delete(&start);
    let output = start.try_apply();
    assert_eq!(output.status, 1, "{output}");
    assert_has(&output.stderr, &["/etc/hosts", "left as it is"]);
    assert_eq!(
        start.read("/etc/hosts"),
        "their line\nedit 1\ntheir new line\n"
    );
}

#[test]
fn a_copy_that_cannot_be_read_just_now_is_tried_again() {
    let root = scene::applied();
    let copy = root.path(&copy_of(&root, "/etc/file"));
    scene::delete(&root);
    let options = [
        "-o",
        "/dev/null",
        "-P",
        copy.to_str().unwrap(),
        "-e",
        "inject=read:error=EIO",
    ];
    let output = lab::Run::run(&mut strace::command(&root, &options, &["apply"]));
    assert_eq!(output.status, 1, "{output}");
    assert_has(
        &output.stderr,
        &["cannot restore /etc/file", "Input/output error"],
    );
    scene::assert_restores(&root, &scene::host().listing(), "");
}

#[test]
fn state_of_a_newer_format_is_never_overwritten() {
    let start = busy_node();
    let mut paths = state_files(&start, |path| !path.contains("/originals/"));
    paths.push(copy_of(&start, "/etc/file"));
    for path in paths {
        let root = start.copy();
        root.put(&path, NEWER, 0o600);
        scene::edit(&root, 3);
        let commands = [
            &["apply"][..],
            &["disable", "whole"],
            &["enable", "whole"],
            &["reset"],
        ];
        let said = commands.map(|args| root.run(args).stderr).concat();
        assert_has(&said, &[&path, "newer bootunit"]);
        assert_eq!(root.read(&path), NEWER, "{path}");
    }
}

#[test]
fn the_newer_version_finds_its_directory_as_it_left_it() {
    let root = scene::applied();
    root.put(&format!("{STATE}/ledger"), NEWER, 0o600);
    let state = || {
        Vec::from_iter(
            root.stamps()
                .into_iter()
                .filter(|(path, _)| path.starts_with(STATE)),
        )
    };
    let before = state();
    scene::edit(&root, 2);
    root.apply();
    root.run(&["reset"]).ok();
    assert_eq!(state(), before);
}

#[test]
fn without_a_state_directory_run_stands_in_until_there_is_one() {
    let root = scene::host();
    let original = root.listing();
    root.write(STATE, "in the way");
    scene::edit(&root, 1);
    assert_has(
        &root.apply().stderr,
        &[STATE, "working from", "/run/bootunit/spare"],
    );
    assert_eq!(
        root.item("/run/bootunit/spare"),
        Some(Item::Directory(0o700))
    );
    assert_has(
        &root.run(&["disable", "parts"]).stderr,
        &["lost at the next boot"],
    );
    root.remove(STATE);
    root.run(&["apply"]).ok();
    root.reboot();
    assert_eq!(unit_in(&root.try_apply(), "parts")["phase"], "Disabled");
    scene::assert_restores(&root, &original, "");
}

#[test]
fn other_files_in_the_state_directory_are_left_alone() {
    let root = scene::applied();
    let notes = format!("{STATE}/originals/notes.txt");
    root.write(&notes, "theirs");
    root.run(&["reset"]).ok();
    assert_eq!(root.read(&notes), "theirs");
}
