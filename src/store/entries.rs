//! Enters a file action in the ledger before its file is touched, and keeps what it would lose.

use super::ledger::LedgerStore;
use crate::{
    host::files::write::Writer,
    plan::action::{Action, Work},
    state::ledger::{Body, Entry, Ledger, Lifetime, Version},
};
use anyhow::Result;

pub fn prepare(
    action: &Action,
    ledger: &mut Ledger,
    store: &mut LedgerStore,
    writer: &Writer,
) -> Result<()> {
    let (path, earlier) = (&action.path, ledger.files.get_mut(&action.path));
    if let Some(earlier) = earlier
        .as_deref()
        .filter(|earlier| action.displaces() && !earlier.adopted)
    {
        store.keep_superseded(earlier)?;
    }
    let Work::Lay { step, .. } = &action.work else {
        // What another writer made of the file is the original now, but needs no copy: it is in place.
        earlier.into_iter().for_each(|entry| entry.settled = false);
        return Ok(());
    };
    let (here, mut missing) = writer.prospect(path)?;
    let mut entry = earlier
        .cloned()
        .unwrap_or_else(|| Entry::new(action.found.shape.clone(), here));
    // The copy of a file that is on a disk now has to be on one too.
    let moves = entry.lifetime == Lifetime::Boot && here == Lifetime::Disk;
    let moved = entry
        .copy
        .as_ref()
        .filter(|_| moves)
        .and_then(|copy| store.read(copy).ok());
    let moved = moved.map(|backup| Version {
        shape: entry.original.clone(),
        content: Some(backup.content),
        xattrs: backup.xattrs,
    });
    let lifetime = if moves { here } else { entry.lifetime };
    if let Some(version) = step
        .adopted
        .as_ref()
        .map(|adopted| &adopted.version)
        .or(moved.as_ref())
    {
        let needed = version.shape.body.needs_copy();
        entry.copy = needed
            .then(|| store.keep_original(path, version, lifetime))
            .transpose()?;
    }
    let trace = step
        .trace
        .as_ref()
        .map(|trace| store.keep_trace(path, trace, lifetime))
        .transpose()?;
    if step.target.shape.body == Body::Directory && action.found.shape.body == Body::Absent {
        missing.push(path);
    }
    ledger
        .directories
        .extend(missing.into_iter().map(|dir| (dir.to_owned(), here)));
    action.begin(Entry { lifetime, ..entry }, trace, ledger);
    Ok(())
}
