//! TOML that can be edited key by key, and keeps the text of everything else.

use super::lines;
use super::node::{Node, is_empty, same};
use super::shared::BOM;
use crate::unit::parse_toml;
use anyhow::{Result, bail};
use std::collections::HashSet;
use std::ops::Range;
use toml_edit::{Array, Decor, Document, Item, Key, Table, TableLike, Value};
use toml_parser::lexer::TokenKind;

impl Node for Item {
    const TABLE: &str = "TOML";

    fn parse(file: &[u8]) -> Result<Self> {
        Ok(parse_toml(file)?.into_item())
    }

    /// `toml_edit` drops a BOM and CRs, and spells a key the same in every header that has it. So
    /// each line that the edit leaves alone is taken from `file`.
    fn write(&self, file: &[u8]) -> Result<Vec<u8>> {
        let mut document = parse_toml(file)?;
        let unedited = document.to_string();
        document.as_item_mut().clone_from(self);
        let mut trailing = document.trailing().as_str().unwrap_or_default().to_owned();
        place_last(
            document.as_item_mut(),
            &mut (isize::MAX / 2),
            &mut trailing,
            true,
        );
        document.set_trailing(trailing);
        let edited = document.to_string();
        let file = str::from_utf8(file)?;
        let body = file.trim_start_matches(BOM);
        let [theirs, before, after] = [body, &unedited, &edited].map(lines::split);
        let bare = |line: &str| line.replace([' ', '\t', '\r', '\n', '"', '\''], "");
        let line_end = if body.contains('\r') { "\r\n" } else { "\n" };
        let mut text = file.strip_suffix(body).unwrap_or_default().to_owned();
        for (origin, line) in lines::align(&before, &after).into_iter().zip(after) {
            let kept = origin.and_then(|at| theirs.get(at).copied());
            match kept.filter(|kept| bare(kept) == bare(line)) {
                Some(kept) if kept.ends_with('\n') => text += kept,
                kept => text.extend([
                    kept.unwrap_or(line).trim_end_matches(['\r', '\n']),
                    line_end,
                ]),
            }
        }
        if !Self::parse(text.as_bytes()).is_ok_and(|written| same(&written, self)) {
            bail!("the merged TOML can't be written in this file's layout");
        }
        Ok(text.into_bytes())
    }

    fn keys(&self) -> Option<Vec<&str>> {
        Some(self.as_table_like()?.iter().map(|(key, _)| key).collect())
    }

    fn get(&self, key: &str) -> Option<&Self> {
        self.as_table_like()?.get(key)
    }

    fn get_mut(&mut self, key: &str) -> Option<&mut Self> {
        self.as_table_like_mut()?.get_mut(key)
    }

    fn copy(&mut self, key: &str, source: &Self) {
        let member = source.as_table_like().and_then(|it| it.get_key_value(key));
        let Some((spelled, value)) = member else {
            return;
        };
        let mut spelled = spelled.clone();
        let mut value = value.clone();
        let is_inline = self.is_inline_table();
        if is_inline {
            value.make_value();
        }
        place_anew(&mut value);
        let Some(table) = self.as_table_like_mut() else {
            return;
        };
        if let Some((Item::Value(theirs), ours)) = table.get_mut(key).zip(value.as_value()) {
            // Their comment and spacing stay.
            *theirs.decor_mut() = std::mem::replace(theirs, ours.clone()).decor().clone();
            return;
        }
        if is_inline || source.is_inline_table() {
            spelled.leaf_decor_mut().clear();
            value.as_value_mut().map(Value::decor_mut).map(Decor::clear);
        }
        if !is_inline && value.is_value() {
            indent_like_neighbours(&mut spelled, table);
        }
        table.remove(key);
        table.entry_format(&spelled).or_insert(value);
    }

    fn remove(&mut self, keys: &[&str]) {
        let gone = HashSet::<&str>::from_iter(keys.iter().copied());
        match self {
            Self::Table(table) => table.retain(|key, _| !gone.contains(key)),
            Self::Value(Value::InlineTable(table)) => table.retain(|key, _| !gone.contains(key)),
            _ => {}
        }
    }

    fn items(&self) -> Option<Vec<Self>> {
        match self {
            Self::ArrayOfTables(tables) => Some(tables.iter().cloned().map(Self::Table).collect()),
            _ => Some(self.as_array()?.iter().cloned().map(Self::Value).collect()),
        }
    }

    fn set_items(&mut self, items: Vec<Self>) {
        if self.is_array_of_tables() && !items.is_empty() && items.iter().all(Self::is_table_like) {
            let tables = items.into_iter().filter_map(|item| item.into_table().ok());
            *self = Self::ArrayOfTables(tables.collect());
            return place_anew(self);
        }
        let values = items.into_iter().filter_map(|item| item.into_value().ok());
        let mut list = Array::from_iter(values);
        list.fmt();
        if let Some(earlier) = self.as_array() {
            *list.decor_mut() = earlier.decor().clone();
        }
        *self = Self::Value(list.into());
    }

    fn push_items(&mut self, items: Vec<Self>) {
        if let Some(list) = self.as_array_mut() {
            let values = items.into_iter().filter_map(|item| item.into_value().ok());
            return values.for_each(|value| push_like_neighbours(list, value));
        }
        match self.as_array_of_tables_mut() {
            Some(tables) if items.iter().all(Self::is_table_like) => {
                for mut item in items {
                    place_anew(&mut item);
                    tables.extend(item.into_table());
                }
            }
            _ => self.set_items([self.items().unwrap_or_default(), items].concat()),
        }
    }

    fn retain_items(&mut self, kept: &[bool]) {
        let mut marks = kept.iter();
        let mut is_kept = || marks.next() == Some(&true);
        match self {
            Self::ArrayOfTables(tables) if kept.contains(&true) => tables.retain(|_| is_kept()),
            Self::Value(Value::Array(list)) => {
                hand_on_comments(list, kept);
                list.retain(|_| is_kept());
            }
            _ => self.set_items(Vec::new()),
        }
    }

    fn comments(text: &str) -> Vec<Range<usize>> {
        let tokens = toml_parser::Source::new(text).lex();
        let comments = tokens.filter(|token| token.kind() == TokenKind::Comment);
        comments
            .map(|it| it.span().start()..it.span().end())
            .collect()
    }

    fn text(&self) -> String {
        let value = self.clone().into_value();
        value.map_or(String::new(), |it| it.decorated("", "").to_string())
    }

    fn is_null(&self) -> bool {
        false
    }

    fn is_same_value(&self, other: &Self) -> bool {
        let [a, b] = [self, other].map(|item| item.clone().into_value().ok());
        match a.zip(b) {
            Some((Value::String(a), Value::String(b))) => a.value() == b.value(),
            Some((Value::Integer(a), Value::Integer(b))) => a.value() == b.value(),
            Some((Value::Float(a), Value::Float(b))) => a.value().total_cmp(b.value()).is_eq(),
            Some((Value::Boolean(a), Value::Boolean(b))) => a.value() == b.value(),
            Some((Value::Datetime(a), Value::Datetime(b))) => a.value() == b.value(),
            Some((Value::Array(a), Value::Array(b))) => {
                let is_same = |(a, b)| same(&Item::Value(a), &Item::Value(b));
                a.len() == b.len() && a.into_iter().zip(b).all(is_same)
            }
            _ => false,
        }
    }

    /// A table that had no header of its own loses the one that our keys gave it.
    fn restyle(&mut self, base: &Self) {
        if let Some(table) = self.as_table_mut().filter(|table| !table.is_empty())
            && base.as_table().is_some_and(Table::is_implicit)
        {
            table.set_implicit(true);
        }
    }

    /// containerd names its plugins by the file's `version`, and ignores keys of another.
    fn admit(&self, part: &Self, text: &str, present: Option<&Self>) -> Result<()> {
        let version = |table: &Self| {
            let value = Node::get(table, "version")?.as_value()?.clone();
            Some(value.decorated("", "").to_string())
        };
        let Some(ours) = version(part) else {
            return Ok(());
        };
        // With none of its own, the file may have been made by this very part.
        let ours_already = || present.and_then(version).filter(|it| *it == ours);
        let theirs = match version(self).or_else(ours_already) {
            Some(theirs) if theirs.replace('\'', "\"") != ours.replace('\'', "\"") => {
                format!("version {theirs}")
            }
            None if !is_empty(self) => "no version".to_owned(),
            _ => return Ok(()),
        };
        let line = line_of_key(text, "version").unwrap_or(1);
        bail!("line {line} of the Unit's content is for version {ours}, and the file has {theirs}")
    }
}

/// The line of a top-level key. A document that can be edited no longer knows it.
fn line_of_key(text: &str, key: &str) -> Option<usize> {
    let start = Document::parse(text).ok()?.key(key)?.span()?.start;
    Some(1 + text.get(..start)?.matches('\n').count())
}

/// Puts each new table at the very end, so that no comment of the file's comes to stand in it. The
/// first of them takes the `trailing` comments before it.
fn place_last(item: &mut Item, next: &mut isize, trailing: &mut String, is_root: bool) {
    let mut place = |table: &mut Table| {
        let is_only_implied = table.is_implicit() && table.get_values().is_empty();
        let has_header = !table.is_dotted() && !is_only_implied;
        if !is_root && has_header && table.position().is_none() {
            table.set_position(Some(*next));
            *next += 1;
            if !trailing.is_empty() {
                let own = table.decor().prefix().and_then(|it| it.as_str());
                let gap = if trailing.ends_with('\n') { "" } else { "\n" };
                let both = [&std::mem::take(trailing), gap, own.unwrap_or("\n")].concat();
                table.decor_mut().set_prefix(both);
            }
        }
        for (_, inner) in table.iter_mut() {
            place_last(inner, next, trailing, false);
        }
    };
    match item {
        Item::Table(table) => place(table),
        Item::ArrayOfTables(tables) => tables.iter_mut().for_each(place),
        _ => {}
    }
}

/// What stands between the last item and `]` stays with that item, up to its last line.
fn push_like_neighbours(list: &mut Array, value: Value) {
    let mut tail = list.trailing().as_str().unwrap_or_default().to_owned();
    let mut lead = String::new();
    if let Some(last) = list.len().checked_sub(1).and_then(|at| list.get_mut(at)) {
        let suffix = last.decor().suffix().and_then(|it| it.as_str());
        tail.insert_str(0, suffix.unwrap_or_default());
        last.decor_mut().set_suffix("");
        lead = match prefix(last.decor()).rsplit_once('\n') {
            Some((_, indent)) => format!("\n{indent}"),
            None => " ".to_owned(),
        };
    }
    if let Some((comments, indent)) = tail.rsplit_once('\n') {
        lead = format!("{comments}\n{}", lead.trim_start_matches('\n'));
        tail = format!("\n{indent}");
    }
    list.push_formatted(value.decorated(lead, ""));
    list.set_trailing(tail);
}

/// The rest of an item's line is stored with the next item, so it has to pass those that go.
fn hand_on_comments(list: &mut Array, kept: &[bool]) {
    let joined = |gone: &str, next: &str| match (gone.split_once('\n'), next.split_once('\n')) {
        (Some((comment, _)), Some((_, below))) => format!("{comment}\n{below}"),
        (None, Some(_)) => next.to_owned(),
        (_, None) => gone.to_owned(),
    };
    let mut handed = None::<String>;
    for (item, is_kept) in list.iter_mut().zip(kept) {
        let own = prefix(item.decor()).to_owned();
        if !is_kept {
            handed.get_or_insert(own);
        } else if let Some(gone) = handed.take() {
            item.decor_mut().set_prefix(joined(&gone, &own));
        }
    }
    let trailing = list.trailing().as_str().unwrap_or_default();
    if let Some(gone) = handed.filter(|gone| gone.contains('\n') && trailing.contains('\n')) {
        list.set_trailing(joined(&gone, trailing));
    }
}

/// Makes the tables in `item` forget where they stood in their own file.
fn place_anew(item: &mut Item) {
    let place = |table: &mut Table| {
        table.set_position(None);
        if prefix(table.decor()).is_empty() {
            table.decor_mut().clear();
        }
        table.iter_mut().for_each(|(_, inner)| place_anew(inner));
    };
    match item {
        Item::Table(table) => place(table),
        Item::ArrayOfTables(tables) => tables.iter_mut().for_each(place),
        _ => {}
    }
}

fn indent_like_neighbours(key: &mut Key, table: &dyn TableLike) {
    let first = table.iter().find(|(_, item)| item.is_value());
    if let Some(neighbour) = first.and_then(|(name, _)| table.key(name)) {
        let indent = prefix(neighbour.leaf_decor()).rsplit('\n').next();
        let comments = prefix(key.leaf_decor()).trim_end_matches([' ', '\t']);
        let both = comments.to_owned() + indent.unwrap_or_default();
        key.leaf_decor_mut().set_prefix(both);
    }
}

fn prefix(decor: &Decor) -> &str {
    let text = decor.prefix().and_then(|prefix| prefix.as_str());
    text.unwrap_or_default()
}
