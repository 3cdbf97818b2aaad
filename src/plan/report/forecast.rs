//! Says what an edit would do on a node that isn't at hand. The planner lays the earlier Units on
//! an empty node in memory, on which every service runs, and then plans the later ones.

use super::preview::{self, Detail};
use crate::plan::files::action::Work;
use crate::plan::observed::{Backup, Observed, System};
use crate::plan::planner::{Plan, plan};
use crate::plan::revisions::desired::{Desired, PassInfo, Sources, Trigger};
use crate::state::ledger::{Body, Content, Entry, Extent, Lifetime, Meta, Version};
use crate::state::node::{Effect, NodeState, Results};
use crate::state::reason::Wait;
use crate::state::systemd::{Activity, UnitProperties};
use crate::state::time::Moment;
use crate::unit::{
    Change, JobRef, NodeFacts, SYSTEM_UNIT_DIRS, Scope, Snapshot, Spec, Turns, digest,
};
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

/// Stands for the value of a sysctl that no Unit has set.
const OWN_VALUE: &str = "(the node's own)";

/// What the edit does for one Unit.
#[derive(Clone, Default)]
pub struct Forecast {
    pub changes: Vec<Change>,
    /// Why it can't be laid, if it could before.
    pub failure: Option<String>,
    /// It can be laid, and could not before.
    pub is_freed: bool,
    pub turns: Option<Turns>,
}

/// By Unit. Neither snapshot may have a Unit that is paused for this node.
pub fn forecast(
    before: &Snapshot,
    after: &Snapshot,
    scope: Scope,
    node: NodeFacts,
) -> BTreeMap<String, Forecast> {
    let mut empty = EmptyNode::new();
    let first = empty.plan(before, scope, node);
    empty.execute(&first);
    let second = empty.plan(after, scope, node);
    let names = BTreeSet::from_iter(before.units.iter().chain(&after.units).map(|it| &it.name));
    let outlines = preview::outlines(&second, &empty.state, names.into_iter(), Detail::Diffs);
    let failure = |plan: &Plan, name: &String| match &plan.intent.units.get(name)?.wait {
        Some(Wait::Blocked(cause)) => Some(cause.clone()),
        _ => None,
    };
    let forecasts = outlines.into_iter().map(|(name, mut changes)| {
        let unit = second.intent.units.get(&name);
        let job = job_of(&second, &name).filter(|it| Some(it) != job_of(&first, &name).as_ref());
        changes.extend(
            job.map(|it| preview::change("run", format!("Job {}/{}", it.namespace, it.name))),
        );
        let forecast = Forecast {
            changes,
            failure: failure(&second, &name)
                .filter(|it| Some(it) != failure(&first, &name).as_ref()),
            is_freed: failure(&first, &name).is_some() && failure(&second, &name).is_none(),
            turns: unit.and_then(|it| Some(it.turn.as_ref()?.turns)),
        };
        (name, forecast)
    });
    forecasts.collect()
}

fn job_of(plan: &Plan, name: &str) -> Option<JobRef> {
    match &plan.intent.units.get(name)?.effect {
        Effect::Lay { revision, .. } => revision.spec.parse().ok()?.job.clone(),
        _ => None,
    }
}

/// For each of `specs`, whether another's edit can matter to it: one of them has a path at or below
/// one of the other's, or both set sysctls. Only those that are `edited` count as the other.
pub fn entangled(specs: &[(&str, &Spec)], edited: impl Fn(&str) -> bool) -> BTreeSet<String> {
    let mut users: BTreeMap<&Path, BTreeSet<&str>> = BTreeMap::new();
    for (name, spec) in specs {
        let paths = spec.files.iter().map(|file| &*file.path);
        let is_sysctl = |path: &Path| path.to_string_lossy().contains("sysctl");
        let sets_sysctls = !spec.sysctl.is_empty() || paths.clone().any(is_sysctl);
        for path in paths.chain(sets_sysctls.then_some(Path::new("/proc/sys"))) {
            users.entry(path).or_default().insert(name);
        }
    }
    let mut found = BTreeSet::new();
    for path in users.keys() {
        let above = path.ancestors().filter_map(|it| users.get(it));
        let group = BTreeSet::from_iter(above.flatten().copied());
        if group.len() > 1 && group.iter().any(|it| edited(it)) {
            found.extend(group.into_iter().map(str::to_owned));
        }
    }
    found
}

struct EmptyNode {
    state: NodeState,
    observed: Observed,
}

impl EmptyNode {
    fn new() -> Self {
        let dirs = SYSTEM_UNIT_DIRS.map(PathBuf::from);
        let system = System {
            unit_dirs: dirs.clone().map(|dir| (dir, BTreeSet::new())).into(),
            protected: Turns::vital_services().collect(),
            ..System::default()
        };
        let observed = Observed {
            new_file: Meta {
                mode: 0o644,
                uid: 0,
                gid: 0,
            },
            may_chown: true,
            mask_dir: dirs.iter().take(1).collect(),
            unit_dirs: dirs.into(),
            system: Some(system),
            ..Observed::default()
        };
        let state = NodeState::default();
        Self { state, observed }
    }

    fn plan(&mut self, cluster: &Snapshot, scope: Scope, node: NodeFacts) -> Plan {
        let sources = Sources {
            local: &BTreeMap::new(),
            broken: Vec::new(),
            dirs: &[],
            cluster: Some(cluster),
            scope,
            node,
        };
        let units = sources.select();
        let deselected = sources.deselected(&self.state.cache, &units, false);
        let tickets = units.iter().chain(&deselected);
        let turns = tickets.filter_map(|(name, it)| Some((name.clone(), it.ticket.clone()?)));
        let desired = Desired {
            pass: PassInfo {
                trigger: Trigger::DryRun,
                ..PassInfo::default()
            },
            turns: turns.collect(),
            units,
            deselected,
            complete: true,
            ..Desired::default()
        };
        desired.tell(&mut self.state);
        loop {
            let plan = plan(&desired, &self.state, &self.observed, Moment::START);
            if !self.answer() {
                return plan;
            }
        }
    }

    fn answer(&mut self) -> bool {
        let observed = &mut self.observed;
        let new_file = observed.new_file;
        let is_device = |path: &Path| path.starts_with("/dev");
        let file = |path: &PathBuf| {
            if is_device(path) {
                Ok(Version::bare(Body::Directory, new_file))
            } else {
                Ok(Version::absent(new_file))
            }
        };
        let download = |sha256: &String| {
            Some(Extent {
                digest: sha256.clone(),
                ..Extent::default()
            })
        };
        let any = observed.files.answer(file)
            | observed.downloads.answer(download)
            | observed.users.answer(|name| id_of(name))
            | observed.groups.answer(|name| id_of(name));
        let running = |_: &_| UnitProperties {
            activity: Activity::Running,
            ..UnitProperties::default()
        };
        let system = observed.system.get_or_insert_default();
        any | system.units.answer(running)
            | system.mounted.answer(|_| false)
            | system.sysctls.answer(|_| Some(OWN_VALUE.to_owned()))
            | system.sysctl_matches.answer(|key| vec![key.clone()])
    }

    fn execute(&mut self, plan: &Plan) {
        let ledger = &mut self.state.ledger;
        let observed = &mut self.observed;
        let system = observed.system.get_or_insert_default();
        for action in &plan.files {
            let Work::Lay { step, .. } = &action.work else {
                continue;
            };
            let name = action.path.to_string_lossy().into_owned();
            let trace = step.trace.clone().map(|trace| {
                let backup = Backup {
                    content: Content::Held(trace),
                    xattrs: None,
                };
                observed.backups.known.insert(name.clone(), Ok(backup));
                name
            });
            action.begin(
                Entry::new(action.found.shape.clone(), Lifetime::Boot),
                trace,
                ledger,
            );
            action.mark_settled(ledger);
            let laid = Ok(action.target().clone());
            observed.files.known.insert(action.path.clone(), laid);
            for (dir, names) in &mut system.unit_dirs {
                let below = action
                    .path
                    .strip_prefix(dir)
                    .ok()
                    .and_then(|it| it.iter().next());
                names.extend(below.map(|it| it.to_string_lossy().into_owned()));
            }
        }
        let mut results = Results {
            modules_loaded: plan.kernel.modules.keys().cloned().collect(),
            runs: Vec::from_iter(plan.runs.iter().map(|(unit, run)| (unit.clone(), run.id()))),
            reloaded: true,
            ..Results::default()
        };
        for write in &plan.kernel.sysctls {
            let value = Some(write.value.clone());
            system
                .sysctls
                .known
                .insert(write.key.clone(), value.clone());
            results
                .sysctls
                .push((write.record.clone(), Some((write.value.clone(), value))));
        }
        self.state.update(&plan.intent, results, Moment::START);
        self.state.boot.services.clear();
    }
}

/// A made-up id, which differs from name to name.
fn id_of(name: &str) -> Option<u32> {
    let made_up = || u32::from_str_radix(&format!("{:.7}", digest(&[name.as_bytes()])), 16).ok();
    if name == "root" {
        Some(0)
    } else {
        name.parse().ok().or_else(made_up)
    }
}
