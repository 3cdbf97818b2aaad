//! The names by which the cluster knows a Unit's revisions and values.
//!
//! Each is keyed with the uids of its Secrets, so that it can't confirm a guess at their values.

use super::manifest::{Available, Manifest};
use super::rollout::{Edit, Rollout, Stage};
use super::{ValueKind, ValueRef, digest};
use anyhow::Result;

/// Names what a turn is taken for: one revision, deselection or deletion of one Unit.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Ticket(String);

impl Ticket {
    pub fn of_deletion(uid: &str) -> Self {
        Self(short(&[uid.as_bytes()]))
    }
}

impl Manifest {
    /// The revision by which reports and conditions name it on every node.
    pub fn published_revision(&self, available: &Available) -> Result<String> {
        let revision = self.fleet_revision(available)?;
        let spec = self.spec.parse()?;
        let keys = spec.fleet_refs().filter(|it| it.key == ValueRef::UID);
        let keys = Vec::from_iter(keys.map(|it| value(&it, available)));
        if keys.is_empty() {
            return Ok(revision);
        }
        Ok(short(&[&[revision.as_bytes()], &keys[..]].concat()))
    }

    /// It has no revision where the spec is invalid or a value is missing.
    pub fn edit(&self, available: &Available) -> Edit {
        let spec = self.spec.unpaused().unwrap_or_else(|_| self.spec.clone());
        let hash = spec.short_hash();
        // Most specs refer to no value, and then need not be parsed for this.
        let revision = if spec.json().contains("KeyRef") {
            self.published_revision(available).ok()
        } else {
            Some(hash.clone())
        };
        Edit {
            spec: hash,
            revision,
            retry: self.retry.clone(),
        }
    }

    /// For a node that it selects. An edit or a retry makes it another, and a pause doesn't.
    pub fn ticket(&self, available: &Available) -> Ticket {
        let edit = self.edit(available);
        self.ticket_for("revision", &edit.revision.unwrap_or(edit.spec))
    }

    /// For a node that it no longer selects, which doesn't read its values.
    pub fn deselection_ticket(&self) -> Ticket {
        self.ticket_for("deselection", &self.edit(&Available::new()).spec)
    }

    fn ticket_for(&self, kind: &str, hash: &str) -> Ticket {
        let retry = self.retry.as_deref().unwrap_or_default();
        Ticket(short(&[&self.uid, kind, hash, retry].map(str::as_bytes)))
    }

    /// What holds of `status.rollout` now. `None` where the CRD is too old to have that.
    pub fn current_rollout(&self, available: &Available) -> Option<Rollout> {
        let values = |ids: &[String]| hash_of_values(ids, available);
        Some(
            self.rollout
                .as_ref()?
                .current(&self.edit(available), values),
        )
    }

    /// As a pass gets it: with only the stage of its rollout.
    pub fn staged(&self, available: &Available) -> Self {
        let rollout = self.current_rollout(available).unwrap_or_default();
        Self {
            stage: rollout.stage(),
            removal_passed: rollout.removal_passed,
            rollout: None,
            ..self.clone()
        }
    }

    /// The stage for a node that it no longer selects, where the first removal has a probation of its own.
    pub fn stage_of_removal(&self) -> Stage {
        match &self.stage {
            stage if !stage.is_open() => stage.clone(),
            _ if self.removal_passed => Stage::Spreading,
            _ => Stage::First,
        }
    }

    /// The values that the failures in `status.rollout` name, without which they can't be judged.
    pub fn refs_of_failures(&self) -> impl Iterator<Item = ValueRef> {
        let failures = self.rollout.iter().flat_map(|it| &it.failures);
        let ids = failures.flat_map(|it| &it.keys);
        let refs = ids.filter_map(|id| ValueRef::of_id(id));
        refs.flat_map(|it| [it.with_key(ValueRef::UID), it])
    }
}

/// A hash of the values with these ids, in which a missing one counts too.
pub fn hash_of_values(ids: &[String], available: &Available) -> String {
    let mut parts = Vec::new();
    for key in ids.iter().filter_map(|id| ValueRef::of_id(id)) {
        if key.kind == ValueKind::Secret {
            parts.push(value(&key.with_key(ValueRef::UID), available));
        }
        parts.push(value(&key, available));
    }
    short(&parts)
}

fn value<'a>(key: &ValueRef, available: &'a Available) -> &'a [u8] {
    available.get(&key.id()).map_or(&[], |bytes| bytes)
}

fn short(parts: &[&[u8]]) -> String {
    format!("{:.16}", digest(parts))
}
