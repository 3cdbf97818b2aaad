//! Merges keys into a file, and takes them out again, whichever of JSON, TOML and YAML it holds.

use super::node::{Node, is_empty, members, same};
use super::shared::{BadPart, Part, Shared};
use super::{lines, lists};
use crate::unit::{Bytes, Lists};
use anyhow::{Context, Result};

/// The keys that say how the others in a file are to be read, as for kubelet and containerd.
const FORMAT_KEYS: [&str; 3] = ["apiVersion", "kind", "version"];

pub fn put_in<N: Node>(base: &[u8], parts: &[Part], present: &[u8]) -> Result<Shared> {
    let theirs =
        N::parse(base).with_context(|| format!("it holds no {} to merge into", N::TABLE))?;
    let mut merged = theirs.clone();
    let now = N::parse(present).ok();
    let line_end = if base.contains(&b'\r') { "\r\n" } else { "\n" };
    let mut tables = Vec::new();
    for (index, part) in parts.iter().enumerate() {
        let mut take = || {
            let text = str::from_utf8(part.text)?.replace("\r\n", "\n");
            let text = N::ended(text).replace('\n', line_end);
            let table = N::parse(text.as_bytes())?;
            merged.admit(&table, &text, now.as_ref())?;
            merge(&mut merged, &table, part.lists);
            Ok(table)
        };
        tables.push(take().map_err(|cause| BadPart { index, cause })?);
    }
    let content = Bytes::from(if same(&merged, &theirs) && !base.is_empty() {
        base.to_vec()
    } else {
        merged.write(base)?
    });
    let mut shortened = Vec::new();
    for (index, (part, table)) in parts.iter().zip(&tables).enumerate() {
        match (part.lists, &now) {
            (Lists::Replace, _) => {
                let names = lists::shortened(table, &theirs, &merged);
                shortened.extend(names.into_iter().map(|name| (index, name)));
            }
            (Lists::Add, Some(now)) => lists::follow_order(&mut merged, table, now),
            (Lists::Add, None) => {}
        }
    }
    Ok(Shared {
        is_present: !present.trim_ascii().is_empty() && now.is_some_and(|now| same(&now, &merged)),
        shortened,
        trace: content.clone(),
        content,
    })
}

/// `content` without our part, and whether that was intact. `None` if an input doesn't parse.
pub fn remove<N: Node>(
    base: &[u8],
    trace: &[u8],
    content: &[u8],
    lists: Lists,
) -> Option<(Vec<u8>, bool)> {
    let theirs = N::parse(base).ok()?;
    let mut laid = N::parse(trace).ok()?;
    let present = N::parse(content).ok()?;
    let mut rest = present.clone();
    let mut intact = unmerge(&mut rest, Some(&theirs), &laid, lists);
    // Another writer has put keys into a file that we made. They would be unreadable without these.
    if is_empty(&theirs) && !is_empty(&rest) {
        laid.remove(&FORMAT_KEYS);
        rest = present.clone();
        intact &= unmerge(&mut rest, Some(&theirs), &laid, lists);
    }
    if same(&rest, &present) {
        return Some((content.to_vec(), intact));
    }
    let edited = rest.write(content).ok()?;
    let texts = [content, &edited, base, trace].map(String::from_utf8_lossy);
    let whole = lines::keep_comments(texts.each_ref().map(|it| &**it), N::comments);
    // A comment's line may have landed in a string.
    let is_sound = N::parse(whole.as_bytes()).is_ok_and(|it| same(&it, &rest));
    Some((if is_sound { whole.into() } else { edited }, intact))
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
    let keys = Vec::from_iter(members(table).map(|(key, _)| key.to_owned()));
    let mut gone = Vec::new();
    for key in &keys {
        let before = base.and_then(|base| base.get(key));
        let Some(value) = table.get_mut(key) else {
            continue;
        };
        if value.keys().is_some() {
            drop_copies(value, before, is_copy);
        } else if !is_copied(value) {
            continue;
        } else if let Some(items) = value.items() {
            value.retain_items(&Vec::from_iter(items.iter().map(|item| !is_copied(item))));
        } else if let Some(base) = base.filter(|_| before.is_some()) {
            table.copy(key, base);
        } else {
            gone.push(key.as_str());
        }
    }
    table.remove(&gone);
}

pub fn is_blank<N: Node>(content: &[u8]) -> bool {
    N::parse(content).is_ok_and(|table| is_empty(&table))
}

/// RFC 7386, unless `lists` says to add.
fn merge<N: Node>(target: &mut N, patch: &N, lists: Lists) {
    let mut gone = Vec::new();
    for (key, ours) in members(patch) {
        let is_table = ours.keys().is_some();
        let takes_it = |theirs: &mut N| {
            (is_table && theirs.keys().is_some())
                || same(theirs, ours)
                || (lists == Lists::Add && lists::add(theirs, ours))
        };
        if ours.is_null() {
            gone.push(key);
        } else if !target.get_mut(key).is_some_and(takes_it) {
            target.copy(key, patch);
        }
        // A table that was just copied may have nulls in it.
        if let Some(inner) = target.get_mut(key).filter(|_| is_table) {
            merge(inner, ours, lists);
        }
    }
    if !gone.is_empty() {
        target.remove(&gone);
    }
}

/// Undoes each difference between `base` and `laid` that `present` still has. Returns whether
/// it had every value that we set.
fn unmerge<N: Node>(present: &mut N, base: Option<&N>, laid: &N, lists: Lists) -> bool {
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
            // So is a list that we have added to.
            let is_back = lists == Lists::Add
                && before
                    .is_some_and(|it| lists::take_out(now, before, ours, lists) && same(now, it));
            match base.filter(|_| before.is_some()) {
                Some(_) if is_back => {}
                Some(base) => present.copy(key, base),
                None => gone.push(key),
            }
        } else if now.keys().is_some() && ours.keys().is_some() {
            intact &= unmerge(now, their_table, ours, lists);
            if before.is_none() && is_empty(now) {
                gone.push(key);
            }
        } else {
            intact = false;
            let is_emptied = |list: &N| list.items().is_some_and(|items| items.is_empty());
            if lists::take_out(now, before, ours, lists) && before.is_none() && is_emptied(now) {
                gone.push(key);
            }
        }
    }
    present.remove(&gone);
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
