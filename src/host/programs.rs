//! Has the node's own programs read an early-boot file.

use super::command::{self, Unfinished};
use super::files::overlay;
use crate::config::Layout;
use crate::deadline::Deadline;
use crate::plan::early::Run;
use crate::unit::early::{self, Program};
use anyhow::{Context, Result, anyhow, bail};
use std::ffi::OsStr;
use std::path::Path;
use std::process::Command;
use sys_mount::Mount;

/// `at_boot` lets the lines of `tmpfiles.d` count that are safe only then.
pub fn run(run: &Run, at_boot: bool, layout: &Layout, deadline: Deadline) -> Result<()> {
    let file = run.path.as_os_str();
    let call = |program: &str, args: &[&OsStr]| {
        let found = command::find(program);
        let mut command =
            Command::new(found.with_context(|| format!("this node has no {program}"))?);
        command.args(args).env("SYSTEMD_LOG_LEVEL", "warning");
        let output = command::run(&mut command, program, deadline)?;
        if !output.success && run.is_secret {
            bail!("{program} failed, and its words may quote the Secret");
        }
        output.checked(program).map(drop)
    };
    let run_dir = layout.run_dir();
    let result = match run.program {
        Program::Sysusers => overlay::with_writable(&run_dir, [Path::new("/etc")], || {
            call("systemd-sysusers", &[file])
        }),
        Program::Tmpfiles => {
            let paths = early::tmpfiles(&run.text).map(|(_, path)| path);
            let mut args = vec!["--create".as_ref(), file];
            args.extend(at_boot.then_some(OsStr::new("--boot")));
            overlay::with_writable(&run_dir, paths, || call("systemd-tmpfiles", &args))
        }
        Program::Binfmt => mount_binfmt().and_then(|()| call("systemd-binfmt", &[file])),
        Program::Udev => {
            let options = early::udev_trigger(&run.text);
            let mut trigger = Vec::from(["trigger", "--settle"].map(OsStr::new));
            trigger.extend(options.iter().map(OsStr::new));
            call("udevadm", &["control", "--reload"].map(OsStr::new))
                .and_then(|()| call("udevadm", &trigger))
        }
    };
    result.map_err(|error| {
        let message = format!("{} is not in effect: {error:#}", run.path.display());
        if error.is::<Unfinished>() {
            anyhow!(Unfinished(message))
        } else {
            anyhow!(message)
        }
    })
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
