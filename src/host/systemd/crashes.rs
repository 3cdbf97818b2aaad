//! Finds the crashes that a service's properties don't show.
//!
//! A socket or `Upholds=` may start a dead service again at once. That resets its `Result`, and
//! `NRestarts` counts only what `Restart=` does.

use super::bus::text;
use super::endings::{Ending, cause};
use super::manager::Systemd;
use crate::state::service::{Service, State};
use crate::state::systemd::UnitProperties;
use crate::unit::{Scope, UnitName};
use anyhow::Result;
use serde_json::Value;

/// The `MESSAGE_ID` that systemd logs when a job begins to stop a unit.
const UNIT_STOPPING: &str = "de5b426a63be47a7b6ac3eaac82e2f6f";

impl Systemd {
    /// Fills in `uncounted_crash`. `units` are the properties of `services`, in the same order.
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
            let ending = self.signals.endings.of(run);
            let Ending::Crash(cause) = ending.unwrap_or_else(|| self.logged_ending(run)) else {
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

    fn logged_ending(&self, invocation: &str) -> Ending {
        let field = match self.scope {
            Scope::System => "INVOCATION_ID",
            Scope::User => "USER_INVOCATION_ID",
        };
        ending_in(&self.manager_entries(&[format!("{field}={invocation}")]))
    }
}

/// Any start but that of `Restart=` sets the count to 0, so one that is left is of the last death.
/// Only a unit that is down may still have an older count.
fn is_counted(unit: &UnitProperties) -> bool {
    unit.crashes() > 0 && !unit.is_down()
}

/// `entries` are systemd's own about one run, oldest first.
fn ending_in(entries: &[Value]) -> Ending {
    let is_exit = |entry: &Value| entry["COMMAND"] == "ExecStart" && entry["EXIT_CODE"].is_string();
    let mut unasked = entries
        .iter()
        .take_while(|entry| entry["MESSAGE_ID"] != UNIT_STOPPING);
    let ended_by_itself = unasked.any(|it| is_exit(it) || it["UNIT_RESULT"].is_string());
    let result = entries.iter().find_map(|it| it["UNIT_RESULT"].as_str());
    let Some(result) = result.filter(|_| ended_by_itself) else {
        return Ending::Orderly;
    };
    let exit = entries.iter().rfind(|entry| is_exit(entry));
    let status = exit.and_then(|exit| text(&exit["EXIT_STATUS"]).parse().ok());
    Ending::Crash(cause(result, status))
}
