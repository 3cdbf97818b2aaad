//! Has the node's own programs read an early-boot file.

use super::command::{self, Unfinished};
use super::files::overlay;
use crate::config::Layout;
use crate::deadline::Deadline;
use crate::plan::system::early::Run;
use crate::unit::early::{self, Program};
use anyhow::{Context, Result, anyhow};
use std::ffi::OsStr;
use std::fs;
use std::io::Write;
use std::path::Path;
use std::process::Command;
use sys_mount::Mount;

/// `at_boot` lets the lines of `tmpfiles.d` count that are safe only then.
pub fn run(run: &Run, at_boot: bool, layout: &Layout, deadline: Deadline) -> Result<()> {
    let path = run.path.display();
    apply(run, at_boot, &layout.run_dir(), deadline).map_err(|error| {
        let message = format!("{path} is not in effect: {error:#}");
        if error.is::<Unfinished>() {
            anyhow!(Unfinished(message))
        } else {
            anyhow!(message)
        }
    })
}

fn apply(run: &Run, at_boot: bool, run_dir: &Path, deadline: Deadline) -> Result<()> {
    // The file itself may have the node's own lines too.
    let mut ours = tempfile::NamedTempFile::new_in(run_dir)?;
    ours.write_all(run.text.trim_start_matches('\u{feff}').as_bytes())?;
    let file = ours.path().as_os_str();
    let call = |program: &str, args: &[&OsStr]| {
        let found = command::find(program);
        let mut command =
            Command::new(found.with_context(|| format!("this node has no {program}"))?);
        command.args(args).env("SYSTEMD_LOG_LEVEL", "warning");
        let mut output = command::run(&mut command, program, deadline)?;
        output.stderr = if run.is_secret {
            "its words are left out, since they may quote the Secret".to_owned()
        } else {
            output
                .stderr
                .replace(&format!("{}:", file.display()), "line ")
        };
        output.checked(program).map(drop)
    };
    match run.program {
        Program::Modules => call("systemd-modules-load", &[file]),
        Program::Sysctl => call("systemd-sysctl", &[file]),
        Program::Sysusers => overlay::with_writable(run_dir, [Path::new("/etc")], || {
            call("systemd-sysusers", &[file])
        }),
        Program::Tmpfiles => {
            let paths = early::tmpfiles(&run.text).map(|(_, path)| path);
            let mut args = vec!["--create".as_ref(), file];
            args.extend(at_boot.then_some(OsStr::new("--boot")));
            overlay::with_writable(run_dir, paths, || call("systemd-tmpfiles", &args))
        }
        Program::Binfmt => mount_binfmt().and_then(|()| call("systemd-binfmt", &[file])),
        Program::Udev => {
            let options = early::udev_trigger(&run.text);
            let mut trigger = Vec::from(["trigger", "--settle"].map(OsStr::new));
            trigger.extend(options.iter().map(OsStr::new));
            let _marker = new_udev_rules().context("cannot make udev reload its rules")?;
            call("udevadm", &["control", "--reload"].map(OsStr::new))?;
            call("udevadm", &trigger)
        }
        Program::MountPoints => make_mount_points(&run.text, run_dir),
    }
}

/// udev reloads only if its rule files have changed. It may have read ours already, before the
/// users and groups that they name were made, so it gets one more file for the moment.
fn new_udev_rules() -> Result<tempfile::NamedTempFile> {
    const DIR: &str = "/run/udev/rules.d";
    fs::create_dir_all(DIR)?;
    let mut file = tempfile::Builder::new()
        .prefix("bootunit-")
        .suffix(".rules")
        .tempfile_in(DIR)?;
    file.write_all(b"# Makes udev read its rules again.\n")?;
    Ok(file)
}

/// Only where systemd can't: it knows whether a mount point has to be a file.
fn make_mount_points(points: &str, run_dir: &Path) -> Result<()> {
    let mounted = overlay::mount_points();
    for point in points.lines().map(Path::new) {
        if !mounted.contains(point) && !point.exists() && overlay::is_read_only(point) {
            let made = overlay::with_writable(run_dir, [point], || Ok(fs::create_dir_all(point)?));
            made.with_context(|| format!("cannot make {}", point.display()))?;
        }
    }
    Ok(())
}

/// systemd mounts it on demand only where the kernel has autofs.
fn mount_binfmt() -> Result<()> {
    let dir = Path::new("/proc/sys/fs/binfmt_misc");
    if !dir.join("register").exists() {
        let builder = Mount::builder().fstype("binfmt_misc");
        builder
            .mount("binfmt_misc", dir)
            .context("cannot mount binfmt_misc")?;
    }
    Ok(())
}
