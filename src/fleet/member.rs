//! Each node's report, and what it says of a Unit as that is now.

use crate::deadline::Deadline;
use crate::kube::report::{ReportEntry, UnitReport};
use crate::kube::{Client, Node, Result, meta, paths};
use crate::unit::{Change, Labels, Manifest, Phase, Scope};
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};

pub const ANOTHER_BOOT: &str = "the report is of another boot";

/// A Unit as it is now.
pub struct Desired {
    pub unit: Manifest,
    /// Empty where the spec is invalid or a value is missing, as in a report.
    pub revision: String,
}

impl Desired {
    /// Looks up the values that the Units refer to, which change a revision and not a generation.
    pub fn resolve(
        client: &Client,
        units: impl IntoIterator<Item = Manifest>,
        by: Deadline,
    ) -> Result<Vec<Self>> {
        let mut objects = BTreeMap::new();
        let resolve = |unit| {
            let revision = client
                .revision(&unit, &mut objects, by)?
                .unwrap_or_default();
            Ok(Self { unit, revision })
        };
        units.into_iter().map(resolve).collect()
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
    /// It fails because its Job was missing or not allowed when the node last tried.
    #[serde(skip)]
    pub job_refused: bool,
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
            job_refused: entry.job_refused,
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

/// Every member, by name.
pub fn members(client: &Client, by: Deadline) -> Result<Vec<Member>> {
    let mut members = fold(client, by, Vec::new, Vec::push)?;
    members.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(members)
}

/// Adds each member to a sum that begins `empty`. It holds only one report at a time.
pub fn fold<T>(
    client: &Client,
    by: Deadline,
    empty: impl Fn() -> T,
    add: impl Fn(&mut T, Member),
) -> Result<T> {
    let nodes = client.list::<Node>(paths::NODES, by)?.items.into_iter();
    let nodes = BTreeMap::from_iter(nodes.map(|node| (node.metadata.name.clone(), node)));
    let member = |name: String, mut report: Option<UnitReport>| {
        let host = report.as_ref().and_then(|it| nodes.get(&it.status.node));
        let node = nodes.get(&name).or(host).cloned();
        if let Some(report) = &mut report {
            report.status.units.sort_by(|a, b| a.uid.cmp(&b.uid));
        }
        Member { name, report, node }
    };
    let take = |(sum, seen): &mut (Option<T>, BTreeSet<String>), text: &str| {
        // One that can't be read, perhaps from a later version, counts as missing.
        let (name, report) = (meta::metadata(text)?.name, serde_json::from_str(text).ok());
        seen.insert(name.clone());
        add(sum.get_or_insert_with(&empty), member(name, report));
        Ok(())
    };
    let (sum, seen) = client.list_into(paths::REPORTS, by, take)?.items;
    let mut sum = sum.unwrap_or_else(empty);
    for name in nodes.keys().filter(|name| !seen.contains(*name)) {
        add(&mut sum, member(name.clone(), None));
    }
    Ok(sum)
}

impl Member {
    /// Sorted by uid.
    pub fn entries(&self) -> &[ReportEntry] {
        self.report.as_ref().map_or(&[], |it| &it.status.units)
    }

    /// Whether its kubelet says that it is not ready, or has fallen silent.
    pub fn is_not_ready(&self) -> bool {
        self.node.as_ref().and_then(Node::is_ready) == Some(false)
    }

    /// None if the Unit is not meant for this member. What a report says of any other generation,
    /// revision or boot counts as `Pending`, whether it was a success or a failure. So does a
    /// failure from before the last retry.
    pub fn state(&self, desired: &Desired) -> Option<UnitOnNode> {
        let Desired { unit, revision, .. } = desired;
        let place = self.entries().binary_search_by(|it| it.uid.cmp(&unit.uid));
        let entry = place.ok().and_then(|place| self.entries().get(place));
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
            _ if self.has_rebooted() => ANOTHER_BOOT,
            Some(entry) if has_failed_before_retry(entry, unit) => {
                "has not reported since the retry"
            }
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
            job_refused: false,
        })
    }

    /// The name of its Node, which a `--user` instance shares.
    pub fn host(&self) -> &str {
        let report = self.report.as_ref();
        report.map_or(&self.name, |report| &report.status.node)
    }

    fn scope(&self) -> Scope {
        match &self.report {
            Some(report) if report.status.scope == "User" => Scope::User,
            _ => Scope::System,
        }
    }

    fn presumed_labels(&self) -> Labels {
        Labels::from([
            ("kubernetes.io/hostname".into(), self.host().to_owned()),
            ("kubernetes.io/os".into(), "linux".into()),
        ])
    }

    pub fn has_rebooted(&self) -> bool {
        let (Some(node), Some(report)) = (&self.node, &self.report) else {
            return false;
        };
        !["", &report.status.boot_id].contains(&node.info("bootID"))
    }
}

fn has_failed_before_retry(entry: &ReportEntry, unit: &Manifest) -> bool {
    entry.phase.is_failure() && unit.retry.is_some() && entry.retry != unit.retry
}
