//! `bootunit doctor`: what keeps this node from working, and the fix for each. It changes nothing.

mod cluster;
mod ordering;
mod rights;
mod state;

use crate::config::Settings;
use crate::host::facts;
use serde::Serialize;
use std::time::{Duration, UNIX_EPOCH};

/// 2025-01-01, which is before any release. A machine with no battery starts long before it.
const EARLIEST_CLOCK: u64 = 1_735_689_600;

const SET_THE_CLOCK: &str = "set the clock (`date -s`, or the VM's RTC) and run a time service; \
    until then TLS fails and the cache is replayed";

#[derive(Default, Serialize)]
pub struct Diagnosis {
    pub checks: Vec<Finding>,
}

#[derive(Serialize)]
pub struct Finding {
    pub check: &'static str,
    pub result: Verdict,
    pub message: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub fix: String,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Ok,
    /// It works for now.
    Warning,
    Failed,
    /// It can't be told from here, or not until something else is mended.
    Skipped,
}

impl Diagnosis {
    pub fn failed(&self) -> bool {
        self.checks
            .iter()
            .any(|finding| finding.result == Verdict::Failed)
    }

    fn add(
        &mut self,
        check: &'static str,
        result: Verdict,
        message: impl ToString,
        fix: impl ToString,
    ) {
        self.checks.push(Finding {
            check,
            result,
            message: message.to_string(),
            fix: fix.to_string(),
        });
    }

    fn ok(&mut self, check: &'static str, message: impl ToString) {
        self.add(check, Verdict::Ok, message, "");
    }

    fn warn(&mut self, check: &'static str, message: impl ToString, fix: impl ToString) {
        self.add(check, Verdict::Warning, message, fix);
    }

    fn fail(&mut self, check: &'static str, message: impl ToString, fix: impl ToString) {
        self.add(check, Verdict::Failed, message, fix);
    }

    fn skip(&mut self, check: &'static str, why: impl ToString) {
        self.add(check, Verdict::Skipped, why, "");
    }

    fn has(&self, check: &str) -> bool {
        self.checks.iter().any(|finding| finding.check == check)
    }
}

pub fn diagnose(settings: &Settings) -> Diagnosis {
    let mut diagnosis = Diagnosis::default();
    check_config(&mut diagnosis, settings);
    if settings.has_cluster() {
        cluster::check(&mut diagnosis, settings);
    }
    if !diagnosis.has("clock") {
        check_clock_alone(&mut diagnosis, facts::wall_clock());
    }
    state::check(&mut diagnosis, settings);
    ordering::check(&mut diagnosis, settings);
    diagnosis
}

fn check_config(diagnosis: &mut Diagnosis, settings: &Settings) {
    let local = crate::store::local::Local::of_node(&settings.layout, None);
    let file = settings.config_file.display();
    let make_one =
        "run `bootunit install --out DIR` on a workstation, then `bootunit bake --node-config DIR`";
    if settings.off {
        diagnosis.fail(
            "config",
            "bootunit.off is on the kernel command line",
            "boot without it",
        );
    } else if settings.has_cluster() && settings.config_file.exists() {
        diagnosis.ok("config", file);
    } else if settings.has_cluster() {
        diagnosis.ok(
            "config",
            "from the image's defaults, the kernel command line or flags",
        );
    } else if !local.units.is_empty() {
        diagnosis.ok(
            "config",
            "no server and no kubeconfig is set, so there are only local Units",
        );
    } else if settings.config_file.exists() {
        let message =
            format!("{file} sets no server and no kubeconfig, and there are no local Units");
        diagnosis.fail("config", message, make_one);
    } else {
        diagnosis.fail(
            "config",
            format!("no config: {file} is missing, and there are no local Units"),
            make_one,
        );
    }
    let invalid = local.units.values().filter_map(|unit| {
        let error = unit.manifest.spec.parse().err()?;
        Some(format!("{}: {error:#}", unit.place()))
    });
    for mistake in local
        .broken
        .iter()
        .map(|(_, error)| error.clone())
        .chain(invalid)
    {
        diagnosis.fail(
            "local Units",
            mistake,
            "mend the file; `bootunit check FILE` tries it",
        );
    }
}

/// With no certificate to hold the clock against, only an impossible date shows.
fn check_clock_alone(diagnosis: &mut Diagnosis, now: u64) {
    if now < EARLIEST_CLOCK {
        let date = humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_secs(now));
        diagnosis.fail(
            "clock",
            format!("this machine's clock says {date}, which is long past"),
            SET_THE_CLOCK,
        );
    } else {
        diagnosis.skip(
            "clock",
            "it is plausible, but no server's certificate was there to try it on",
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_clock_that_started_from_zero_is_wrong_with_no_server_to_say_so() {
        for (now, wrong) in [(40, true), (facts::wall_clock(), false)] {
            let mut diagnosis = Diagnosis::default();
            check_clock_alone(&mut diagnosis, now);
            assert_eq!(diagnosis.failed(), wrong);
        }
    }
}
