//! Lets a socket start although its service is running.

use super::observed::System;
use super::services::JobOrder;
use crate::state::systemd::Verb;

/// systemd binds no socket while its service runs, so that is restarted too. It is ordered after
/// the socket: it stops before the socket is bound, and gets it when it starts.
pub fn restart_their_services(jobs: &mut Vec<JobOrder>, system: &System) {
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
            None => jobs.push(JobOrder {
                name: name.clone(),
                verb: Verb::TryRestart,
                before: before.clone(),
            }),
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
