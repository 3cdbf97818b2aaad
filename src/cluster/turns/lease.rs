//! A Lease: one numbered turn of a pool, and what its holder has it for.

use crate::kube::{Metadata, label_value};
use crate::state::time::Span;
use crate::unit::Ticket;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::collections::BTreeMap;

pub const NODE: &str = "bootunit.dev/node";
const UNIT: &str = "bootunit.dev/unit";

/// Holds the [`Terms`]. The policy lets a node take another's Lease only by changing this.
const TERMS: &str = "bootunit.dev/revision";

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Pool {
    /// For all that restarts kubelet or a runtime.
    #[default]
    Vital,
    Unit(String),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Holder {
    pub node: String,
    /// Tells a node's `--user` instances apart.
    pub agent: String,
    /// The uid of its Node, if it had one when it took the turn.
    pub uid: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Terms {
    pub pool: Pool,
    pub slot: u32,
    pub holder: Holder,
    /// By Unit.
    pub claims: BTreeMap<String, Claim>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Claim {
    pub ticket: Ticket,
    pub kind: ClaimKind,
    /// After this long the turn is free if its kind expires, and otherwise it is overdue.
    pub span: Span,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum ClaimKind {
    /// It lasts through the probation, whose end the holder records.
    First,
    /// The same for a deselection, which says nothing of the revision.
    FirstRemoval,
    Later,
    Deletion,
    /// The change is over, and kubelet or the runtime has yet to stay up, as after a rollback.
    Ending,
}

impl ClaimKind {
    /// Whether only time ends it, since the Unit says nothing of it.
    pub fn expires(self) -> bool {
        matches!(self, Self::Deletion | Self::Ending)
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(from = "Object")]
pub struct Lease {
    pub name: String,
    /// `None` for one that is yet to be made.
    pub version: Option<String>,
    pub terms: Terms,
}

#[derive(Deserialize)]
struct Object {
    metadata: Metadata,
}

impl From<Object> for Lease {
    fn from(Object { metadata }: Object) -> Self {
        let terms = metadata.annotations.get(TERMS);
        // One that can't be read claims nothing.
        let terms = terms.and_then(|terms| serde_json::from_str(terms).ok());
        Self {
            name: metadata.name,
            version: Some(metadata.resource_version),
            terms: terms.unwrap_or_default(),
        }
    }
}

impl Pool {
    pub fn lease_name(&self, slot: u32) -> String {
        match self {
            Self::Vital => format!("turn.{slot}"),
            // A name that was cut at a dot would be no valid name.
            Self::Unit(unit) => format!("{}.turn.{slot}", label_value(unit).replace(".-", "--")),
        }
    }
}

impl Lease {
    pub fn object(&self) -> Value {
        let node = &self.terms.holder.node;
        let mut labels = json!({NODE: label_value(node)});
        if let Some(unit) = self.terms.claims.keys().next() {
            labels[UNIT] = json!(label_value(unit));
        }
        json!({
            "apiVersion": "bootunit.dev/v1alpha1",
            "kind": "UnitLease",
            "metadata": {
                "name": self.name,
                "resourceVersion": self.version,
                "labels": labels,
                "annotations": {TERMS: json!(self.terms).to_string()},
            },
            "spec": {"holderIdentity": node, "acquireTime": crate::kube::meta::now()},
        })
    }
}
