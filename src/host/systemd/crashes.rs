//! Finds the crashes that a service's properties don't show.
//!
//! A socket or `Upholds=` may start a dead service again at once. That resets its `Result`, and
//! `NRestarts` counts only what `Restart=` does.

use super::bus::text;
use super::endings::{Ending, cause};
use super::manager::Systemd;
use crate::state::service::{Service, State};
use crate::state::systemd::{EndedBy, UnitProperties};
use crate::unit::{Scope, UnitName};
use anyhow::Result;
use serde_json::Value;

/// The `MESSAGE_ID` that systemd logs when a job begins to stop a unit.
const UNIT_STOPPING: &str = "de5b426a63be47a7b6ac3eaac82e2f6f";

/// The one for a unit that has ended with no failure.
const UNIT_SUCCESS: &str = "7ad2d189f7e94e70a38c781354912448";

impl Systemd {
    /// Fills in `uncounted_crash` and `ended_by`. `units` are the properties of `services`, in the same order.
    pub(super) fn find_crashes(
        &mut self,
        services: &[(&UnitName, &Service)],
        units: &mut [UnitProperties],
    ) -> Result<()> {
        for ((name, service), unit) in services.iter().zip(units) {
            let State::Up {
                invocation: Some(run),
                ..
            } = service.state()
            else {
                continue;
            };
            if unit.invocation.as_ref() == Some(run) || is_counted(unit) {
                continue;
            }
            if unit.stays_down() {
                unit.ended_by = ended_by(&self.entries_of(run));
                // The request may have been a restart, and the next run may be over already.
                if unit.ended_by == Some(EndedBy::Request) {
                    unit.ended_by = ended_by(&self.entries_of_last_run(name)).or(unit.ended_by);
                }
                continue;
            }
            let ending = self.signals.endings.of(run);
            let Ending::Crash(cause) = ending.unwrap_or_else(|| ending_in(&self.entries_of(run)))
            else {
                continue;
            };
            // It may have died between the questions about its count and about its run.
            if !self.describe(&[name.as_str()])?.iter().any(is_counted) {
                log::debug!("{name} has crashed ({cause}), and systemd has not counted that");
                unit.uncounted_crash = Some(cause);
            }
        }
        Ok(())
    }

    fn entries_of(&self, invocation: &str) -> Vec<Value> {
        let field = self.field("INVOCATION_ID");
        self.manager_entries(&[format!("{field}={invocation}")])
    }

    fn entries_of_last_run(&self, name: &UnitName) -> Vec<Value> {
        let id = self.aliases.get(name.as_str());
        let id = id.map_or(name.as_str(), String::as_str);
        let mut entries = self.manager_entries(&[format!("{}={id}", self.field("UNIT"))]);
        let field = self.field("INVOCATION_ID");
        let last = entries.iter().rev().find_map(|it| it.get(&field)).cloned();
        entries.retain(|entry| entry.get(&field) == last.as_ref());
        entries
    }

    /// What this manager calls a field of the journal.
    fn field(&self, name: &str) -> String {
        match self.scope {
            Scope::System => name.to_owned(),
            Scope::User => format!("USER_{name}"),
        }
    }
}

/// Any start but that of `Restart=` sets the count to 0, so one that is left is of the last death.
/// Only a unit that is down may still have an older count.
fn is_counted(unit: &UnitProperties) -> bool {
    unit.crashes() > 0 && !unit.is_down()
}

fn is_exit(entry: &Value) -> bool {
    entry["COMMAND"] == "ExecStart" && entry["EXIT_CODE"].is_string()
}

/// `entries` are systemd's own about one run, oldest first.
fn ended_by(entries: &[Value]) -> Option<EndedBy> {
    entries.iter().find_map(|entry| {
        let has_ended = entry["UNIT_RESULT"].is_string() || entry["MESSAGE_ID"] == UNIT_SUCCESS;
        if entry["MESSAGE_ID"] == UNIT_STOPPING {
            Some(EndedBy::Request)
        } else {
            (has_ended || is_exit(entry)).then_some(EndedBy::Itself)
        }
    })
}

fn ending_in(entries: &[Value]) -> Ending {
    let ended_by_itself = ended_by(entries) == Some(EndedBy::Itself);
    let result = entries.iter().find_map(|it| it["UNIT_RESULT"].as_str());
    let Some(result) = result.filter(|_| ended_by_itself) else {
        return Ending::Orderly;
    };
    let exit = entries.iter().rfind(|entry| is_exit(entry));
    let status = exit.and_then(|exit| text(&exit["EXIT_STATUS"]).parse().ok());
    Ending::Crash(cause(result, status))
}
