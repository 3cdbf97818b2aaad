//! One count: reads how the Units stand on their nodes, and decides what that makes of each status.

use super::conditions::{Count, Counter, Published, advance};
use super::objects::RemoteStatus;
use super::round::Round;
use super::summary;
use super::turns::Ages;
use super::turns::lease::Lease;
use crate::fleet::{self, Desired, Tally};
use crate::kube::{Kind, Result, paths};
use crate::state::time::Moment;
use crate::unit::Manifest;
use serde_json::Value;
use std::collections::BTreeSet;

/// What has been read.
pub struct Survey<'a> {
    /// The names of the reports, and of the Nodes that have none.
    pub members: BTreeSet<String>,
    pub units: Vec<(Desired, Tally, &'a RemoteStatus)>,
    pub leases: Vec<Lease>,
}

/// What a count has found of one Unit.
pub struct Finding<'a> {
    pub unit: String,
    pub version: &'a str,
    pub published: &'a Published,
    pub count: Count,
    /// The status says something that is no longer so, as opposed to lagging behind.
    pub is_wrong: bool,
    pub patch: Vec<Value>,
}

impl<'a> Survey<'a> {
    pub fn read(round: &Round, units: Vec<(Manifest, &'a RemoteStatus)>) -> Result<Self> {
        let (manifests, statuses): (Vec<_>, Vec<_>) = units.into_iter().unzip();
        let mut units = Desired::resolve(round.client, manifests, round.deadline)?;
        for (desired, remote) in units.iter_mut().zip(&statuses) {
            desired.edited = remote.edited;
            desired.error.clone_from(&remote.error);
        }
        let empty = || (BTreeSet::new(), vec![Tally::default(); units.len()]);
        let (members, tallies) =
            fleet::fold(round.client, round.deadline, empty, |sum, member| {
                let (members, tallies) = sum;
                members.insert(member.name.clone());
                for (tally, unit) in tallies.iter_mut().zip(&units) {
                    tally.add(unit, &member);
                }
            })?;
        let leases = leases(round, &units, &tallies)?;
        let units = units.into_iter().zip(tallies).zip(statuses);
        Ok(Self {
            members,
            units: units.map(|((unit, tally), it)| (unit, tally, it)).collect(),
            leases,
        })
    }

    pub fn nodes(&self) -> u32 {
        u32::try_from(self.members.len()).unwrap_or(u32::MAX)
    }

    /// `counter` is who is to be named as that, if anyone.
    pub fn findings(
        self,
        counter: Option<&Counter>,
        ages: &mut Ages,
        now: Moment,
    ) -> Vec<Finding<'a>> {
        let nodes = self.nodes();
        // The Lease of a node that is gone holds nobody up.
        let mut leases = self.leases;
        leases.retain(|lease| self.members.contains(&lease.terms.holder.agent));
        ages.take_in(&leases, now);
        let counter = counter.map(|it| Counter {
            nodes,
            ..it.clone()
        });
        let mut findings = Vec::new();
        for (mut desired, tally, remote) in self.units {
            let Some(published) = remote.published.as_deref() else {
                continue;
            };
            let overdue = ages.overdue(&desired, &leases, now);
            let rollout = advance(&mut desired, &tally, overdue);
            let count = Count::of(&desired, &tally);
            let mut patch = summary::patch(remote, &tally);
            patch.extend(rollout);
            patch.extend(published.last_good(&desired, &tally));
            let cause = |count: &Count| count.message.split("; ").next().map(str::to_owned);
            let hides_obstacle =
                desired.obstacle().is_some() && cause(&published.count) != cause(&count);
            let is_wrong =
                !patch.is_empty() || hides_obstacle || published.is_wrong(&count, counter.as_ref());
            patch.extend(published.patch(&count, counter.as_ref()));
            findings.push(Finding {
                unit: desired.unit.name,
                version: &remote.version,
                published,
                count,
                is_wrong,
                patch,
            });
        }
        findings
    }
}

/// They are read only while one of them may be holding a node up.
fn leases(round: &Round, units: &[Desired], tallies: &[Tally]) -> Result<Vec<Lease>> {
    let is_behind = tallies.iter().any(|tally| !tally.behind.is_empty());
    let mut rollouts = units.iter().flat_map(|unit| &unit.rollout);
    if !is_behind && rollouts.all(|rollout| rollout.overdue.is_empty()) {
        return Ok(Vec::new());
    }
    match round.client.list(paths::LEASES, round.deadline) {
        Err(error) if matches!(error.kind, Kind::Forbidden | Kind::NoResource) => Ok(Vec::new()),
        other => Ok(other?.items),
    }
}

/// Returns `false` if the Unit is no longer at `version`.
pub fn publish(round: &Round, unit: &str, version: &str, patch: &[Value]) -> Result<bool> {
    let is_error = |step: &&Value| step["path"] == summary::ERROR;
    match round.write_status(unit, version, patch.to_vec()) {
        // The policy may keep this node from naming another.
        Err(error) if error.kind == Kind::Invalid && patch.iter().any(|it| is_error(&it)) => {
            let rest = patch.iter().filter(|it| !is_error(it));
            round.write_status(unit, version, rest.cloned().collect())
        }
        other => other,
    }
}
