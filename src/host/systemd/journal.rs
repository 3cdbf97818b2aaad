//! Reads the journal, through `journalctl`.

use super::manager::Systemd;
use super::signals::job_result;
use crate::host::command;
use crate::state::systemd::JobResult;
use crate::state::time::Moment;
use crate::unit::{Scope, UnitName};
use anyhow::Result;
use serde::Deserialize;
use serde_json::Value;
use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::process::Command;

const SHOWN_LINES: usize = 10;

/// containerd's start takes some 100 lines, and with no CRI it logs little after that.
const SEARCHED_LINES: usize = 1000;

impl Systemd {
    fn journalctl(&self, arguments: &[impl AsRef<OsStr>]) -> Result<String> {
        let mut command = Command::new("journalctl");
        command.args(["--no-pager", "--quiet"]).args(arguments);
        command.env("SYSTEMD_COLORS", "0");
        command::run(&mut command, "journalctl", self.deadline)?.checked("journalctl")
    }

    /// The last `count` messages that match `filter`, but none from before `since`. Each ends its line.
    fn messages(&self, filter: &str, count: usize, since: Moment) -> Result<Vec<String>> {
        let _ = self.journalctl(&["--sync"]);
        let lines = format!("--lines={count}");
        let fields = "--output-fields=MESSAGE";
        let entries = self.journalctl(&["--boot", "--output=json", fields, &lines, filter])?;
        let line = |entry: &str| {
            let entry: Value = serde_json::from_str(entry).ok()?;
            let at = Moment(entry["__MONOTONIC_TIMESTAMP"].as_str()?.parse().ok()?);
            // A message with control characters comes as an array of bytes.
            let bytes = Vec::<u8>::deserialize(&entry["MESSAGE"]).unwrap_or_default();
            let text = entry["MESSAGE"]
                .as_str()
                .map_or(String::from_utf8_lossy(&bytes), Into::into);
            (at >= since).then(|| format!("{}\n", text.trim_end()))
        };
        Ok(entries.lines().filter_map(line).collect())
    }

    /// What a runtime has logged in its current run, and not before `since`, about why it has no
    /// CRI. containerd says that in the middle of its start, so it may not be among its last lines.
    pub fn complaints(&self, name: &UnitName, since: Moment) -> Result<String> {
        let Some(run) = self.invocation(name.as_str()) else {
            return Ok(String::new());
        };
        let run = format!("_SYSTEMD_INVOCATION_ID={run}");
        let messages = self.messages(&run, SEARCHED_LINES, since)?;
        let complaints = messages.into_iter().filter(|it| tells_of_a_lost_cri(it));
        Ok(complaints.take(SHOWN_LINES).collect())
    }

    /// What a unit's own processes have logged last, and not before `since`.
    pub fn own_lines(&self, name: &UnitName, since: Moment) -> Result<String> {
        let field = match self.scope {
            Scope::System => "_SYSTEMD_UNIT",
            Scope::User => "_SYSTEMD_USER_UNIT",
        };
        let unit = format!("{field}={name}");
        Ok(self.messages(&unit, SHOWN_LINES, since)?.concat())
    }

    /// The same of systemd's lines about it.
    pub fn lines_about(&self, name: &UnitName, since: Moment) -> Result<String> {
        let field = match self.scope {
            Scope::System => "UNIT",
            Scope::User => "USER_UNIT",
        };
        let unit = format!("{field}={name}");
        Ok(self.messages(&unit, SHOWN_LINES, since)?.concat())
    }

    /// How these jobs ended, as far as the journal says. It is for jobs that no process saw end,
    /// and whose units systemd has forgotten, as it does a oneshot that has succeeded.
    pub fn logged_results(&self, jobs: &BTreeMap<u32, &UnitName>) -> BTreeMap<u32, JobResult> {
        if jobs.is_empty() {
            return BTreeMap::new();
        }
        // Only root may do this, and without it the entry may still be on its way.
        let _ = self.journalctl(&["--sync"]);
        let (field, sender) = match self.scope {
            Scope::System => ("UNIT", "_PID=1".to_owned()),
            Scope::User => ("USER_UNIT", format!("_UID={}", nix::unistd::geteuid())),
        };
        let mut arguments = vec!["--boot".into(), "--output=json".into(), sender];
        arguments.extend(jobs.keys().map(|id| format!("JOB_ID={id}")));
        let entries = self.journalctl(&arguments).unwrap_or_default();
        let result = |line: &str| {
            let entry: Value = serde_json::from_str(line).ok()?;
            let id = entry["JOB_ID"].as_str()?.parse().ok()?;
            (entry[field] == jobs.get(&id)?.as_str())
                .then_some((id, job_result(entry["JOB_RESULT"].as_str()?)))
        };
        entries.lines().filter_map(result).collect()
    }

    /// systemd's own last entries that have all these fields, oldest first. There are none on a
    /// node with no journal.
    pub(super) fn manager_entries(&self, fields: &[String]) -> Vec<Value> {
        let _ = self.journalctl(&["--sync"]);
        let sender = match self.scope {
            Scope::System => "_PID=1".to_owned(),
            Scope::User => format!("_UID={}", nix::unistd::geteuid()),
        };
        let mut arguments = vec!["--boot", "--output=json", "--lines=50", &sender];
        arguments.extend(fields.iter().map(String::as_str));
        let entries = self.journalctl(&arguments).unwrap_or_default();
        entries.lines().flat_map(serde_json::from_str).collect()
    }
}

/// Other plugins, such as devmapper, fail to load on a healthy node too.
fn tells_of_a_lost_cri(message: &str) -> bool {
    let mut words = message.split(|c: char| !c.is_ascii_alphanumeric());
    message.contains("failed to load plugin") && words.any(|word| word == "cri")
}
