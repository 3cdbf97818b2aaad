//! The requests that taking turns makes. The simulation has a model of them.

use super::lease::{Lease, NODE};
use crate::cluster::conditions::set;
use crate::cluster::objects;
use crate::cluster::round::Round;
use crate::kube::{Kind, Metadata, Node, Result, ValueObjects, label_value, paths};
use crate::unit::{Available, Manifest, Rollout, ValueRef};
use serde::Deserialize;
use serde_json::{json, value::RawValue};

/// A Unit as the server has it now, since a watch may lag.
pub struct Fresh {
    pub unit: Manifest,
    pub version: String,
    /// All that its revision, its failures and this node's own revision are made from.
    pub values: Available,
    /// The ids of the last of those.
    pub own_keys: Vec<String>,
    /// For this node.
    pub is_paused: bool,
    /// Whether the last count has found this generation good anywhere.
    pub is_good_somewhere: bool,
}

pub trait Server {
    fn unit(&self, name: &str) -> Result<Option<Fresh>>;
    /// Returns `false`, and writes nothing, if the Unit has changed since it was read.
    fn record(&self, unit: &Fresh, rollout: &Rollout) -> Result<bool>;
    fn node_uid(&self, name: &str) -> Result<Option<String>>;
    fn leases_of(&self, node: &str) -> Result<Vec<Lease>>;
    fn lease(&self, name: &str) -> Result<Option<Lease>>;
    /// Returns `None` if there is one of that name with another version.
    fn put(&self, lease: &Lease) -> Result<Option<Lease>>;
    /// Leaves one alone that has another version.
    fn delete(&self, lease: &Lease) -> Result<()>;
}

impl Server for Round<'_> {
    fn unit(&self, name: &str) -> Result<Option<Fresh>> {
        let Some(text) = self.find::<Box<RawValue>>(paths::UNITS, name)? else {
            return Ok(None);
        };
        let (unit, remote) = objects::unit(text.get())?;
        let spec = unit.spec.parse().unwrap_or_default();
        let labels = self.contact.node_labels();
        let labels = labels.unwrap_or(&self.identity.fallback_labels);
        let own = Vec::from_iter(spec.own_refs(&self.identity.name, labels));
        let own_keys = own.iter().map(ValueRef::id).collect();
        let wanted = spec.fleet_refs().chain(unit.refs_of_failures()).chain(own);
        let objects = &mut ValueObjects::new();
        let values = self.client.values(wanted, objects, self.deadline)?;
        let count = remote.published.as_ref().map(|it| &it.count);
        Ok(Some(Fresh {
            is_good_somewhere: count
                .is_some_and(|it| it.generation == unit.generation && it.good > 0),
            is_paused: spec.is_paused_for(labels),
            version: remote.version,
            unit,
            values,
            own_keys,
        }))
    }

    fn record(&self, fresh: &Fresh, rollout: &Rollout) -> Result<bool> {
        let patch = vec![set("rollout", json!(rollout))];
        self.write_status(&fresh.unit.name, &fresh.version, patch)
    }

    fn node_uid(&self, name: &str) -> Result<Option<String>> {
        let node = self.find::<Node>(paths::NODES, name)?;
        Ok(node.map(|node| node.metadata.uid))
    }

    fn leases_of(&self, node: &str) -> Result<Vec<Lease>> {
        let selector = format!("{NODE}={}", label_value(node));
        let path = paths::with_query(paths::LEASES, &[("labelSelector", &selector)]);
        match self.client.list(&path, self.deadline) {
            // A node that has no use for turns need not be able to take them.
            Err(error)
                if matches!(error.kind, Kind::Forbidden | Kind::NoResource)
                    && self.outcome.turns.is_empty() =>
            {
                Ok(Vec::new())
            }
            other => Ok(other?.items),
        }
    }

    fn lease(&self, name: &str) -> Result<Option<Lease>> {
        self.find(paths::LEASES, name)
    }

    fn put(&self, lease: &Lease) -> Result<Option<Lease>> {
        let object = lease.object();
        let written = if lease.version.is_some() {
            let path = paths::object(paths::LEASES, &lease.name);
            self.client.replace(&path, &object, self.deadline)
        } else {
            self.client.create(paths::LEASES, &object, self.deadline)
        };
        match written {
            Err(error) if matches!(error.kind, Kind::Conflict | Kind::NotFound) => Ok(None),
            other => Ok(Lease::deserialize(other?).ok()),
        }
    }

    fn delete(&self, lease: &Lease) -> Result<()> {
        let object = Metadata {
            name: lease.name.clone(),
            resource_version: lease.version.clone().unwrap_or_default(),
            ..Metadata::default()
        };
        match self.delete_unchanged(paths::LEASES, &object) {
            Err(error) if error.kind != Kind::Conflict => Err(error),
            _ => Ok(()),
        }
    }
}
