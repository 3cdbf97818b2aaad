//! YAML that can be edited key by key.
//!
//! Readers disagree on what `no`, `0644` or `1e3` is. So every scalar, keys included, is held as it
//! is spelled, and is written back with quotes only if it had them.

use super::lines;
use super::node::{Node, same};
use super::yaml_text::{self, emit};
use crate::unit::yaml::{parse, parse_mapping, quoted};
use anyhow::{Result, ensure};
use serde_json::Value;
use std::collections::HashSet;
use std::ops::Range;

impl Node for Value {
    const TABLE: &str = "YAML mapping";

    fn parse(file: &[u8]) -> Result<Self> {
        parse_mapping(file)
    }

    /// A block's value depends on whether its last line is ended.
    fn ended(text: String) -> String {
        text
    }

    /// Where the edit doesn't fit the file's layout, as when it changes what an alias repeats, the
    /// file is written anew, with its comments.
    fn write(&self, file: &[u8]) -> Result<Vec<u8>> {
        let is_sound = |text: &str| parse_mapping(text.as_bytes()).is_ok_and(|it| same(&it, self));
        let old = parse_mapping(file)?;
        let edited = str::from_utf8(file).map(|file| yaml_text::edit(file, &old, self));
        if let Some(edited) = edited.ok().flatten().filter(|text| is_sound(text)) {
            return Ok(edited.into());
        }
        let text = emit(self)?;
        let file = String::from_utf8_lossy(file);
        let text = lines::keep_comments([&file, &text, "", ""], Self::comments);
        ensure!(
            is_sound(&text),
            "the merged YAML can't be written with all its values"
        );
        Ok(text.into())
    }

    fn comments(text: &str) -> Vec<Range<usize>> {
        yaml_text::comments(text)
    }

    fn keys(&self) -> Option<Vec<&str>> {
        Some(self.as_object()?.keys().map(String::as_str).collect())
    }

    fn get(&self, key: &str) -> Option<&Self> {
        self.as_object()?.get(&spelling(self, key))
    }

    fn get_mut(&mut self, key: &str) -> Option<&mut Self> {
        let key = spelling(self, key);
        self.as_object_mut()?.get_mut(&key)
    }

    fn copy(&mut self, key: &str, source: &Self) {
        let spelled = spelling(self, key);
        if let Some((table, value)) = self.as_object_mut().zip(Node::get(source, key)) {
            table.insert(spelled, value.clone());
        }
    }

    fn remove(&mut self, keys: &[&str]) {
        let gone = HashSet::<_>::from_iter(keys.iter().map(|key| spelling(self, key)));
        if let Some(table) = self.as_object_mut() {
            table.retain(|key, _| !gone.contains(key));
        }
    }

    fn items(&self) -> Option<Vec<Self>> {
        self.as_array().cloned()
    }

    fn set_items(&mut self, items: Vec<Self>) {
        *self = Self::Array(items);
    }

    fn text(&self) -> String {
        self.to_string()
    }

    fn is_null(&self) -> bool {
        matches!(self.as_str(), Some("" | "~" | "null" | "Null" | "NULL"))
    }

    fn is_same_value(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::String(a), Self::String(b)) => a == b || meaning(a) == meaning(b),
            (Self::Array(a), Self::Array(b)) => {
                a.len() == b.len() && a.iter().zip(b).all(|(a, b)| same(a, b))
            }
            _ => false,
        }
    }
}

/// `key` as `table` spells it, with quotes or without.
fn spelling(table: &Value, key: &str) -> String {
    let has = |key: &String| table.as_object().is_some_and(|it| it.contains_key(key));
    let other = serde_json::from_str(key).unwrap_or_else(|_| quoted(key));
    let mut spellings = [key.to_owned(), other].into_iter();
    spellings.find(has).unwrap_or_else(|| key.to_owned())
}

/// What Kubernetes reads a scalar as.
fn meaning(spelled: &str) -> Value {
    let fraction = spelled.parse().ok().filter(|it: &f64| it.is_finite());
    match (parse(format!("- {spelled}").as_bytes()), fraction) {
        (Ok(items), Some(fraction)) if items[0].is_string() => fraction.into(),
        (Ok(items), _) => items,
        (Err(_), _) => spelled.into(),
    }
}
