//! Lets a timer, a socket or a path stand for the service that it starts.

use super::services::JobOrder;
use crate::plan::observed::System;
use crate::state::node::{Effect, Intent};
use crate::state::systemd::Verb;

/// Has each Unit answer for that service. Only systemd knows which it is, once it has the files.
pub fn follow(intent: &mut Intent, system: &System) {
    let units = intent.units.values_mut();
    for unit in units.filter(|it| it.triggered.is_none() && it.withheld.is_none()) {
        let Effect::Lay { revision, .. } = &unit.effect else {
            continue;
        };
        let own = revision.spec.parse().ok().and_then(|it| it.unit.clone());
        let own = own.filter(|it| it.name.is_trigger() && !it.mask && !it.name.is_template());
        let Some((services, own)) = own.and_then(|it| Some((system.triggers.get(&it.name)?, it)))
        else {
            continue;
        };
        // kubelet and the runtimes are vital signs, and are restarted only by name.
        let services = services
            .iter()
            .filter(|it| !system.protected.contains(it.as_str()));
        let relays = intent.pending.get(&own.name).is_some_and(|it| it.relays);
        for service in unit.triggered.insert(services.cloned().collect()) {
            unit.follows.insert(service.clone());
            let action = intent.pending.entry(service.clone()).or_default();
            action.triggered = true;
            action.retry = false;
            if action.altered || relays {
                action.refresh(own.on_change);
            }
        }
    }
}

/// systemd binds no socket while its service runs, so that is restarted too. It is ordered after
/// the socket: it stops before the socket is bound, and gets it when it starts.
pub fn restart_with_sockets(jobs: &mut Vec<JobOrder>, system: &System) {
    let sockets = jobs.iter().filter(|job| binds_a_socket(job));
    let services = sockets.filter_map(|job| system.triggers.get(&job.name));
    for name in Vec::from_iter(services.flatten()) {
        let running = system.units.get(name).filter(|unit| unit.has_started());
        let Some(before) = running.filter(|_| !system.protected.contains(name.as_str())) else {
            continue;
        };
        match jobs.iter_mut().find(|job| job.name == *name) {
            Some(job) if matches!(job.verb, Verb::Start | Verb::Reload) => job.verb = Verb::Restart,
            Some(_) => {}
            None => jobs.push(JobOrder::new(
                name.clone(),
                Verb::TryRestart,
                before.clone(),
            )),
        }
    }
}

fn binds_a_socket(job: &JobOrder) -> bool {
    job.name.as_str().ends_with(".socket")
        && match job.verb {
            Verb::Start => !job.before.has_started(),
            // A socket can't reload, so it is restarted.
            Verb::Restart | Verb::TryRestart | Verb::Reload => true,
            Verb::Stop => false,
        }
}
