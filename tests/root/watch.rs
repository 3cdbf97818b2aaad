//! `watch` with no cluster.

use crate::root::*;
use lab::{wait_for, wait_for_some};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use serde_json::json;
use std::process::{Child, Stdio};

pub struct Watch(Child);

impl Watch {
    pub fn start(root: &Root) -> Self {
        let mut command = root.command(&["watch", "--deadline=2m"]);
        Self(command.stderr(Stdio::null()).spawn().unwrap())
    }

    fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.0.id() as i32), signal).unwrap();
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

#[track_caller]
fn await_content(root: &Root, path: &str, content: &str) {
    wait_for(content, || root.item(path) == plain(content, 0o644));
}

#[test]
fn watch_follows_local_units_and_repairs_their_files() {
    let root = Root::new();
    let _watch = Watch::start(&root);
    wait_for("the first pass", || root.exists("/run/bootunit/boot"));
    root.files("a", &[file("/etc/x", "added")]);
    await_content(&root, "/etc/x", "added");
    root.unit("a", json!({"typo": 1}));
    wait_for("the failure", || root.run(&["status"]).status == 1);
    assert_eq!(root.read("/etc/x"), "added");
    root.files("a", &[file("/etc/x", "edited")]);
    await_content(&root, "/etc/x", "edited");
    root.write("/etc/x", "theirs");
    await_content(&root, "/etc/x", "edited");
    root.delete("a");
    await_content(&root, "/etc/x", "theirs");
}

#[test]
fn watch_retries_a_unit_that_failed() {
    let root = Root::new();
    root.mkdir("/etc/x", 0o755);
    root.files("a", &[file("/etc/x", "laid")]);
    let _watch = Watch::start(&root);
    wait_for("the failure", || root.run(&["status"]).status == 1);
    root.remove("/etc/x");
    await_content(&root, "/etc/x", "laid");
}

#[test]
fn sighup_runs_a_pass_and_sigterm_leaves_the_files() {
    let root = Root::new();
    root.files("a", &[file("/etc/x", "laid")]);
    root.apply();
    let env = "/run/bootunit/node.env";
    root.remove(env);
    let mut watch = Watch::start(&root);
    wait_for("the first pass", || root.exists(env));
    // Nothing watches this file, and unprompted passes are a minute apart.
    for _ in 0..3 {
        root.remove(env);
        watch.signal(Signal::SIGHUP);
        lab::wait_within(std::time::Duration::from_secs(50), "a pass", || {
            root.item(env)
        });
    }
    watch.signal(Signal::SIGTERM);
    assert!(wait_for_some("the end", || watch.0.try_wait().unwrap()).success());
    assert_eq!(root.read("/etc/x"), "laid");
}

#[test]
fn watch_takes_a_new_config_and_outlives_a_broken_one() {
    let root = Root::new();
    let _watch = Watch::start(&root);
    let named = |name: &str| root.run(&["status", "-o", "json"]).json()["node"] == name;
    wait_for("the first pass", || root.exists("/run/bootunit/boot"));
    root.write("/usr/lib/bootunit/config.d/a.yaml", "nodeName: baked\n");
    wait_for("the image's name", || named("baked"));
    root.write("/etc/bootunit/config.yaml", "nodeName: renamed\n");
    wait_for("the new name", || named("renamed"));
    root.write("/etc/bootunit/config.yaml", "nodeName: [\n");
    root.files("a", &[file("/etc/x", "laid")]);
    await_content(&root, "/etc/x", "laid");
}
