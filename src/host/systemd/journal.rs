//! Reads the journal, through `journalctl`.

use super::{manager::Systemd, signals::job_result};
use crate::{
    host::command,
    state::systemd::JobResult,
    unit::{Scope, UnitName},
};
use anyhow::Result;
use serde_json::Value;
use std::{collections::BTreeMap, process::Command};

impl Systemd {
    fn journalctl(&self, arguments: impl IntoIterator<Item = String>) -> Result<String> {
        let mut command = Command::new("journalctl");
        command
            .args(["--no-pager", "--quiet"])
            .args(arguments)
            .env("SYSTEMD_COLORS", "0");
        command::run(&mut command, "journalctl", self.deadline)?.checked("journalctl")
    }

    pub fn last_lines(&self, name: &UnitName, lines: u32) -> Result<String> {
        let user = if self.scope == Scope::User {
            "user-"
        } else {
            ""
        };
        self.journalctl([
            "--boot".into(),
            "--output=cat".into(),
            format!("--lines={lines}"),
            format!("--{user}unit={name}"),
        ])
    }

    /// How these jobs ended, as far as the journal says. It is for jobs that no process saw end,
    /// and whose units systemd has forgotten, as it does a oneshot that has succeeded.
    pub fn logged_results(&self, jobs: &BTreeMap<u32, &UnitName>) -> BTreeMap<u32, JobResult> {
        if jobs.is_empty() {
            return BTreeMap::new();
        }
        // Only root may do this, and without it the entry may still be on its way.
        let _ = self.journalctl(["--sync".to_owned()]);
        let (field, sender) = match self.scope {
            Scope::System => ("UNIT", "_PID=1".to_owned()),
            Scope::User => ("USER_UNIT", format!("_UID={}", nix::unistd::geteuid())),
        };
        let options = ["--boot".into(), "--output=json".into(), sender];
        let entries = self.journalctl(
            options
                .into_iter()
                .chain(jobs.keys().map(|id| format!("JOB_ID={id}"))),
        );
        let result = |line: &str| {
            let entry: Value = serde_json::from_str(line).ok()?;
            let id = entry["JOB_ID"].as_str()?.parse().ok()?;
            (entry[field] == jobs.get(&id)?.as_str())
                .then_some((id, job_result(entry["JOB_RESULT"].as_str()?)))
        };
        entries
            .unwrap_or_default()
            .lines()
            .filter_map(result)
            .collect()
    }
}
