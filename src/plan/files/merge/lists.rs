//! The lists of a merged file: adding our items, and telling them from another writer's.

use super::node::{Node, members, same};
use crate::unit::Lists;
use std::collections::HashMap;

/// The items of a list, to look one up without comparing it with all.
struct ItemSet<'a, N>(HashMap<String, Vec<&'a N>>);

impl<'a, N: Node> ItemSet<'a, N> {
    fn new(items: &'a [N]) -> Self {
        let mut set = Self(HashMap::new());
        items.iter().for_each(|item| set.insert(item));
        set
    }

    fn insert(&mut self, item: &'a N) {
        self.0.entry(outline(item)).or_default().push(item);
    }

    fn has(&self, item: &N) -> bool {
        let mut alike = self.0.get(&outline(item)).into_iter().flatten();
        alike.any(|other| same(*other, item))
    }

    fn has_all(&self, items: &[N]) -> bool {
        items.iter().all(|item| self.has(item))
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

/// Gives `list` the items of `ours` that it lacks. Returns `false` unless both are lists.
pub fn add<N: Node>(list: &mut N, ours: &N) -> bool {
    let Some((ours, theirs)) = ours.items().and_then(|ours| Some((ours, list.items()?))) else {
        return false;
    };
    let mut known = ItemSet::new(&theirs);
    let mut lacking = Vec::new();
    for item in &ours {
        if !known.has(item) {
            known.insert(item);
            lacking.push(item.clone());
        }
    }
    if !lacking.is_empty() {
        list.push_items(lacking);
    }
    true
}

/// Calls `visit` for each list of `part`, with its keys.
fn each_list<'a, N: Node>(part: &'a N, path: &mut Vec<&'a str>, visit: &mut dyn FnMut(&[&str])) {
    for (key, value) in members(part) {
        path.push(key);
        if value.keys().is_some() {
            each_list(value, path, visit);
        } else if value.items().is_some() {
            visit(path);
        }
        path.pop();
    }
}

fn items_at<N: Node>(table: &N, path: &[&str]) -> Option<Vec<N>> {
    let value = path.iter().try_fold(table, |table, key| table.get(key));
    value?.items()
}

/// The names of the lists in `part` for which `merged` lacks an item of `theirs`.
pub fn shortened<N: Node>(part: &N, theirs: &N, merged: &N) -> Vec<String> {
    let mut names = Vec::new();
    each_list(part, &mut Vec::new(), &mut |path| {
        if let Some((theirs, merged)) = items_at(theirs, path).zip(items_at(merged, path))
            && !ItemSet::new(&merged).has_all(&theirs)
        {
            names.push(path.join("."));
        }
    });
    names
}

/// Gives each list of `merged` that `part` adds to the order that it has `now`, if its items are
/// the same. Another writer puts its items after ours.
pub fn follow_order<N: Node>(merged: &mut N, part: &N, now: &N) {
    each_list(part, &mut Vec::new(), &mut |path| {
        if let Some((ours, now)) = items_at(merged, path).zip(items_at(now, path))
            && ItemSet::new(&ours).has_all(&now)
            && ItemSet::new(&now).has_all(&ours)
            && let Some(list) = path
                .iter()
                .try_fold(&mut *merged, |it, key| it.get_mut(key))
        {
            list.set_items(now);
        }
    });
}

/// Takes our items out of a list that another writer has made of `ours`, and puts back those that
/// ours had displaced. Returns whether it was ours at all. Unless we only added to it, a list that
/// lacks one of our items is all the writer's: it may share a flag among its arguments.
pub fn take_out<N: Node>(list: &mut N, before: Option<&N>, ours: &N, lists: Lists) -> bool {
    let Some((now, ours)) = list.items().zip(ours.items()) else {
        return false;
    };
    let before = before.and_then(N::items).unwrap_or_default();
    let [in_now, in_ours, in_before] = [&now, &ours, &before].map(|it| ItemSet::new(it));
    let is_brought = |item: &N| in_ours.has(item) && !in_before.has(item);
    let brought = Vec::from_iter(ours.iter().filter(|item| is_brought(item)));
    let found = brought.iter().filter(|item| in_now.has(item)).count();
    let has_displaced = !in_ours.has_all(&before);
    if found == 0 || (found < brought.len() && (lists == Lists::Replace || has_displaced)) {
        return false;
    }
    if has_displaced {
        let kept = before
            .iter()
            .filter(|it| !in_ours.has(it) || in_now.has(it));
        let added = now
            .iter()
            .filter(|it| !in_ours.has(it) && !in_before.has(it));
        list.set_items(kept.chain(added).cloned().collect());
    } else {
        list.retain_items(&Vec::from_iter(now.iter().map(|item| !is_brought(item))));
    }
    true
}
