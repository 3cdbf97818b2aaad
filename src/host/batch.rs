//! Hands systemd a batch of jobs, so that their order holds and their results can be read.
//!
//! A batch has up to three units of its own in `/run`, which systemd loads without a reload:
//! - `pin` keeps the units in memory. Once collected, one that ran looks like one that didn't.
//! - `start` requires every unit to be started, which makes that one transaction. It becomes
//!   active only if they all succeed.
//! - `hold` is ordered before them all, and runs until the last job is queued. Restarts can't
//!   share a transaction, and without it the first could run before one that it is after.

use super::{lock, systemctl::Systemd};
use crate::{plan::service::Verb, unit::UnitName};
use anyhow::{Context, Result};
use std::{collections::BTreeMap, fs, path::PathBuf};

pub struct Batch<'a> {
    pub systemd: Systemd<'a>,
    pub number: u64,
}

impl Batch<'_> {
    fn name(&self, role: &str) -> String {
        let kind = if role == "hold" { "service" } else { "target" };
        format!("bootunit-{role}-{}.{kind}", self.number)
    }

    fn path(&self, role: &str) -> PathBuf {
        self.systemd.layout.systemd_run_dir().join(self.name(role))
    }

    fn write(&self, role: &str, keys: &[&str], names: &[&str], rest: &str) -> Result<String> {
        let mut text = format!(
            "[Unit]\nDescription=bootunit batch {} ({role})\nDefaultDependencies=no\n",
            self.number
        );
        for key in keys {
            text.extend(names.iter().map(|name| format!("{key}={name}\n")));
        }
        let path = self.path(role);
        let written = fs::create_dir_all(self.systemd.layout.systemd_run_dir())
            .and_then(|()| fs::write(&path, text + rest));
        written.with_context(|| format!("cannot write {}", path.display()))?;
        Ok(self.name(role))
    }

    /// Queues `jobs`, and returns why systemd refused those that it did. `forced` are restarted
    /// even if they have stopped meanwhile.
    pub fn queue(
        &self,
        jobs: &BTreeMap<UnitName, Verb>,
        forced: &dyn Fn(&UnitName) -> bool,
    ) -> Result<BTreeMap<UnitName, String>> {
        let select = |wanted: &dyn Fn(&UnitName, Verb) -> bool| -> Vec<&str> {
            jobs.iter()
                .filter(|(name, verb)| wanted(name, **verb))
                .map(|(name, _)| name.as_str())
                .collect()
        };
        let (all, starts) = (select(&|_, _| true), select(&|_, verb| verb == Verb::Start));
        let start = self.write(
            "start",
            &["Requires", "After"],
            &starts,
            "StopWhenUnneeded=yes\n",
        )?;
        let pin = self.write(
            "pin",
            &["Before"],
            &all,
            &format!("Before={start}\nIgnoreOnIsolate=yes\n"),
        )?;
        if starts.len() == all.len() && self.systemd.request("start", &[&pin, &start])?.is_empty() {
            return Ok(BTreeMap::new());
        }
        let _held = if all.len() > 1 {
            Some(self.hold(&pin, &all)?)
        } else {
            None
        };
        let mut complaints = if all.len() > 1 {
            String::new()
        } else {
            self.systemd.request("start", &[&pin])?
        };
        complaints += &self.systemd.request(
            "restart",
            &select(&|name, verb| verb == Verb::Restart && forced(name)),
        )?;
        complaints += &self.systemd.request(
            "try-restart",
            &select(&|name, verb| verb == Verb::Restart && !forced(name)),
        )?;
        complaints += &self.systemd.request(
            "try-reload-or-restart",
            &select(&|_, verb| verb == Verb::Reload),
        )?;
        // One bad unit fails the whole transaction. Asked for by name, each is refused by name.
        if !starts.is_empty() && !self.systemd.request("start", &[&start])?.is_empty() {
            complaints += &self.systemd.request("start", &starts)?;
        }
        let refusal = |name: &UnitName| {
            let (_, rest) = complaints.split_once(&format!(" {name}: "))?;
            let cause = rest.lines().next()?.split(" See ").next()?;
            Some((name.clone(), cause.trim_end_matches('.').to_owned()))
        };
        Ok(jobs.keys().filter_map(refusal).collect())
    }

    /// Holds the jobs of `names` until the result is dropped, or this process dies.
    fn hold(&self, pin: &str, names: &[&str]) -> Result<fs::File> {
        let path = self.systemd.layout.run_dir().join("hold");
        let held = lock::take(&path, self.systemd.deadline)?;
        let program = std::env::current_exe().context("cannot find this program's own file")?;
        let [program, path] = [program, path].map(|path| path.to_string_lossy().replace('%', "%%"));
        let service = format!("[Service]\nType=oneshot\nExecStart=-{program:?} hold {path:?}\n");
        let hold = self.write("hold", &["Before"], names, &service)?;
        self.systemd.request("start", &[pin, &hold])?;
        Ok(held)
    }

    /// Whether every start of the batch has succeeded.
    pub fn succeeded(&self) -> Result<bool> {
        let shown = self.systemd.show(&[self.name("start")])?;
        Ok(shown
            .into_values()
            .filter_map(|seen| seen.details)
            .any(|details| details.became_active_at > 0))
    }

    /// Lets go of the units, once their results have been read.
    pub fn finish(&self) -> Result<()> {
        self.systemd.tell("stop", &[self.name("pin")])?;
        for role in ["pin", "start", "hold"] {
            let _ = fs::remove_file(self.path(role));
        }
        Ok(())
    }
}
