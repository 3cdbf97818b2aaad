//! Carries an edit of a YAML tree over to the file's text, with `yaml-edit`.

use super::node::{Node, is_empty, same};
use crate::unit::yaml::quoted;
use anyhow::Result;
use saphyr::{ScalarStyle, Yaml, YamlEmitter};
use serde_json::{Map, Value};
use std::collections::HashSet;
use std::ops::Range;
use yaml_edit::{Mapping, MappingEntry, Sequence, SyntaxKind, YamlFile, YamlNode};

/// Each of the crate's edits takes time for every byte of the file. This many take about a second.
const MOST_WORK: usize = 10_000_000;

/// As many edits as any file gets.
const FEWEST_EDITS: usize = 16;

/// Begins the key of an entry that stands for all the new ones of a mapping, since the crate takes
/// long to add one.
const MARK: &str = "bootunit-new-keys-";

/// `file`, which holds `old`, with what `new` has. The caller checks the result.
pub fn edit(file: &str, old: &Value, new: &Value) -> Option<String> {
    let line_end = if file.contains('\r') { "\r\n" } else { "\n" };
    let tree: YamlFile = file.parse().ok()?;
    let Some(mapping) = tree.document().and_then(|it| it.as_mapping()) else {
        let gap = (!file.is_empty() && !file.ends_with('\n')).then_some(line_end);
        let keys = emit(new).ok()?.replace('\n', line_end);
        return Some([file, gap.unwrap_or_default(), &keys].concat());
    };
    // The crate would leave `{}`.
    if is_empty(new) && !mapping.is_flow_style() {
        let keys = mapping.byte_range();
        let [before, after] = [
            file.get(..keys.start as usize)?,
            file.get(keys.end as usize..)?,
        ];
        return Some([before, after].concat());
    }
    let mut editor = Editor {
        edits_left: FEWEST_EDITS.max(MOST_WORK / file.len()),
        new_keys: Vec::new(),
    };
    editor.mapping(&mapping, old, new)?;
    let text = tree.to_string();
    let mut pieces = text.split(MARK);
    let mut edited = pieces.next()?.to_owned();
    for piece in pieces {
        let (number, rest) = piece.split_once(": 0")?;
        let keys = editor.new_keys.get(number.parse::<usize>().ok()?)?;
        let column = edited.chars().rev().take_while(|c| *c != '\n').count();
        edited += &keys.replace('\n', &format!("{line_end}{:column$}", ""));
        edited += rest;
    }
    Some(edited)
}

pub fn comments(text: &str) -> Vec<Range<usize>> {
    let mut end = 0;
    let tokens = yaml_edit::lex(text).into_iter();
    let comment = |(kind, token): (SyntaxKind, &str)| {
        end += token.len();
        (kind == SyntaxKind::COMMENT).then(|| end - token.len()..end)
    };
    tokens.filter_map(comment).collect()
}

struct Editor {
    edits_left: usize,
    /// The text for each mark.
    new_keys: Vec<String>,
}

impl Editor {
    fn spend(&mut self, edits: usize) -> Option<()> {
        self.edits_left = self.edits_left.checked_sub(edits)?;
        Some(())
    }

    fn mapping(&mut self, mapping: &Mapping, old: &Value, new: &Value) -> Option<()> {
        let differs = |key: &String| {
            let values = Node::get(old, key).zip(Node::get(new, key));
            values.is_none_or(|(before, after)| !same(before, after))
        };
        let old_keys = old.as_object()?.keys();
        self.spend(old_keys.clone().filter(|key| differs(key)).count())?;
        // The keys that `<<` brings come last in the tree, and have no entry.
        let is_own = |it: &MappingEntry| it.key_node().is_none_or(|key| key != "<<");
        let entries = old_keys.zip(mapping.entries().filter(is_own));
        let entries = Vec::from_iter(entries.filter(|(key, _)| differs(key)));
        let mut added = new.as_object()?.clone();
        let edited = HashSet::<_>::from_iter(entries.iter().map(|(key, _)| *key));
        added.retain(|key, _| differs(key) && !edited.contains(key));
        if !added.is_empty() {
            self.add(mapping, added)?;
        }
        let is_flow = mapping.is_flow_style();
        for (key, entry) in entries {
            let before = Node::get(old, key)?;
            let Some(value) = Node::get(new, key) else {
                mapping.remove(entry.key_node()?);
                continue;
            };
            match entry.value_node() {
                Some(YamlNode::Mapping(inner)) if value.is_object() => {
                    self.mapping(&inner, before, value)?;
                }
                Some(YamlNode::Sequence(list)) if self.list(&list, before, value)? => {}
                _ => entry.set_value(node(value, is_flow)?, is_flow),
            }
        }
        Some(())
    }

    fn add(&mut self, mapping: &Mapping, added: Map<String, Value>) -> Option<()> {
        let keys = if mapping.is_flow_style() {
            flow_members(&added)
        } else {
            emit(&added.into()).ok()?.trim_end().to_owned()
        };
        // As a node, since a string would be quoted like its neighbours.
        let mark = format!("{MARK}{}", self.new_keys.len());
        mapping.set(node(&mark.into(), false)?, 0);
        self.new_keys.push(keys);
        Some(())
    }

    /// Edits a list that has only lost items, or gained some at its end. Says whether it is one.
    fn list(&mut self, list: &Sequence, old: &Value, new: &Value) -> Option<bool> {
        let Some((old, new)) = old.as_array().zip(new.as_array()) else {
            return Some(false);
        };
        let mut rest = new.iter().peekable();
        let mut gone = Vec::new();
        for (at, item) in old.iter().enumerate() {
            if rest.next_if(|next| same(*next, item)).is_none() {
                gone.push(at);
            }
        }
        let added = Vec::from_iter(rest);
        let is_of_one_kind = gone.is_empty() || added.is_empty();
        if !is_of_one_kind || self.spend(gone.len() + added.len()).is_none() {
            return Some(false);
        }
        for at in gone.into_iter().rev() {
            list.remove(at);
        }
        for item in added {
            list.push(node(item, list.is_flow_style())?);
        }
        Some(true)
    }
}

fn node(value: &Value, is_flow: bool) -> Option<YamlNode> {
    let holder = if is_flow {
        format!("k: {}", flow(value))
    } else {
        emit(&Value::from_iter([("k", value.clone())])).ok()?
    };
    let holder: YamlFile = holder.parse().ok()?;
    let entry = holder.document()?.as_mapping()?.entries().next()?;
    entry.value_node()
}

/// As it is written between brackets, where a comma ends a bare scalar.
fn flow(value: &Value) -> String {
    match value {
        Value::Array(items) => format!("[{}]", Vec::from_iter(items.iter().map(flow)).join(", ")),
        Value::Object(members) => format!("{{{}}}", flow_members(members)),
        _ => flow_scalar(value.as_str().unwrap_or_default()),
    }
}

fn flow_members(members: &Map<String, Value>) -> String {
    let member = |(key, value): (&String, _)| format!("{}: {}", flow_scalar(key), flow(value));
    Vec::from_iter(members.iter().map(member)).join(", ")
}

fn flow_scalar(spelled: &str) -> String {
    if !spelled.starts_with(['"', '!']) && spelled.contains([',', '[', ']', '{', '}']) {
        quoted(spelled)
    } else {
        spelled.to_owned()
    }
}

/// The text of a tree, in a layout of its own.
pub fn emit(value: &Value) -> Result<String> {
    let mut text = String::new();
    YamlEmitter::new(&mut text).dump(&to_yaml(value))?;
    Ok(format!("{}\n", text.trim_start_matches("---\n")))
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
