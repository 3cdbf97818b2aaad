//! Holds kubelet for what the user has marked as required, and for nothing else.
//!
//! A pass lists what is missing in a file. `bootunit-required.service` runs only while that file
//! exists, so a pass that crashes holds nothing.

use crate::config::{Settings, regular_file};
use crate::deadline::Deadline;
use crate::host::facts;
use crate::plan::revisions::desired::Desired;
use crate::state::boot::Boot;
use crate::state::health::missing_required;
use crate::store::envelope;
use anyhow::Result;
use std::path::PathBuf;
use std::time::Duration;

fn flag(settings: &Settings) -> PathBuf {
    settings.layout.run_dir().join("required")
}

/// Holds kubelet for the required Units that have nothing in effect yet, in case this pass dies.
pub fn hold_for_new(settings: &Settings, desired: &Desired, boot: &Boot) -> Result<()> {
    let mut lines = String::new();
    for (name, unit) in &desired.units {
        let is_new = boot.units.get(name).is_none_or(|it| it.revision.is_none());
        if unit.target.required && is_new && !desired.disabled.contains(name) {
            lines += &format!("the required Unit {name}: it is yet to be applied\n");
        }
    }
    if lines.is_empty() || boot.has_had_kubelet() || flag(settings).exists() {
        return Ok(());
    }
    envelope::write_plain(&flag(settings), lines.as_bytes(), 0o644)
}

/// `has_set` says whether there are Units from the API or the cache.
pub fn publish(settings: &Settings, boot: &Boot, has_set: bool) -> Result<()> {
    let mut lines = String::new();
    for (name, cause) in missing_required(boot) {
        lines += &format!("the required Unit {name}: {cause}\n");
    }
    if settings.require_sync && !has_set {
        let cause = boot.summary.source_error.as_ref();
        let cause = cause.map(|cause| format!(": {cause}")).unwrap_or_default();
        lines += &format!("a first sync with the API server (requireSync){cause}\n");
    }
    // To hold its next start would take down a node that works.
    if lines.is_empty() || boot.has_had_kubelet() {
        return envelope::remove(&flag(settings));
    }
    envelope::write_plain(&flag(settings), lines.as_bytes(), 0o644)
}

/// What kubelet is held for.
pub fn missing(settings: &Settings) -> Vec<String> {
    let text = regular_file::text(&flag(settings)).unwrap_or_default();
    text.lines().map(str::to_owned).collect()
}

/// Returns once nothing is missing.
pub fn wait(settings: &Settings) {
    let deadline = Deadline::after(settings.deadline);
    let mut said = Vec::new();
    loop {
        let missing = missing(settings);
        if missing.is_empty() {
            return;
        }
        if missing != said {
            missing
                .iter()
                .for_each(|line| log::warn!("kubelet waits for {line}"));
            said = missing;
        }
        if deadline.expired() && facts::hosts_api_server(&settings.layout) {
            log::warn!(
                "giving up: this kubelet runs the API server, without which nothing can be mended"
            );
            return;
        }
        std::thread::sleep(Duration::from_millis(100));
    }
}

/// Stops holding kubelet for the Unit `name`, where no pass can run to do that.
pub fn release(settings: &Settings, name: &str) -> Result<()> {
    let own = format!("the required Unit {name}: ");
    let mut others = String::new();
    let mut is_own = false;
    for line in missing(settings) {
        // A cause may go on over several lines.
        if line.starts_with("the required Unit ") || line.starts_with("a first sync ") {
            is_own = line.starts_with(&own);
        }
        if !is_own {
            others += &format!("{line}\n");
        }
    }
    if others.is_empty() {
        return envelope::remove(&flag(settings));
    }
    envelope::write_plain(&flag(settings), others.as_bytes(), 0o644)
}
