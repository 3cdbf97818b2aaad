//! What a pass makes of each Unit: its standing, whether its revision is good, and what it asks of the cluster.

use super::{
    cluster::{JobRequest, LeaseNeed, Outcome},
    desired::Desired,
    node::Node,
    pass::Pass,
    survey::Survey,
};
use crate::{
    plan::{
        boot::Boot,
        service::{Service, State},
        status::{Health, Standing},
    },
    unit::{JobState, Phase, Spec},
};
use std::{collections::BTreeMap, path::PathBuf};

impl Pass<'_> {
    /// Records, for each Unit, what is in effect now and what stands in its way. `former` has the
    /// uids from before, for a Unit that is gone but isn't yet taken back.
    pub fn take_stock(
        &mut self,
        desired: &mut Desired,
        survey: &Survey,
        former: &BTreeMap<String, String>,
    ) {
        let Node {
            boot,
            cache,
            settings,
            ..
        } = &mut self.node;
        let unit_dirs = settings.layout.systemd_dirs();
        boot.units
            .retain(|name, _| desired.choices.contains_key(name) || desired.is_frozen(name));
        cache
            .units
            .retain(|name, _| desired.choices.contains_key(name));
        boot.summary.errors.extend(survey.losses.iter().cloned());
        for (owners, trouble) in &survey.troubles {
            for owner in owners {
                if let Some(choice) = desired.choices.get_mut(owner) {
                    choice.obstruct(Phase::Failed, trouble.clone());
                } else {
                    let (uid, obstacle) = (
                        former.get(owner).cloned().unwrap_or_default(),
                        Some((Phase::Failed, trouble.clone())),
                    );
                    boot.units.entry(owner.clone()).or_default().standing = Standing {
                        uid,
                        obstacle,
                        ..Standing::default()
                    };
                }
            }
        }
        for (name, choice) in &mut desired.choices {
            let first = choice.candidates.first();
            if let Some(error) = first.and_then(|first| first.error.clone().or(first.clash.clone()))
            {
                choice.obstruct(Phase::Failed, error);
            }
            let defining = choice.taken().filter(|_| settings.layout.root.is_none());
            if let Some(error) = defining.and_then(|taken| overridden(&taken.spec, &unit_dirs)) {
                choice.obstruct(Phase::Failed, error);
            }
            let (run, history) = (
                boot.units.entry(name.clone()).or_default(),
                cache.units.entry(name.clone()).or_default(),
            );
            if let Some(taken) = choice.taken() {
                history.set_current(&taken.revision);
                let known = run.job.take().filter(|(job, _)| {
                    Some(job) == taken.spec.job.as_ref() && run.standing.uid == choice.standing.uid
                });
                run.job = known.or(taken.spec.job.clone().map(|job| (job, None)));
            } else if choice.withdrawn {
                history.clear_current();
            }
            if let (Some((job, state)), Some((heard_of, heard))) =
                (&mut run.job, self.input.feedback.jobs.get(name))
                && job == heard_of
                && run.standing.uid == choice.standing.uid
            {
                *state = Some(heard.clone());
            }
            run.standing = choice.standing.clone();
        }
    }

    /// Approves the revisions that have proved good and rejects those that have failed. True if
    /// one is to be rolled back.
    pub fn judge(&mut self) -> bool {
        let Node { boot, cache, .. } = &mut self.node;
        let healths: Vec<_> = boot
            .units
            .values()
            .map(|run| boot.health(run, |_| true))
            .collect();
        let mut rejected = false;
        for ((name, run), health) in boot.units.iter_mut().zip(healths) {
            let Some(history) = cache
                .units
                .get_mut(name)
                .filter(|history| history.is_current(&run.revision))
            else {
                continue;
            };
            let troubled = run.standing.desired == run.revision && run.standing.obstacle.is_some();
            let job_done = run.job.as_ref().is_none_or(|(_, state)| {
                matches!(state, Some(JobState::Complete | JobState::Skipped(_)))
            });
            let mut failures = run
                .follows
                .iter()
                .filter_map(|name| boot.services.get(name)?.failure.as_ref());
            let to_blame = run.kernel_error.is_some() || failures.any(|it| !it.inherited);
            match health {
                Health::Failed(message) if to_blame && history.reject(&message) => {
                    log::warn!("Unit {name}: {message}; rolling back");
                    (run.tried, run.on_trial, rejected) = (Some(run.revision.clone()), false, true);
                }
                Health::Sound { steady: true, .. } if job_done && !troubled => {
                    history.approve();
                }
                _ => {}
            }
            if history.is_good(&run.revision) {
                // What it only restarts is the host's affair again, once it has come through that.
                let own = run.role.unit.as_ref().map(|unit| &unit.name);
                let open =
                    |service: &Service| !service.is_steady() && service.state != State::Expected;
                run.follows
                    .retain(|name| Some(name) == own || boot.services.get(name).is_some_and(open));
            }
            run.standing.good =
                history.is_good(&run.standing.desired) && run.revision == run.standing.desired;
        }
        rejected
    }
}

/// Says so if systemd takes another file in place of the Unit's definition. `dirs` is its search path.
fn overridden(spec: &Spec, dirs: &[PathBuf]) -> Option<String> {
    let name = spec
        .unit
        .as_ref()
        .filter(|unit| unit.defined)?
        .name
        .as_str();
    let is_ours = |path: &PathBuf| spec.files.iter().any(|file| *file.path == **path);
    let paths = || dirs.iter().map(|dir| dir.join(name));
    let ours = paths().find(is_ours)?;
    let mut earlier = paths().take_while(|path| *path != ours);
    // `/lib` is mostly a link to `/usr/lib`, which comes before it.
    let other = earlier.find(|path| {
        path.canonicalize()
            .is_ok_and(|path| ours.canonicalize().is_ok_and(|ours| ours != path))
    })?;
    Some(format!(
        "{} is not in effect: {} overrides it",
        ours.display(),
        other.display()
    ))
}

pub fn outcome(boot: &Boot, desired: Desired) -> Outcome {
    let mut outcome = Outcome {
        report: boot.report(),
        ..Outcome::default()
    };
    for (name, choice) in desired.choices {
        let Some(run) = boot.units.get(&name) else {
            continue;
        };
        // Within a Unit, the Job comes last.
        if let Some((job, known)) = run.job.clone()
            && (known.is_some() || matches!(boot.health(run, |_| true), Health::Sound { .. }))
        {
            outcome.jobs.insert(
                name.clone(),
                JobRequest {
                    unit_uid: run.standing.uid.clone(),
                    job,
                    known,
                },
            );
        }
        if let Some(mut lease) = choice.lease {
            if run.standing.good {
                lease.need = LeaseNeed::Return;
            }
            outcome.leases.insert(name, lease);
        }
    }
    outcome
}
