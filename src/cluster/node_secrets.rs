//! Reads the Secrets that are for this node alone. A right to one name allows no list, so they are
//! read anew at each review and not watched.

use crate::deadline::Deadline;
use crate::kube::{Client, Kind, Result, paths, values_in};
use crate::unit::{Bytes, NodeSecret};
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};

const NO_CERTIFICATE: &str = "that takes kubelet's certificate, which this node doesn't have yet";
const NO_RIGHT: &str = "no Role lets this node get it";

#[derive(Default)]
pub struct NodeSecrets {
    /// For each that was asked for, its entry in a snapshot unless it is missing.
    known: BTreeMap<NodeSecret, Option<(String, Bytes)>>,
    is_stale: bool,
}

impl NodeSecrets {
    /// Has the next [`Self::complete`] read all again.
    pub fn review(&mut self) {
        self.is_stale = true;
    }

    pub fn complete(
        &mut self,
        wanted: BTreeSet<NodeSecret>,
        client: Option<Client>,
        deadline: Deadline,
    ) -> Result<()> {
        let is_stale = std::mem::take(&mut self.is_stale);
        self.known.retain(|it, _| wanted.contains(it) && !is_stale);
        let mut objects = BTreeMap::new();
        for secret in wanted {
            if self.known.contains_key(&secret) || secret.check().is_err() {
                continue;
            }
            let path = paths::secret(&secret.namespace, &secret.name);
            if !objects.contains_key(&path) {
                let found = match client.as_ref().map(|it| it.find::<Value>(&path, deadline)) {
                    None => Err(NO_CERTIFICATE),
                    Some(Err(error)) if error.kind == Kind::Unauthorized => Err(NO_CERTIFICATE),
                    Some(Err(error)) if error.kind == Kind::Forbidden => Err(NO_RIGHT),
                    Some(found) => Ok(found?),
                };
                objects.insert(path.clone(), found);
            }
            let entry = match objects.get(&path) {
                Some(Ok(Some(object))) => {
                    let value = values_in(object, &secret.as_ref()).pop();
                    value.map(|(_, value)| (secret.id(), value))
                }
                Some(Err(why)) => Some((secret.denial_id(), (*why).into())),
                _ => None,
            };
            self.known.insert(secret, entry);
        }
        Ok(())
    }

    pub fn entries(&self) -> impl Iterator<Item = (String, Bytes)> {
        self.known.values().flatten().cloned()
    }
}
