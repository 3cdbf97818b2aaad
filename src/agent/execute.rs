//! Executes the first stage of a plan that has any work. It decides nothing.

use super::sources::Input;
use crate::config::Layout;
use crate::deadline::Deadline;
use crate::host::command::work_error;
use crate::host::systemd::Systemd;
use crate::host::{Host, facts, kernel, programs};
use crate::plan::files::action::Work;
use crate::plan::planner::Plan;
use crate::plan::revisions::desired::Trigger;
use crate::plan::system::kernel::SysctlWrite;
use crate::plan::systemd::services::ServicePlan;
use crate::state::node::{NodeState, Results};
use crate::state::service::Event;
use crate::state::systemd::Verb;
use crate::state::time::Moment;
use crate::store::envelope;
use crate::store::node::NodeStore;
use crate::store::transaction::Transaction;
use crate::unit::SysctlKey;
use anyhow::Result;
use std::collections::{BTreeMap, BTreeSet};

/// Of `state`, it changes only the ledger, which has to be saved between its steps.
pub fn execute(
    plan: &Plan,
    host: &mut Host,
    store: &mut NodeStore,
    state: &mut NodeState,
    now: Moment,
    input: &Input,
) -> Result<Results> {
    let deadline = input.deadline;
    let mut results = Results::default();
    if plan.files.is_empty() {
        // It follows from the files, and the services read it.
        let env = facts::node_env(&host.layout, &state.boot.summary.node, deadline);
        let path = host.layout.run_dir().join("node.env");
        envelope::write_plain(&path, env.as_bytes(), 0o644)?;
    }
    // Saved before anything is overwritten, so that a killed pass loses no restart and no original.
    let intended = |state: &NodeState| {
        let mut boot = state.boot.clone();
        boot.accept(&plan.intent, now);
        boot
    };
    if !plan.files.is_empty() {
        let boot = intended(state);
        let mut transaction = Transaction::new(store, &mut state.ledger, deadline);
        if matches!(input.trigger, Trigger::Watch { .. }) {
            transaction = transaction.unhurried();
        }
        results.files_left = transaction.run(&plan.files, &boot)?;
        for action in &plan.files {
            if matches!(action.work, Work::Lay { repair: true, .. }) {
                results.repaired.push(action.path.clone());
            }
        }
    } else if !plan.kernel.modules.is_empty() {
        load_modules(plan, deadline, &mut results);
    } else if !plan.kernel.sysctls.is_empty() {
        store.save_boot(&intended(state))?;
        for write in &plan.kernel.sysctls {
            write_sysctl(write, &mut results);
        }
    } else if !plan.runs.is_empty() {
        run_programs(plan, &host.layout, deadline, &mut results);
    } else if let Some(systemd) = &mut host.systemd {
        // A stop comes before the files, and must not be taken for someone else's.
        if plan.services.jobs.iter().any(|job| job.verb == Verb::Stop) {
            store.save_boot(&intended(state))?;
        }
        // Trouble with systemd ends no pass: what is pending stays on record for the next.
        let told = if plan.reload {
            systemd.reload().map(|()| results.reloaded = true)
        } else {
            tell_systemd(&plan.services, systemd, &mut results)
        };
        results.systemd_error = told.err().as_ref().map(work_error);
    }
    Ok(results)
}

fn load_modules(plan: &Plan, deadline: Deadline, results: &mut Results) {
    let names = Vec::from_iter(plan.kernel.modules.keys().map(String::as_str));
    let any_failed = kernel::load_modules(&names, deadline).is_err();
    for (module, owners) in &plan.kernel.modules {
        if any_failed && let Err(error) = kernel::load_modules(&[module], deadline) {
            blame(owners, &error, results);
        } else {
            results.modules_loaded.push(module.clone());
        }
    }
}

fn run_programs(plan: &Plan, layout: &Layout, deadline: Deadline, results: &mut Results) {
    let mut failed = BTreeSet::new();
    for (unit, run) in &plan.runs {
        if failed.contains(unit) {
            continue;
        }
        log::info!("applying {}", run.path.display());
        match programs::run(run, plan.intent.occasion.is_boot(), layout, deadline) {
            Ok(()) => results.runs.push((unit.clone(), run.id())),
            Err(error) => {
                failed.insert(unit);
                results
                    .kernel_errors
                    .push((unit.clone(), work_error(&error)));
            }
        }
    }
}

fn blame(owners: &[String], error: &anyhow::Error, results: &mut Results) {
    let errors = owners
        .iter()
        .map(|owner| (owner.clone(), work_error(error)));
    results.kernel_errors.extend(errors);
}

fn write_sysctl(write: &SysctlWrite, results: &mut Results) {
    let SysctlWrite { key, value, .. } = write;
    let what = SysctlKey::describe(key);
    let written = kernel::write_sysctl(key, value);
    let is_gone = || write.may_vanish && kernel::matches(key).is_empty();
    if write.owners.is_empty() {
        match written {
            Ok(()) => log::info!("restored {what} to {value}"),
            Err(_) if is_gone() => {}
            Err(error) => results.errors.push(format!("{error:#}")),
        }
        return results.sysctls.push((write.record.clone(), None));
    }
    match written {
        Ok(()) => log::info!("set {what} to {value}"),
        Err(error) if !write.insisting.is_empty() && !is_gone() => {
            return blame(&write.insisting, &error, results);
        }
        Err(error) => log::info!("{error:#}; going on without it"),
    }
    let set = (value.clone(), kernel::read_sysctl(key));
    results.sysctls.push((write.record.clone(), Some(set)));
}

fn tell_systemd(plan: &ServicePlan, systemd: &mut Systemd, results: &mut Results) -> Result<()> {
    let mut by_word: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for job in &plan.jobs {
        let word = match job.verb {
            Verb::Start => "starting",
            Verb::Restart | Verb::TryRestart => "restarting",
            Verb::Reload => "reloading",
            Verb::Stop => "stopping",
        };
        by_word.entry(word).or_default().push(job.name.as_str());
    }
    for (word, names) in by_word {
        log::info!("{word} {}", names.join(" "));
    }
    systemd.clear(plan)?;
    let mut unknown = Ok(());
    for (job, answer) in plan.jobs.iter().zip(systemd.enqueue(&plan.jobs)?) {
        match answer {
            Ok(answer) => {
                let event = Event::Asked {
                    verb: job.verb,
                    before: job.before.clone(),
                    answer,
                };
                results.services.push((job.name.clone(), event));
            }
            Err(unfinished) => unknown = Err(unfinished.into()),
        }
    }
    results.services.extend(plan.events.iter().cloned());
    results.forgotten = plan.forget.iter().map(|(name, _)| name.clone()).collect();
    unknown
}
