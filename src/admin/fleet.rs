//! The nodes' reports, set against what the cluster wants now.

use super::soon;
use crate::kube::report::{ReportEntry, UnitReport};
use crate::kube::{Client, Node, Result, paths};
use crate::unit::{Change, Labels, Manifest, Phase, Scope};
use serde::Serialize;
use serde_json::Value;
use std::collections::BTreeMap;

/// A Unit as it is now.
pub struct Desired {
    pub unit: Manifest,
    /// Empty where the spec is invalid or a value is missing, as in a report.
    revision: String,
}

impl Desired {
    /// Looks up the values that the Unit refers to: they change its revision, and not its generation.
    pub fn resolve(client: &Client, unit: Value) -> anyhow::Result<Self> {
        let unit = Manifest::from_object(unit)?;
        let revision = client.revision(&unit, soon())?.unwrap_or_default();
        Ok(Self { unit, revision })
    }

    /// Whether it only lacks a Secret or a ConfigMap, which may be about to be made.
    pub fn lacks_a_value(&self) -> bool {
        self.revision.is_empty() && self.unit.spec.parse().is_ok()
    }

    fn selects(&self, scope: Scope, labels: &Labels) -> bool {
        // A valid spec is parsed only once, however many nodes there are.
        match self.unit.spec.parse() {
            Ok(spec) => spec.scope == scope && spec.selector.matches(labels),
            Err(_) => self.unit.selects(scope, labels),
        }
    }
}

/// How one Unit stands on one node.
#[derive(Clone, Debug, Serialize)]
pub struct UnitOnNode {
    pub name: String,
    pub phase: Phase,
    pub message: String,
    /// Whether the current revision is in effect and has proved itself.
    pub good: bool,
    /// The failed revision's last output, if the Unit has `reportLogs`.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub logs: String,
    /// What a paused edit would do there.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub changes: Vec<Change>,
    /// A failure there is an earlier revision's, since the current one has yet to be tried.
    #[serde(skip)]
    pub waiting: bool,
}

impl From<&ReportEntry> for UnitOnNode {
    fn from(entry: &ReportEntry) -> Self {
        Self {
            name: entry.name.clone(),
            phase: entry.phase,
            message: entry.message.clone(),
            good: entry.good && entry.phase == Phase::Applied,
            logs: entry.logs.clone(),
            changes: entry.changes.clone(),
            waiting: entry.waiting,
        }
    }
}

/// One instance of bootunit, or a Node that should have one.
pub struct Member {
    /// The report's name.
    pub name: String,
    pub report: Option<UnitReport>,
    /// None while there is no such Node.
    node: Option<Node>,
}

/// Every Node and every report, by name.
pub fn members(client: &Client) -> Result<Vec<Member>> {
    let nodes = client.list::<Node>(paths::NODES, soon())?.items.into_iter();
    let nodes = BTreeMap::from_iter(nodes.map(|node| (node.metadata.name.clone(), node)));
    let mut reports = BTreeMap::from_iter(nodes.keys().map(|name| (name.clone(), None)));
    for report in client.list::<UnitReport>(paths::REPORTS, soon())?.items {
        reports.insert(report.metadata.name.clone(), Some(report));
    }
    let member = |(name, report): (String, Option<UnitReport>)| {
        let host = report.as_ref().and_then(|it| nodes.get(&it.status.node));
        let node = nodes.get(&name).or(host).cloned();
        Member { name, report, node }
    };
    Ok(reports.into_iter().map(member).collect())
}

impl Member {
    pub fn entries(&self) -> impl Iterator<Item = &ReportEntry> {
        self.report.iter().flat_map(|report| &report.status.units)
    }

    /// None if the Unit is not meant for this member. What a report says of any other generation,
    /// revision or boot counts as `Pending`, whether it was a success or a failure.
    pub fn state(&self, desired: &Desired) -> Option<UnitOnNode> {
        let Desired { unit, revision, .. } = desired;
        let entry = self.entries().find(|entry| entry.uid == unit.uid);
        let current = entry.filter(|entry| {
            entry.generation == Some(unit.generation) && entry.revision == *revision
        });
        let selected = match &self.node {
            Some(node) => desired.selects(self.scope(), &node.metadata.labels),
            // With no Node, only the member itself knows its labels.
            None => entry.is_some() || desired.selects(self.scope(), &self.presumed_labels()),
        };
        if !selected {
            return None;
        }
        let why = match current {
            _ if self.report.is_none() => "no report; is bootunit-watch running there?",
            _ if self.has_rebooted() => "the report is of another boot",
            Some(entry) => return Some(entry.into()),
            None if self.node.is_none() => {
                "has not reported this revision, and has no Node; if it is gone, delete its UnitReport"
            }
            None => "has not reported this revision",
        };
        Some(UnitOnNode {
            name: unit.name.clone(),
            phase: Phase::Pending,
            message: why.to_owned(),
            good: false,
            logs: String::new(),
            changes: Vec::new(),
            waiting: true,
        })
    }

    fn scope(&self) -> Scope {
        match &self.report {
            Some(report) if report.status.scope == "User" => Scope::User,
            _ => Scope::System,
        }
    }

    fn presumed_labels(&self) -> Labels {
        let report = self.report.as_ref();
        let host = report.map_or(&self.name, |report| &report.status.node);
        Labels::from([
            ("kubernetes.io/hostname".into(), host.clone()),
            ("kubernetes.io/os".into(), "linux".into()),
        ])
    }

    fn has_rebooted(&self) -> bool {
        let (Some(node), Some(report)) = (&self.node, &self.report) else {
            return false;
        };
        !["", &report.status.boot_id].contains(&node.info("bootID"))
    }
}
