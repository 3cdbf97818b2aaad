//! Clears the counts of the boots that new revisions have begun, once this one has lasted.

use crate::config::Settings;
use crate::deadline::Deadline;
use crate::host::{Host, facts};
use crate::state::cache::Cache;
use crate::store::node::{NodeStore, lock};
use anyhow::Result;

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
