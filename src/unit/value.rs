//! References to the keys of Secrets and ConfigMaps.

use super::{NAMESPACE, check_object_name};
use serde::Deserialize;
use std::fmt;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a name and a key")]
pub struct KeyRef {
    name: String,
    key: String,
}

impl KeyRef {
    pub fn of(self, kind: ValueKind) -> ValueRef {
        let Self { name, key } = self;
        ValueRef { kind, name, key }
    }
}

/// A key of a Secret or a ConfigMap in `bootunit-system`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ValueRef {
    pub kind: ValueKind,
    pub name: String,
    pub key: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ValueKind {
    Secret,
    ConfigMap,
}

impl ValueRef {
    /// In place of a key, these ask for a hash of the object's data, for all its keys, and for its uid.
    pub const HASH: &str = "#";
    pub const ALL: &str = "*";
    pub const UID: &str = "@";

    /// The Secret that a revision's files with the value of a node's own Secret seem to come from.
    pub const EXPANDED: &str = "vars.bootunit.dev";

    pub fn with_key(&self, key: &str) -> Self {
        Self {
            key: key.to_owned(),
            ..self.clone()
        }
    }

    pub fn has_variables(&self) -> bool {
        self.key.contains('$')
    }

    /// What the value is filed under, in a [`super::Snapshot`] and on disk.
    pub fn id(&self) -> String {
        format!("{:?}/{}/{}", self.kind, self.name, self.key)
    }

    /// The one value with this id.
    pub fn of_id(id: &str) -> Option<Self> {
        let (kind, rest) = id.split_once('/')?;
        let (name, key) = rest.split_once('/')?;
        let kind = match kind {
            "Secret" => ValueKind::Secret,
            "ConfigMap" => ValueKind::ConfigMap,
            _ => return None,
        };
        check_object_name(name).ok()?;
        let found = Self {
            kind,
            name: name.to_owned(),
            key: key.to_owned(),
        };
        (key != Self::ALL).then_some(found)
    }
}

impl fmt::Display for ValueRef {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { kind, name, key } = self;
        if name == Self::EXPANDED {
            return f.write_str("its content");
        }
        write!(f, "key {key} of {kind:?} {NAMESPACE}/{name}")
    }
}
