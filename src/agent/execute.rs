//! Executes the first stage of a plan that has any work. It decides nothing.

use crate::{
    deadline::Deadline,
    host::{Host, command::setback, facts, kernel, systemd::Systemd},
    plan::{action::Work, kernel::SysctlWrite, planner::Plan, services::ServicePlan},
    state::{
        node::{NodeState, Results},
        service::Event,
        systemd::Verb,
        time::Moment,
    },
    store::{envelope, node::NodeStore, transaction::Transaction},
};
use anyhow::Result;
use std::collections::BTreeMap;

/// A pass plans again this often for files that others write under its hands, and then goes ahead.
const MAX_OVERTAKEN: u32 = 3;

/// Of `state`, it changes only the ledger, which has to be saved between its steps.
pub fn execute(
    plan: &Plan,
    host: &mut Host,
    store: &mut NodeStore,
    state: &mut NodeState,
    now: Moment,
    deadline: Deadline,
) -> Result<Results> {
    let mut results = Results::default();
    if plan.files.is_empty() {
        // It follows from the files, and the services read it.
        let env = facts::node_env(&host.layout, &state.boot.summary.node);
        envelope::write_plain(
            &host.layout.run_dir().join("node.env"),
            env.as_bytes(),
            0o644,
        )?;
    }
    // Saved before anything is overwritten, so that a killed pass loses no restart and no original.
    let intended = |state: &NodeState| {
        let mut boot = state.boot.clone();
        boot.accept(&plan.intent, now);
        boot
    };
    if !plan.files.is_empty() {
        let (boot, yielding) = (intended(state), state.attempts.overtaken < MAX_OVERTAKEN);
        results.files_left = Transaction::new(store, &mut state.ledger).run(
            &plan.files,
            &boot,
            yielding,
            deadline,
        )?;
        let repairs = plan
            .files
            .iter()
            .filter(|action| matches!(action.work, Work::Lay { repair: true, .. }));
        results.repaired = repairs.map(|action| action.path.clone()).collect();
    } else if !plan.kernel.modules.is_empty() {
        load_modules(&plan.kernel.modules, deadline, &mut results);
    } else if !plan.kernel.sysctls.is_empty() {
        store.save_boot(&intended(state))?;
        plan.kernel
            .sysctls
            .iter()
            .for_each(|write| write_sysctl(write, &mut results));
    } else if let Some(systemd) = &mut host.systemd {
        // Trouble with systemd ends no pass: what is pending stays on record for the next.
        let told = match plan.reload {
            true => systemd.reload().map(|()| results.reloaded = true),
            false => tell_systemd(&plan.services, systemd, &mut results),
        };
        results.systemd_error = told.err().as_ref().map(setback);
    }
    Ok(results)
}

fn load_modules(
    modules: &BTreeMap<String, Vec<String>>,
    deadline: Deadline,
    results: &mut Results,
) {
    let all_loaded = kernel::load_modules(
        &Vec::from_iter(modules.keys().map(String::as_str)),
        deadline,
    )
    .is_ok();
    for (module, owners) in modules {
        match if all_loaded {
            Ok(())
        } else {
            kernel::load_modules(&[module], deadline)
        } {
            Ok(()) => results.modules_loaded.push(module.clone()),
            Err(error) => results
                .kernel_errors
                .extend(owners.iter().map(|owner| (owner.clone(), setback(&error)))),
        }
    }
}

fn write_sysctl(
    SysctlWrite {
        record,
        key,
        value,
        owners,
    }: &SysctlWrite,
    results: &mut Results,
) {
    match (kernel::write_sysctl(key, value), owners.is_empty()) {
        (Ok(()), false) => {
            log::info!("set the sysctl {key} to {value}");
            results.sysctls.push((
                record.clone(),
                Some((value.clone(), kernel::read_sysctl(key))),
            ));
        }
        (Err(error), false) => results
            .kernel_errors
            .extend(owners.iter().map(|owner| (owner.clone(), setback(&error)))),
        (restored, true) => {
            match restored {
                Ok(()) => log::info!("restored the sysctl {key} to {value}"),
                Err(error) => results.errors.push(format!("{error:#}")),
            }
            results.sysctls.push((record.clone(), None));
        }
    }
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
    by_word
        .iter()
        .for_each(|(word, names)| log::info!("{word} {}", names.join(" ")));
    let failed = plan.forget.iter().filter(|(_, is_ours)| *is_ours);
    systemd.clear(&plan.cancel, failed.map(|(name, _)| name))?;
    let mut unknown = Ok(());
    for (job, answer) in plan.jobs.iter().zip(systemd.enqueue(&plan.jobs)?) {
        let (verb, before) = (job.verb, job.before.clone());
        match answer {
            Ok(answer) => results.services.push((
                job.name.clone(),
                Event::Asked {
                    verb,
                    before,
                    answer,
                },
            )),
            Err(unfinished) => unknown = Err(unfinished.into()),
        }
    }
    results.services.extend(plan.events.iter().cloned());
    results.forgotten = plan.forget.iter().map(|(name, _)| name.clone()).collect();
    unknown
}
