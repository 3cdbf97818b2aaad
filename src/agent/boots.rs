//! How far this boot has come, and the counts that its lasting clears.

use crate::config::Settings;
use crate::deadline::Deadline;
use crate::host::{Host, facts};
use crate::plan::desired::Trigger;
use crate::state::boot::Boot;
use crate::state::cache::Cache;
use crate::store::node::{NodeStore, lock};
use crate::unit::GATE;
use anyhow::Result;

/// `watch` and the boot's first gate start together, and it must not matter which takes a revision.
pub fn is_ahead_of_gate(trigger: Trigger, host: &mut Host, boot: &Boot) -> bool {
    let may_be = matches!(trigger, Trigger::Watch { .. }) && !boot.waited;
    let systemd = host.systemd.as_mut().filter(|_| may_be);
    let gate = systemd.and_then(|it| it.describe(&[GATE]).ok()?.pop());
    gate.is_some_and(|gate| gate.job.is_some())
}

pub fn clear_counts(host: &mut Host, cache: &mut Cache) {
    let systemd = host.systemd.as_mut().filter(|_| !cache.suspects.is_empty());
    if let Some(Ok(Some((finished, stopping)))) = systemd.map(|it| it.boot_progress()) {
        let now = facts::now();
        cache
            .suspects
            .clear(finished, stopping, now, &mut cache.units);
    }
}

/// For the end of `watch`, which may be a clean shutdown.
pub fn note_end(settings: &Settings, host: &mut Host) -> Result<()> {
    let deadline = Deadline::after(settings.deadline);
    host.systemd(deadline);
    let (_lock, mut store) = (lock(settings, deadline)?, NodeStore::new(settings));
    let mut state = store.load(host, true)?;
    clear_counts(host, &mut state.cache);
    store.save_cache(&state.cache)
}
