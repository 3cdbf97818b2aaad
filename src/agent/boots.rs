//! How far this boot has come, and the counts that its lasting clears.

use crate::config::Settings;
use crate::deadline::Deadline;
use crate::host::{Host, facts};
use crate::plan::revisions::desired::Trigger;
use crate::state::boot::Boot;
use crate::state::cache::Cache;
use crate::state::quarantine::follow_boot;
use crate::state::systemd::BootProgress;
use crate::state::verdict::Step;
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

/// How far the boot has come, if a count of boots waits for that.
pub fn progress(host: &mut Host, cache: &Cache) -> Option<BootProgress> {
    let systemd = host.systemd.as_mut().filter(|_| !cache.suspects.is_empty());
    systemd?.boot_progress().ok()
}

/// For the end of `watch`, which may be a clean shutdown.
pub fn note_end(settings: &Settings, host: &mut Host) -> Result<()> {
    let deadline = Deadline::after(settings.deadline);
    host.systemd(deadline);
    let _lock = lock(settings, deadline)?;
    let mut store = NodeStore::new(settings);
    let mut state = store.load(host, true)?;
    if let Some(progress) = progress(host, &state.cache) {
        follow_boot(&mut state, progress, &mut Step::default(), facts::now());
    }
    store.save_cache(&state.cache)
}
