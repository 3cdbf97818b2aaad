//! A network namespace, a cgroup and a directory that end with their owner, even a killed one.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::thread;

use nix::sched::{CloneFlags, setns};

use crate::{Process, cache, host, process};

/// A place to run programs, where they reach only its loopback and can't outlive it.
pub struct Sandbox {
    janitor: Child,
    cgroup: PathBuf,
    v1_cgroups: Vec<PathBuf>,
    dir: PathBuf,
    count: AtomicU32,
}

impl Sandbox {
    /// A sandbox with a network of its own.
    pub fn new() -> Self {
        Self::start(None)
    }

    /// A sandbox that shares the network of `other`.
    pub fn beside(other: &Sandbox) -> Self {
        Self::start(Some(&other.network()))
    }

    pub(crate) fn start(network: Option<&Path>) -> Self {
        host::need_root();
        host::need(host::SANDBOX);
        let name = format!("bootunit-lab-{:08x}", fastrand::u32(..));
        let cgroup = host::cgroup_root().join(&name);
        let dir = cache::root().join("run").join(&name);
        let mut command = Command::new(if network.is_some() {
            "nsenter"
        } else {
            "unshare"
        });
        command.arg(network.map_or("--net".into(), |n| format!("--net={}", n.display())));
        command.args(["sh", "-c", include_str!("janitor.sh"), "janitor"]);
        let own = host::own_v1_cgroups();
        let v1_cgroups = Vec::from_iter(own.iter().map(|group| group.join(&name)));
        command.arg(&cgroup).arg(&dir).args(&v1_cgroups);
        command.env("PATH", host::path_variable());
        // Its own group, so that it survives what kills the test's.
        command.process_group(0);
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut janitor = process::spawn(&mut command);
        let mut said = String::new();
        let mut stdout = janitor.stdout.take().expect("stdout is piped");
        stdout.read_to_string(&mut said).ok();
        let sandbox = Self {
            janitor,
            cgroup,
            v1_cgroups,
            dir,
            count: AtomicU32::new(0),
        };
        assert!(
            said == "ready\n",
            "the lab cannot make a network namespace and a cgroup here"
        );
        sandbox
    }

    /// A directory that goes with the sandbox.
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// A path in [`Self::dir`] that no other call returns.
    pub fn fresh_path(&self, stem: &str) -> PathBuf {
        let count = self.count.fetch_add(1, Ordering::Relaxed);
        self.dir.join(format!("{stem}-{count}"))
    }

    /// A command that runs inside. Its process is the program's own, so signals reach it.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        self.command_in(&self.cgroup.join("commands"), program)
    }

    pub(crate) fn command_in(&self, cgroup: &Path, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new("/bin/sh");
        command.args(["-c", r#"echo $$ >"$0/cgroup.procs" && exec "$@""#]);
        command.arg(cgroup);
        command.arg(host::which("nsenter").expect("it started the sandbox"));
        command.arg(format!("--net={}", self.network().display()));
        command.arg("--").arg(program);
        for proxy in ["http_proxy", "https_proxy", "all_proxy"] {
            command.env_remove(proxy).env_remove(proxy.to_uppercase());
        }
        command
    }

    /// Starts a [`Self::command`] in the background, and keeps its output.
    pub fn spawn(&self, command: &mut Command) -> Process {
        Process::start(command, &self.fresh_path("process"), false)
    }

    /// Runs `work` on a thread inside the network. The sockets, threads and processes that it
    /// makes stay there.
    pub fn enter<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        let network = File::open(self.network()).expect("the sandbox is alive");
        let inside = || {
            setns(&network, CloneFlags::CLONE_NEWNET).expect("root may enter a namespace");
            work()
        };
        thread::scope(|scope| scope.spawn(inside).join())
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }

    pub(crate) fn network(&self) -> PathBuf {
        PathBuf::from(format!("/proc/{}/ns/net", self.janitor.id()))
    }

    pub(crate) fn cgroup(&self) -> &Path {
        &self.cgroup
    }

    /// Where it may make a group in each cgroup v1 hierarchy. These go with it too.
    pub(crate) fn v1_cgroups(&self) -> &[PathBuf] {
        &self.v1_cgroups
    }
}

impl Default for Sandbox {
    fn default() -> Self {
        Self::new()
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        // Waiting closes its standard input.
        self.janitor.wait().ok();
    }
}
