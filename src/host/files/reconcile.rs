//! Fits the stored ledger to the node as it is mounted and linked now.

use super::tree::{Tree, split};
use super::write::Writer;
use crate::plan::files::links::{Links, Resolver};
use crate::plan::observed::Observed;
use crate::state::ledger::{Ledger, Lifetime};
use std::path::{Path, PathBuf};

/// Joins the ledger of the files that persist and that of this boot's.
pub fn reconcile(mut lasting: Ledger, mut volatile: Ledger, writer: &Writer) -> Ledger {
    if writer.layout.root.is_none() {
        park(&mut lasting, &mut volatile, writer);
    }
    lasting.absorb(volatile);
    follow_moves(&mut lasting, &writer.tree);
    lasting
}

/// Sets aside the entries whose disk is read-only or not mounted. What is done at their paths
/// now dies with the boot, so an original that was restored there would be lost.
fn park(lasting: &mut Ledger, volatile: &mut Ledger, writer: &Writer) {
    let out_of_reach = |path: &Path| matches!(writer.prospect(path), Ok((Lifetime::Boot, _)));
    let files = std::mem::take(&mut lasting.files).into_iter();
    (lasting.parked, lasting.files) = files.partition(|(path, _)| out_of_reach(path));
    for (path, entry) in &lasting.parked {
        if !volatile.files.contains_key(path)
            && let Ok(found) = writer.tree.observe(path, Some(entry))
            && entry.has_laid(&found.shape.body)
            && !found.shape.same(&entry.original)
        {
            let mut for_this_boot = entry.clone();
            for_this_boot.lifetime = Lifetime::Boot;
            volatile.files.insert(path.clone(), for_this_boot);
        }
    }
}

/// Where a directory has been moved and a link left in its place, its entries go with it.
fn follow_moves(ledger: &mut Ledger, tree: &Tree) {
    let move_of = |path: &PathBuf| {
        tree.open_nearest(split(path).0).err()?;
        let now = resolve(path, tree)?;
        (now != *path && !ledger.files.contains_key(&now)).then(|| (path.clone(), now))
    };
    let moves: Vec<_> = ledger.files.keys().filter_map(move_of).collect();
    for (from, to) in moves {
        if let Some(entry) = ledger.files.remove(&from) {
            ledger.files.insert(to, entry);
        }
    }
}

/// Follows the links among the directories of `path` as the planner does, and so no other user's.
pub fn resolve(path: &Path, tree: &Tree) -> Option<PathBuf> {
    let mut observed = Observed {
        new_file: tree.owner,
        ..Observed::default()
    };
    loop {
        let resolved = Resolver::new(&observed, &Links::new()).resolve(path, false);
        if !observed.files.answer(|path| tree.observe(path, None)) {
            return resolved.ok();
        }
    }
}
