//! The values that `diff` works with: the cluster's where it may read them, and otherwise words
//! that say what would stand there.

use super::soon;
use crate::kube::{Client, Kind, ValueObjects};
use crate::unit::{Available, Labels, Source, Spec, Strategy, ValueRef};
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
    pub fn new(client: &'a Client) -> Self {
        Self {
            client,
            objects: ValueObjects::new(),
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
            addresses.insert(place.clone(), format!("<address of {place}>"));
        }
        for secret in vars.secrets_of(name, labels) {
            // It is never shown, and as a number it fits anywhere in a merge.
            let digits = secret.id().bytes().fold(0_u32, |sum, it| {
                sum.wrapping_mul(31).wrapping_add(it.into())
            });
            values.insert(secret.id(), digits.to_string().as_str().into());
        }
        Ok(())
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
        if let Some(vars) = &spec.vars {
            let addresses = vars
                .places()
                .map(|it| format!("only a node knows its address of {it}"));
            let secrets = vars
                .secrets()
                .map(|(_, it)| format!("only a node can read {it}"));
            unknown.extend(addresses.chain(secrets));
        }
        for object in spec.fleet_refs().map(|it| it.with_key("")) {
            if self.denied.contains(&object) {
                let ValueRef { kind, name, .. } = &object;
                unknown.insert(format!(
                    "{kind:?} {name} was not read; that takes the role bootunit-value-viewer"
                ));
            }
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

/// They have to be valid in a file that is merged from this value.
fn words_for(key: &ValueRef, spec: &Spec) -> String {
    let mut files = spec.files.iter();
    let file = files.find(
        |it| matches!(&it.source, Source::Value(its) if its.with_key("") == key.with_key("")),
    );
    match file.map(|it| it.strategy) {
        Some(Strategy::MergeToml) => format!("\"<{key}>\" = \"?\"\n"),
        Some(Strategy::MergeJson | Strategy::MergeYaml) => format!("{{\"<{key}>\": \"?\"}}\n"),
        _ => format!("<{key}>\n"),
    }
}
