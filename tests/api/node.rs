//! A node whose `/` is a directory.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use lab::{Certificate, Output, Process, Run, wait_for, wait_for_some};
use serde_json::{Value, json};

use crate::team::{REPORTS, Team, assert_mentions, entry, text};

pub const TOKEN: &str = "/etc/bootunit/token";
const CONFIG: &str = "/etc/bootunit/config.yaml";

pub struct Node<'a> {
    pub team: Team<'a>,
    pub name: String,
    root: PathBuf,
}

impl<'a> Team<'a> {
    /// A node with the token and the team's label, that has no Node yet.
    pub fn unregistered(&self, number: usize) -> Node<'a> {
        let name = format!("{}-{number}", self.name);
        let node = Node {
            team: self.clone(),
            root: self.plane.fresh_path(&name),
            name,
        };
        let config = json!({
            "server": self.plane.url(), "caFile": "/etc/bootunit/ca.crt", "tokenFile": TOKEN,
            "nodeName": node.name, "nodeLabels": {"team": self.name}, "deadline": "60s",
        });
        node.write(CONFIG, config.to_string());
        node.write(TOKEN, self.token());
        node.write(
            "/etc/bootunit/ca.crt",
            fs::read(self.plane.ca_file()).unwrap(),
        );
        node
    }

    pub fn node(&self, number: usize) -> Node<'a> {
        let node = self.unregistered(number);
        self.register(&node.name);
        node
    }

    /// A node that has laid, and cached, `/etc/motd` with the text `cached`.
    pub fn synced_node(&self) -> Node<'a> {
        self.say("cached");
        let node = self.node(1);
        node.pull();
        assert_eq!(node.motd(), "cached");
        node
    }
}

impl Node<'_> {
    pub fn path(&self, path: &str) -> PathBuf {
        self.root.join(path.trim_start_matches('/'))
    }

    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        // By rename, since a running `watch` may be reading it.
        let staged = self.team.plane.fresh_path("staged");
        lab::write(&staged, content);
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        fs::rename(staged, self.path(path)).unwrap();
    }

    pub fn read(&self, path: &str) -> Option<String> {
        fs::read_to_string(self.path(path)).ok()
    }

    /// The text of `/etc/motd`, or nothing.
    pub fn motd(&self) -> String {
        self.read("/etc/motd").unwrap_or_default()
    }

    #[track_caller]
    pub fn await_motd(&self, content: &str) {
        wait_for(&format!("{content:?} on {}", self.name), || {
            self.motd() == content
        });
    }

    /// Changes keys of the config. Null removes one.
    pub fn configure(&self, changes: Value) {
        let mut config: Value = serde_json::from_str(&self.read(CONFIG).unwrap()).unwrap();
        let keys = config.as_object_mut().unwrap();
        keys.extend(changes.as_object().unwrap().clone());
        keys.retain(|_, value| !value.is_null());
        self.write(CONFIG, config.to_string());
    }

    /// Stores a certificate as kubelet does: in a dated file, behind an absolute link.
    pub fn give_certificate(&self, certificate: &Certificate) {
        let file = format!(
            "/var/lib/kubelet/pki/kubelet-client-{}.pem",
            fastrand::u64(..)
        );
        self.write(&file, certificate.pem());
        let staged = self.team.plane.fresh_path("link");
        std::os::unix::fs::symlink(file, &staged).unwrap();
        fs::rename(
            staged,
            self.path("/var/lib/kubelet/pki/kubelet-client-current.pem"),
        )
        .unwrap();
    }

    /// Loses `/run` and `/etc/motd`, as a root on tmpfs does.
    pub fn reboot(&self) {
        fs::remove_dir_all(self.path("/run")).unwrap();
        let _ = fs::remove_file(self.path("/etc/motd"));
    }

    /// Cuts the power of a node that has no disk.
    pub fn forget_everything(&self) {
        self.reboot();
        fs::remove_dir_all(self.path("/var/lib/bootunit")).unwrap();
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = self.team.plane.bootunit();
        command.arg("--root").arg(&self.root).args(args);
        command
    }

    pub fn apply(&self) -> Output {
        self.command(&["apply", "-o", "json"]).run()
    }

    /// An `apply` that must reach the API and fail no Unit.
    #[track_caller]
    pub fn pull(&self) -> Value {
        let output = self.apply();
        assert!(
            output.success() && output.json()["source"] == "api",
            "{output}"
        );
        output.json()
    }

    /// Reboots a [`Team::synced_node`], and asserts that it replays its cache and says why in these words.
    #[track_caller]
    pub fn assert_replays(&self, words: &[&str]) {
        self.reboot();
        let output = self.apply();
        assert!(
            output.success() && output.json()["source"] == "cache",
            "{output}"
        );
        assert_eq!(self.motd(), "cached");
        assert_mentions(&text(&output.json()["sourceError"]), words);
    }

    pub fn watch(&self) -> Process {
        self.team.plane.spawn(&mut self.command(&["watch"]))
    }

    pub fn status(&self) -> Value {
        serde_json::from_str(&self.command(&["status", "-o", "json"]).run().stdout)
            .unwrap_or_default()
    }

    pub fn report_path(&self) -> String {
        format!("{REPORTS}/{}", self.name)
    }

    /// The `UnitReport`, or null.
    pub fn report(&self) -> Value {
        self.team.get(&self.report_path())
    }

    /// Waits until the report gives the main Unit's current generation this phase, and returns its entry.
    #[track_caller]
    pub fn await_phase(&self, phase: &str) -> Value {
        let generation = self.team.get(&self.team.unit_path())["metadata"]["generation"].clone();
        wait_for_some(&format!("{} to report {phase}", self.name), || {
            let entry = entry(&self.report()["status"], self.team.name);
            (entry["phase"] == phase && entry["generation"] == generation).then_some(entry)
        })
    }
}
