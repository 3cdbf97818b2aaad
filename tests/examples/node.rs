//! Puts examples and stand-in services on a container.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};

pub use lab::project::{edited, example};
use lab::{Container, ContainerBuilder, Shell, Systemd, wait_for};
use serde_json::Value;

/// With a deadline that a loaded machine can meet.
pub fn image() -> ContainerBuilder {
    Container::builder(Systemd::V257)
        .file("/usr/lib/bootunit/config.d/test.yaml", "deadline: 90s\n")
}

pub trait Image {
    fn script(self, path: &str, body: &str) -> Self;
    /// A service that runs `body` once and then stays active. It adds a line to
    /// `/run/NAME.starts` at each start, and keeps its last output in `/run/NAME.saw`.
    fn stand_in(self, name: &str, body: &str) -> Self;
    fn enable(self, name: &str) -> Self;
    /// A local Unit that is there from the first boot.
    fn unit(self, text: &str) -> Self;
}

impl Image for ContainerBuilder {
    fn script(self, path: &str, body: &str) -> Self {
        self.file(path, format!("#!/bin/sh\n{body}\n"))
            .prepare(|root| {
                fs::set_permissions(root.join(&path[1..]), Permissions::from_mode(0o755)).unwrap();
            })
    }

    fn stand_in(self, name: &str, body: &str) -> Self {
        let program = format!("/usr/bin/{name}");
        let script = format!(
            "({body}) >/run/{name}.saw 2>&1; echo >>/run/{name}.starts\n\
             systemd-notify --ready; exec sleep infinity"
        );
        self.script(&program, &script).file(
            &format!("/usr/lib/systemd/system/{name}.service"),
            format!("[Service]\nType=notify\nNotifyAccess=all\nExecStart={program}\n"),
        )
    }

    fn enable(self, name: &str) -> Self {
        self.prepare(|root| {
            let wants = root.join("etc/systemd/system/multi-user.target.wants");
            fs::create_dir_all(&wants).unwrap();
            let unit = format!("{name}.service");
            symlink(format!("/usr/lib/systemd/system/{unit}"), wants.join(unit)).unwrap();
        })
    }

    fn unit(self, text: &str) -> Self {
        self.file(LOCAL_UNIT, text)
    }
}

const LOCAL_UNIT: &str = "/etc/bootunit/units.d/example.yaml";

pub trait Node: Shell {
    /// Makes `text` the node's local Unit.
    fn put(&self, text: &str) {
        // By a rename, since the watcher may read it at any moment.
        self.write("/etc/bootunit/units.d/new", text);
        self.sh(&format!("mv /etc/bootunit/units.d/new {LOCAL_UNIT}"));
    }

    /// The same, and runs a pass in which nothing may fail.
    #[track_caller]
    fn apply(&self, text: &str) {
        self.put(text);
        self.sh("bootunit apply");
    }

    #[track_caller]
    fn remove(&self) {
        self.sh(&format!("rm {LOCAL_UNIT}; bootunit apply"));
    }

    /// The Unit's entry in `bootunit status`, or null.
    fn status(&self, name: &str) -> Value {
        let report = self.run("bootunit status -o json").stdout;
        let report: Value = serde_json::from_str(&report).unwrap_or_default();
        let mut units = report["units"].as_array().into_iter().flatten();
        units
            .find(|unit| unit["name"] == name)
            .cloned()
            .unwrap_or_default()
    }

    #[track_caller]
    fn wait_for_phase(&self, name: &str, phase: &str) {
        wait_for(&format!("{name} to be {phase}"), || {
            self.status(name)["phase"] == phase
        });
    }

    fn starts(&self, stand_in: &str) -> usize {
        self.run(&format!("cat /run/{stand_in}.starts"))
            .stdout
            .len()
    }

    /// What a stand-in printed at its start number `start`, which must be its last.
    #[track_caller]
    fn saw(&self, stand_in: &str, start: usize) -> String {
        wait_for(&format!("start {start} of {stand_in}"), || {
            self.starts(stand_in) >= start
        });
        assert_eq!(self.starts(stand_in), start, "starts of {stand_in}");
        self.sh(&format!("cat /run/{stand_in}.saw"))
    }

    /// A variable of `node.env`.
    fn fact(&self, name: &str) -> String {
        self.sh(&format!(". /run/bootunit/node.env; echo \"${name}\""))
    }
}

impl Node for Container {}
