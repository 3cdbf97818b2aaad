//! A node as it really runs: the baked units under systemd, `/etc` on tmpfs and the state on a disk.

use std::fs;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use lab::{Container, Shell, Systemd, wait_for};
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify};

use crate::workload::{
    Cluster, EDITED, EDITED_PATH, Service, assert_applied, edited_content, edited_unit, holds,
};
use lab::api::REPORTS;

pub struct Node {
    pub container: Container,
    pub cluster: Cluster,
    /// `watch`'s process id inside the container.
    pid: String,
    renames: Inotify,
}

impl Node {
    /// Returns once `watch` has applied and reported `units` Units: [`EDITED`], and services.
    pub fn start(units: usize) -> Self {
        let cluster = Cluster::new(units - 1).with_edited_unit();
        let container = Container::builder(Systemd::V252)
            .network(&cluster.plane)
            .bake(&["--node-config", &cluster.config.to_string_lossy()])
            .boot();
        wait_for("the node to be done with every Unit", || {
            let (reports, all) = cluster.plane.enter(|| {
                let list = |path| cluster.api.list(path);
                (list(REPORTS), list(lab::api::UNITS))
            });
            let applied = |report: &serde_json::Value| report["status"]["applied"] == units;
            let mut stamps = all.iter().map(|unit| &unit["status"]["execTimestamp"]);
            reports.iter().any(applied) && stamps.all(|stamp| stamp.is_string())
        });
        assert_applied(
            &container.run("bootunit status -o json").json(),
            "api",
            units,
        );
        Service::first(units - 1).for_each(|service| service.assert_ran(&container.path("/")));

        let renames = Inotify::init(InitFlags::IN_CLOEXEC).expect("inotify is available");
        let file = container.path(EDITED_PATH);
        let dir = file.parent().expect("it has a directory");
        let watched = renames.add_watch(dir, AddWatchFlags::IN_MOVED_TO);
        watched.expect("the Unit was laid");
        Self {
            pid: container.property("bootunit-watch", "MainPID"),
            container,
            cluster,
            renames,
        }
    }

    /// Sends an edit, and waits for its file. Returns when it was sent, and when the file came.
    pub fn edit(&self, number: usize) -> (Instant, Instant) {
        let patch = edited_unit(number).to_string();
        let content = edited_content(number);
        let root = self.container.path("/");
        let sent = Instant::now();
        self.cluster.api.edit(EDITED, &patch);
        while sent.elapsed() < Duration::from_secs(60) {
            let mut waiting = [PollFd::new(self.renames.as_fd(), PollFlags::POLLIN)];
            if poll(&mut waiting, 1000u16) == Ok(1) {
                let came = Instant::now();
                self.renames.read_events().expect("inotify has an event");
                if holds(&root, EDITED_PATH, &content) {
                    return (sent, came);
                }
            }
        }
        panic!("edit {number} did not reach the node in a minute");
    }

    /// A number in `watch`'s `/proc/PID/FILE`. It is gone if `watch` has been restarted.
    pub fn fact(&self, file: &str, key: &str) -> f64 {
        let path = self.container.path(&format!("/proc/{}/{file}", self.pid));
        let text = fs::read_to_string(path).expect("`watch` is still running");
        let line = text.lines().find_map(|line| line.strip_prefix(key));
        let number = line.and_then(|line| line.split_whitespace().nth(1)?.parse().ok());
        number.unwrap_or_else(|| panic!("the kernel gives no {key}"))
    }

    pub fn open_files(&self) -> usize {
        let dir = fs::read_dir(self.container.path(&format!("/proc/{}/fd", self.pid)));
        dir.expect("`watch` is still running").count()
    }

    /// The CPU time of `watch`'s cgroup.
    pub fn cpu_seconds(&self) -> f64 {
        let nanos = self.container.property("bootunit-watch", "CPUUsageNSec");
        nanos.parse::<f64>().expect("systemd accounts for CPU time") / 1e9
    }
}
