//! Builds values from the YAML parser's events, and stops before they outgrow their budget.

use super::escape;
use anyhow::{Context, Result, bail, ensure};
use saphyr_parser::{Event, ScalarStyle, Tag};
use serde_json::{Map, Value};
use std::collections::BTreeMap;

const MAX_DEPTH: usize = 64;
const MAX_COPIED: usize = 8 << 20;

/// What a document's tree may take in memory beyond its own text, with rough costs of its parts.
pub const BUDGET: usize = 56 << 20;
pub const SCALAR_COST: usize = 100;
pub const COLLECTION_COST: usize = 400;

/// What a document has spent before its first value: a long text leaves less room for its tree.
pub fn text_cost(text: &str) -> usize {
    text.len().saturating_sub(24 << 20)
}

pub const TOO_BIG: &str = "over the limit of values in one document";

/// What the scalars of a tree are.
#[derive(Clone, Copy, PartialEq)]
pub enum Scalars {
    /// Strings, integers, booleans and null.
    Typed,
    /// Strings that hold each one's YAML on one line, with its quotes and its tag.
    Spelled,
}

/// A value with what it would cost to copy, and how deep it goes.
#[derive(Clone)]
struct Measured {
    value: Value,
    cost: usize,
    height: usize,
}

impl Measured {
    fn new(value: Value, cost: usize) -> Self {
        Self {
            height: usize::from(value.is_array() || value.is_object()),
            value,
            cost,
        }
    }
}

/// A sequence or mapping that is still being read.
struct Open {
    node: Measured,
    anchor: usize,
    key: Option<String>,
    /// The values of `<<`, which fill in the keys that the mapping itself leaves out.
    merged: Vec<Value>,
}

impl Open {
    fn awaits_key(&self) -> bool {
        self.node.value.is_object() && self.key.is_none()
    }
}

pub struct TreeBuilder<'a> {
    scalars: Scalars,
    open: Vec<Open>,
    anchors: BTreeMap<usize, Measured>,
    spent: usize,
    /// What anchors and aliases have cost in the whole file.
    copied: &'a mut usize,
    pub documents: Vec<Value>,
}

impl<'a> TreeBuilder<'a> {
    pub fn new(text: &str, scalars: Scalars, copied: &'a mut usize) -> Self {
        Self {
            scalars,
            open: Vec::new(),
            anchors: BTreeMap::new(),
            spent: text_cost(text),
            copied,
            documents: Vec::new(),
        }
    }

    pub fn take(&mut self, event: Event) -> Result<()> {
        match event {
            Event::Scalar(text, style, anchor, tag) if self.scalars == Scalars::Spelled => {
                self.spend(SCALAR_COST)?;
                let value = match spelled(&text, style, tag.as_deref()) {
                    empty if self.open.is_empty() && plain_scalar(&empty) == Some(Value::Null) => {
                        Value::Null
                    }
                    text => Value::String(text),
                };
                self.add(Measured::new(value, SCALAR_COST + text.len()), anchor)
            }
            Event::SequenceStart(_, Some(tag)) | Event::MappingStart(_, Some(tag))
                if self.scalars == Scalars::Spelled && !tag.is_yaml_core_schema() =>
            {
                bail!("the tag {tag} on a list or a mapping can't be kept")
            }
            Event::Scalar(text, style, anchor, tag) => {
                self.spend(SCALAR_COST)?;
                let is_key = self.open.last().is_some_and(Open::awaits_key);
                let literal =
                    is_key || style != ScalarStyle::Plain || tag.is_some_and(|t| t.suffix == "str");
                let cost = SCALAR_COST + text.len();
                let value = if literal { None } else { plain_scalar(&text) };
                let value = value.unwrap_or_else(|| Value::String(text.into_owned()));
                self.add(Measured::new(value, cost), anchor)
            }
            Event::Alias(anchor) => {
                // An anchor was paid for when it was kept, so this one copy is within the budget.
                let node = self.anchors.get(&anchor).cloned();
                let node = node.context("an alias of what holds it")?;
                self.spend_on_copy(node.cost)?;
                self.add(node, 0)
            }
            Event::SequenceStart(anchor, _) => self.begin(Value::Array(Vec::new()), anchor),
            Event::MappingStart(anchor, _) => self.begin(Value::Object(Map::new()), anchor),
            Event::SequenceEnd | Event::MappingEnd => match self.open.pop() {
                Some(open) => self.close(open),
                None => Ok(()),
            },
            _ => Ok(()),
        }
    }

    fn spend(&mut self, cost: usize) -> Result<()> {
        self.spent += cost;
        ensure!(self.spent <= BUDGET, TOO_BIG);
        Ok(())
    }

    fn spend_on_copy(&mut self, cost: usize) -> Result<()> {
        *self.copied += cost;
        if *self.copied > MAX_COPIED {
            bail!("aliases expand past the limit of 8 MiB for one file");
        }
        self.spend(cost)
    }

    fn check_depth(&self, height: usize) -> Result<()> {
        if self.open.len() + height > MAX_DEPTH {
            bail!("nested past the limit of {MAX_DEPTH} levels");
        }
        Ok(())
    }

    fn begin(&mut self, value: Value, anchor: usize) -> Result<()> {
        self.check_depth(1)?;
        self.open.push(Open {
            node: Measured::new(value, COLLECTION_COST),
            anchor,
            key: None,
            merged: Vec::new(),
        });
        self.spend(COLLECTION_COST)
    }

    fn close(&mut self, mut open: Open) -> Result<()> {
        for defaults in open.merged {
            let (Value::Object(map), Value::Object(defaults)) = (&mut open.node.value, defaults)
            else {
                bail!("`<<` takes only mappings");
            };
            for (key, value) in defaults {
                map.entry(key).or_insert(value);
            }
        }
        self.add(open.node, open.anchor)
    }

    fn add(&mut self, node: Measured, anchor: usize) -> Result<()> {
        self.check_depth(node.height)?;
        if anchor != 0 {
            self.spend_on_copy(node.cost)?;
            self.anchors.insert(anchor, node.clone());
        }
        let Some(parent) = self.open.last_mut() else {
            self.documents.push(node.value);
            return Ok(());
        };
        parent.node.cost += node.cost;
        parent.node.height = parent.node.height.max(node.height + 1);
        match (&mut parent.node.value, parent.key.take(), node.value) {
            (Value::Array(items), _, value) => items.push(value),
            (_, Some(key), Value::Array(maps)) if key == "<<" => parent.merged.extend(maps),
            (_, Some(key), value) if key == "<<" => parent.merged.push(value),
            (Value::Object(map), Some(key), value) => {
                ensure!(!map.contains_key(&key), "the key {key:?} is given twice");
                map.insert(key, value);
            }
            (_, _, Value::String(key)) => parent.key = Some(key),
            _ => bail!("a key must be a string; is a {{{{ template }}}} left unfilled?"),
        }
        Ok(())
    }
}

/// A string in double quotes, which every reader of YAML takes for the same one.
pub fn quoted(text: &str) -> String {
    escape::json(&Value::from(text).to_string())
}

fn spelled(text: &str, style: ScalarStyle, tag: Option<&Tag>) -> String {
    // Inside brackets, the parser lets a string begin or end as it couldn't outside them.
    let needs_quotes = text.contains('\n')
        || text.starts_with(['>', '|', '%', '@', '`'])
        || text.ends_with(':')
        || matches!(
            text.split([' ', '\t']).next(),
            Some("-" | "?" | "---" | "...")
        );
    let text = match style {
        ScalarStyle::Plain if !needs_quotes => text.to_owned(),
        _ => quoted(text),
    };
    match tag {
        None => text,
        Some(tag) if tag.is_yaml_core_schema() => format!("!!{} {text}", tag.suffix),
        Some(tag) if tag.handle == "!" => format!("{tag} {text}"),
        Some(tag) => format!("!<{}{}> {text}", tag.handle, tag.suffix),
    }
}

/// What an unquoted scalar is in YAML 1.1, if it is no string. No field takes a fraction, so
/// those stay as written.
fn plain_scalar(text: &str) -> Option<Value> {
    Some(match text {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "true" | "True" | "TRUE" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" => true.into(),
        "false" | "False" | "FALSE" | "no" | "No" | "NO" | "off" | "Off" | "OFF" => false.into(),
        _ => integer(text)?.into(),
    })
}

/// As Go reads it.
fn integer(text: &str) -> Option<i64> {
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
    if !unsigned.starts_with(|c: char| c.is_ascii_digit()) {
        return None;
    }
    let unsigned = unsigned.replace('_', "").to_ascii_lowercase();
    let (radix, digits) = match unsigned.split_at_checked(2) {
        Some(("0x", digits)) => (16, digits),
        Some(("0o", digits)) => (8, digits),
        Some(("0b", digits)) => (2, digits),
        _ if unsigned.starts_with('0') => (8, &*unsigned),
        _ => (10, &*unsigned),
    };
    let sign = if text.starts_with('-') { '-' } else { '+' };
    i64::from_str_radix(&format!("{sign}{digits}"), radix).ok()
}
