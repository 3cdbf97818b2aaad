//! Two passes at once, and another writer in the middle of one.

use crate::{root::*, scene, strace};
use lab::{Run, wait_for};
use nix::{
    sys::signal::{Signal, killpg},
    unistd::Pid,
};
use std::{
    fs::{self, File},
    io::{ErrorKind, Write},
    os::unix::{fs::OpenOptionsExt, process::CommandExt},
    process::{Child, Stdio},
    thread,
};

/// An `apply` that stands still.
struct Stopped(Child);

impl Stopped {
    /// Lets it run until it has made `count` system calls of this name.
    fn after(root: &Root, call: &str, count: usize) -> Self {
        let log = tempfile::NamedTempFile::new().unwrap();
        let trace = format!("trace={call}");
        let inject = format!("inject={call}:signal=STOP:when={count}");
        let options = [
            "-o",
            log.path().to_str().unwrap(),
            "-e",
            &trace,
            "-e",
            &inject,
        ];
        let mut command = strace::command(root, &options, &["apply"]);
        command
            .process_group(0)
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        let pass = Self(command.spawn().unwrap());
        wait_for("the pass to stop", || {
            fs::read_to_string(&log)
                .unwrap()
                .contains("stopped by SIGSTOP")
        });
        pass
    }

    /// Returns its exit status.
    fn resume(mut self) -> Option<i32> {
        killpg(Pid::from_raw(self.0.id() as i32), Signal::SIGCONT).unwrap();
        self.0.wait().unwrap().code()
    }
}

fn open_to_append(root: &Root, path: &str) -> File {
    File::options().append(true).open(root.path(path)).unwrap()
}

#[test]
fn passes_at_once_never_take_each_others_files_for_originals() {
    let root = scene::host();
    let original = scene::host().listing();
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
    // The first fchmod is of a staged file: the survey is over, and nothing is renamed yet.
    let pass = Stopped::after(&root, "fchmod", 1);
    let theirs = scene::host();
    for node in [&root, &theirs] {
        node.write("/etc/file", "written meanwhile");
        node.write("/etc/hosts", "their line\nadded meanwhile\n");
    }
    assert_eq!(pass.resume(), Some(0));
    assert_eq!(
        root.read("/etc/hosts"),
        "their line\nadded meanwhile\nedit 1\n"
    );
    scene::assert_restores(&root, &theirs.listing(), "");
}

#[test]
fn a_writer_that_opens_a_file_just_before_it_is_replaced_or_removed_loses_nothing() {
    for is_removed in [false, true] {
        for closes_in_time in [false, true] {
            let root = Root::new();
            root.files("a", &[append("/etc/x", "one\n")]);
            root.apply();
            root.files("a", &[append("/etc/x", "two\n")]);
            if is_removed {
                root.delete("a");
            }
            // The old file gets its second name after the last look at it. The store links too.
            let steps = strace::steps(&root.copy(), &["apply"]);
            let is_link = |((call, _), line): &&(strace::Step, String)| {
                call == "linkat" && line.contains("-old")
            };
            let ((call, count), _) = steps.iter().find(is_link).unwrap();
            let pass = Stopped::after(&root, call, *count);
            let mut writer = open_to_append(&root, "/etc/x");
            if closes_in_time {
                writer.write_all(b"theirs\n").unwrap();
                drop(writer);
                assert_eq!(pass.resume(), Some(0));
            } else {
                assert_eq!(pass.resume(), Some(1));
                writer.write_all(b"theirs\n").unwrap();
                drop(writer);
                root.apply();
            }
            let ours = if is_removed { "" } else { "two\n" };
            assert_eq!(root.read("/etc/x"), format!("theirs\n{ours}"));
            assert!(!root.walk("/").iter().any(|it| it.contains("/.bootunit-")));
        }
    }
}

#[test]
fn a_first_revision_that_finds_its_last_file_open_takes_the_others_back() {
    let root = Root::new();
    root.write("/etc/x", "theirs\n");
    let before = root.listing();
    root.files("a", &[file("/etc/a", "ours"), file("/etc/x", "ours")]);
    let pass = Stopped::after(&root, "renameat2", 1);
    assert!(root.exists("/etc/a"));
    let _writer = open_to_append(&root, "/etc/x");
    assert_eq!(pass.resume(), Some(1));
    assert_eq!(root.listing(), before);
}

#[test]
fn a_writer_that_breaks_the_lease_does_not_end_the_pass() {
    let root = Root::new();
    root.write("/etc/x", "theirs\n");
    root.files("a", &[append("/etc/x", "ours\n")]);
    let rehearsal = root.copy();
    let calls = strace::command(&rehearsal, &["-e", "trace=fcntl"], &["apply"]).run();
    let mut calls = calls
        .stderr
        .lines()
        .filter(|line| line.starts_with("fcntl("));
    let before = calls.position(|line| line.contains("F_RDLCK")).unwrap();
    let pass = Stopped::after(&root, "fcntl", before + 1);
    let mut options = File::options();
    let opened = options
        .append(true)
        .custom_flags(libc::O_NONBLOCK)
        .open(root.path("/etc/x"));
    assert_eq!(opened.unwrap_err().kind(), ErrorKind::WouldBlock);
    assert_eq!(pass.resume(), Some(0));
    assert_eq!(root.read("/etc/x"), "theirs\nours\n");
}

#[test]
fn a_writer_is_found_where_there_are_no_leases() {
    let root = Root::new();
    root.write("/etc/x", "theirs\n");
    root.files("a", &[append("/etc/x", "ours\n")]);
    let options = [
        "-o",
        "/dev/null",
        "-e",
        "trace=fcntl",
        "-e",
        "inject=fcntl:error=EINVAL",
    ];
    let apply = || strace::command(&root, &options, &["apply"]).run();
    let _reader = File::open(root.path("/etc/x")).unwrap();
    let writer = open_to_append(&root, "/etc/x");
    assert_has(&apply().stdout, &["Pending", "writing /etc/x"]);
    drop(writer);
    apply().ok();
    assert_eq!(root.read("/etc/x"), "theirs\nours\n");
}
