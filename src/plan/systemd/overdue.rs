//! Keeps a hung start from holding kubelet.

use super::dependencies::Dependencies;
use super::services::ServicePlan;
use crate::plan::observed::{Context, System};
use crate::plan::revisions::desired::Overdue;
use crate::state::node::Intent;
use crate::state::service::{Event, Job, Service};
use crate::unit::{GATE, UnitName};
use std::collections::{HashMap, HashSet};

/// Notes which jobs come after kubelet's, and cancels the overdue ones that hold it.
pub fn free_kubelet(
    plan: &mut ServicePlan,
    intent: &Intent,
    dependencies: &Dependencies,
    system: &System,
    context: Context,
) {
    let state = context.state;
    let pass = context.pass;
    let now = context.now;
    let overdue = pass.overdue;
    let patience = pass.patience;
    let has_run_out = |job: &Job| {
        job.running_since
            .is_some_and(|since| overdue != Overdue::ByAge || now > since + patience)
    };
    let matters = |service: &Service| {
        let may_be_behind = !service.is_behind_kubelet();
        match service.job() {
            Some(job) if job.running_since.is_none() => job.overdue || may_be_behind,
            Some(job) => job.overdue || has_run_out(job),
            // It has failed, and systemd's own restart of it may be waiting for kubelet.
            None => service.failure().is_some() && may_be_behind,
        }
    };
    let services = &state.boot.services;
    let busy: Vec<_> = services
        .iter()
        .filter(|(name, _)| system.busy.contains(*name) && !intent.pending.contains_key(*name))
        .filter(|(_, service)| service.job().is_none_or(|job| job.at < pass.began))
        .collect();
    if !busy.iter().any(|(_, service)| matters(service)) {
        return;
    }
    let Some(queue) = system.queue.get(&()) else {
        return;
    };

    let required = intent.units.values().filter(|unit| unit.target.required);
    let required = required.flat_map(|unit| &unit.follows);
    // The queue knows no unit by an alias.
    let by_id = HashMap::<_, _>::from_iter(queue.0.iter().map(|(unit, job)| (job.id, unit)));
    let true_name = |name| {
        let (name, service) = services.get_key_value::<UnitName>(name)?;
        let queued = service.job().and_then(|job| by_id.get(&job.id?));
        Some(queued.map_or(name.as_str(), |unit| unit.as_str()))
    };
    let required = required.map(|name| true_name(name).unwrap_or(name.as_str()));
    let required = HashSet::<_>::from_iter(required);
    let ours = services.iter().filter(|(_, it)| it.job().is_some());
    let mut ours = HashSet::<_>::from_iter(ours.filter_map(|(name, _)| true_name(name)));
    ours.extend(system.own_service.as_deref());
    let behind_kubelet = queue.behind(|unit| system.gated.contains(unit));
    let behind_ours = queue.behind(|unit| ours.contains(unit));
    let mut holding = queue.ahead_of(|unit| system.gated.contains(unit));
    let holding_runtime = queue.ahead_of(|unit| system.protected.contains(unit));
    holding.extend(
        holding_runtime
            .iter()
            .filter(|it| dependencies.includes(it)),
    );
    let needed = queue.ahead_of(|unit| required.contains(unit));
    // No deadline of the gate's can end a wait that keeps the gate itself from running.
    let holding_gate = queue.ahead_of(|unit| unit == GATE);
    let spared = |unit: &str| {
        required.contains(unit) || needed.contains(unit) || system.protected.contains(unit)
    };
    // A Unit's `files` may define units that only its own pulls in.
    let laid = state.ledger.files.keys();
    let mut helpers: Vec<_> = laid.filter_map(|path| system.unit_at(path)).collect();
    helpers.retain(|name| {
        let is_ours = ours.contains(name.as_str());
        holding.contains(name.as_str()) && !is_ours && !spared(name.as_str())
    });

    for (name, service) in busy {
        let unit = true_name(name).unwrap_or(name.as_str());
        if behind_kubelet.contains(unit) && !service.is_behind_kubelet() {
            plan.events.push((name.clone(), Event::BehindKubelet));
        }
        let (Some(job), Some(queued)) = (service.job(), queue.0.get(unit)) else {
            continue;
        };
        let stuck = overdue == Overdue::All
            || (holding_gate.contains(unit) && now > job.at + patience && !queued.running);
        if !job.overdue && (has_run_out(job) || (stuck && !behind_ours.contains(unit))) {
            plan.events.push((name.clone(), Event::Overdue));
        }
        if !job.overdue || spared(unit) {
            continue;
        }
        if let Some(dependent) = dependencies
            .requiring(name)
            .filter(|_| holding.contains(unit))
        {
            // To cancel it would only make systemd drop the dependent's start too.
            let why =
                format!("{unit} did not finish within the deadline, and {dependent} requires it");
            plan.events.push((name.clone(), Event::Cancelled(why)));
            continue;
        }
        let ahead = queue.ahead_of(|other| other == unit);
        let mut hung: Vec<_> = helpers.iter().map(UnitName::as_str).collect();
        hung.retain(|helper| ahead.contains(helper));
        if holding.contains(unit) || !hung.is_empty() {
            let jobs = hung.iter().filter_map(|helper| queue.0.get(*helper));
            plan.cancel.extend(jobs.chain([queued]).map(|job| job.id));
            let late = hung.first().unwrap_or(&unit);
            let why = format!(
                "{late} did not finish within the deadline, and was cancelled so that kubelet can start"
            );
            plan.events.push((name.clone(), Event::Cancelled(why)));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::observed::Observed;
    use crate::plan::revisions::desired::PassInfo;
    use crate::plan::systemd::queue::{self, Queue};
    use crate::plan::testing::name;
    use crate::state::node::{Assignment, NodeState};
    use crate::state::systemd::{UnitProperties, Verb};
    use crate::state::time::Moment;

    #[test]
    fn an_overdue_job_is_cancelled_only_if_it_holds_kubelet_and_is_not_required() {
        for (is_overdue, holds, required, cancelled) in [
            (true, true, false, true),
            (false, true, false, false),
            (true, false, false, false),
            (true, true, true, false),
        ] {
            let hung = name("hung.service");
            let mut state = NodeState::default();
            let asked = Event::Asked {
                verb: Verb::Start,
                before: UnitProperties::default(),
                answer: Ok((7, Vec::new())),
            };
            let service = state.boot.services.entry(hung.clone()).or_default();
            for event in [asked]
                .into_iter()
                .chain(is_overdue.then_some(Event::Overdue))
            {
                service.on(&hung, event, Moment(0));
            }
            let mut system = System {
                gated: ["kubelet.service".to_owned()].into(),
                busy: [hung.clone()].into(),
                ..System::default()
            };
            let job = |id, waits: bool| queue::Job {
                id,
                running: !waits,
                waits_for: Vec::from_iter(waits.then(|| hung.to_string())),
            };
            let jobs = [
                (hung.to_string(), job(7, false)),
                ("kubelet.service".to_owned(), job(8, holds)),
            ];
            system.queue.known.insert((), Queue(jobs.into()));
            let mut unit = Assignment {
                follows: [hung].into(),
                ..Assignment::default()
            };
            unit.target.required = required;
            let intent = Intent {
                units: [("a".to_owned(), unit)].into(),
                ..Intent::default()
            };
            let mut plan = ServicePlan::default();
            let pass = PassInfo {
                began: Moment(1),
                ..PassInfo::default()
            };
            let context = Context {
                pass,
                state: &state,
                observed: &Observed::default(),
                now: Moment(1),
            };
            free_kubelet(
                &mut plan,
                &intent,
                &Dependencies::default(),
                &system,
                context,
            );
            assert_eq!(plan.cancel, Vec::from_iter(cancelled.then_some(7)));
        }
    }
}
