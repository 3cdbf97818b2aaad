//! Finds the scalars in the content of a merge that may still have variables in it.

use super::Strategy;
use anyhow::{Context, Result, anyhow};
use saphyr_parser::{Event, Parser, ScalarStyle};
use serde_json::Value;
use std::ops::Range;
use toml_parser::lexer::TokenKind;

/// A key or a value. What lies between two of them is punctuation and comments.
pub struct Scalar {
    pub range: Range<usize>,
    /// What it says, if it is in quotes or is a YAML block.
    pub string: Option<String>,
}

/// A `text` that is no merge's has none.
pub fn find(strategy: Strategy, text: &str) -> Result<Vec<Scalar>> {
    match strategy {
        Strategy::MergeJson => in_json(text),
        Strategy::MergeToml => in_toml(text),
        Strategy::MergeYaml => in_yaml(text),
        Strategy::Replace | Strategy::Append => Ok(Vec::new()),
    }
}

/// Whether `text` by itself is one scalar that isn't null.
pub fn is_one(strategy: Strategy, text: &str) -> bool {
    let is_scalar = |value: Value| !(value.is_null() || value.is_array() || value.is_object());
    match strategy {
        Strategy::MergeJson => serde_json::from_str(text).is_ok_and(is_scalar),
        Strategy::MergeToml => {
            let value = text.parse::<toml_edit::Value>();
            value.is_ok_and(|value| !value.is_array() && !value.is_inline_table())
                || text.parse::<toml_edit::Key>().is_ok()
        }
        // YAML's punctuation depends on the place, so only the whole text can tell more.
        Strategy::MergeYaml => {
            !matches!(text, "" | "~" | "null" | "Null" | "NULL") && !text.starts_with(['|', '>'])
        }
        Strategy::Replace | Strategy::Append => true,
    }
}

fn line_at(text: &str, offset: usize) -> String {
    let before = text.get(..offset).unwrap_or_default();
    format!("line {}", 1 + before.matches('\n').count())
}

fn in_json(text: &str) -> Result<Vec<Scalar>> {
    let is_punctuation = |c: char| c.is_whitespace() || "{}[],:\u{feff}".contains(c);
    let mut scalars = Vec::new();
    let mut rest = text.trim_start_matches(is_punctuation);
    while !rest.is_empty() {
        let start = text.len() - rest.len();
        let mut length = rest.find(is_punctuation).unwrap_or(rest.len());
        let mut string = None;
        if rest.starts_with('"') {
            let mut strings = serde_json::Deserializer::from_str(rest).into_iter::<String>();
            let first = strings.next().and_then(Result::ok);
            string = Some(first.with_context(|| line_at(text, start) + ": no valid string")?);
            length = strings.byte_offset();
        }
        let range = start..start + length;
        rest = text.get(range.end..).unwrap_or_default();
        rest = rest.trim_start_matches(is_punctuation);
        scalars.push(Scalar { range, string });
    }
    Ok(scalars)
}

fn in_toml(text: &str) -> Result<Vec<Scalar>> {
    let mut scalars = Vec::new();
    for token in toml_parser::Source::new(text).lex() {
        let range = token.span().start()..token.span().end();
        let string = match token.kind() {
            TokenKind::Atom => None,
            TokenKind::BasicString
            | TokenKind::LiteralString
            | TokenKind::MlBasicString
            | TokenKind::MlLiteralString => {
                let value = text.get(range.clone()).map(str::parse::<toml_edit::Value>);
                let string = value.and_then(|value| Some(value.ok()?.as_str()?.to_owned()));
                Some(string.with_context(|| line_at(text, range.start) + ": no valid string")?)
            }
            _ => continue,
        };
        scalars.push(Scalar { range, string });
    }
    Ok(scalars)
}

fn in_yaml(text: &str) -> Result<Vec<Scalar>> {
    // The parser counts characters.
    let offsets = Vec::from_iter(text.char_indices().map(|(offset, _)| offset));
    let offset = |index: usize| offsets.get(index).copied().unwrap_or(text.len());
    let mut scalars = Vec::new();
    for next in Parser::new_from_iter(text.chars()) {
        let (event, span) =
            next.map_err(|error| anyhow!("line {}: {}", error.marker().line(), error.info()))?;
        let Event::Scalar(says, style, ..) = event else {
            continue;
        };
        let start = offset(span.start.index());
        let spelled = text.get(start..offset(span.end.index()));
        let range = start..start + spelled.unwrap_or_default().trim_end().len();
        // A value that is left out has the place of what follows it.
        if style != ScalarStyle::Plain || spelled.is_some_and(|it| it.starts_with(first(&says))) {
            let string = (style != ScalarStyle::Plain).then(|| says.into_owned());
            scalars.push(Scalar { range, string });
        }
    }
    Ok(scalars)
}

fn first(text: &str) -> char {
    text.chars().next().unwrap_or_default()
}
