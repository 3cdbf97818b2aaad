//! Keeps the Node's condition `BootUnitsReady`, and the labels of the Units that have `labelNode`.
//!
//! Only kubelet's certificate writes these, since NodeRestriction confines it to its own Node.

use super::{Outcome, pace::Timer, round::Round};
use crate::kube::meta::{Condition, NODE_CONDITION, UNIT_LABEL, now};
use crate::kube::{Node, label_value, paths};
use crate::unit::{Labels, Phase, Report, Scope, UnitStatus, shortened};
use serde_json::{Map, Value, json};
use std::time::Duration;

const READY: &str = "ready";

#[derive(Default)]
pub struct NodeMarks {
    /// The version of the Node that was last written to, and what was written.
    written: Option<(String, Value)>,
    timer: Timer,
    error: Option<String>,
}

impl NodeMarks {
    pub fn step(&mut self, round: &mut Round) {
        let node = round.contact.node.as_ref();
        if let Some(node) = node.filter(|_| round.identity.scope == Scope::System) {
            self.mark(round, node);
            round.feedback.error = round.feedback.error.take().or(self.error.clone());
        }
    }

    fn mark(&mut self, round: &mut Round, node: &Node) {
        let labels = label_changes(round.outcome, &node.metadata.labels);
        let Some(client) = round.client.certified_as(&round.identity.name) else {
            let why = "cannot label this Node, since that needs kubelet's certificate";
            self.error = (!labels.is_empty()).then(|| why.to_owned());
            return;
        };
        let condition = condition(&round.outcome.report, node);
        let is_new = node.condition(NODE_CONDITION) != Some(&condition);
        let version = node.metadata.resource_version.clone();
        let write = Some((
            version,
            json!([labels, condition.status, condition.message]),
        ));
        if (labels.is_empty() && !is_new) || self.written == write {
            self.error = None;
            return;
        }
        if !round.is_due(&self.timer) {
            return;
        }
        let path = paths::object(paths::NODES, &node.metadata.name);
        let mut result = Ok(());
        if !labels.is_empty() {
            let patch = json!({"metadata": {"labels": labels}});
            result = client.strategic_patch(&path, &patch, round.deadline);
        }
        if is_new {
            let mut patch = json!({"status": {"conditions": [condition]}});
            patch["status"]["conditions"][0]["lastHeartbeatTime"] = now().into();
            result =
                result.and(client.strategic_patch(&(path + "/status"), &patch, round.deadline));
        }
        self.error =
            (result.as_ref().err()).map(|error| format!("cannot write to this Node: {error}"));
        match result {
            Ok(()) => {
                self.written = write;
                self.timer.rest(round.mode.delay(Duration::from_secs(1)));
            }
            // A certificate that has expired is no reason to give up a token that works.
            Err(error) => {
                self.timer.failed(&error);
                round.come_back(self.timer.due());
            }
        }
    }
}

/// The labels to add, and as null those to remove. One whose Unit is between two revisions stays.
fn label_changes(outcome: &Outcome, present: &Labels) -> Map<String, Value> {
    let ours = present.keys().filter(|key| key.starts_with(UNIT_LABEL));
    let mut changes = Map::from_iter(ours.map(|key| (key.clone(), Value::Null)));
    let units = outcome.report.units.iter();
    for unit in units.filter(|unit| outcome.labelled.contains(&unit.name)) {
        let key = format!("{UNIT_LABEL}{}", label_value(&unit.name));
        match unit.serves {
            Some(true) if present.get(&key).is_none_or(|it| it != READY) => {
                changes.insert(key, READY.into())
            }
            Some(true) | None => changes.shift_remove(&key),
            Some(false) => None,
        };
    }
    changes
}

fn condition(report: &Report, node: &Node) -> Condition {
    let about = |unit: &UnitStatus| format!("Unit {}: {}", unit.name, unit.message);
    let failed = report.units.iter().find(|unit| unit.phase.is_failure());
    let failure = failed.map(about).or(report.errors.first().cloned());
    let is_missing =
        |unit: &&UnitStatus| unit.serves != Some(true) && unit.phase != Phase::Disabled;
    let is_ready = node
        .condition(NODE_CONDITION)
        .is_some_and(Condition::is_true);
    let (holds, reason, message) = match (failure, report.units.iter().find(is_missing)) {
        (Some(failure), _) => (false, "UnitFailed", shortened(&failure)),
        (None, Some(unit)) if !is_ready => {
            let message = format!("Unit {} has yet to prove good", unit.name);
            (false, "UnitPending", message)
        }
        _ => (true, "UnitsApplied", "no Unit has failed".to_owned()),
    };
    Condition::new(NODE_CONDITION, holds, reason, &message, node.conditions())
}
