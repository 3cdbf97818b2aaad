//! A Unit as its source gave it, and as a revision that can be applied.

use super::{Bytes, Labels, Scope, Selector, Spec, check_object_name, digest};
use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use serde_json::{Value, value::RawValue};
use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

/// JSON text with sorted keys, so that equal specs are equal text.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(transparent)]
pub struct RawSpec(Arc<Text>);

#[derive(Debug, Serialize, Deserialize)]
#[serde(transparent)]
struct Text {
    json: Box<RawValue>,
    /// Kept, so that a pass parses only the Units that were edited since the last.
    #[serde(skip)]
    parsed: OnceLock<Arc<Spec>>,
}

impl PartialEq for RawSpec {
    fn eq(&self, other: &Self) -> bool {
        self.json() == other.json()
    }
}

impl RawSpec {
    fn of(spec: &Value) -> Result<Self> {
        let json = serde_json::value::to_raw_value(spec)?;
        let parsed = OnceLock::new();
        Ok(Self(Arc::new(Text { json, parsed })))
    }

    /// Without `paused`, which is no part of a revision.
    fn unpaused(&self) -> Result<Self> {
        if self.field::<Value>("paused").is_none() {
            return Ok(self.clone());
        }
        let mut fields: serde_json::Map<_, _> = serde_json::from_str(self.json())?;
        fields.shift_remove("paused");
        Self::of(&fields.into())
    }

    pub fn json(&self) -> &str {
        self.0.json.get()
    }

    pub fn parse(&self) -> Result<Arc<Spec>> {
        if let Some(spec) = self.0.parsed.get() {
            return Ok(spec.clone());
        }
        let spec = Spec::parse(self.json())?;
        Ok(self.0.parsed.get_or_init(|| spec.into()).clone())
    }

    /// One field by itself, which may be sound in a spec that isn't.
    fn field<T: serde::de::DeserializeOwned>(&self, name: &str) -> Option<T> {
        if !self.json().contains(name) {
            return None;
        }
        let fields: BTreeMap<String, &RawValue> = serde_json::from_str(self.json()).ok()?;
        serde_json::from_str(fields.get(name)?.get()).ok()
    }
}

/// A Unit whose spec isn't validated yet, so that a bad one fails alone. It leaves out the
/// status and the `resourceVersion`: two are equal unless the Unit was edited.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    pub name: String,
    pub uid: String,
    pub generation: i64,
    /// RFC 3339 in UTC, which sorts by time. Empty where a local file gives none.
    pub created: String,
    pub spec: RawSpec,
}

impl Manifest {
    /// Takes a Unit object, from the API server or from a file.
    pub fn from_object(mut object: Value) -> Result<Self> {
        let mut spec = match object.get_mut("spec") {
            None | Some(Value::Null) => Value::Object(Default::default()),
            Some(spec) => spec.take(),
        };
        spec.sort_all_objects();
        let metadata = &object["metadata"];
        let text = |key: &str| metadata[key].as_str().unwrap_or_default().to_owned();
        let name = metadata["name"].as_str();
        let name = name.context("metadata.name: is missing, or is no string")?;
        check_object_name(name).context("metadata.name")?;
        Ok(Self {
            name: name.to_owned(),
            uid: text("uid"),
            generation: metadata["generation"].as_i64().unwrap_or_default(),
            created: text("creationTimestamp"),
            spec: RawSpec::of(&spec)?,
        })
    }

    /// Whether this Unit is meant for an agent of `scope` on a node with `labels`. A selector
    /// that can't be read selects, so that the mistake is reported and removes nothing.
    pub fn selects(&self, scope: Scope, labels: &Labels) -> bool {
        let selector: Option<Selector> = self.spec.field("nodeLabelSelector");
        let written: Option<Value> = self.spec.field::<Option<Value>>("scope").flatten();
        let meant = written.map_or(Some(Scope::System), |v| serde_json::from_value(v).ok());
        meant.is_none_or(|meant| meant == scope)
            && selector.is_none_or(|s| s.validate().is_err() || s.matches(labels))
    }

    /// `spec.required`, which counts in an invalid spec too.
    pub fn required(&self) -> bool {
        self.spec.field("required").unwrap_or_default()
    }

    /// Validates the spec and looks up the values that it refers to.
    pub fn resolve(&self, available: &BTreeMap<String, Bytes>) -> Result<(Revision, Arc<Spec>)> {
        let spec = self.spec.parse()?;
        let mut values = BTreeMap::new();
        for wanted in spec.value_refs() {
            let value = available.get(&wanted.id()).cloned();
            let value = value.with_context(|| format!("{wanted} is missing"))?;
            values.insert(wanted.id(), value);
        }
        let unpaused = self.spec.unpaused()?;
        let mut parts = vec![unpaused.json().as_bytes()];
        parts.extend(values.values().map(|value| &**value));
        let revision = Revision {
            id: format!("{:.16}", digest(&parts)),
            spec: unpaused,
            values,
        };
        Ok((revision, spec))
    }
}

/// A valid spec with the values that it refers to: all that is needed to apply it again.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Revision {
    /// A hash of the other two.
    pub id: String,
    pub spec: RawSpec,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub values: BTreeMap<String, Bytes>,
}
