//! `bootunit doctor`: what keeps this node from working, and the fix for each. It changes nothing.

mod cluster;
mod diagnosis;
mod ordering;
mod rights;
mod runtime;
mod state;

use crate::config::Settings;
use crate::host::facts;
use crate::store::local::Local;
use diagnosis::SET_THE_CLOCK;
pub use diagnosis::{Diagnosis, Verdict};
use std::time::{Duration, UNIX_EPOCH};

/// 2025-01-01, which is before any release. A machine with no battery starts long before it.
const EARLIEST_CLOCK: u64 = 1_735_689_600;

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
    runtime::check(&mut diagnosis, settings);
    diagnosis
}

fn check_config(diagnosis: &mut Diagnosis, settings: &Settings) {
    let local = Local::of_node(&settings.layout, None);
    let file = settings.config_file.display();
    let make_one =
        "run `bootunit install --out DIR` on a workstation, then `bootunit bake --node-config DIR`";
    if settings.off {
        let message = "bootunit.off is on the kernel command line";
        diagnosis.fail("config", message, "boot without it");
    } else if settings.has_cluster() && settings.config_file.exists() {
        diagnosis.ok("config", file);
    } else if settings.has_cluster() {
        let message = "from the image's defaults, the kernel command line or flags";
        diagnosis.ok("config", message);
    } else if !local.units.is_empty() {
        let message = "no server and no kubeconfig is set, so there are only local Units";
        diagnosis.ok("config", message);
    } else {
        let lack = if settings.config_file.exists() {
            format!("{file} sets no server and no kubeconfig")
        } else {
            format!("no config: {file} is missing")
        };
        diagnosis.fail("config", lack + ", and there are no local Units", make_one);
    }
    let mend = "mend the file; `bootunit check FILE` tries it";
    for (_, error) in &local.broken {
        diagnosis.fail("local Units", error, mend);
    }
    for unit in local.units.values() {
        if let Err(error) = unit.manifest.spec.parse() {
            diagnosis.fail("local Units", format!("{}: {error:#}", unit.place()), mend);
        }
    }
}

/// With no certificate to hold the clock against, only an impossible date shows.
fn check_clock_alone(diagnosis: &mut Diagnosis, now: u64) {
    if now < EARLIEST_CLOCK {
        let date = humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_secs(now));
        let message = format!("this machine's clock says {date}, which is long past");
        diagnosis.fail("clock", message, SET_THE_CLOCK);
    } else {
        let why = "it is plausible, but no server's certificate was there to try it on";
        diagnosis.skip("clock", why);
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
