//! A Unit as its source gave it, and as a revision that can be applied.

use super::expansion::expand_spec;
use super::node_secret;
use super::pool::{self, Text};
use super::rollout::{Rollout, Stage, is_default};
use super::{
    Bytes, Labels, MAX_FILES, NAMESPACE, NodeFacts, RevisionId, Scope, Selector, Spec, ValueRef,
    check_object_name, digest,
};
use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize, de::IgnoredAny};
use serde_json::{Value, value::RawValue};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

/// The annotation to which `bootunit retry` gives a new value.
pub const RETRY: &str = "bootunit.dev/retry";

/// JSON text with sorted keys, so that equal specs are equal text.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(transparent)]
pub struct RawSpec(Text);

impl PartialEq for RawSpec {
    fn eq(&self, other: &Self) -> bool {
        self.json() == other.json()
    }
}

impl RawSpec {
    fn of(spec: &Value) -> Result<Self> {
        let json = serde_json::value::to_raw_value(spec)?;
        Ok(Self(Text::new(json)))
    }

    /// Without `paused` and `rollout.only`, which are no part of a revision.
    pub(super) fn unpaused(&self) -> Result<Self> {
        let is_staged =
            |rollout: Value| rollout.get("only").is_some() || rollout == serde_json::json!({});
        if self.field::<Value>("paused").is_none() && !self.field("rollout").is_some_and(is_staged)
        {
            return Ok(self.clone());
        }
        let mut fields: serde_json::Map<_, _> = serde_json::from_str(self.json())?;
        fields.shift_remove("paused");
        if let Some(Value::Object(rollout)) = fields.get_mut("rollout") {
            rollout.shift_remove("only");
            if rollout.is_empty() {
                fields.shift_remove("rollout");
            }
        }
        Self::of(&fields.into())
    }

    /// The fields in which the two differ. A `null` counts as absent, since the server drops it.
    pub fn differing_fields(&self, other: &Self) -> Vec<String> {
        fn drop_nulls(value: &mut Value) {
            match value {
                Value::Object(fields) => {
                    fields.retain(|_, it| !it.is_null());
                    fields.values_mut().for_each(drop_nulls);
                }
                Value::Array(items) => items.iter_mut().for_each(drop_nulls),
                _ => {}
            }
        }
        if self == other {
            return Vec::new();
        }
        let [ours, theirs] = [self, other].map(|spec| {
            let mut spec = serde_json::from_str(spec.json()).unwrap_or_default();
            drop_nulls(&mut spec);
            spec
        });
        let names = [&ours, &theirs].into_iter().filter_map(Value::as_object);
        let names = BTreeSet::from_iter(names.flat_map(|it| it.keys()));
        let differing = names.into_iter().filter(|it| ours[it] != theirs[it]);
        differing.cloned().collect()
    }

    pub fn json(&self) -> &str {
        self.0.json().get()
    }

    /// It is worked out only once, however many passes and counts ask for it.
    pub(super) fn short_hash(&self) -> String {
        format!("{:.16}", self.0.hash())
    }

    /// Whether it is that of [`Manifest::nothing`], which no Unit can have.
    pub fn is_nothing(&self) -> bool {
        self.json() == "null"
    }

    pub fn parse(&self) -> Result<Arc<Spec>> {
        if let Some(spec) = self.0.spec().get() {
            return Ok(spec.clone());
        }
        let spec = if self.is_nothing() {
            Spec::default()
        } else {
            Spec::parse(self.json())?
        };
        Ok(self.0.spec().get_or_init(|| spec.into()).clone())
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
/// `resourceVersion`, and all of the status that a pass has no use for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    pub name: String,
    pub uid: String,
    pub generation: i64,
    /// RFC 3339 in UTC, which sorts by time. Empty where a local file gives none.
    pub created: String,
    pub spec: RawSpec,
    /// `status.lastGoodSpec`, unless that is the same as `spec`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_good: Option<RawSpec>,
    /// The value of the annotation [`RETRY`]. It is no part of a revision.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retry: Option<String>,
    /// `status.rollout`, unless the CRD is too old to have it. A pass gets only the `stage`.
    #[serde(skip)]
    pub rollout: Option<Arc<Rollout>>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub stage: Stage,
    /// As in [`Rollout`].
    #[serde(default, skip_serializing_if = "is_default")]
    pub removal_passed: bool,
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
            last_good: None,
            retry: metadata["annotations"][RETRY].as_str().map(str::to_owned),
            rollout: Rollout::deserialize(&object["status"]["rollout"])
                .ok()
                .map(Arc::new),
            stage: Stage::default(),
            removal_passed: false,
        })
    }

    pub fn with_last_good(self, spec: Option<&Value>) -> Self {
        let last_good = spec.cloned().and_then(|mut spec| {
            spec.sort_all_objects();
            RawSpec::of(&spec).ok().filter(|it| *it != self.spec)
        });
        Self { last_good, ..self }
    }

    /// The Unit as it was when it was last good on all its nodes, if it has been edited since.
    pub fn as_last_good(&self) -> Option<Self> {
        Some(Self {
            spec: self.last_good.clone()?,
            last_good: None,
            ..self.clone()
        })
    }

    /// The Unit as a node takes it that no pause and no halt holds back.
    pub fn released(&self) -> Self {
        Self {
            spec: self.spec.unpaused().unwrap_or_else(|_| self.spec.clone()),
            last_good: None,
            ..self.clone()
        }
    }

    /// Those of the Unit and its last good version that have `word` in them, found without parsing.
    pub fn versions_with(&self, word: &str) -> impl Iterator<Item = Self> {
        let has_it = |unit: &Self| unit.spec.json().contains(word);
        let own = has_it(self).then(|| self.clone());
        own.into_iter().chain(self.as_last_good().filter(has_it))
    }

    /// Whether `status.lastGoodSpec` leaves room in the object for a later, larger spec.
    pub fn has_room_for_a_copy(&self) -> bool {
        self.spec.json().len() <= 256 << 10
    }

    /// Whether this Unit is meant for an agent of `scope` on a node with `labels`. A selector
    /// that can't be read selects, so that the mistake is reported and removes nothing.
    pub fn selects(&self, scope: Scope, labels: &Labels) -> bool {
        // A node parses no spec only to find that it is for others.
        if let Some(spec) = self.spec.0.spec().get() {
            return spec.scope == scope && spec.selector.matches(labels);
        }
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

    /// Says so if a cluster with the usual limits would refuse it. A local Unit may be larger.
    pub fn size_warning(&self) -> Option<String> {
        // etcd takes 1.5 MiB, and `kubectl apply` keeps a copy in 256 KiB of annotations.
        const OBJECT: usize = (3 << 19) - 1024;
        const ANNOTATION: usize = (256 << 10) - 256;
        let json = self.spec.json();
        // The server spells each of these in six bytes.
        let escaped = json.bytes().filter(|it| matches!(it, b'<' | b'>' | b'&'));
        let size = json.len() + 5 * escaped.count() + self.name.len();
        let kib = size >> 10;
        let files = self
            .spec
            .field::<Vec<IgnoredAny>>("files")
            .map(|it| it.len());
        let unit = self.spec.field::<Value>("unit");
        let configs = unit.and_then(|it| Some(it["config"].as_object()?.len()));
        if size > OBJECT {
            Some(format!(
                "at {kib} KiB it is too big for the API server, which takes 1.5 MiB; give the large files by `url`"
            ))
        } else if files.max(configs) > Some(MAX_FILES) {
            Some(format!(
                "it is too big for the API server, which takes {MAX_FILES} files in a Unit"
            ))
        } else if !self.has_room_for_a_copy() {
            Some(format!(
                "at {kib} KiB it is too big for `status.lastGoodSpec`, and for `kubectl apply` without --server-side"
            ))
        } else {
            (size > ANNOTATION).then(|| {
                format!("at {kib} KiB it is too big for `kubectl apply`; add --server-side")
            })
        }
    }

    /// Validates the spec, fills in `node`'s variables, and looks up the values that it refers to.
    pub fn resolve(&self, available: &Available, node: NodeFacts) -> Result<Revision> {
        let template = self.spec.parse()?;
        let mut spec = self.spec.unpaused()?;
        let mut fleet = None;
        let mut contents = Available::new();
        if let Some(vars) = &template.vars {
            fleet = Some(self.fleet_revision(available)?);
            let mut expanded = serde_json::from_str(spec.json())?;
            let secret = expand_spec(&mut expanded, &vars.values(node, available)?, vars)?;
            if !secret.is_empty() {
                contents = node_secret::set_apart(&mut expanded, &secret);
                // The bare values too, by which they are blanked in a service's output.
                let ids = vars.secrets_of(node.name, node.labels).map(|it| it.id());
                contents
                    .extend(ids.filter_map(|id| Some((id.clone(), available.get(&id)?.clone()))));
            }
            spec = RawSpec::of(&expanded)?;
        }
        let parsed = spec.parse().context("with this node's variables")?;
        let wanted = parsed
            .value_refs()
            .filter(|it| !contents.contains_key(&it.id()));
        let mut values = look_up(wanted.cloned(), available)?;
        values.append(&mut contents);
        let id = RevisionId(hash(&spec, &values, fleet.iter().map(String::as_bytes)));
        Ok(Revision { id, spec, values })
    }

    /// What it has for a node that it doesn't select. Each edit gives that another name.
    pub fn nothing(&self) -> Result<Revision> {
        let values = Available::new();
        Ok(Revision {
            id: RevisionId(hash(&self.spec.unpaused()?, &values, [&b"nothing"[..]])),
            spec: RawSpec::of(&Value::Null)?,
            values,
        })
    }

    /// The revision that all nodes share. Without `vars`, it is each node's own too.
    pub fn fleet_revision(&self, available: &Available) -> Result<String> {
        let spec = self.spec.parse()?;
        let mut objects = Vec::new();
        for (key, is_optional) in spec.shared_refs() {
            let found = available.get(&key.with_key(ValueRef::HASH).id());
            let ValueRef { kind, name, .. } = key;
            ensure!(
                found.is_some() || is_optional,
                "{kind:?} {NAMESPACE}/{name} is missing"
            );
            objects.push(found.map_or(&[][..], |hash| hash));
        }
        let fixed = spec.value_refs().filter(|key| !key.has_variables());
        let values = look_up(fixed.cloned(), available)?;
        Ok(hash(&self.spec.unpaused()?, &values, objects))
    }
}

/// Values, by [`ValueRef::id`].
pub type Available = BTreeMap<String, Bytes>;

fn look_up(wanted: impl Iterator<Item = ValueRef>, available: &Available) -> Result<Available> {
    let find = |key: ValueRef| {
        let value = available.get(&key.id()).cloned();
        Ok((
            key.id(),
            value.with_context(|| format!("{key} is missing"))?,
        ))
    };
    wanted.map(find).collect()
}

fn hash<'a>(
    spec: &'a RawSpec,
    values: &'a Available,
    more: impl IntoIterator<Item = &'a [u8]>,
) -> String {
    let mut parts = vec![spec.json().as_bytes()];
    parts.extend(values.values().map(|value| &**value).chain(more));
    match parts[..] {
        [_] => spec.short_hash(),
        _ => format!("{:.16}", digest(&parts)),
    }
}

/// A valid spec, with no variable left, and with the values that it refers to: all that is needed to apply it again.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Revision {
    /// A hash of the other two and, for a Unit with `vars`, of its revision for the fleet.
    pub id: RevisionId,
    pub spec: RawSpec,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[serde(with = "pool::values")]
    pub values: BTreeMap<String, Bytes>,
}
