//! Each node's report, and what it says of a Unit as that is now.

use super::desired::Desired;
use crate::deadline::Deadline;
use crate::kube::report::{ReportEntry, UnitReport};
use crate::kube::{Client, Node, Result, meta, paths};
use crate::unit::{Change, Labels, Manifest, Phase, Scope};
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};

pub const ANOTHER_BOOT: &str = "the report is of another boot";

/// How one Unit stands on one node.
#[derive(Clone, Debug, Default, Serialize)]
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
    /// It fails because the node may not read its values.
    #[serde(skip)]
    pub values_denied: bool,
    /// The Unit no longer selects the node, and all else is about its removal.
    #[serde(skip)]
    pub leaving: bool,
    /// No node has ended its probation with the revision yet.
    #[serde(skip)]
    pub probation: bool,
    /// When it came to this phase, in RFC 3339.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub since: Option<String>,
    /// The generation that is laid.
    #[serde(rename = "inEffect", skip_serializing_if = "Option::is_none")]
    pub in_effect: Option<i64>,
    /// Its service or its mount has stopped.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub stopped: bool,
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
            values_denied: entry.values_denied,
            leaving: entry.leaving,
            probation: entry.probation,
            since: entry.since.clone(),
            in_effect: entry.in_effect,
            stopped: entry.stopped,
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
    members.sort_unstable_by(|a, b| a.name.cmp(&b.name));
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
    let member = |name: String, report: Option<UnitReport>| {
        let host = report.as_ref().and_then(|it| nodes.get(&it.status.node));
        let node = nodes.get(&name).or(host).cloned();
        Member::new(name, report, node)
    };
    let take = |(sum, seen): &mut (Option<T>, BTreeSet<String>), text: &str| {
        // One that can't be read, perhaps from a later version, counts as missing.
        let report = serde_json::from_str::<UnitReport>(text).ok();
        let name = match &report {
            Some(report) => report.metadata.name.clone(),
            None => meta::metadata(text)?.name,
        };
        seen.insert(name.clone());
        add(sum.get_or_insert_with(&empty), member(name, report));
        Ok(())
    };
    let (sum, seen) = client.list_into(paths::REPORTS, by, take)?.items;
    let mut sum = sum.unwrap_or_else(empty);
    for (name, node) in &nodes {
        let system = node.metadata.labels.get("kubernetes.io/os");
        if !seen.contains(name) && system.is_none_or(|system| system == "linux") {
            add(&mut sum, member(name.clone(), None));
        }
    }
    Ok(sum)
}

impl Member {
    pub fn new(name: String, mut report: Option<UnitReport>, node: Option<Node>) -> Self {
        if let Some(report) = &mut report {
            report.status.units.sort_by(|a, b| a.uid.cmp(&b.uid));
        }
        Self { name, report, node }
    }

    /// Sorted by uid.
    pub fn entries(&self) -> &[ReportEntry] {
        self.report.as_ref().map_or(&[], |it| &it.status.units)
    }

    /// Whether its kubelet says that it is not ready, or has fallen silent.
    pub fn is_not_ready(&self) -> bool {
        self.node.as_ref().and_then(Node::is_ready) == Some(false)
    }

    /// None if the Unit is not meant for this member, and is off it. What a report says of any other
    /// generation, revision or boot counts as `Pending`, whether it was a success or a failure. So
    /// does a failure from before the last retry.
    pub fn state(&self, desired: &Desired) -> Option<UnitOnNode> {
        let unit = &desired.unit;
        let entry = self.entry(desired);
        let current = entry.filter(|entry| is_current(entry, desired));
        let is_selected = match &self.node {
            Some(node) => unit.selects(self.scope(), &node.metadata.labels),
            // Its machine may be gone for good.
            None => !current?.leaving,
        };
        let why = match current.filter(|entry| entry.leaving != is_selected) {
            _ if !is_selected && entry.is_none() => return None,
            _ if self.report.is_none() => "no report; is bootunit-watch running there?",
            _ if self.has_rebooted() => ANOTHER_BOOT,
            Some(entry) if has_failed_before_retry(entry, unit) => {
                "has not reported since the retry"
            }
            Some(entry) => return Some(entry.into()),
            None if is_selected => "has not reported this revision",
            None => "is no longer selected, and has not reported the removal",
        };
        Some(UnitOnNode {
            name: unit.name.clone(),
            message: why.to_owned(),
            waiting: true,
            leaving: !is_selected,
            ..UnitOnNode::default()
        })
    }

    /// What it last reported of the Unit, whatever revision that was of.
    pub fn entry(&self, desired: &Desired) -> Option<&ReportEntry> {
        let entries = self.entries();
        let place = entries.binary_search_by(|it| it.uid.cmp(&desired.unit.uid));
        entries.get(place.ok()?)
    }

    /// Whether a revision has to be good here before it is proven.
    pub fn is_up(&self, desired: &Desired) -> bool {
        let down_since = self.node.as_ref().and_then(Node::not_ready_since);
        let was_down = down_since.is_some() && down_since <= desired.edited;
        let has_spoken = self
            .entry(desired)
            .is_some_and(|it| is_current(it, desired));
        has_spoken || (self.report.is_some() && !was_down)
    }

    /// The name of its Node, which a `--user` instance shares.
    pub fn host(&self) -> &str {
        let report = self.report.as_ref();
        report.map_or(&self.name, |report| &report.status.node)
    }

    /// Those of its Node.
    pub fn labels(&self) -> Option<&Labels> {
        self.node.as_ref().map(|node| &node.metadata.labels)
    }

    pub fn scope(&self) -> Scope {
        match &self.report {
            Some(report) if report.status.scope == "User" => Scope::User,
            _ => Scope::System,
        }
    }

    pub fn has_rebooted(&self) -> bool {
        let (Some(node), Some(report)) = (&self.node, &self.report) else {
            return false;
        };
        !["", &report.status.boot_id].contains(&node.info("bootID"))
    }
}

fn is_current(entry: &ReportEntry, desired: &Desired) -> bool {
    let reads_no_values = entry.leaving || entry.values_denied;
    entry.generation == Some(desired.unit.generation)
        && (reads_no_values || [&desired.revision, &desired.unkeyed].contains(&&entry.revision))
}

fn has_failed_before_retry(entry: &ReportEntry, unit: &Manifest) -> bool {
    entry.phase.is_failure() && unit.retry.is_some() && entry.retry != unit.retry
}
