//! Keeps a revision off the node until the files that it takes by URL have been fetched.

use super::desired::Trigger;
use crate::plan::observed::Context;
use crate::state::reason::Wait;
use crate::unit::{Download, Revision};

/// The first download that `revision` lacks. A dry run plans as if it had them all.
pub fn missing(revision: &Revision, context: Context) -> Option<Download> {
    let spec = revision.spec.parse().ok()?;
    let is_needed = context.pass.trigger != Trigger::DryRun;
    let mut downloads = spec.downloads().filter(|_| is_needed);
    let lacked = downloads.find(|it| context.observed.download(it).is_none());
    lacked.cloned()
}

/// What a Unit waits for that lacks `download`.
pub fn awaiting(download: &Download, context: Context) -> Wait {
    match context.state.boot.download_failures.get(&download.id()) {
        Some(cause) => Wait::Blocked(format!("cannot download {download}: {cause}")),
        None => Wait::Download(download.to_string()),
    }
}
