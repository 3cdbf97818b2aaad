//! What a format has to offer, for keys to be merged into it.

use anyhow::Result;
use std::ops::Range;

/// A value in a file of one format. A table is what JSON calls an object, and YAML a mapping.
pub trait Node: Clone {
    /// What the file has to hold, for a message.
    const TABLE: &str;

    /// The file's table. A blank file has an empty one.
    fn parse(file: &[u8]) -> Result<Self>;

    /// A part's text with the last line end that a file has.
    fn ended(text: String) -> String {
        if text.ends_with('\n') {
            text
        } else {
            text + "\n"
        }
    }

    /// The text for this table, which was parsed from `file` and then edited.
    fn write(&self, file: &[u8]) -> Result<Vec<u8>>;

    /// `None` for anything but a table.
    fn keys(&self) -> Option<Vec<&str>>;

    fn get(&self, key: &str) -> Option<&Self>;

    fn get_mut(&mut self, key: &str) -> Option<&mut Self>;

    /// Copies the value of `key` from the table `source`.
    fn copy(&mut self, key: &str, source: &Self);

    /// All at once, since each removal would move every later key up.
    fn remove(&mut self, keys: &[&str]);

    /// `None` for anything but a list.
    fn items(&self) -> Option<Vec<Self>>;

    /// Gives a list other items.
    fn set_items(&mut self, items: Vec<Self>);

    fn push_items(&mut self, items: Vec<Self>) {
        self.set_items([self.items().unwrap_or_default(), items].concat());
    }

    /// `kept` says of each item whether it stays.
    fn retain_items(&mut self, kept: &[bool]) {
        let items = self.items().into_iter().flatten().zip(kept);
        self.set_items(items.filter_map(|(it, kept)| kept.then_some(it)).collect());
    }

    fn comments(_text: &str) -> Vec<Range<usize>> {
        Vec::new()
    }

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

pub fn members<N: Node>(table: &N) -> impl Iterator<Item = (&str, &N)> {
    let keys = table.keys().into_iter().flatten();
    keys.filter_map(|key| Some((key, table.get(key)?)))
}
