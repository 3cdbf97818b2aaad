//! `Append` and the merges: putting our part into a file that others write too, and taking it out.

mod append;
#[cfg(test)]
mod formats;
mod json;
mod keys;
#[cfg(test)]
mod properties;
mod shared;
#[cfg(test)]
mod tests;
mod toml;
mod yaml;

use crate::unit::{Bytes, Strategy};
use anyhow::Result;
use json::Json;
use serde_json::Value as Yaml;
pub use shared::BadPart;
use shared::Shared;
use toml_edit::Item as Toml;

/// `base` with `parts` in it. Where `present` says the same already it is kept as it is, so
/// that another writer's layout starts no fight.
pub fn put_in(strategy: Strategy, base: &[u8], parts: &[&[u8]], present: &Bytes) -> Result<Shared> {
    match strategy {
        Strategy::MergeJson => keys::put_in::<Json>(base, parts, present),
        Strategy::MergeToml => keys::put_in::<Toml>(base, parts, present),
        Strategy::MergeYaml => keys::put_in::<Yaml>(base, parts, present),
        Strategy::Append | Strategy::Replace => append::put_in(base, parts, present),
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
        Strategy::MergeJson => keys::remove::<Json>(base, trace, text),
        Strategy::MergeToml => keys::remove::<Toml>(base, trace, text),
        Strategy::MergeYaml => keys::remove::<Yaml>(base, trace, text),
        Strategy::Append | Strategy::Replace => append::remove(base, trace, text),
    }
}

/// Whether a shared file says nothing.
pub fn is_blank(strategy: Strategy, content: &[u8]) -> bool {
    match strategy {
        Strategy::MergeJson => keys::is_blank::<Json>(content),
        Strategy::MergeYaml => keys::is_blank::<Yaml>(content) && !content.contains(&b'#'),
        Strategy::MergeToml => content.trim_ascii().is_empty(),
        Strategy::Append | Strategy::Replace => content.is_empty(),
    }
}

/// Whether `base` had comments that a merge has dropped, and that `rest` lacks.
pub fn loses_comments(strategy: Strategy, base: &[u8], rest: &[u8]) -> bool {
    let marks = |text: &[u8]| text.iter().filter(|byte| **byte == b'#').count();
    strategy == Strategy::MergeYaml && marks(rest) < marks(base)
}
