//! `MergeJson`: merges objects into a file, and undoes that.

use super::object::Object;
use super::shared::{BOM, Shared};
use crate::unit::{Bytes, parse_json_object};
use anyhow::{Context, Result};
use serde_json::{Value, value::RawValue};

pub fn put_in(base: &[u8], parts: &[&[u8]], present: &Bytes) -> Result<Shared> {
    let object = parse(base).context("it holds no JSON object to merge into")?;
    let mut merged = object.text();
    let line_end = if base.contains(&b'\r') { "\r\n" } else { "\n" };
    for part in parts {
        parse_json_object(part)?;
        let lines: Vec<_> = str::from_utf8(part)?.lines().collect();
        merged = merge(&merged, &parse(lines.join(line_end).as_bytes())?);
    }
    let satisfied = parse_json_object(present).is_ok() && same(str::from_utf8(present)?, &merged);
    let trace = Bytes::from(merged.into_bytes());
    let content = if satisfied { present } else { &trace }.clone();
    Ok(Shared { content, trace })
}

pub fn remove(base: &[u8], trace: &[u8], content: &[u8]) -> Option<(Vec<u8>, bool)> {
    let (base, laid, mut present) = (parse(base).ok()?, parse(trace).ok()?, parse(content).ok()?);
    let before = present.text();
    let intact = unmerge(&mut present, &base, &laid);
    let rest = match present.text() {
        text if text == before => content.to_vec(),
        _ if present.is_empty() && base.is_empty() => base.text().into_bytes(),
        text => text.into_bytes(),
    };
    Some((rest, intact))
}

/// A blank file counts as an empty object.
pub fn parse(bytes: &[u8]) -> Result<Object<'_>> {
    let body = bytes.strip_prefix(BOM.as_bytes()).unwrap_or(bytes);
    let is_blank = body.trim_ascii().is_empty();
    let bytes = if is_blank { b"{}\n" } else { bytes };
    // This also limits the depth, and so the recursion below.
    parse_json_object(bytes)?;
    Object::parse(str::from_utf8(bytes)?).context("it is JSON, but no object")
}

/// RFC 7386.
fn merge(target: &str, patch: &Object) -> String {
    let mut target = Object::parse(target).unwrap_or_default();
    for member in patch.members() {
        let theirs = target.get(&member.name).unwrap_or("null");
        if member.value == "null" {
            target.remove(&member.name);
        } else if let Some(inner) = Object::parse(&member.value) {
            target.set(patch, member, merge(theirs, &inner));
        } else if !same(theirs, &member.value) {
            target.set(patch, member, member.value.clone());
        }
    }
    target.text()
}

/// Undoes each difference between `base` and `laid` that `present` still has. Returns whether
/// it had every value that we set.
fn unmerge<'a>(present: &mut Object<'a>, base: &Object<'a>, laid: &Object<'a>) -> bool {
    let mut intact = true;
    for member in laid.members() {
        let (before, ours) = (base.get(&member.name), &member.value);
        if before.is_some_and(|before| same(before, ours)) {
            continue;
        }
        let now = present.get(&member.name).unwrap_or_default().to_owned();
        let inner_base = before.and_then(Object::parse).unwrap_or_default();
        // An object that has members of theirs is undone member by member, to keep their text.
        let is_all_ours = inner_base.is_empty() || !ours.starts_with('{');
        let restored = if is_all_ours && same(&now, ours) {
            before.map(str::to_owned)
        } else if let (Some(mut now), Some(ours)) = (Object::parse(&now), Object::parse(ours)) {
            intact &= unmerge(&mut now, &inner_base, &ours);
            (before.is_some() || !now.is_empty()).then(|| now.text())
        } else {
            intact = false;
            continue;
        };
        match restored {
            Some(value) => present.set(laid, member, value),
            None => present.remove(&member.name),
        }
    }
    for member in base.members() {
        if laid.get(&member.name).is_none() && present.get(&member.name).is_none() {
            present.set(base, member, member.value.clone());
        }
    }
    intact
}

/// Whether two texts are the same JSON value. Integers are compared digit by digit, since a float
/// can't tell large ones apart. Other numbers are not: version 0.1.0 rounded them in its traces.
fn same(a: &str, b: &str) -> bool {
    let array = |text| serde_json::from_str::<Vec<&RawValue>>(text).ok();
    let is_integer = |text: &str| text.bytes().all(|byte| matches!(byte, b'-' | b'0'..=b'9'));
    if a == b || (is_integer(a) && is_integer(b)) {
        a == b
    } else if let (Some(a), Some(b)) = (Object::parse(a), Object::parse(b)) {
        a.members().count() == b.members().count()
            && a.members()
                .all(|a| b.get(&a.name).is_some_and(|b| same(&a.value, b)))
    } else if let (Some(a), Some(b)) = (array(a), array(b)) {
        a.len() == b.len() && a.iter().zip(b).all(|(a, b)| same(a.get(), b.get()))
    } else {
        serde_json::from_str::<Value>(a).ok() == serde_json::from_str(b).ok()
    }
}
