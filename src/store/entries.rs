//! Enters a file action in the ledger before its file is touched, and keeps what it would lose.

use super::ledger::LedgerStore;
use crate::host::files::write::Writer;
use crate::plan::action::{Action, Work};
use crate::state::ledger::{Body, Entry, Ledger, Lifetime, Version};
use anyhow::Result;

pub fn prepare(
    action: &Action,
    ledger: &mut Ledger,
    store: &mut LedgerStore,
    writer: &Writer,
) -> Result<()> {
    let (path, earlier) = (&action.path, ledger.files.get_mut(&action.path));
    if let Some(earlier) = &earlier
        && action.displaces()
        && !earlier.adopted
    {
        store.keep_superseded(earlier)?;
    }
    let Work::Lay { step, .. } = &action.work else {
        // What another writer made of the file is the original now, but needs no copy: it is in place.
        earlier.into_iter().for_each(|entry| entry.settled = false);
        return Ok(());
    };
    let (here, mut missing) = writer.prospect(path)?;
    let new = || Entry::new(action.found.shape.clone(), here);
    let mut entry = earlier.cloned().unwrap_or_else(new);
    let mut moved = None;
    // The copy of a file that is on a disk now has to be on one too.
    if entry.lifetime == Lifetime::Boot && here == Lifetime::Disk {
        entry.lifetime = here;
        let backup = entry.copy.as_ref().and_then(|copy| store.read(copy).ok());
        moved = backup.map(|backup| Version {
            shape: entry.original.clone(),
            content: Some(backup.content),
            xattrs: backup.xattrs,
        });
    }
    let adopted = step.adopted.as_ref().map(|adopted| &adopted.version);
    if let Some(version) = adopted.or(moved.as_ref()) {
        let keep = || store.keep_original(path, version, entry.lifetime);
        entry.copy = version.shape.body.needs_copy().then(keep).transpose()?;
    }
    let trace = match &step.trace {
        Some(trace) => Some(store.keep_trace(path, trace, entry.lifetime)?),
        None => None,
    };
    if step.target.shape.body == Body::Directory && action.found.shape.body == Body::Absent {
        missing.push(path);
    }
    for dir in missing {
        ledger.directories.insert(dir.to_owned(), here);
    }
    action.begin(entry, trace, ledger);
    Ok(())
}
