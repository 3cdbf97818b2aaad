//! Parses what a merge puts into a file, and what it finds there. No error quotes a value.

use super::yaml;
use anyhow::{Context, Result, anyhow, bail};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use toml_edit::DocumentMut;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Strategy {
    #[default]
    Replace,
    MergeJson,
    MergeToml,
    MergeYaml,
    Append,
}

/// What a merge does with a list that the file has too.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Lists {
    #[default]
    Replace,
    Add,
}

impl Strategy {
    pub fn is_merge(self) -> bool {
        matches!(self, Self::MergeJson | Self::MergeToml | Self::MergeYaml)
    }

    /// Refuses content that can't be merged in this way.
    pub fn check(self, content: &[u8]) -> Result<()> {
        let (parsed, what) = match self {
            Self::MergeJson => (parse_json_object(content).map(drop), "a JSON object"),
            Self::MergeToml => (parse_toml(content).map(drop), "TOML"),
            Self::MergeYaml => (yaml::parse_mapping(content).map(drop), "a YAML mapping"),
            Self::Replace | Self::Append => return Ok(()),
        };
        parsed.with_context(|| format!("{self:?} needs {what}"))
    }
}

pub fn parse_json_object(bytes: &[u8]) -> Result<serde_json::Map<String, Value>> {
    match serde_json::from_slice(bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(bytes))? {
        Value::Object(object) => Ok(object),
        _ => bail!("it is JSON, but no object"),
    }
}

pub fn parse_toml(bytes: &[u8]) -> Result<DocumentMut> {
    let line = |end| 1 + bytes.iter().take(end).filter(|it| **it == b'\n').count();
    let text = str::from_utf8(bytes);
    let text = text.map_err(|error| anyhow!("line {}: not UTF-8", line(error.valid_up_to())))?;
    text.parse().map_err(|error: toml_edit::TomlError| {
        let line = line(error.span().map_or(0, |span| span.start));
        anyhow!("line {line}: {}", error.message())
    })
}
