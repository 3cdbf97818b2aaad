//! `MergeJson` and `Append`: putting our part into a file that others write too, and taking it out.

mod append;
mod json;
mod object;
mod shared;
#[cfg(test)]
mod tests;

use crate::unit::{Bytes, Strategy};
use anyhow::Result;
use shared::Shared;

/// `base` with `parts` in it. Where `present` says the same already it is kept as it is, so
/// that another writer's layout starts no fight.
pub fn put_in(strategy: Strategy, base: &[u8], parts: &[&[u8]], present: &Bytes) -> Result<Shared> {
    match strategy {
        Strategy::MergeJson => json::put_in(base, parts, present),
        _ => append::put_in(base, parts, present),
    }
}

/// What `present` is without our part, given the `base` that we put it into.
pub fn take_out(strategy: Strategy, base: &[u8], trace: &[u8], present: &Bytes) -> Bytes {
    let rest = remove(strategy, base, trace, present);
    rest.map_or_else(|| present.clone(), |(rest, _)| rest.into())
}

/// Whether `content` has all that we added, unedited, so that [`take_out`] removes all of it.
/// It needs `base` because the trace of a merge holds the other writers' keys too.
pub fn is_intact(strategy: Strategy, base: &[u8], trace: &[u8], content: &[u8]) -> bool {
    remove(strategy, base, trace, content).is_some_and(|(_, intact)| intact)
}

/// `text` without our part, and whether that part was intact. `None` if an input doesn't parse.
fn remove(strategy: Strategy, base: &[u8], trace: &[u8], text: &[u8]) -> Option<(Vec<u8>, bool)> {
    match strategy {
        Strategy::MergeJson => json::remove(base, trace, text),
        _ => append::remove(base, trace, text),
    }
}

/// Whether a shared file says nothing.
pub fn is_blank(strategy: Strategy, content: &[u8]) -> bool {
    match strategy {
        Strategy::MergeJson => json::parse(content).is_ok_and(|object| object.is_empty()),
        _ => content.is_empty(),
    }
}
