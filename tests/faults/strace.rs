//! Stops a pass at a chosen system call, so that the product needs no hook for it.

use crate::root::Root;
use lab::{Output, Run};
use std::process::Command;

/// All that changes a file, or says when a change is on the disk. `?` is for those that an
/// architecture lacks.
const CHANGES: &str = "openat,write,fsync,syncfs,fchmod,fchown,fchownat,?rename,?renameat,renameat2,\
    ?unlink,unlinkat,?rmdir,?mkdir,mkdirat,linkat,symlinkat";

/// A system call's name, and which call of that name it is, from 1.
pub type Step = (String, usize);

pub fn command(root: &Root, options: &[&str], args: &[&str]) -> Command {
    lab::host::need(&[("strace", "strace")]);
    let mut command = Command::new("strace");
    command.arg("-qq").args(options).arg(lab::binary());
    command
        .args(args)
        .args(["--deadline=2m", "--root"])
        .arg(root.dir());
    command
}

/// Runs a command to its end, and returns each step at which it changed something, with strace's line.
pub fn steps(root: &Root, args: &[&str]) -> Vec<(Step, String)> {
    let log = tempfile::NamedTempFile::new().unwrap();
    let options = [
        "-y",
        "-e",
        &format!("trace={CHANGES}"),
        "-o",
        log.path().to_str().unwrap(),
    ];
    command(root, &options, args).run().ok();
    let mut counts = std::collections::BTreeMap::new();
    let log = std::fs::read_to_string(log).unwrap();
    let steps = log.lines().filter_map(|line| {
        let (name, rest) = line.split_once('(')?;
        let count = counts
            .entry(name)
            .and_modify(|count| *count += 1)
            .or_insert(1);
        let idle = match name {
            "openat" => !rest.contains("O_CREAT"),
            "write" => rest.starts_with("1<") || rest.starts_with("2<"),
            _ => rest.contains("= -1"),
        };
        (!idle).then(|| ((name.to_owned(), *count), line.to_owned()))
    });
    steps.collect()
}

/// Runs a command with `fault`, in strace's words, in place of `step`.
pub fn inject(root: &Root, args: &[&str], (name, count): &Step, fault: &str) -> Output {
    let trace = format!("trace={name}");
    let inject = format!("inject={name}:{fault}:when={count}");
    command(
        root,
        &["-o", "/dev/null", "-e", &trace, "-e", &inject],
        args,
    )
    .run()
}

/// Sends SIGKILL just before `step`. False if the command ended without reaching it.
pub fn kill_at(root: &Root, args: &[&str], step: &Step) -> bool {
    let output = inject(root, args, step, "signal=KILL");
    assert!([0, 137].contains(&output.status), "{output}");
    output.status == 137
}
