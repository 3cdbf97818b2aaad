//! A Docker engine in namespaces of its own, which can't change the host's kernel.

use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::Command;
use std::thread;

use super::host_state::HostState;
use super::node_image;
use crate::{Process, Run, Sandbox, cache, files, host, wait_for};

/// The name of the nodes' image.
pub(super) const IMAGE: &str = "lab.invalid/kicbase:1";

/// Has the `docker` in `$2` import the tree `$0` under the name `$1`.
const IMPORT: &str = r#"tar -C "$0" -c . | "$2" import -c 'ENTRYPOINT ["/usr/lib/lab/entrypoint"]' \
    -c 'STOPSIGNAL SIGRTMIN+3' -c 'ENV CONTAINERD=2' - "$1""#;

/// Moves itself into each cgroup up to `--`, which it makes, and runs what follows. On cgroup v2,
/// a group has only the controllers that its parent hands down.
const ENTER_CGROUPS: &str = r#"set -e
    while [ "$1" != -- ]; do
        mkdir "$1"
        for list in cpuset.cpus cpuset.mems; do [ ! -e "$1/$list" ] || cat "$1/../$list" >"$1/$list"; done
        [ ! -e "$1/cgroup.controllers" ] || for controller in $(cat "$1/../cgroup.controllers"); do
            echo "+$controller" >"$1/../cgroup.subtree_control"
        done
        echo 0 >"$1/cgroup.procs"; shift
    done
    shift; exec "$@""#;

pub(super) struct Engine {
    daemon: Process,
    sandbox: Sandbox,
    /// Last, so that it looks once all the rest has gone.
    _host: Unchanged,
}

/// When it is dropped, it panics unless the host is as it was when it was made.
struct Unchanged(HostState);

impl Drop for Unchanged {
    fn drop(&mut self) {
        let changes = self.0.changes();
        if thread::panicking() {
            changes.iter().for_each(|it| eprintln!("the host's {it}"));
        } else {
            assert!(changes.is_empty(), "the host has changed: {changes:#?}");
        }
    }
}

impl Engine {
    /// Starts it, with the nodes' image in it.
    pub(super) fn start() -> Self {
        let root = node_image::root();
        let unchanged = Unchanged(HostState::read());
        let sandbox = Sandbox::new();
        let dir = sandbox.dir().join("engine");
        files::make_dir(&dir);
        let mut command = sandbox.command("unshare");
        // This process stays outside the engine's cgroups, where it would keep their controllers.
        command.args(["--mount", "--uts", "--ipc"]);
        command.args(["--pid", "--fork", "--kill-child", "--mount-proc"]);
        command.args(["sh", "-c", ENTER_CGROUPS, "lab"]);
        command.args(sandbox.v1_cgroups());
        command.arg(sandbox.cgroup().join("engine"));
        command.args(["--", "unshare", "--cgroup"]);
        command.args(["sh", "-c", include_str!("engine.sh"), "engine"]);
        command.args([&root, &cache::root(), &node_image::from_testing(), &dir]);
        let mut engine = Self {
            daemon: sandbox.spawn(&mut command),
            sandbox,
            _host: unchanged,
        };
        wait_for("the Docker engine", || {
            let log = engine.daemon.stderr();
            let last = log.lines().last().unwrap_or_default();
            let runs = engine.daemon.is_running();
            assert!(runs, "this host cannot run a Docker engine: {last}");
            engine.docker().arg("version").run().success()
        });
        let mut import = engine.command("bash");
        import.args(["-eo", "pipefail", "-c", IMPORT]).arg(root);
        let output = import.arg(IMAGE).arg(Self::client()).run();
        let why = output.stderr.lines().last().unwrap_or_default();
        assert!(output.success(), "this host cannot store an image: {why}");
        engine
    }

    pub(super) fn sandbox(&self) -> &Sandbox {
        &self.sandbox
    }

    /// The path of Docker's client.
    pub(super) fn client() -> PathBuf {
        node_image::from_testing().join("usr/bin/docker")
    }

    /// The value for `DOCKER_HOST`.
    pub(super) fn address(&self) -> String {
        format!("unix://{}/engine/docker.sock", self.sandbox.dir().display())
    }

    /// A `docker` command that knows only this engine.
    pub(super) fn docker(&self) -> Command {
        self.command(Self::client())
    }

    fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = self.sandbox.command(program);
        command.env_clear().env("PATH", host::path_variable());
        command.env("HOME", self.sandbox.dir());
        command.env("DOCKER_HOST", self.address());
        command
    }

    pub(super) fn log(&self) -> String {
        self.daemon.stderr()
    }
}
