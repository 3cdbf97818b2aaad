//! The dependencies that Units give kubelet and the runtimes, by a link or a drop-in.
//!
//! systemd works out a boot's jobs before the replay. On a root that is new at each boot it
//! therefore misses such a dependency, and bootunit starts it. Where systemd has queued it,
//! bootunit takes that job for its own, so that the deadline holds and the Unit has the result.

use super::alias::is_available;
use super::services::{JobOrder, ServicePlan};
use crate::plan::files::claim::Wanted;
use crate::plan::files::conflicts::Claims;
use crate::plan::files::links::{Links, Resolver};
use crate::plan::observed::{Context, System};
use crate::plan::revisions::desired::Trigger;
use crate::state::ledger::Content;
use crate::state::node::Intent;
use crate::state::service::{Event, PendingAction, Service, State};
use crate::state::systemd::{Activity, UnitProperties, Verb};
use crate::state::time::Moment;
use crate::unit::{OWN_SERVICES, OnChange, UnitName, section_words};
use std::path::Path;

#[derive(Default)]
pub struct Dependencies(Vec<Dependency>);

struct Dependency {
    /// The Unit that gives it.
    owner: String,
    /// kubelet or a runtime.
    dependent: UnitName,
    name: UnitName,
    strength: Strength,
}

#[derive(Clone, Copy, PartialEq)]
enum Strength {
    Wanted,
    /// The dependent's start fails with it.
    Required,
}

impl Dependencies {
    pub fn given_by(claims: &Claims, system: &System, context: Context) -> Self {
        let no_links = Links::new();
        let mut resolver = Resolver::new(context.observed, &no_links);
        let mut all = Vec::new();
        for (path, claims) in &claims.files {
            let Some((dependent, kind)) = directory_of(path, system) else {
                continue;
            };
            for claim in claims {
                for (name, strength) in named_in(path, kind, &claim.wanted) {
                    // systemd passes over a wanted unit that is missing or masked.
                    if strength == Strength::Required || is_available(&name, &mut resolver, context)
                    {
                        all.push(Dependency {
                            owner: claim.unit.clone(),
                            dependent: dependent.clone(),
                            name,
                            strength,
                        });
                    }
                }
            }
        }
        Self(all)
    }

    pub fn includes(&self, unit: &str) -> bool {
        self.0.iter().any(|it| it.name.as_str() == unit)
    }

    /// kubelet or the runtime that can't start without `name`.
    pub fn requiring(&self, name: &UnitName) -> Option<&UnitName> {
        let mut all = self.0.iter();
        let found = all.find(|it| it.name == *name && it.strength == Strength::Required);
        found.map(|it| &it.dependent)
    }

    /// Has each Unit answer for its dependencies, and has those that failed tried again.
    pub fn follow(&self, intent: &mut Intent, system: &System, context: Context) {
        for dependency in self.0.iter().filter(|it| !it.is_runtime(system)) {
            let name = &dependency.name;
            let action = match context.state.boot.services.get(name) {
                Some(service) => {
                    let is_new = dependency.add_to_owner(intent);
                    after_failure(service, is_new, context)
                }
                None if dependency.has_failed_early(system, context) => {
                    dependency.add_to_owner(intent);
                    Some(PendingAction {
                        follow: true,
                        ..PendingAction::default()
                    })
                }
                None => None,
            };
            if let Some(action) = action {
                intent.pending.entry(name.clone()).or_insert(action);
            }
        }
    }

    /// Sees to it that each dependency of a unit that is about to start has a job, and that it is ours.
    pub fn start(
        &self,
        plan: &mut ServicePlan,
        intent: &mut Intent,
        system: &System,
        context: Context,
    ) {
        let no_record = Service::default();
        for dependency in &self.0 {
            let name = &dependency.name;
            let service = context.state.boot.services.get(name).unwrap_or(&no_record);
            let dependent = system.units.get(&dependency.dependent);
            let Some((dependent, unit)) = dependent.zip(system.units.get(name)) else {
                continue;
            };
            let is_required = self.requiring(name).is_some();
            if dependency.strength == Strength::Required {
                dependency.keep_dependent(service, dependent, unit, plan, intent, system);
            }
            let is_taken = intent.pending.contains_key(name) || !service.is_at_rest();
            if is_taken || !awaits_start(dependent) {
                continue;
            }
            let before = unit.clone();
            let verb = Verb::Start;
            if is_yet_to_run(service, unit) {
                let name = name.clone();
                plan.jobs.push(JobOrder::new(name, verb, before));
            } else if let Some(id) = start_job(unit)
                && !dependency.is_runtime(system)
                // Such a job goes on after its deadline.
                && !(is_required && service.failure().is_some())
            {
                // To ask for it could run a oneshot twice, if that has just ended.
                let answer = Ok((id, Vec::new()));
                let event = Event::Asked {
                    verb,
                    before,
                    answer,
                };
                plan.events.push((name.clone(), event));
            } else {
                continue;
            }
            dependency.add_to_owner(intent);
            intent.pending.entry(name.clone()).or_default();
            plan.forget.retain(|(other, _)| other != name);
        }
        self.cancel_abandoned(plan, system, context);
    }

    /// A job that went on after its deadline must not hold kubelet once no Unit asks for it.
    fn cancel_abandoned(&self, plan: &mut ServicePlan, system: &System, context: Context) {
        for (name, event) in &plan.events {
            let service = context.state.boot.services.get(name);
            if *event == Event::Released
                && service.is_some_and(|it| it.failure().is_some())
                && !self.includes(name.as_str())
                && !system.protected.contains(name.as_str())
            {
                plan.cancel
                    .extend(system.units.get(name).and_then(start_job));
            }
        }
    }
}

impl Dependency {
    fn is_runtime(&self, system: &System) -> bool {
        system.protected.contains(self.name.as_str())
    }

    /// Says whether the owner didn't follow it before.
    fn add_to_owner(&self, intent: &mut Intent) -> bool {
        let owner = intent.units.get_mut(&self.owner);
        owner.is_some_and(|owner| owner.follows.insert(self.name.clone()))
    }

    /// Whether it has failed in this boot before bootunit could look.
    fn has_failed_early(&self, system: &System, context: Context) -> bool {
        let has_failed = |unit: &UnitProperties| unit.activity == Activity::Failed;
        context.pass.is_boot() && system.units.get(&self.name).is_some_and(has_failed)
    }

    /// systemd drops the dependent's start when a requirement fails, and never makes it again. So
    /// that start is noted, and made once the requirement works or has gone.
    fn keep_dependent(
        &self,
        service: &Service,
        dependent: &UnitProperties,
        unit: &UnitProperties,
        plan: &mut ServicePlan,
        intent: &mut Intent,
        system: &System,
    ) {
        let pending = intent.pending.get(&self.name);
        let event = if !service.displaced().contains(&self.dependent) {
            let is_dropped = pending.is_some_and(|it| it.follow)
                && unit.activity == Activity::Failed
                && dependent.started_at == Moment::START
                && dependent.stays_down()
                && system.enabled.get(&self.dependent) == Some(&true);
            let may_be_dropped = service.job().is_some() && awaits_start(dependent);
            (is_dropped || may_be_dropped).then(|| Event::Holds(self.dependent.clone()))
        } else if service.is_ready() && matches!(service.state(), State::Done(_)) {
            if dependent.stays_down() {
                let action = intent.pending.entry(self.dependent.clone()).or_default();
                action.revive = true;
            }
            Some(Event::Released)
        } else {
            None
        };
        plan.events.extend(event.map(|it| (self.name.clone(), it)));
    }
}

/// What to ask for a dependency, if it has failed. A revision to which it `is_new` gets a start of
/// its own, since the failure may be an earlier one's.
fn after_failure(service: &Service, is_new: bool, context: Context) -> Option<PendingAction> {
    let backoff = service.failure()?.backoff;
    let is_due = matches!(context.pass.trigger, Trigger::Watch { .. })
        && context.pass.may_retry(backoff)
        && *service.state() == State::Idle;
    (is_new || is_due).then_some(PendingAction {
        start: true,
        refresh: Some(OnChange::Restart),
        retry: !is_new,
        ..PendingAction::default()
    })
}

fn awaits_start(unit: &UnitProperties) -> bool {
    unit.job.is_some() && (unit.is_down() || unit.awaits_restart())
}

fn start_job(unit: &UnitProperties) -> Option<u32> {
    unit.job
        .filter(|_| unit.is_down() || unit.activity == Activity::Activating)
}

/// Whether nobody has started it in this boot, or tried to.
fn is_yet_to_run(service: &Service, unit: &UnitProperties) -> bool {
    let is_idle = *service.state() == State::Idle && service.failure().is_none();
    let is_untried = is_idle || service.is_yet_to_start();
    is_untried && unit.stays_down() && unit.started_at == Moment::START
}

/// For a file in `kubelet.service.wants`, that is `kubelet.service` and `wants`.
fn directory_of<'a>(path: &'a Path, system: &System) -> Option<(UnitName, &'a str)> {
    let dir = path.parent()?;
    let (unit, kind) = dir.file_name()?.to_str()?.rsplit_once('.')?;
    let unit = Some(unit).filter(|unit| system.protected.contains(*unit))?;
    Some((system.unit_at(&dir.with_file_name(unit))?, kind))
}

/// The units that a file in a directory of this `kind` pulls in.
fn named_in(path: &Path, kind: &str, wanted: &Wanted) -> Vec<(UnitName, Strength)> {
    let file = path.file_name().unwrap_or_default().to_string_lossy();
    let words = match wanted {
        Wanted::Symlink(target) if **target != *b"/dev/null" => {
            vec![(kind.to_owned(), file.into_owned())]
        }
        Wanted::Content(Content::Held(text)) if kind == "d" && file.ends_with(".conf") => {
            section_words(&String::from_utf8_lossy(text), "[Unit]")
        }
        _ => Vec::new(),
    };
    let dependency = |(key, word): (String, String)| {
        let strength = match key.as_str() {
            "Wants" | "wants" | "Upholds" | "upholds" => Strength::Wanted,
            "Requires" | "requires" | "BindsTo" => Strength::Required,
            _ => return None,
        };
        let name = UnitName::try_from(word).ok()?;
        let is_startable = !name.is_template() && !OWN_SERVICES.contains(&name.as_str());
        is_startable.then_some((name, strength))
    };
    words.into_iter().filter_map(dependency).collect()
}
