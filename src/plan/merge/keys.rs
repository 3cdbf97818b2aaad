//! Merges keys into a file, and takes them out again, whichever of JSON, TOML and YAML it holds.

use super::shared::{BadPart, Shared};
use crate::unit::Bytes;
use anyhow::{Context, Result};
use std::collections::HashMap;

/// The keys that say how the others in a file are to be read, as for kubelet and containerd.
const FORMAT_KEYS: [&str; 3] = ["apiVersion", "kind", "version"];

/// A value in a file of one format. A table is what JSON calls an object, and YAML a mapping.
pub trait Node: Clone {
    /// What the file has to hold, for a message.
    const TABLE: &str;

    /// The file's table. A blank file has an empty one.
    fn parse(file: &[u8]) -> Result<Self>;

    /// The text for this table, which was parsed from `file` and then edited.
    fn write(&self, file: &[u8]) -> Result<Vec<u8>>;

    /// `None` for anything but a table.
    fn keys(&self) -> Option<Vec<&str>>;

    fn get(&self, key: &str) -> Option<&Self>;

    fn get_mut(&mut self, key: &str) -> Option<&mut Self>;

    /// Copies the value of `key` from the table `source`.
    fn copy(&mut self, key: &str, source: &Self);

    fn remove(&mut self, key: &str);

    /// `None` for anything but a list.
    fn items(&self) -> Option<Vec<Self>>;

    /// Gives a list other items.
    fn set_items(&mut self, items: Vec<Self>);

    /// The value, in any spelling that has all its words.
    fn text(&self) -> String;

    fn is_null(&self) -> bool;

    /// Compares two values that aren't tables.
    fn is_same_value(&self, other: &Self) -> bool;

    /// Gives a table that our keys have left the layout that it had in `base`.
    fn restyle(&mut self, _base: &Self) {}

    /// Refuses a part that doesn't suit the file. `text` is the part's, and `present` is the file
    /// as it is now.
    fn admit(&self, _part: &Self, _text: &str, _present: Option<&Self>) -> Result<()> {
        Ok(())
    }
}

pub fn put_in<N: Node>(base: &[u8], parts: &[&[u8]], present: &Bytes) -> Result<Shared> {
    let theirs =
        N::parse(base).with_context(|| format!("it holds no {} to merge into", N::TABLE))?;
    let (mut merged, now) = (theirs.clone(), N::parse(present).ok());
    let line_end = if base.contains(&b'\r') { "\r\n" } else { "\n" };
    for (index, part) in parts.iter().enumerate() {
        let mut take = || {
            let lines: Vec<_> = str::from_utf8(part)?.lines().chain([""]).collect();
            let text = lines.join(line_end);
            let part = N::parse(text.as_bytes())?;
            merged.admit(&part, &text, now.as_ref())?;
            merge(&mut merged, &part);
            Ok(())
        };
        take().map_err(|cause| BadPart { index, cause })?;
    }
    let trace = Bytes::from(match same(&merged, &theirs) && !base.is_empty() {
        true => base.to_vec(),
        false => merged.write(base)?,
    });
    let satisfied = !present.trim_ascii().is_empty() && now.is_some_and(|now| same(&now, &merged));
    let content = if satisfied { present } else { &trace }.clone();
    Ok(Shared { content, trace })
}

pub fn remove<N: Node>(base: &[u8], trace: &[u8], content: &[u8]) -> Option<(Vec<u8>, bool)> {
    let base = N::parse(base).ok()?;
    let mut laid = N::parse(trace).ok()?;
    let present = N::parse(content).ok()?;
    let mut rest = present.clone();
    let mut intact = unmerge(&mut rest, Some(&base), &laid);
    // Another writer has put keys into a file that we made. They would be unreadable without these.
    if is_empty(&base) && !is_empty(&rest) {
        for key in FORMAT_KEYS {
            laid.remove(key);
        }
        rest = present.clone();
        intact &= unmerge(&mut rest, Some(&base), &laid);
    }
    match same(&rest, &present) {
        true => Some((content.to_vec(), intact)),
        false => Some((rest.write(content).ok()?, intact)),
    }
}

/// `content` without the values and comments for which `is_copy` holds. `None` if it doesn't parse.
pub fn remove_copies<N: Node>(
    base: &[u8],
    content: &[u8],
    is_copy: &dyn Fn(&[u8]) -> bool,
) -> Option<Vec<u8>> {
    let mut uncommented = Vec::new();
    for line in content.split_inclusive(|byte| *byte == b'\n') {
        let comment = line.iter().position(|byte| *byte == b'#');
        match comment.and_then(|at| line.split_at_checked(at)) {
            Some((before, comment)) if is_copy(comment) => {
                if !before.trim_ascii().is_empty() {
                    uncommented.extend(before.trim_ascii_end());
                    uncommented.push(b'\n');
                }
            }
            _ => uncommented.extend(line),
        }
    }
    // The `#` may have been in a string.
    let (content, present) = match N::parse(&uncommented) {
        Ok(present) => (&uncommented[..], present),
        Err(_) => (content, N::parse(content).ok()?),
    };
    let mut rest = present.clone();
    drop_copies(&mut rest, N::parse(base).ok().as_ref(), is_copy);
    if same(&rest, &present) {
        return Some(content.to_vec());
    }
    rest.write(content).ok()
}

fn drop_copies<N: Node>(table: &mut N, base: Option<&N>, is_copy: &dyn Fn(&[u8]) -> bool) {
    let is_copied = |value: &N| is_copy(value.text().as_bytes());
    for key in Vec::from_iter(members(table).map(|(key, _)| key.to_owned())) {
        let before = base.and_then(|base| base.get(&key));
        let Some(value) = table.get_mut(&key) else {
            continue;
        };
        if value.keys().is_some() {
            drop_copies(value, before, is_copy);
        } else if !is_copied(value) {
            continue;
        } else if let Some(mut items) = value.items() {
            items.retain(|item| !is_copied(item));
            value.set_items(items);
        } else if let Some(base) = base.filter(|_| before.is_some()) {
            table.copy(&key, base);
        } else {
            table.remove(&key);
        }
    }
}

pub fn is_blank<N: Node>(content: &[u8]) -> bool {
    N::parse(content).is_ok_and(|table| is_empty(&table))
}

pub fn is_empty(node: &impl Node) -> bool {
    node.keys().is_some_and(|keys| keys.is_empty())
}

/// Whether two values mean the same, however they are spelled.
pub fn same<N: Node>(a: &N, b: &N) -> bool {
    let same_at = |key: &&str| a.get(key).zip(b.get(key)).is_some_and(|(a, b)| same(a, b));
    match (a.keys(), b.keys()) {
        (Some(ours), Some(theirs)) => ours.len() == theirs.len() && ours.iter().all(same_at),
        (None, None) => a.is_same_value(b),
        _ => false,
    }
}

fn members<N: Node>(table: &N) -> impl Iterator<Item = (&str, &N)> {
    let keys = table.keys().into_iter().flatten();
    keys.filter_map(|key| Some((key, table.get(key)?)))
}

/// RFC 7386.
fn merge<N: Node>(target: &mut N, patch: &N) {
    for (key, ours) in members(patch) {
        let (theirs, is_table) = (target.get(key), ours.keys().is_some());
        if ours.is_null() {
            target.remove(key);
        } else if !theirs.is_some_and(|it| (is_table && it.keys().is_some()) || same(it, ours)) {
            target.copy(key, patch);
        }
        // A table that was just copied may have nulls in it.
        if let Some(inner) = target.get_mut(key).filter(|_| is_table) {
            merge(inner, ours);
        }
    }
}

/// The items of a list, to look one up without comparing it with all.
struct ItemSet<'a, N>(HashMap<String, Vec<&'a N>>);

impl<'a, N: Node> ItemSet<'a, N> {
    fn new(items: &'a [N]) -> Self {
        let mut by_outline = HashMap::<_, Vec<_>>::new();
        for item in items {
            by_outline.entry(outline(item)).or_default().push(item);
        }
        Self(by_outline)
    }

    fn has(&self, item: &N) -> bool {
        let mut alike = self.0.get(&outline(item)).into_iter().flatten();
        alike.any(|other| same(*other, item))
    }
}

/// A value's text, without its quotes, its layout and the order of its keys.
fn outline<N: Node>(value: &N) -> String {
    let unquoted = |text: &str| text.replace(['"', '\'', '\\'], "");
    if value.keys().is_some() {
        let member = |(key, inner)| unquoted(key) + &outline(inner);
        let mut outlines = Vec::from_iter(members(value).map(member));
        outlines.sort();
        outlines.join(",")
    } else if let Some(items) = value.items() {
        Vec::from_iter(items.iter().map(outline)).join(",")
    } else {
        unquoted(&value.text())
    }
}

/// For a list that another writer has made of `ours`: the items that ours had displaced, and then
/// the writer's own. `None` unless it has every item that we brought: a list that only shares
/// some, such as a flag among arguments, is all the writer's.
fn their_items<N: Node>(now: &N, before: Option<&N>, ours: &N) -> Option<Vec<N>> {
    let now = now.items()?;
    let ours = ours.items()?;
    let before = before.and_then(N::items).unwrap_or_default();
    let [in_now, in_ours, in_before] = [&now, &ours, &before].map(|it| ItemSet::new(it));
    let brought = Vec::from_iter(ours.iter().filter(|item| !in_before.has(item)));
    if brought.is_empty() || !brought.iter().all(|item| in_now.has(item)) {
        return None;
    }
    let kept = before
        .iter()
        .filter(|it| !in_ours.has(it) || in_now.has(it));
    let added = now
        .iter()
        .filter(|it| !in_ours.has(it) && !in_before.has(it));
    Some(kept.chain(added).cloned().collect())
}

/// Undoes each difference between `base` and `laid` that `present` still has. Returns whether
/// it had every value that we set.
fn unmerge<N: Node>(present: &mut N, base: Option<&N>, laid: &N) -> bool {
    let mut intact = true;
    let mut gone = Vec::new();
    for (key, ours) in members(laid) {
        let before = base.and_then(|base| base.get(key));
        if before.is_some_and(|before| same(before, ours)) {
            continue;
        }
        let their_table = before.filter(|it| it.keys().is_some() && ours.keys().is_some());
        let Some(now) = present.get_mut(key) else {
            intact = false;
            continue;
        };
        // A table of theirs is undone key by key, to keep its text.
        if their_table.is_none() && same(now, ours) {
            match base.filter(|_| before.is_some()) {
                Some(base) => present.copy(key, base),
                None => gone.push(key),
            }
        } else if now.keys().is_some() && ours.keys().is_some() {
            intact &= unmerge(now, their_table, ours);
            if before.is_none() && is_empty(now) {
                gone.push(key);
            }
        } else {
            intact = false;
            if let Some(items) = their_items(now, before, ours) {
                let is_left = !items.is_empty() || before.is_some();
                now.set_items(items);
                if !is_left {
                    gone.push(key);
                }
            }
        }
    }
    // A removal moves every later key up, and ours are the last.
    for key in gone.into_iter().rev() {
        present.remove(key);
    }
    if let Some(base) = base {
        for (key, _) in members(base) {
            if laid.get(key).is_none() && present.get(key).is_none() {
                present.copy(key, base);
            }
        }
        present.restyle(base);
    }
    intact
}
