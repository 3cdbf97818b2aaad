//! Keeps a revision off the node until the files that it takes by URL have been fetched.

use super::desired::Trigger;
use super::observed::Context;
use crate::state::unit::State;
use crate::unit::{Download, Revision};

/// The first download that `revision` lacks. A dry run plans as if it had them all.
pub fn missing(revision: &Revision, context: Context) -> Option<Download> {
    let spec = revision.spec.parse().ok()?;
    let is_needed = context.occasion.trigger != Trigger::DryRun;
    let mut downloads = spec.downloads().filter(|_| is_needed);
    let lacked = downloads.find(|it| context.observed.download(it).is_none());
    lacked.cloned()
}

/// The state of a Unit that waits for `download`.
pub fn awaiting(download: &Download, context: Context) -> State {
    match context.state.boot.download_failures.get(&download.id()) {
        Some(cause) => State::Blocked(format!("cannot download {download}: {cause}")),
        None => State::Postponed(format!("waits for the download of {download}")),
    }
}
