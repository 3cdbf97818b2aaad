//! A variable whose value is in a Secret that only one node may read.

use super::placeholders::{Values, expand, mentions};
use super::{Bytes, NAMESPACE, ValueKind, ValueRef, check_object_name};
use anyhow::{Context, Result, bail};
use serde::Deserialize;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::fmt;

/// Its name and its key may have variables in them.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a name and a key")]
pub struct NodeSecret {
    #[serde(default = "default_namespace")]
    pub namespace: String,
    pub name: String,
    pub key: String,
}

fn default_namespace() -> String {
    NAMESPACE.to_owned()
}

impl NodeSecret {
    pub fn expanded(&self, values: &Values) -> Self {
        Self {
            namespace: self.namespace.clone(),
            name: expand(&self.name, values),
            key: expand(&self.key, values),
        }
    }

    pub fn variables(&self) -> impl Iterator<Item = &str> {
        mentions(&self.name).chain(mentions(&self.key))
    }

    /// The same key of a Secret of that name in `bootunit-system`.
    pub fn as_ref(&self) -> ValueRef {
        ValueRef {
            kind: ValueKind::Secret,
            name: self.name.clone(),
            key: self.key.clone(),
        }
    }

    /// Refuses one that no object can have. It has to be expanded.
    pub fn check(&self) -> Result<()> {
        check_object_name(&self.namespace).context("namespace")?;
        self.as_ref().check(&Values::new())
    }

    /// What its value is filed under, in a [`super::Snapshot`].
    pub fn id(&self) -> String {
        format!("NodeSecret/{}/{}/{}", self.namespace, self.name, self.key)
    }

    /// The same for why the node can't read it.
    pub fn denial_id(&self) -> String {
        format!("Denied{}", self.id())
    }

    /// `None` only if it is known to be missing, since a `default` stands in for nothing else.
    pub fn value(&self, available: &BTreeMap<String, Bytes>) -> Result<Option<String>> {
        self.check()?;
        if let Some(why) = available.get(&self.denial_id()) {
            bail!("{self} can't be read: {}", String::from_utf8_lossy(why));
        }
        let text = available.get(&self.id()).map(|it| str::from_utf8(it).ok());
        let text = text.map(|it| it.with_context(|| format!("{self} is no text")));
        Ok(text.transpose()?.map(str::to_owned))
    }
}

impl fmt::Display for NodeSecret {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(
            f,
            "key {} of Secret {}/{}",
            self.key, self.namespace, self.name
        )
    }
}

/// Moves the content of the files at `paths` out of an expanded spec, and has them refer to it as to
/// any Secret's. So all that holds for a Secret holds for them. Returns the contents by their ids.
pub fn set_apart(spec: &mut Value, paths: &[String]) -> BTreeMap<String, Bytes> {
    let mut values = BTreeMap::new();
    let mut configs = Vec::new();
    if let Some(config) = spec
        .pointer_mut("/unit/config")
        .and_then(Value::as_object_mut)
    {
        for path in paths {
            configs.extend(
                config
                    .shift_remove(path)
                    .map(|it| json!({"path": path, "content": it})),
            );
        }
    }
    let mut files = spec["files"]
        .as_array_mut()
        .map(std::mem::take)
        .unwrap_or_default();
    files.extend(configs);
    for (index, file) in files.iter_mut().enumerate() {
        if paths.iter().any(|path| file["path"] == *path)
            && let Some(Value::String(content)) = file
                .as_object_mut()
                .and_then(|it| it.shift_remove("content"))
        {
            let place = ValueRef {
                kind: ValueKind::Secret,
                name: ValueRef::EXPANDED.to_owned(),
                key: format!("file-{index}"),
            };
            file["secretKeyRef"] = json!({"name": place.name, "key": place.key});
            values.insert(place.id(), content.into_bytes().into());
        }
    }
    spec["files"] = files.into();
    values
}
