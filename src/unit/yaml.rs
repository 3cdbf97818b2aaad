//! YAML and JSON text to values, read as Kubernetes reads them and within a memory budget.

use super::json;
pub use super::tree::{Scalars, quoted};
use super::tree::{TOO_BIG, TreeBuilder};
use anyhow::{Context, Result, anyhow, bail, ensure};
use saphyr_parser::{Event, Parser, ScalarStyle};
use serde::de::DeserializeOwned;
use serde_json::Value;
use std::{borrow::Cow, cell::Cell};

/// Files that were joined by `cat` have one at the start of each.
const BOM: char = '\u{feff}';

/// The scanner queues every token of a `[...]` or `{...}` that might turn out to be a key.
const MAX_QUEUED: usize = 100_000;

/// Decodes UTF-8 or UTF-16, with or without a byte-order mark.
pub fn decode(bytes: &[u8]) -> Result<Cow<'_, str>> {
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        let (pairs, odd) = bytes.as_chunks();
        let text: Result<String, _> = char::decode_utf16(pairs.iter().copied().map(unit)).collect();
        let text = text.ok().filter(|_| odd.is_empty());
        text.map(Cow::Owned).context("not valid UTF-16")
    };
    match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [1..=255, 0, ..] => utf16(bytes, u16::from_le_bytes),
        [0, 1..=255, ..] => utf16(bytes, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => {
            str::from_utf8(rest).map(Cow::Borrowed).map_err(|e| {
                let lines = rest.iter().take(e.valid_up_to()).filter(|b| **b == b'\n');
                let line = lines.count() + 1;
                anyhow!("line {line}: not valid UTF-8; save the file as UTF-8")
            })
        }
    }
}

/// Parses a file that holds one document. An empty one is `null`.
pub fn parse(bytes: &[u8]) -> Result<Value> {
    parse_one(bytes, Scalars::Typed)
}

/// Parses a file that holds one mapping, or nothing, and keeps its scalars as they are spelled.
pub fn parse_mapping(bytes: &[u8]) -> Result<Value> {
    match parse_one(bytes, Scalars::Spelled)? {
        Value::Null => Ok(Value::Object(Default::default())),
        mapping @ Value::Object(_) => Ok(mapping),
        _ => bail!("line 1: it is YAML, but no mapping"),
    }
}

fn parse_one(bytes: &[u8], scalars: Scalars) -> Result<Value> {
    let text = decode(bytes)?;
    let mut documents = documents(&text, scalars);
    let first = documents.next().map(|(_, value)| value).transpose()?;
    if let Some((line, _)) = documents.next() {
        bail!("line {line}: a second document, where one is expected");
    }
    Ok(first.unwrap_or_default())
}

/// Turns a value into `T`. An error names the field, under `root` if that isn't empty.
pub fn typed<T: DeserializeOwned>(value: Value, root: &str) -> Result<T> {
    serde_path_to_error::deserialize(value).map_err(|error| {
        let place = format!("{root}.{}", error.path());
        match place.trim_matches('.') {
            "" => anyhow!("{}", error.inner()),
            place => anyhow!("{place}: {}", error.inner()),
        }
    })
}

/// Each document that isn't empty, with its first line. A mistake costs only its own document.
pub fn documents(text: &str, scalars: Scalars) -> impl Iterator<Item = (usize, Result<Value>)> {
    let mut rest = text;
    let mut next_line = 1;
    let chunks = std::iter::from_fn(move || {
        let (chunk, after) = rest.split_at(chunk_length(rest));
        let line = next_line;
        next_line += chunk.bytes().filter(|byte| *byte == b'\n').count();
        rest = after;
        (!chunk.is_empty()).then_some((line, chunk))
    });
    let mut copied = 0;
    chunks.flat_map(move |(line, chunk)| {
        let results = match parse_chunk(chunk, line, scalars, &mut copied) {
            Ok(values) => values.into_iter().map(Ok).collect(),
            Err(error) => vec![Err(error)],
        };
        let present = |result: &Result<Value>| !matches!(result, Ok(Value::Null));
        std::iter::repeat(line).zip(results.into_iter().filter(present))
    })
}

/// The length up to the next `---`, which at the start of a line always ends a document.
fn chunk_length(text: &str) -> usize {
    let mut length = 0;
    let mut directive = false;
    let mut content = false;
    for whole in text.split_inclusive('\n') {
        let line = whole.trim_start_matches(BOM);
        // A directive belongs to the document after it.
        if after_mark(line).is_some() && length > 0 && (content || !directive) {
            break;
        }
        directive |= line.starts_with('%');
        content = content || !(line.starts_with(['%', '#']) || line.trim().is_empty());
        length += whole.len();
    }
    length
}

/// What follows the `---` with which `text` begins, if it does.
fn after_mark(text: &str) -> Option<&str> {
    let rest = text.strip_prefix("---")?;
    (rest.is_empty() || rest.starts_with(|c: char| c.is_ascii_whitespace())).then_some(rest)
}

/// `copied` counts what the file's aliases have cost so far.
fn parse_chunk(
    text: &str,
    line: usize,
    scalars: Scalars,
    copied: &mut usize,
) -> Result<Vec<Value>> {
    // The scanner takes a NUL for the end, and a file that a crash padded would lose Units.
    if let Some((before, _)) = text.split_once('\0') {
        bail!("line {}: a NUL byte", line + before.matches('\n').count());
    }
    let text = text.trim_start_matches(BOM);
    let body = after_mark(text).unwrap_or(text).trim_start();
    if body.starts_with(['{', '['])
        && scalars == Scalars::Typed
        && let Some(values) = json::values(body).with_context(|| format!("line {line}"))?
    {
        return Ok(values);
    }
    parse_yaml(text, line, TreeBuilder::new(text, scalars, copied))
}

fn parse_yaml(text: &str, first_line: usize, mut tree: TreeBuilder) -> Result<Vec<Value>> {
    let read_to = Cell::new(0);
    let queued = Cell::new(0);
    let cut = Cell::new(false);
    let mut line_begins = true;
    let is_kept = move |c: &char| !(std::mem::replace(&mut line_begins, *c == '\n') && *c == BOM);
    let chars = text.chars().filter(is_kept).take_while(|c| {
        queued.set(queued.get() + usize::from(matches!(c, ',' | '[' | '{')));
        if queued.get() == MAX_QUEUED {
            queued.set(MAX_QUEUED + 1);
            let mut ahead = text.chars().skip(read_to.get());
            let next = ahead.find(|c| !c.is_whitespace() && !":-".contains(*c));
            cut.set(!matches!(next, Some('|' | '>' | '"' | '\'')));
        }
        !cut.get()
    });
    let last_line = text.rsplit('\n').next().unwrap_or_default();
    let unended_line = (!last_line.trim().is_empty()).then(|| text.lines().count());
    let mut parser = Parser::new_from_iter(chars);
    while let Some(next) = parser.next_event() {
        ensure!(!cut.get(), "line {first_line}: {TOO_BIG}");
        let place = |line: usize| format!("line {}", (first_line + line).saturating_sub(1));
        let (mut event, span) = next.map_err(|error| {
            let line = error.marker().line();
            let complaint = error.info();
            let (line, cause) = invisible_cause(text, line, complaint).unwrap_or((line, complaint));
            anyhow!("{}: {cause}", place(line))
        })?;
        // The parser ends a block's last line even if the text doesn't, and Go's doesn't.
        if let Event::Scalar(value, ScalarStyle::Literal | ScalarStyle::Folded, ..) = &mut event
            && Some(span.end.line()) == unended_line
            && span.end.col() == last_line.chars().count()
            && let Some(unended) = value.strip_suffix('\n')
        {
            *value = unended.to_owned().into();
        }
        read_to.set(span.end.index());
        queued.set(0);
        tree.take(event).with_context(|| place(span.start.line()))?;
    }
    Ok(tree.documents)
}

/// A character near `line` that an editor doesn't show, with its own line. The scanner names a
/// token before or after it.
fn invisible_cause(text: &str, line: usize, complaint: &str) -> Option<(usize, &'static str)> {
    let mut lines = (1..).zip(text.lines()).skip(line.saturating_sub(2));
    if complaint.contains("tab") {
        let (number, _) = lines.find(|(_, line)| line.trim_start_matches(' ').starts_with('\t'))?;
        return Some((number, "a tab; YAML is indented with spaces"));
    }
    let misplaced = |line: &str| {
        line.contains(":\u{a0}") || line.trim_start_matches([' ', '-']).starts_with('\u{a0}')
    };
    let (number, _) = lines.take(2).find(|(_, line)| misplaced(line))?;
    let cause = "a no-break space, as pasted from a web page; type a plain one";
    Some((number, cause))
}
