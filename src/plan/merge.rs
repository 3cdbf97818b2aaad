//! `MergeJson` and `Append`: putting our part into a file that others write too, and taking it out.

use crate::unit::{Bytes, Strategy, parse_json_object};
use anyhow::{Context, Result};
use serde_json::{Map, Value};

type Object = Map<String, Value>;

pub struct Shared {
    pub content: Bytes,
    /// What [`take_out`] needs, in order to tell our part from later changes.
    pub trace: Bytes,
}

/// `base` with `parts` in it. Where `present` says the same already it is kept as it is, so
/// that another writer's layout starts no fight.
pub fn put_in(strategy: Strategy, base: &[u8], parts: &[&[u8]], present: &Bytes) -> Result<Shared> {
    if strategy == Strategy::MergeJson {
        let mut merged = object(base).context("it holds no JSON object to merge into")?;
        for part in parts {
            merge(&mut merged, parse_json_object(part)?);
        }
        let trace = pretty(&merged);
        let satisfied = parse_json_object(present).is_ok_and(|present| present == merged);
        let content = if satisfied {
            present.clone()
        } else {
            trace.clone()
        };
        return Ok(Shared { content, trace });
    }
    let mut text = lines(base);
    let mut added = Vec::new();
    for piece in parts.iter().flat_map(|part| pieces(part)) {
        if find(&text, &piece).is_none() {
            text.extend(&piece);
            added.push(piece);
        }
    }
    let without = remove(lines(present), &added);
    let satisfied = without == lines(base) && lines(present).len() == text.len();
    let content = if satisfied {
        present.clone()
    } else {
        join(&text)
    };
    let added: Vec<_> = added.iter().map(|piece| join(piece)).collect();
    Ok(Shared {
        content,
        trace: serde_json::to_vec(&added)?.into(),
    })
}

/// What `present` is without our part, given the `base` that we put it into.
pub fn take_out(strategy: Strategy, base: &[u8], trace: &[u8], present: &Bytes) -> Bytes {
    if strategy == Strategy::MergeJson {
        let [Ok(base), Ok(laid), Ok(theirs)] = [base, trace, present].map(object) else {
            return present.clone();
        };
        let mut without = theirs.clone();
        unmerge(&mut without, &base, &laid);
        return if without == theirs {
            present.clone()
        } else {
            pretty(&without)
        };
    }
    let added: Vec<Bytes> = serde_json::from_slice(trace).unwrap_or_default();
    let added: Vec<_> = added.iter().map(|piece| lines(piece)).collect();
    let without = remove(lines(present), &added);
    if without == lines(present) {
        present.clone()
    } else {
        join(&without)
    }
}

/// Whether a shared file says nothing.
pub fn is_blank(strategy: Strategy, content: &[u8]) -> bool {
    content.is_empty()
        || (strategy == Strategy::MergeJson && object(content).is_ok_and(|o| o.is_empty()))
}

fn object(bytes: &[u8]) -> Result<Object> {
    if bytes.trim_ascii().is_empty() {
        Ok(Object::new())
    } else {
        parse_json_object(bytes)
    }
}

fn pretty(object: &Object) -> Bytes {
    let mut text = serde_json::to_vec_pretty(object).unwrap_or_default();
    text.push(b'\n');
    text.into()
}

/// RFC 7386.
fn merge(target: &mut Object, patch: Object) {
    for (key, value) in patch {
        match value {
            Value::Null => drop(target.shift_remove(&key)),
            Value::Object(inner) => {
                let slot = target.entry(key).or_insert(Value::Null);
                let mut below = match slot.take() {
                    Value::Object(below) => below,
                    _ => Object::new(),
                };
                merge(&mut below, inner);
                *slot = Value::Object(below);
            }
            value => drop(target.insert(key, value)),
        }
    }
}

/// Undoes each difference between `base` and `laid` that `present` still has.
fn unmerge(present: &mut Object, base: &Object, laid: &Object) {
    for key in laid.keys().chain(base.keys()) {
        let (before, ours) = (base.get(key), laid.get(key));
        if before == ours {
            continue;
        }
        if present.get(key) == ours {
            match before {
                Some(value) => present.insert(key.clone(), value.clone()),
                None => present.shift_remove(key),
            };
        } else if let (Some(Value::Object(theirs)), Some(Value::Object(ours))) =
            (present.get_mut(key), ours)
        {
            let before = before.and_then(Value::as_object);
            unmerge(theirs, before.unwrap_or(&Object::new()), ours);
            if theirs.is_empty() && before.is_none() {
                present.shift_remove(key);
            }
        }
    }
}

fn lines(text: &[u8]) -> Vec<&[u8]> {
    let lines = text.split_inclusive(|byte| *byte == b'\n');
    lines
        .map(|line| line.strip_suffix(b"\n").unwrap_or(line))
        .collect()
}

fn join(lines: &[&[u8]]) -> Bytes {
    lines
        .iter()
        .flat_map(|line| line.iter().chain(b"\n"))
        .copied()
        .collect::<Vec<_>>()
        .into()
}

/// Lines that stand alone, as in `/etc/hosts`, are each added once. A text with structure,
/// such as a certificate or a section, makes sense only whole.
fn pieces(part: &[u8]) -> Vec<Vec<&[u8]>> {
    let lines = lines(part);
    let structural = |line: &&[u8]| {
        matches!(
            line,
            [] | [b' ' | b'\t' | b'\r' | b'[' | b'{' | b'}' | b'<' | b'-', ..]
        )
    };
    if lines.iter().any(structural) {
        vec![lines]
    } else {
        lines.into_iter().map(|line| vec![line]).collect()
    }
}

fn find(text: &[&[u8]], piece: &[&[u8]]) -> Option<usize> {
    text.windows(piece.len().max(1))
        .rposition(|window| window == piece)
}

fn remove<'a>(mut text: Vec<&'a [u8]>, pieces: &[Vec<&[u8]>]) -> Vec<&'a [u8]> {
    for piece in pieces.iter().rev() {
        if let Some(at) = find(&text, piece) {
            text.drain(at..at + piece.len());
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;
    use Strategy::{Append, MergeJson};

    fn json(text: &[u8]) -> Value {
        serde_json::from_slice(text).unwrap()
    }

    fn put(strategy: Strategy, base: &str, part: &str) -> Shared {
        put_in(strategy, base.as_bytes(), &[part.as_bytes()], &base.into()).unwrap()
    }

    #[test]
    fn merging_follows_rfc_7386() {
        for (base, patch, want) in [
            ("", r#"{"a":1}"#, r#"{"a":1}"#),
            (r#"{"a":1,"b":2}"#, r#"{"a":null}"#, r#"{"b":2}"#),
            (r#"{"a":[1]}"#, r#"{"a":[2]}"#, r#"{"a":[2]}"#),
            (
                r#"{"a":{"b":1}}"#,
                r#"{"a":{"c":2}}"#,
                r#"{"a":{"b":1,"c":2}}"#,
            ),
            (
                r#"{"a":1}"#,
                r#"{"a":{"b":null,"c":{}}}"#,
                r#"{"a":{"c":{}}}"#,
            ),
        ] {
            assert_eq!(
                json(&put(MergeJson, base, patch).content),
                json(want.as_bytes())
            );
        }
    }

    #[test]
    fn unmerging_leaves_the_other_writers_changes() {
        let base = r#"{"kept":1,"changed":1,"deleted":1}"#;
        let laid = put(
            MergeJson,
            base,
            r#"{"changed":2,"deleted":null,"new":{"ours":1},"both":1}"#,
        );
        let present = r#"{"kept":5,"changed":2,"new":{"ours":1,"theirs":1},"both":9}"#;
        let without = take_out(MergeJson, base.as_bytes(), &laid.trace, &present.into());
        let want = r#"{"kept":5,"changed":1,"deleted":1,"new":{"theirs":1},"both":9}"#;
        assert_eq!(json(&without), json(want.as_bytes()));
    }

    #[test]
    fn lines_are_added_once_and_blocks_whole() {
        for (base, part, want) in [
            ("a", "b", "a\nb\n"),
            ("a\nb\n", "b\nc\nc\n", "a\nb\nc\n"),
            ("a\nb", "b\n", "a\nb"),
            ("-B\n1\n-E\n", "-B\n2\n-E\n", "-B\n1\n-E\n-B\n2\n-E\n"),
            ("-B\n1\n-E\n", "-B\n1\n-E\n", "-B\n1\n-E\n"),
        ] {
            assert_eq!(
                put(Append, base, part).content,
                want.into(),
                "{base:?} + {part:?}"
            );
        }
    }

    #[test]
    fn only_the_added_lines_are_taken_out() {
        let laid = put(Append, "a\n", "a\nb\n");
        let without = take_out(Append, b"a\n", &laid.trace, &"a\nb\ntheirs\n".into());
        assert_eq!(without, "a\ntheirs\n".into());
    }
}
