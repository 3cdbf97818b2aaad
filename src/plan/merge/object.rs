//! A JSON object that can be edited member by member, and keeps the text of everything else.

use serde::Deserialize;
use serde_json::{Deserializer, value::RawValue};
use std::collections::HashMap;

#[derive(Default)]
pub struct Object<'a> {
    /// What stands before `{`, between the last value and `}`, and after `}`.
    before: &'a str,
    padding: &'a str,
    after: &'a str,
    members: Vec<Member<'a>>,
    /// The member that counts for each name: the last one, as in serde and Go.
    index: HashMap<String, usize>,
}

#[derive(Clone)]
pub struct Member<'a> {
    pub name: String,
    pub value: String,
    /// The comma and white space before the key.
    lead: String,
    /// The key as it is spelled, with its colon.
    key: &'a str,
}

impl<'a> Object<'a> {
    /// Splits valid JSON into its members. `None` if it is another value than an object.
    pub fn parse(text: &'a str) -> Option<Self> {
        let start = text.trim_start_matches(super::shared::BOM).trim_start();
        let mut rest = start.strip_prefix('{')?;
        let mut object = Self {
            before: text.strip_suffix(start)?,
            ..Self::default()
        };
        while !rest.trim_start().starts_with('}') {
            let (lead, name, after_name) = next_value(rest)?;
            let (colon, value, after_value) = next_value(after_name)?;
            object.push(Member {
                name: serde_json::from_str(name).ok()?,
                value: value.into(),
                lead: lead.into(),
                key: rest.get(lead.len()..lead.len() + name.len() + colon.len())?,
            });
            rest = after_value;
        }
        (object.padding, object.after) = rest.split_once('}')?;
        Some(object)
    }

    pub fn is_empty(&self) -> bool {
        self.index.is_empty()
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        Some(&self.members.get(*self.index.get(name)?)?.value)
    }

    /// The members that count, in the order of the text.
    pub fn members(&self) -> impl Iterator<Item = &Member<'a>> {
        let all = self.members.iter().enumerate();
        all.filter_map(|(at, m)| (self.index.get(&m.name) == Some(&at)).then_some(m))
    }

    /// Gives `value` to our namesake of a `member` of `source`. A new one goes last, and is
    /// indented like its neighbour or, if it has none, as in `source`.
    pub fn set(&mut self, source: &Self, member: &Member<'a>, value: String) {
        let at = self.index.get(&member.name);
        if let Some(existing) = at.and_then(|at| self.members.get_mut(*at)) {
            existing.value = value;
            return;
        }
        let lead = match self.members.as_slice() {
            [] => {
                self.padding = source.padding;
                member.lead.replace(',', "")
            }
            [only] => format!(",{}", only.lead),
            [.., last] => last.lead.clone(),
        };
        let mut member = member.clone();
        (member.lead, member.value) = (lead, value);
        self.push(member);
    }

    pub fn remove(&mut self, name: &str) {
        self.index.remove(name);
    }

    pub fn text(&self) -> String {
        let mut text = format!("{}{{", self.before);
        // Whichever member is first now takes the lead that has no comma.
        let mut first = self.members.first();
        for member in &self.members {
            if self.index.contains_key(&member.name) {
                let lead = &first.take().unwrap_or(member).lead;
                text.extend([lead, member.key, &member.value]);
            }
        }
        text + self.padding + "}" + self.after
    }

    fn push(&mut self, member: Member<'a>) {
        self.index.insert(member.name.clone(), self.members.len());
        self.members.push(member);
    }
}

/// Splits `text` into the punctuation before its first key or value, that value, and the rest.
fn next_value(text: &str) -> Option<(&str, &str, &str)> {
    let start = text.trim_start_matches([' ', '\t', '\r', '\n', ',', ':']);
    let value = <&RawValue>::deserialize(&mut Deserializer::from_str(start));
    let value = value.ok()?.get();
    Some((text.strip_suffix(start)?, value, start.strip_prefix(value)?))
}
