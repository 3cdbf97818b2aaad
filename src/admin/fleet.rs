//! The nodes' reports, set against what the cluster wants now.

use super::soon;
use crate::kube::report::{ReportEntry, UnitReport};
use crate::kube::{Client, Metadata, Result, paths};
use crate::unit::{Bytes, Labels, Manifest, Phase, Scope, Selector, ValueKind};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::collections::{BTreeMap, btree_map::Entry};

/// A Unit as it is now.
pub struct Wanted {
    pub unit: Manifest,
    /// Empty where the spec is invalid or a value is missing, as in a report.
    revision: String,
    /// Whom a valid spec is for, read once and not for each node.
    audience: Option<(Scope, Selector)>,
}

impl Wanted {
    /// Looks up the values that the Unit refers to: they change its revision, and not its generation.
    pub fn resolve(client: &Client, unit: Value) -> anyhow::Result<Self> {
        let unit = Manifest::from_object(unit)?;
        let spec = unit.spec.parse().ok();
        let (mut objects, mut values) = (BTreeMap::new(), BTreeMap::new());
        for wanted in spec.iter().flat_map(|spec| spec.value_refs()) {
            let (collection, encoded) = match wanted.kind {
                ValueKind::Secret => (paths::SECRETS, "data"),
                ValueKind::ConfigMap => (paths::CONFIG_MAPS, "binaryData"),
            };
            let object: &Value = match objects.entry(paths::object(collection, &wanted.name)) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => {
                    let found = client.find(new.key(), soon())?;
                    new.insert(found.unwrap_or_default())
                }
            };
            let decoded = Bytes::deserialize(&object[encoded][&wanted.key]).ok();
            let text = || {
                Some(
                    object["data"][&wanted.key]
                        .as_str()?
                        .as_bytes()
                        .to_vec()
                        .into(),
                )
            };
            values.extend(decoded.or_else(text).map(|value| (wanted.id(), value)));
        }
        let revision = unit
            .resolve(&values)
            .map(|(revision, _)| revision.id)
            .unwrap_or_default();
        let audience = spec.map(|spec| (spec.scope, spec.selector.clone()));
        Ok(Self {
            unit,
            revision,
            audience,
        })
    }

    fn selects(&self, scope: Scope, labels: &Labels) -> bool {
        match &self.audience {
            Some((meant, selector)) => *meant == scope && selector.matches(labels),
            None => self.unit.selects(scope, labels),
        }
    }
}

/// How one Unit stands on one node.
#[derive(Clone, Debug, Serialize)]
pub struct Standing {
    pub name: String,
    pub phase: Phase,
    pub message: String,
    /// Whether the current revision is in effect and has proved itself.
    pub good: bool,
}

/// One instance of bootunit, or a Node that should have one.
pub struct Member {
    /// The report's name.
    pub name: String,
    pub report: Option<UnitReport>,
    /// None while there is no such Node.
    node: Option<Node>,
}

#[derive(Clone, Deserialize)]
struct Node {
    metadata: Metadata,
    #[serde(default)]
    status: NodeStatus,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NodeStatus {
    node_info: NodeInfo,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct NodeInfo {
    #[serde(rename = "bootID")]
    boot_id: String,
}

/// Every Node and every report, by name.
pub fn members(client: &Client) -> Result<Vec<Member>> {
    let nodes = client.list::<Node>(paths::NODES, soon())?.items.into_iter();
    let nodes: BTreeMap<_, _> = nodes
        .map(|node| (node.metadata.name.clone(), node))
        .collect();
    let silent = |(name, node): (&String, &Node)| {
        let member = Member {
            name: name.clone(),
            report: None,
            node: Some(node.clone()),
        };
        (name.clone(), member)
    };
    let mut members: BTreeMap<_, _> = nodes.iter().map(silent).collect();
    for report in client.list::<UnitReport>(paths::REPORTS, soon())?.items {
        let name = report.metadata.name.clone();
        let node = nodes.get(&name).or(nodes.get(&report.status.node)).cloned();
        members.insert(
            name.clone(),
            Member {
                name,
                report: Some(report),
                node,
            },
        );
    }
    Ok(members.into_values().collect())
}

impl Member {
    pub fn entries(&self) -> impl Iterator<Item = &ReportEntry> {
        self.report.iter().flat_map(|report| &report.status.units)
    }

    /// None if the Unit is not meant for this member. What a report says of any other generation,
    /// revision or boot counts as `Pending`, whether it was a success or a failure.
    pub fn standing(&self, wanted: &Wanted) -> Option<Standing> {
        let Wanted { unit, revision, .. } = wanted;
        let entry = self.entries().find(|entry| entry.uid == unit.uid);
        let current = entry.filter(|entry| {
            entry.generation == Some(unit.generation) && entry.revision == *revision
        });
        let selected = match &self.node {
            Some(node) => wanted.selects(self.scope(), &node.metadata.labels),
            // With no Node, only the member itself knows its labels.
            None => entry.is_some() || wanted.selects(self.scope(), &self.presumed_labels()),
        };
        if !selected {
            return None;
        }
        let (phase, message, good) = match current {
            _ if self.report.is_none() => (
                Phase::Pending,
                "no report; is bootunit-watch running there?",
                false,
            ),
            _ if self.has_rebooted() => (Phase::Pending, "the report is of another boot", false),
            Some(entry) => (
                entry.phase,
                entry.message.as_str(),
                entry.good && entry.phase == Phase::Applied,
            ),
            None if self.node.is_none() => (
                Phase::Pending,
                "has not reported this revision, and has no Node; if it is gone, delete its UnitReport",
                false,
            ),
            None => (Phase::Pending, "has not reported this revision", false),
        };
        Some(Standing {
            name: unit.name.clone(),
            phase,
            message: message.to_owned(),
            good,
        })
    }

    fn scope(&self) -> Scope {
        match &self.report {
            Some(report) if report.status.scope == "User" => Scope::User,
            _ => Scope::System,
        }
    }

    fn presumed_labels(&self) -> Labels {
        let host = self
            .report
            .as_ref()
            .map_or(&self.name, |report| &report.status.node);
        let labels = [
            ("kubernetes.io/hostname", host.as_str()),
            ("kubernetes.io/os", "linux"),
        ];
        labels
            .map(|(key, value)| (key.to_owned(), value.to_owned()))
            .into()
    }

    fn has_rebooted(&self) -> bool {
        let (Some(node), Some(report)) = (&self.node, &self.report) else {
            return false;
        };
        let kubelets = &node.status.node_info.boot_id;
        !kubelets.is_empty() && *kubelets != report.status.boot_id
    }
}
