//! The values that `diff` works with: the cluster's where it may read them, and otherwise words
//! that say what would stand there.

use super::soon;
use crate::kube::{Client, Kind, ValueObjects};
use crate::unit::early::Kind as Early;
use crate::unit::{Available, File, Labels, Source, Spec, Strategy, ValueKind, ValueRef, digest};
use anyhow::Result;
use std::collections::{BTreeMap, BTreeSet};

pub struct StandIns<'a> {
    client: &'a Client,
    objects: ValueObjects,
    /// The objects that this user may not read.
    denied: BTreeSet<ValueRef>,
    /// The values that the cluster lacks.
    missing: BTreeSet<ValueRef>,
}

impl<'a> StandIns<'a> {
    /// `objects` stand in the place of the cluster's.
    pub fn new(client: &'a Client, objects: ValueObjects) -> Self {
        Self {
            client,
            objects,
            denied: BTreeSet::new(),
            missing: BTreeSet::new(),
        }
    }

    /// Adds all that `spec` needs on a node with this name and these labels.
    pub fn add(
        &mut self,
        spec: &Spec,
        (name, labels): (&str, &Labels),
        values: &mut Available,
        addresses: &mut BTreeMap<String, String>,
    ) -> Result<()> {
        for key in spec.node_refs(name, labels) {
            let object = key.with_key("");
            if !self.denied.contains(&object) {
                match self.client.values([key.clone()], &mut self.objects, soon()) {
                    Err(error) if error.kind == Kind::Forbidden => {
                        self.denied.insert(object.clone());
                    }
                    found => values.extend(found?),
                }
            }
            // Its mounts would be named in the forecast.
            if key.kind == ValueKind::Secret
                && ![ValueRef::HASH, ValueRef::UID].contains(&key.key.as_str())
                && readers(&key, spec).any(|it| Early::of(&it.path) == Some(Early::Fstab))
                && let Some(value) = values.get_mut(&key.id())
            {
                *value = format!("# {}\n", digest(&[value])).as_str().into();
            }
            // A Secret that is missing may be about to be made, with the Unit.
            let is_of_a_file = spec.value_refs().any(|it| it.with_key("") == object);
            if !values.contains_key(&key.id()) && (is_of_a_file || self.denied.contains(&object)) {
                values.insert(key.id(), words_for(&key, spec).as_str().into());
                if !self.denied.contains(&object) && key.check(&BTreeMap::new()).is_ok() {
                    self.missing.insert(key);
                }
            }
        }
        let Some(vars) = &spec.vars else {
            return Ok(());
        };
        for place in vars.places() {
            addresses.insert(place.clone(), format!("<address-of-{place}>"));
        }
        for secret in vars.secrets_of(name, labels) {
            // It is never shown, and as a number it fits anywhere in a merge.
            let digits = crc32fast::hash(secret.id().as_bytes());
            values.insert(secret.id(), digits.to_string().as_str().into());
        }
        Ok(())
    }

    /// The objects of `spec` that this user may not read, in words.
    pub fn unread_of(&self, spec: &Spec) -> BTreeSet<String> {
        let objects = spec.fleet_refs().map(|it| it.with_key(""));
        let words = |ValueRef { kind, name, .. }| {
            format!("{kind:?} {name} was not read; that takes the role bootunit-value-viewer")
        };
        objects
            .filter(|it| self.denied.contains(it))
            .map(words)
            .collect()
    }

    /// What the forecast for `spec` had to do without.
    pub fn unknown_of(&self, spec: &Spec) -> BTreeSet<String> {
        let mut unknown = BTreeSet::new();
        for file in spec
            .files
            .iter()
            .filter(|it| it.strategy != Strategy::Replace)
        {
            let path = file.path.display();
            unknown.insert(format!(
                "only a node knows the rest of {path}, which may have our part already"
            ));
        }
        if spec
            .files
            .iter()
            .any(|it| it.is_secret() && Early::of(&it.path) == Some(Early::Fstab))
        {
            unknown.insert("the mounts in a Secret are left out".to_owned());
        }
        if let Some(vars) = &spec.vars {
            let addresses = vars
                .places()
                .map(|it| format!("only a node knows its address of {it}"));
            let secrets = vars
                .secrets()
                .map(|(_, it)| format!("only a node can read {it}"));
            unknown.extend(addresses.chain(secrets));
        }
        unknown.extend(self.unread_of(spec));
        for object in spec.fleet_refs().map(|it| it.with_key("")) {
            let missing = self.missing.iter().filter(|it| it.with_key("") == object);
            unknown.extend(
                missing
                    .take(3)
                    .map(|it| format!("{it} is missing, and the Unit fails without it")),
            );
        }
        unknown
    }
}

fn readers<'a>(key: &'a ValueRef, spec: &'a Spec) -> impl Iterator<Item = &'a File> {
    let object = key.with_key("");
    let may_be_it = move |its: &ValueRef| {
        its.with_key("") == object && (its.key == key.key || its.has_variables())
    };
    let files = spec.files.iter();
    files.filter(move |it| matches!(&it.source, Source::Value(its) if may_be_it(its)))
}

/// They have to be valid in a file that is merged or read from this value.
fn words_for(key: &ValueRef, spec: &Spec) -> String {
    let file = readers(key, spec).next();
    match file.map(|it| it.strategy) {
        _ if file.is_some_and(|it| Early::of(&it.path).is_some()) => format!("# <{key}>\n"),
        Some(Strategy::MergeToml) => format!("\"<{key}>\" = \"?\"\n"),
        Some(Strategy::MergeJson | Strategy::MergeYaml) => format!("{{\"<{key}>\": \"?\"}}\n"),
        _ => format!("<{key}>\n"),
    }
}
