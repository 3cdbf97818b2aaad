//! One entry of a Unit's `files`.

use super::value::KeyRef;
use super::{Bytes, Download, HostPath, Lists, Strategy, ValueKind, ValueRef};
use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::Value;

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "Written")]
pub struct File {
    pub path: HostPath,
    pub source: Source,
    pub strategy: Strategy,
    pub lists: Lists,
    pub mode: Option<u32>,
    pub owner: Option<String>,
    pub group: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Source {
    Content(Bytes),
    Value(ValueRef),
    Url(Download),
    Symlink(String),
    Directory,
    Absent,
}

impl File {
    pub fn plain(path: HostPath, source: Source) -> Self {
        Self {
            path,
            source,
            strategy: Strategy::Replace,
            lists: Lists::default(),
            mode: None,
            owner: None,
            group: None,
        }
    }

    pub fn is_secret(&self) -> bool {
        matches!(&self.source, Source::Value(value) if value.kind == ValueKind::Secret)
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[serde(expecting = "a file with a path")]
struct Written {
    path: HostPath,
    content: Option<String>,
    content_base64: Option<Bytes>,
    secret_key_ref: Option<KeyRef>,
    config_map_key_ref: Option<KeyRef>,
    url: Option<String>,
    sha256: Option<String>,
    symlink: Option<String>,
    directory: Option<bool>,
    absent: Option<bool>,
    strategy: Option<Strategy>,
    lists: Option<Lists>,
    mode: Option<Value>,
    owner: Option<Value>,
    group: Option<Value>,
}

impl TryFrom<Written> for File {
    type Error = anyhow::Error;

    fn try_from(file: Written) -> Result<Self> {
        let refer = |kind| move |key: KeyRef| Source::Value(key.of(kind));
        let download = match (file.url, file.sha256) {
            (Some(url), Some(sha256)) => Some(Download::new(url, &sha256)?),
            (None, None) => None,
            _ => bail!("url and sha256 go together"),
        };
        let sources = [
            file.content
                .map(|text| Source::Content(text.into_bytes().into())),
            file.content_base64.map(Source::Content),
            file.secret_key_ref.map(refer(ValueKind::Secret)),
            file.config_map_key_ref.map(refer(ValueKind::ConfigMap)),
            download.map(Source::Url),
            file.symlink.map(Source::Symlink),
            (file.directory == Some(true)).then_some(Source::Directory),
            (file.absent == Some(true)).then_some(Source::Absent),
        ];
        let mut sources = sources.into_iter().flatten();
        let (Some(source), None) = (sources.next(), sources.next()) else {
            bail!(
                "give exactly one of content, contentBase64, secretKeyRef, configMapKeyRef, \
                 url, symlink, directory and absent (an empty file is `content: \"\"`)"
            );
        };
        let strategy = file.strategy.unwrap_or_default();
        ensure!(
            file.lists.is_none() || strategy.is_merge(),
            "lists needs the strategy MergeJson, MergeToml or MergeYaml"
        );
        let file = Self {
            path: file.path,
            source,
            strategy,
            lists: file.lists.unwrap_or_default(),
            mode: file.mode.as_ref().map(parse_mode).transpose()?,
            owner: file.owner.map(|v| parse_account("owner", v)).transpose()?,
            group: file.group.map(|v| parse_account("group", v)).transpose()?,
        };
        check_source(&file)?;
        Ok(file)
    }
}

fn check_source(file: &File) -> Result<()> {
    let strategy = file.strategy;
    match &file.source {
        Source::Symlink(_) | Source::Directory if strategy != Strategy::Replace => {
            bail!("strategy {strategy:?} needs content, not a symlink or a directory")
        }
        Source::Url(_) if strategy != Strategy::Replace => {
            bail!("strategy {strategy:?} needs content, not a url")
        }
        Source::Symlink(target) => {
            ensure!(file.mode.is_none(), "a symlink has no mode");
            if !(1..4096).contains(&target.len()) || target.contains('\0') {
                bail!("symlink: the target is no path");
            }
        }
        Source::Absent => {
            let is_bare = file.mode.is_none() && file.owner.is_none() && file.group.is_none();
            ensure!(
                is_bare && strategy == Strategy::Replace,
                "an absent file has no strategy, mode, owner or group"
            );
        }
        Source::Content(_) | Source::Value(_) | Source::Url(_) | Source::Directory => {}
    }
    Ok(())
}

/// A string is octal. A number is the mode's value, as in Kubernetes, where YAML's `0644` is 420.
fn parse_mode(mode: &Value) -> Result<u32> {
    let (number, largest) = match mode {
        Value::String(text) if !text.starts_with('+') => {
            let digits = text.strip_prefix("0o").unwrap_or(text);
            (u32::from_str_radix(digits, 8).ok(), 0o7777)
        }
        number => (u32::deserialize(number).ok(), 0o777),
    };
    number.filter(|mode| *mode <= largest).with_context(|| {
        format!("mode: {mode} is no file mode; write it in octal and in quotes, as \"0644\"")
    })
}

fn parse_account(field: &str, account: Value) -> Result<String> {
    let is_id = |id: u64| id < u32::MAX.into();
    match account {
        Value::String(name) if !name.is_empty() && !name.contains([':', '\n']) => Ok(name),
        Value::Number(id) if id.as_u64().is_some_and(is_id) => Ok(id.to_string()),
        other => bail!("{field}: {other} is neither a name nor an id"),
    }
}
