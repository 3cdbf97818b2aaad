//! Services that fail on a bad config, and words for what becomes of the changes that reach them.

use crate::node::{Image, Node};
use lab::{Shell, Systemd, wait_for};
use serde_json::{Value, json};

pub const KUBELET: &str = "kubelet.service";
pub const KUBELET_CONFIG: &str = "/var/lib/kubelet/config.yaml";

/// A service that notes `config` at each start, and exits if that is missing or says "bad".
pub fn picky(config: &str) -> String {
    format!(
        "[Unit]\nStartLimitIntervalSec=0\n[Service]\nExecStart=/bin/sh -c \
         'said=$(cat {config}) || exit 1; echo $said >>/run/noted; \
         case $said in *bad*) exit 1; esac; exec sleep infinity'\n"
    )
}

/// It is restarted as on minikube.
pub fn picky_kubelet() -> String {
    format!(
        "{}Restart=always\nRestartSec=600ms\n",
        picky(KUBELET_CONFIG)
    )
}

/// A watched node with that kubelet.
pub fn image(confirm_timeout: &str) -> Image {
    Image::watched(Systemd::V257)
        .config(&format!("deadline: 60s\nconfirmTimeout: {confirm_timeout}"))
        .file(KUBELET_CONFIG, "host\n")
        .enabled(KUBELET, &picky_kubelet())
}

/// The spec that lays one file and restarts these services.
pub fn lays(path: &str, content: &str, restart: &[&str]) -> Value {
    json!({"files": [{"path": path, "content": content}], "restart": restart, "minReadySeconds": 2})
}

impl Node {
    #[track_caller]
    pub fn wait_until_running(&self, service: &str) {
        wait_for(&format!("{service} to run"), || {
            let command = format!("/proc/{}/comm", self.property(service, "MainPID"));
            self.run(&format!("cat {command}")).stdout == "sleep\n"
        });
    }

    #[track_caller]
    pub fn wait_until_kubelet_has_died(&self, times: u32) {
        wait_for("kubelet to keep dying", || {
            self.property(KUBELET, "NRestarts").parse::<u32>().unwrap() >= times
        });
    }

    #[track_caller]
    pub fn wait_for_message(&self, name: &str, phase: &str, words: &str) {
        wait_for(&format!("{name} to be {phase} with {words:?}"), || {
            let status = self.status();
            let unit = status.unit(name);
            unit["phase"] == phase && unit["message"].to_string().contains(words)
        });
    }

    #[track_caller]
    pub fn delete_and_wait(&self, name: &str) {
        self.delete(name);
        wait_for(&format!("{name} to go"), || {
            self.status().unit(name).is_null()
        });
    }

    /// Whether the node's cache has this word. No report tells of a probation or of a count of boots.
    pub fn remembers(&self, word: &str) -> bool {
        let cache = self.run("cat /var/lib/bootunit/cache").stdout;
        cache.contains(&format!("\"{word}\""))
    }

    /// From then on, the sign counts against a change.
    #[track_caller]
    pub fn wait_until_held(&self, sign: &str) {
        wait_for(&format!("the sign {sign} to have held"), || {
            let pattern = format!(r#""held":{{"signs":\[[^]]*"{sign}""#);
            self.succeeds(&format!("grep -q '{pattern}' /var/lib/bootunit/cache"))
        });
    }

    #[track_caller]
    pub fn wait_until_no_change_is_open(&self) {
        wait_for("each trial and probation to end", || {
            let open = ["Trial", "Probation", "Suspended"];
            !open.iter().any(|state| self.remembers(state))
        });
    }

    /// Not even for a moment.
    #[track_caller]
    pub fn assert_nothing_was_undone(&self) {
        let journal = self.journal("bootunit*");
        for words in ["rolling back", "undone for now", "put back"] {
            assert!(!journal.contains(words), "{words}");
        }
    }
}
