//! A pass is killed, or a system call fails, at each step in turn.

use crate::{root::*, scene, strace};
use std::collections::BTreeSet;

/// Each file is whole: as it was `before`, or as it is `after` the pass.
#[track_caller]
fn assert_whole(root: &Root, before: &Listing, after: &Listing, case: &str) {
    let now = root.listing();
    for path in BTreeSet::from_iter(before.keys().chain(after.keys()).chain(now.keys())) {
        let is_directory =
            |listing: &Listing| matches!(listing.get(path), Some(Item::Directory(_)));
        let whole = [before, after]
            .iter()
            .any(|listing| listing.get(path) == now.get(path));
        assert!(
            whole || is_directory(&now) || path.contains("/.bootunit-"),
            "{path} at {case}"
        );
    }
}

/// After each kill, one copy of the node reboots and loses its Units, and the other finishes the job.
fn kill_at_each_step(start: &Root, args: &[&str], original: &Listing) {
    let before = start.listing();
    let finished = start.copy();
    let steps = strace::steps(&finished, args);
    let after = finished.listing();
    assert!(steps.len() > 30 && before != after);
    for (step, line) in &steps {
        let root = start.copy();
        assert!(strace::kill_at(&root, args, step), "not reached: {line}");
        assert_whole(&root, &before, &after, line);
        let abandoned = root.copy();
        abandoned.reboot();
        scene::assert_restores(&abandoned, original, line);

        root.run(args).ok();
        assert_eq!(root.listing(), after, "{line}");
        let litter = root
            .walk("/")
            .into_iter()
            .find(|path| path.ends_with(".new"));
        assert_eq!(litter, None, "{line}");
        if after != *original {
            scene::assert_restores(&root, original, line);
        }
    }
    println!("killed at each of {} steps", steps.len());
}

#[test]
fn a_first_pass_can_be_killed_at_each_step() {
    let root = scene::host();
    scene::edit(&root, 1);
    kill_at_each_step(&root, &["apply"], &root.listing());
}

#[test]
fn an_edit_over_other_writers_changes_can_be_killed_at_each_step() {
    let root = scene::applied();
    let theirs = scene::host();
    for node in [&root, &theirs] {
        node.put("/etc/file", "their new file\n", 0o600);
        node.write("/etc/hosts", node.read("/etc/hosts") + "their new line\n");
    }
    scene::edit(&root, 2);
    kill_at_each_step(&root, &["apply"], &theirs.listing());
}

#[test]
fn a_reset_can_be_killed_at_each_step() {
    kill_at_each_step(&scene::applied(), &["reset"], &scene::host().listing());
}

#[test]
fn a_failing_system_call_is_no_success_and_loses_nothing() {
    let start = scene::applied();
    let mut original = scene::host().listing();
    scene::edit(&start, 2);
    start.write("/etc/added", "theirs");
    start.files(
        "added",
        &[file("/etc/added", "ours"), file("/etc/added-too", "ours")],
    );
    original.insert("/etc/added".into(), Item::File("theirs".into(), 0o644));
    let before = start.listing();
    let finished = start.copy();
    let args = ["apply", "-o", "json"];
    let steps = strace::steps(&finished, &args);
    let after = finished.listing();
    // A directory that can't be removed stays, as one that isn't empty does.
    for (step, line) in steps
        .iter()
        .filter(|(_, line)| !line.contains("AT_REMOVEDIR"))
    {
        let root = start.copy();
        let output = strace::inject(&root, &args, step, "error=EIO");
        let case = format!("{line}\n{output}");
        assert_whole(&root, &before, &after, &case);
        if output.success() {
            assert_eq!(root.listing(), after, "{case}");
        } else {
            assert_has(&output.stderr, &["Input/output error", "cannot"]);
            assert_eq!(
                root.read("/etc/added") == "ours",
                root.exists("/etc/added-too"),
                "{case}"
            );
        }
        root.apply();
        assert_eq!(root.listing(), after, "{case}");
        root.reboot();
        scene::assert_restores(&root, &original, &case);
    }
}

#[test]
fn a_copy_and_its_record_are_synced_before_the_original_is_replaced() {
    let root = scene::host();
    root.files("a", &[file("/etc/file", "ours")]);
    let steps = strace::steps(&root, &["apply"]);
    let mut lines = steps.iter().map(|(_, line)| line);
    for (call, path) in [
        ("fsync", "/originals/"),
        ("fsync", "/originals>"),
        ("fsync", "/ledger.new>"),
        ("fsync", "/lib/bootunit>"),
        ("fsync", "/etc/.bootunit-"),
        ("rename", "\"file\""),
        ("fsync", "/etc>"),
        ("fsync", "/ledger.new>"),
    ] {
        assert!(
            lines.any(|line| line.starts_with(call) && line.contains(path)),
            "{call} of {path}"
        );
    }
}
