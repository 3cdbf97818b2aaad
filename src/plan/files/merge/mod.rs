//! `Append` and the merges: putting our part into a file that others write too, and taking it out.

mod append;
#[cfg(test)]
mod formats;
mod json;
mod keys;
mod lines;
mod lists;
mod node;
#[cfg(test)]
mod properties;
mod secrecy;
mod shared;
#[cfg(test)]
mod tests;
mod toml;
mod yaml;
mod yaml_text;

use crate::unit::{Bytes, Lists, Strategy};
use anyhow::Result;
use json::Json;
use node::Node;
pub use secrecy::{redact, redact_merge};
use serde_json::Value as Yaml;
pub use shared::{BadPart, Part, Shared};
use std::collections::HashSet;
use toml_edit::Item as Toml;

/// `base` with `parts` in it. `present` is the file as it is now.
pub fn put_in(strategy: Strategy, base: &[u8], parts: &[Part], present: &[u8]) -> Result<Shared> {
    match strategy {
        Strategy::MergeJson => keys::put_in::<Json>(base, parts, present),
        Strategy::MergeToml => keys::put_in::<Toml>(base, parts, present),
        Strategy::MergeYaml => keys::put_in::<Yaml>(base, parts, present),
        Strategy::Append | Strategy::Replace => append::put_in(base, parts, present),
    }
}

/// What `present` is without our part, given the `base` that we put it into.
/// Also says whether it had all that we added, unedited and only once.
pub fn take_out(
    strategy: Strategy,
    lists: Lists,
    [base, trace, present]: [&[u8]; 3],
) -> (Bytes, bool) {
    let removed = match strategy {
        Strategy::MergeJson => keys::remove::<Json>(base, trace, present, lists),
        Strategy::MergeToml => keys::remove::<Toml>(base, trace, present, lists),
        Strategy::MergeYaml => keys::remove::<Yaml>(base, trace, present, lists),
        Strategy::Append | Strategy::Replace => append::remove(base, trace, present),
    };
    let (rest, is_intact) = removed.unwrap_or_else(|| (present.to_vec(), false));
    (rest.into(), is_intact)
}

/// `text` without the lines, values, items and comments for which `is_copy` holds.
pub fn take_out_copies(
    strategy: Strategy,
    base: &[u8],
    text: &Bytes,
    is_copy: &dyn Fn(&[u8]) -> bool,
) -> Bytes {
    if !is_copy(text) {
        return text.clone();
    }
    let rest = match strategy {
        Strategy::MergeJson => keys::remove_copies::<Json>(base, text, is_copy),
        Strategy::MergeToml => keys::remove_copies::<Toml>(base, text, is_copy),
        Strategy::MergeYaml => keys::remove_copies::<Yaml>(base, text, is_copy),
        Strategy::Append | Strategy::Replace => {
            let lines = text.split_inclusive(|byte| *byte == b'\n');
            Some(Vec::from_iter(lines.filter(|line| !is_copy(line))).concat())
        }
    };
    // One line may be the whole file, so a file that doesn't parse loses only those words.
    let by_word = || {
        let is_gap = |byte: &u8| byte.is_ascii_whitespace() || b"\"'".contains(byte);
        let pieces = text.chunk_by(|a, b| is_gap(a) == is_gap(b));
        Vec::from_iter(pieces.filter(|piece| !is_copy(piece))).concat()
    };
    rest.unwrap_or_else(by_word).into()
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
    let comments = |text: &[u8]| {
        let text = String::from_utf8_lossy(text);
        let comments = Yaml::comments(&text).into_iter();
        HashSet::<_>::from_iter(comments.filter_map(|it| Some(text.get(it)?.trim_end().to_owned())))
    };
    strategy == Strategy::MergeYaml && !comments(base).is_subset(&comments(rest))
}
