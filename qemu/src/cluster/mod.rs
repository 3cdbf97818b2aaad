//! A whole cluster: minikube's own program with its `docker` driver, on an engine of the lab's own.
//!
//! Nothing is emulated, so the nodes share the host's kernel. `guest/kicbase/usr/lib/lab/guard`
//! keeps them from changing it, and the end of each cluster checks that they haven't.

mod engine;
mod host_state;
mod node;
mod node_image;
mod preload;
mod registry;

use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;
use std::{fs, thread};

use crate::{Output, Run, Sandbox, Shell, files, home, host, programs, wait_within};
use engine::{Engine, IMAGE};
pub use node::ClusterNode;
pub use registry::Registry;

const PATIENCE: Duration = Duration::from_secs(600);

/// What a failed test shows of each node.
const POST_MORTEM: &str = "systemctl --failed; systemctl list-jobs; bootunit status
    journalctl -o short-monotonic -n 8 -u containerd; journalctl -o short-monotonic -n 8 -u kubelet
    journalctl -o short-monotonic -n 40 SYSLOG_IDENTIFIER=bootunit";

/// The versions of containerd that a node can have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Containerd {
    V1_7,
    /// The default, as on minikube.
    V2,
}

impl Containerd {
    /// The daemon's path on the host. Start it only in a container.
    pub fn program(self) -> std::path::PathBuf {
        let unpacked = match self {
            Self::V1_7 => node_image::from_stable(),
            Self::V2 => node_image::from_testing(),
        };
        unpacked.join("usr/bin/containerd")
    }
}

/// A user's machine with a Docker engine, where a bare `minikube start` makes a cluster.
pub struct Cluster {
    engine: Engine,
}

impl Cluster {
    /// The workstation's address, as the nodes see it.
    pub const HOST: &str = "192.168.49.1";

    /// Panics with one line unless this host can run the engine, and a privileged container in it.
    pub fn check_host() {
        let engine = Engine::start();
        let mut docker = engine.docker();
        docker.args(["run", "--rm", "--privileged", "--cpus=1", "--memory=1g"]);
        let output = docker
            .args(["--entrypoint=/usr/lib/lab/guard", IMAGE])
            .run();
        let why = output.stderr.lines().next().unwrap_or_default();
        assert!(output.success(), "this host cannot run a node: {why}");
    }

    /// Starts the engine and sets minikube up. There is no node yet.
    #[expect(clippy::new_without_default, reason = "it takes seconds")]
    pub fn new() -> Self {
        let cluster = Self {
            engine: Engine::start(),
        };
        host::need(host::SSH);
        home::furnish(cluster.network());
        let docker = home::bin(cluster.network()).join("docker");
        symlink(Engine::client(), docker).expect("the directory is new");

        let version = programs::KUBERNETES;
        let cache = cluster.home().join(".minikube/cache/preloaded-tarball");
        let name = format!("preloaded-images-k8s-v18-v{version}-containerd-overlay2-amd64.tar.lz4");
        files::make_dir(&cache);
        fs::hard_link(preload::tarball(&cluster.engine), cache.join(name))
            .expect("both are in the lab's cache");
        cluster
    }

    /// The home directory, in which [`Self::terminal`] starts.
    pub fn home(&self) -> PathBuf {
        home::dir(self.network())
    }

    /// The workstation's network. The nodes reach it at [`Self::HOST`], and nothing else.
    pub fn network(&self) -> &Sandbox {
        self.engine.sandbox()
    }

    /// A command that the user runs, with `minikube`, `kubectl`, `docker` and `bootunit` at hand.
    pub fn command(&self, program: &str) -> Command {
        let mut command = home::command(self.network(), program);
        command.env("DOCKER_HOST", self.engine.address());
        command.env(
            "MINIKUBE_KUBERNETES_VERSION",
            format!("v{}", programs::KUBERNETES),
        );
        command.envs([
            ("MINIKUBE_DRIVER", "docker"),
            ("MINIKUBE_CONTAINER_RUNTIME", "containerd"),
            ("MINIKUBE_BASE_IMAGE", IMAGE),
            // The preload has them all.
            ("MINIKUBE_CACHE_IMAGES", "false"),
        ]);
        command
    }

    /// Runs `script` under `bash -e`, for at most ten minutes.
    pub fn terminal(&self, script: &str) -> Output {
        let mut bash = self.command("bash");
        let mut shell = self.network().spawn(bash.args(["-ec", script]));
        wait_within(PATIENCE, &format!("the end of `{script}`"), || {
            (!shell.is_running()).then_some(())
        });
        shell.wait()
    }

    /// Gives the nodes that minikube makes from now on this version.
    pub fn use_containerd(&self, version: Containerd) {
        let version = match version {
            Containerd::V1_7 => "1.7",
            Containerd::V2 => "2",
        };
        let change = format!("ENV CONTAINERD={version}");
        let script = format!("docker commit -c '{change}' $(docker create {IMAGE}) {IMAGE}");
        self.terminal(&script).ok();
    }

    /// The node of this name: `minikube`, `minikube-m02` and so on.
    pub fn node(&self, name: &str) -> ClusterNode<'_> {
        ClusterNode::new(&self.engine, name)
    }

    /// Each node that is running, the control plane's first.
    pub fn nodes(&self) -> Vec<ClusterNode<'_>> {
        let mut docker = self.engine.docker();
        let listing = docker.args(["ps", "--format={{.Names}}"]).run().stdout;
        let mut names = Vec::from_iter(listing.lines());
        names.sort_unstable();
        names.into_iter().map(|name| self.node(name)).collect()
    }
}

impl Drop for Cluster {
    /// A failed test shows what the engine, minikube, the cluster and each node have to say.
    fn drop(&mut self) {
        if !thread::panicking() {
            return;
        }
        eprintln!("--- the engine\n{}", files::tail(&self.engine.log(), 3));
        let script = "set +e; tail -n 3 .minikube/logs/lastStart.txt; bootunit status --cluster
            kubectl --request-timeout=10s get -A nodes,pods,jobs -o wide
            kubectl --request-timeout=10s events --types=Warning | tail -n 15";
        eprintln!("--- the cluster\n{}", self.terminal(script).stdout);
        for node in self.nodes() {
            let said = node.run(POST_MORTEM).stdout;
            eprintln!("--- {}\n{said}", node.name());
        }
    }
}
