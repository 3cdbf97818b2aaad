//! YAML that can be edited key by key.
//!
//! Readers disagree on what `no`, `0644` or `1e3` is. So every scalar, keys included, is held as it
//! is spelled, and is written back with quotes only if it had them.

use super::keys::{Node, same};
use crate::unit::yaml::{parse, parse_mapping, quoted};
use anyhow::{Result, bail};
use saphyr::{ScalarStyle, Yaml, YamlEmitter};
use serde_json::Value;

impl Node for Value {
    const TABLE: &str = "YAML mapping";

    fn parse(file: &[u8]) -> Result<Self> {
        parse_mapping(file)
    }

    fn write(&self, _: &[u8]) -> Result<Vec<u8>> {
        let mut text = String::new();
        YamlEmitter::new(&mut text).dump(&to_yaml(self))?;
        let text = format!("{}\n", text.trim_start_matches("---\n")).into_bytes();
        if !parse_mapping(&text).is_ok_and(|written| same(&written, self)) {
            bail!("the merged YAML can't be written with all its values");
        }
        Ok(text)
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

    fn remove(&mut self, key: &str) {
        let key = spelling(self, key);
        self.as_object_mut().map(|table| table.shift_remove(&key));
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

fn to_yaml(value: &Value) -> Yaml<'_> {
    fn scalar(spelled: &str) -> Yaml<'_> {
        Yaml::Representation(spelled.into(), ScalarStyle::Plain, None)
    }
    match value {
        Value::Array(items) => Yaml::Sequence(items.iter().map(to_yaml).collect()),
        Value::Object(table) => {
            let members = table.iter().map(|(key, it)| (scalar(key), to_yaml(it)));
            Yaml::Mapping(members.collect())
        }
        _ => scalar(value.as_str().unwrap_or_default()),
    }
}
