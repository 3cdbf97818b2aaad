//! Pays systemd what it is owed: stops before the files change, a reload and starts after.

use super::reload;
use crate::{
    host::{batch::Batch, facts, setback, systemctl::Systemd},
    plan::{
        boot::{Boot, Run},
        seen::Seen,
        service::{Service, State, Verb, Wish},
    },
    unit::{OnChange, UnitName},
};
use anyhow::Result;
use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

/// Stops the units that are going or being masked, while their files are still there for `ExecStop=`.
pub fn stop(boot: &mut Boot, systemd: Systemd) {
    if let Err(error) = try_stop(boot, systemd) {
        boot.summary.systemd_error = Some(setback(&error));
    }
}

fn try_stop(boot: &mut Boot, systemd: Systemd) -> Result<()> {
    let stops = |service: &Service| service.wish.is_some_and(|wish| wish.stop);
    expand_templates(boot, systemd, stops)?;
    let names: Vec<_> = boot
        .services
        .iter()
        .filter(|(_, service)| stops(service))
        .map(|(name, _)| name.to_string())
        .collect();
    let mut seen = systemd.list(&names)?;
    if !names.is_empty() {
        log::info!("stopping {}", names.join(" "));
    }
    systemd.tell("stop", &names)?;
    for (name, service) in boot
        .services
        .iter_mut()
        .filter(|(_, service)| stops(service))
    {
        service.interrupted = seen.get(name.as_str()).is_some_and(Seen::is_running);
        service.wish = service.wish.filter(|wish| wish.start).map(|wish| Wish {
            stop: false,
            ..wish
        });
        (service.state, service.failure) = (State::Stopping, None);
    }
    // One that is slow to stop must leave time for the rest of the pass.
    let patience = systemd.deadline.within(systemd.deadline.remaining() / 3);
    while !patience.expired() && seen.values().any(|seen| !seen.is_down()) {
        patience.sleep(Duration::from_millis(10));
        seen = systemd.list(&names)?;
    }
    Ok(())
}

/// Hands the wish for each template on to its instances.
fn expand_templates(
    boot: &mut Boot,
    systemd: Systemd,
    which: impl Fn(&Service) -> bool,
) -> Result<()> {
    let templates = boot
        .services
        .iter()
        .filter(|(name, service)| name.is_template() && which(service));
    let templates: Vec<_> = templates.map(|(name, _)| name.clone()).collect();
    let listed = systemd.list(&templates.iter().map(UnitName::pattern).collect::<Vec<_>>())?;
    for template in templates {
        let inherited = boot
            .services
            .remove(&template)
            .and_then(|service| service.wish)
            .unwrap_or_default();
        let instances = listed
            .keys()
            .filter_map(|name| UnitName::try_from(name.clone()).ok());
        for instance in instances.filter(|name| name.template().as_ref() == Some(&template)) {
            let wish = boot
                .services
                .entry(instance.clone())
                .or_default()
                .wish
                .get_or_insert_default();
            wish.stop |= inherited.stop;
            wish.refresh(inherited.refresh.unwrap_or(OnChange::None));
            for run in boot
                .units
                .values_mut()
                .filter(|run| run.follows.contains(&template))
            {
                run.follows.insert(instance.clone());
            }
        }
    }
    Ok(())
}

/// Reloads systemd if it is owed that, and queues what is wished for.
pub fn queue(boot: &mut Boot, systemd: Systemd) -> Result<()> {
    let unloaded = reload::settle(boot, systemd)?;
    expand_templates(boot, systemd, |service| service.wish.is_some())?;
    // Within a Unit, modules and sysctls come before systemd. Another Unit doesn't wait for them.
    let followed = |ready: bool| -> BTreeSet<_> {
        let runs = boot.units.values();
        runs.filter(|run| run.kernel_error.is_none() == ready)
            .flat_map(|run| run.follows.iter().cloned())
            .collect()
    };
    let unready = &followed(false) - &followed(true);
    let due = boot
        .services
        .iter()
        .filter(|(name, _)| !unready.contains(*name));
    let wishes: BTreeMap<_, _> = due
        .filter_map(|(name, service)| Some((name.clone(), service.wish.filter(|wish| !wish.stop)?)))
        .collect();
    let loaded = wishes.keys().filter(|name| !unloaded.contains(name));
    let mut seen = systemd.list(&loaded.map(UnitName::to_string).collect::<Vec<_>>())?;
    // A unit that isn't listed is an alias, or not in memory. One that we define is no alias.
    let unknown = wishes
        .iter()
        .filter(|(name, wish)| wish.resume || !(wish.plain || seen.contains_key(name.as_str())));
    seen.extend(
        systemd.show(
            &unknown
                .map(|(name, _)| name.to_string())
                .collect::<Vec<_>>(),
        )?,
    );

    let (mut jobs, now) = (BTreeMap::new(), facts::now());
    let seen_of = |name: &UnitName| {
        seen.get(name.as_str())
            .cloned()
            .unwrap_or_else(Seen::inactive)
    };
    for (name, wish) in &wishes {
        let interrupted = boot
            .services
            .get(name)
            .is_some_and(|service| service.interrupted);
        jobs.extend(
            verb(
                *wish,
                &seen_of(name),
                interrupted,
                systemd.is_protected(name),
            )
            .map(|verb| (name.clone(), verb)),
        );
    }
    let refusals = submit(boot, systemd, &jobs, &seen_of)?;
    for (name, wish) in wishes {
        let (Some(service), seen) = (boot.services.get_mut(&name), seen_of(&name)) else {
            continue;
        };
        let Some(verb) = jobs.get(&name).copied() else {
            service.leave_alone(name.as_str(), &seen, now);
            service.behind_kubelet |= systemd.is_gated(name.as_str());
            if !wish.retry
                && !matches!(
                    service.state,
                    State::Queued(_) | State::Stopping | State::Expected
                )
            {
                unfollow_bystander(&mut boot.units, &name);
            }
            continue;
        };
        service.queue(verb, boot.last_batch, &seen, now);
        service.behind_kubelet |= systemd.is_gated(name.as_str());
        if let Some(refusal) = refusals.get(&name) {
            let refused = || format!("was refused by systemd: {refusal}");
            service.fail(
                format!(
                    "{name} {}",
                    seen.load_problem().map_or_else(refused, str::to_owned)
                ),
                now,
            );
        }
    }
    Ok(())
}

/// A unit that wasn't running is left alone, and how it does is no result of the Units that named it.
fn unfollow_bystander(units: &mut BTreeMap<String, Run>, name: &UnitName) {
    for run in units.values_mut().filter(|run| run.follows.contains(name)) {
        if run.role.unit.as_ref().is_none_or(|unit| unit.name != *name) {
            run.follows.remove(name);
        }
    }
}

fn verb(wish: Wish, seen: &Seen, interrupted: bool, protected: bool) -> Option<Verb> {
    let enabled = seen.details.as_ref().is_some_and(|details| details.enabled);
    let revive = interrupted && (wish.resume || wish.refresh.is_some());
    let start = revive || (!protected && (wish.start || (wish.resume && enabled)));
    match wish.refresh {
        // Someone else's try is under way.
        _ if wish.retry && seen.has_job && !seen.is_active() => start.then_some(Verb::Start),
        Some(OnChange::Reload) if seen.is_active() => Some(Verb::Reload),
        Some(_) if seen.is_running() => Some(Verb::Restart),
        _ if seen.is_active() && (!seen.has_job || protected) => None,
        // A start would wait out `RestartSec=`.
        refresh if seen.awaits_restart() => {
            (start || (refresh.is_some() && !protected)).then_some(Verb::Restart)
        }
        _ => start.then_some(Verb::Start),
    }
}

fn submit(
    boot: &mut Boot,
    systemd: Systemd,
    jobs: &BTreeMap<UnitName, Verb>,
    seen: &dyn Fn(&UnitName) -> Seen,
) -> Result<BTreeMap<UnitName, String>> {
    if jobs.is_empty() {
        return Ok(BTreeMap::new());
    }
    for (wanted, word) in [
        (Verb::Start, "starting"),
        (Verb::Restart, "restarting"),
        (Verb::Reload, "reloading"),
    ] {
        let names: Vec<_> = jobs
            .iter()
            .filter(|(_, verb)| **verb == wanted)
            .map(|(name, _)| name.as_str())
            .collect();
        if !names.is_empty() {
            log::info!("{word} {}", names.join(" "));
        }
    }
    // A start that is asked for must not fail on the start limit, and `NRestarts` begins at 0.
    let used = jobs
        .iter()
        .filter(|(name, verb)| **verb != Verb::Start || seen(name).active == "failed");
    systemd.tell(
        "reset-failed",
        &used.map(|(name, _)| name.as_str()).collect::<Vec<_>>(),
    )?;
    // A socket can't be bound again while its service has it; the next connection brings that back.
    let sockets = jobs
        .iter()
        .filter(|(_, verb)| **verb == Verb::Restart)
        .filter_map(|(name, _)| name.as_str().strip_suffix(".socket"));
    let holders = sockets.filter_map(|stem| UnitName::try_from(format!("{stem}.service")).ok());
    let holders = holders.filter(|name| !jobs.contains_key(name) && !systemd.is_protected(name));
    systemd.tell(
        "stop",
        &holders.map(|name| name.to_string()).collect::<Vec<_>>(),
    )?;
    // The number is new even if the record of the last one was lost: systemd would use what it has in memory.
    boot.last_batch = (boot.last_batch + 1).max(facts::now() / 1000);
    boot.batches.insert(boot.last_batch);
    let forced = |name: &UnitName| !systemd.is_protected(name) || !seen(name).is_running();
    Batch {
        systemd,
        number: boot.last_batch,
    }
    .queue(jobs, &forced)
}
