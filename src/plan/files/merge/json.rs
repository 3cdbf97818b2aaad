//! JSON that can be edited member by member, and keeps the text of everything else.

use super::node::{Node, is_empty, same};
use super::shared::BOM;
use crate::unit::parse_json_object;
use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::{Deserializer, Value, value::RawValue};
use std::collections::HashMap;

#[derive(Clone)]
pub enum Json {
    Object(Object),
    /// The text of any other value.
    Other(String),
}

#[derive(Clone, Default)]
pub struct Object {
    /// What stands before `{`, between the last value and `}`, and after `}`.
    before: String,
    padding: String,
    after: String,
    members: Vec<Member>,
    /// The member that counts for each name: the last one, as in serde and Go.
    index: HashMap<String, usize>,
}

#[derive(Clone)]
struct Member {
    name: String,
    value: Json,
    /// The comma and white space before the key.
    lead: String,
    /// The key as it is spelled, with its colon.
    key: String,
}

impl Node for Json {
    const TABLE: &str = "JSON object";

    fn parse(file: &[u8]) -> Result<Self> {
        let body = file.strip_prefix(BOM.as_bytes()).unwrap_or(file);
        let is_blank = body.trim_ascii().is_empty();
        let file = if is_blank { b"{}\n" } else { file };
        // This also limits the depth, and so every recursion.
        parse_json_object(file)?;
        let object = Object::parse(str::from_utf8(file)?);
        object.map(Self::Object).context("it is no object")
    }

    fn write(&self, _: &[u8]) -> Result<Vec<u8>> {
        Ok(self.text().into_bytes())
    }

    fn keys(&self) -> Option<Vec<&str>> {
        let Object { members, index, .. } = self.object()?;
        let counts = |(at, it): &(usize, &Member)| index.get(&it.name) == Some(at);
        let members = members.iter().enumerate().filter(counts);
        Some(members.map(|(_, it)| it.name.as_str()).collect())
    }

    fn get(&self, key: &str) -> Option<&Self> {
        Some(&self.object()?.member(key)?.value)
    }

    fn get_mut(&mut self, key: &str) -> Option<&mut Self> {
        let Self::Object(object) = self else {
            return None;
        };
        Some(&mut object.members.get_mut(*object.index.get(key)?)?.value)
    }

    /// A new member goes last, and is indented like its neighbour or, if it has none, as in `source`.
    fn copy(&mut self, key: &str, source: &Self) {
        let Some(source) = source.object() else {
            return;
        };
        let Some(mut member) = source.member(key).cloned() else {
            return;
        };
        if let Some(existing) = self.get_mut(key) {
            *existing = member.value;
        } else if let Self::Object(object) = self {
            member.lead = match object.members.as_slice() {
                [] => {
                    object.padding.clone_from(&source.padding);
                    member.lead.replace(',', "")
                }
                [only] => format!(",{}", only.lead),
                [.., last] => last.lead.clone(),
            };
            object.push(member);
        }
    }

    fn remove(&mut self, keys: &[&str]) {
        if let Self::Object(object) = self {
            for key in keys {
                object.index.remove(*key);
            }
        }
    }

    fn items(&self) -> Option<Vec<Self>> {
        let Self::Other(text) = self else {
            return None;
        };
        let items: Vec<&RawValue> = serde_json::from_str(text).ok()?;
        Some(items.iter().map(|item| Self::of(item.get())).collect())
    }

    /// Each item is indented as the first one was.
    fn set_items(&mut self, items: Vec<Self>) {
        let text = self.text();
        let inner = text.strip_prefix('[').and_then(|it| it.strip_suffix(']'));
        let inner = inner.filter(|_| !items.is_empty()).unwrap_or_default();
        let lead = inner.strip_suffix(inner.trim_start()).unwrap_or_default();
        let padding = inner.strip_prefix(inner.trim_end()).unwrap_or_default();
        let gap = if lead.is_empty() && inner.contains(", ") {
            " "
        } else {
            lead
        };
        let items = Vec::from_iter(items.iter().map(Self::text)).join(&format!(",{gap}"));
        *self = Self::Other(format!("[{lead}{items}{padding}]"));
    }

    fn text(&self) -> String {
        let object = match self {
            Self::Object(object) => object,
            Self::Other(text) => return text.clone(),
        };
        let mut text = format!("{}{{", object.before);
        // Whichever member is first now takes the lead that has no comma.
        let mut first = object.members.first();
        for member in &object.members {
            if object.index.contains_key(&member.name) {
                let lead = &first.take().unwrap_or(member).lead;
                text.extend([lead, &member.key, &member.value.text()].map(String::as_str));
            }
        }
        text + &object.padding + "}" + &object.after
    }

    fn is_null(&self) -> bool {
        matches!(self, Self::Other(text) if text == "null")
    }

    /// Integers are compared digit by digit, since a float can't tell large ones apart. Other
    /// numbers are not: version 0.1.0 rounded them in its traces.
    fn is_same_value(&self, other: &Self) -> bool {
        let a = &self.text();
        let b = &other.text();
        let array = |text| serde_json::from_str::<Vec<&RawValue>>(text).ok();
        let is_integer = |text: &str| text.bytes().all(|byte| matches!(byte, b'-' | b'0'..=b'9'));
        if a == b || (is_integer(a) && is_integer(b)) {
            a == b
        } else if let (Some(a), Some(b)) = (array(a), array(b)) {
            let mut pairs = a.iter().zip(&b);
            a.len() == b.len() && pairs.all(|(a, b)| same(&Self::of(a.get()), &Self::of(b.get())))
        } else {
            serde_json::from_str::<Value>(a).ok() == serde_json::from_str(b).ok()
        }
    }

    fn restyle(&mut self, base: &Self) {
        if is_empty(self) && is_empty(base) {
            self.clone_from(base);
        }
    }
}

impl Json {
    fn of(text: &str) -> Self {
        Object::parse(text).map_or_else(|| Self::Other(text.to_owned()), Self::Object)
    }

    fn object(&self) -> Option<&Object> {
        match self {
            Self::Object(object) => Some(object),
            Self::Other(_) => None,
        }
    }
}

impl Object {
    /// Splits valid JSON into its members. `None` if it is another value than an object.
    fn parse(text: &str) -> Option<Self> {
        let start = text.trim_start_matches(BOM).trim_start();
        let mut rest = start.strip_prefix('{')?;
        let mut object = Self {
            before: text.strip_suffix(start)?.into(),
            ..Self::default()
        };
        while !rest.trim_start().starts_with('}') {
            let (lead, name, after_name) = next_value(rest)?;
            let (colon, value, after_value) = next_value(after_name)?;
            object.push(Member {
                name: serde_json::from_str(name).ok()?,
                value: Json::of(value),
                lead: lead.into(),
                key: [name, colon].concat(),
            });
            rest = after_value;
        }
        let (padding, after) = rest.split_once('}')?;
        object.padding = padding.into();
        object.after = after.into();
        Some(object)
    }

    fn member(&self, name: &str) -> Option<&Member> {
        self.members.get(*self.index.get(name)?)
    }

    fn push(&mut self, member: Member) {
        self.index.insert(member.name.clone(), self.members.len());
        self.members.push(member);
    }
}

/// Splits `text` into the punctuation before its first key or value, that value, and the rest.
fn next_value(text: &str) -> Option<(&str, &str, &str)> {
    let start = text.trim_start_matches([' ', '\t', '\r', '\n', ',', ':']);
    let value = <&RawValue>::deserialize(&mut Deserializer::from_str(start));
    let value = value.ok()?.get();
    let lead = text.get(..text.len() - start.len())?;
    Some((lead, value, start.get(value.len()..)?))
}
