//! Two passes at once, and another writer in the middle of one.

use crate::{root::*, scene, strace};
use lab::{Run, wait_for};
use nix::{
    sys::signal::{Signal, killpg},
    unistd::Pid,
};
use std::{os::unix::process::CommandExt, process::Stdio, thread};

#[test]
fn passes_at_once_never_take_each_others_files_for_originals() {
    let (root, original) = (scene::host(), scene::host().listing());
    for edit in 0..10 {
        scene::edit(&root, edit);
        thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(|| root.apply()))));
        assert_eq!(
            root.read("/etc/hosts"),
            format!("their line\nedit {edit}\n")
        );
    }
    scene::assert_restores(&root, &original, "");
}

#[test]
fn a_pass_that_cannot_have_the_lock_ends_at_its_deadline() {
    let root = scene::applied();
    let lock = std::fs::File::open(root.path("/run/bootunit/lock")).unwrap();
    lock.lock().unwrap();
    scene::edit(&root, 2);
    let output = root.command(&["apply", "--deadline=2s"]).run();
    assert_eq!(output.status, 1);
    assert_has(&output.stderr, &["finishes the job"]);
    assert_eq!(root.read("/etc/file"), "edit 1\n");
    root.run(&["status"]).ok();
}

#[test]
fn a_write_in_the_middle_of_a_pass_is_not_lost() {
    let root = scene::host();
    scene::edit(&root, 1);
    let log = tempfile::NamedTempFile::new().unwrap();
    // The first fchmod is of a staged file: the survey is over, and nothing is renamed yet.
    let options = [
        "-o",
        log.path().to_str().unwrap(),
        "-e",
        "trace=fchmod",
        "-e",
        "inject=fchmod:signal=STOP:when=1",
    ];
    let mut command = strace::command(&root, &options, &["apply"]);
    let mut pass = command
        .process_group(0)
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    wait_for("the pass to stop", || {
        std::fs::read_to_string(&log)
            .unwrap()
            .contains("stopped by SIGSTOP")
    });
    let theirs = scene::host();
    for node in [&root, &theirs] {
        node.write("/etc/file", "written meanwhile");
        node.write("/etc/hosts", "their line\nadded meanwhile\n");
    }
    killpg(Pid::from_raw(pass.id() as i32), Signal::SIGCONT).unwrap();
    assert!(pass.wait().unwrap().success());
    assert_eq!(
        root.read("/etc/hosts"),
        "their line\nadded meanwhile\nedit 1\n"
    );
    scene::assert_restores(&root, &theirs.listing(), "");
}
