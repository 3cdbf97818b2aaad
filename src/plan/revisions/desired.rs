//! From the sources to the desired set: the Units that are meant for this node.

use crate::state::cache::Cache;
use crate::state::exchange::TurnRequest;
use crate::state::history::Provenance;
use crate::state::node::NodeState;
use crate::state::suspects::Occasion;
use crate::state::time::{Backoff, Moment, Span};
use crate::state::unit::Target;
use crate::state::verdict::Limits;
use crate::unit::{
    Bytes, Manifest, MaxParallel, NodeFacts, Revision, RevisionId, Scope, Snapshot, Spec, Stage,
    Ticket, Uid,
};
use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// What has called for a pass.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Trigger {
    /// `bootunit-replay.service`, early in the boot.
    Replay,
    /// `bootunit.service`, which kubelet waits for.
    Gate,
    /// `apply`, `disable` or `enable`.
    #[default]
    Command,
    DryRun,
    /// No Unit is desired.
    Reset,
    Watch {
        /// SIGHUP has ended every backoff.
        hangup: bool,
        /// The boot has run for a while, so an interface that has no address will get none.
        settled: bool,
    },
}

/// Which of the systemd jobs that are left have had their time.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Overdue {
    /// Those that have run for longer than the deadline.
    #[default]
    ByAge,
    /// All that are running: the replay's deadline has come.
    Running,
    /// Those that wait for someone else's job too: kubelet is next.
    All,
}

/// The circumstances of a pass.
#[derive(Clone, Copy, Debug, Default)]
pub struct PassInfo {
    pub trigger: Trigger,
    pub overdue: Overdue,
    /// This is the boot's first `apply` that may use the API, or a `watch` that has overtaken it.
    pub booting: bool,
    /// The node has had no view of the cluster before, as after a boot with no disk.
    pub is_first_view: bool,
    pub began: Moment,
    /// The `deadline` setting.
    pub patience: Span,
    /// The setting of that name.
    pub confirm_timeout: Span,
}

#[derive(Default)]
pub struct Desired {
    pub pass: PassInfo,
    pub units: BTreeMap<String, Selected>,
    /// The Units that no longer select this node, each with a revision that has nothing.
    pub deselected: BTreeMap<String, Selected>,
    /// The known Units whose source can't be read now.
    pub unreadable: BTreeMap<String, Outage>,
    pub disabled: BTreeSet<String>,
    /// Those that `bootunit hold` leaves as they are.
    pub held: BTreeSet<String>,
    /// By Unit, what the cluster says that this node has a turn for.
    pub turns: BTreeMap<String, Ticket>,
    /// The paused Units are planned as if they were not, and had their turns.
    pub previews_paused: bool,
    /// A Unit that isn't here is gone, even one that the cache doesn't know of.
    pub complete: bool,
}

pub struct Selected {
    pub provenance: Provenance,
    pub target: Target,
    /// Or why the spec is invalid, or which value it lacks.
    pub revision: Result<Revision, String>,
    /// What this node would have had when the Unit was last good on all its nodes.
    pub last_good: LastGood,
    /// As it is written, unless that is invalid or selects other nodes.
    pub spec: Option<Arc<Spec>>,
    pub paused: bool,
    pub max_parallel: Option<MaxParallel>,
    pub stage: Stage,
    /// `None` for a local Unit, which takes no turns.
    pub ticket: Option<Ticket>,
    pub note: Option<String>,
}

#[derive(Default)]
pub enum LastGood {
    /// The cluster doesn't say, or it is the current spec, or a value for it is missing.
    #[default]
    Unknown,
    /// It didn't select this node.
    Nothing,
    Revision(Revision),
}

impl LastGood {
    pub fn revision(&self) -> Option<&Revision> {
        match self {
            Self::Revision(revision) => Some(revision),
            _ => None,
        }
    }
}

#[derive(Debug, PartialEq)]
pub enum Outage {
    /// Its local file, or the config file, has this error.
    File(String),
    /// The cached cluster is not the one that is configured now.
    Cluster,
    /// The CRD that it came from is gone, and with it every Unit, whoever wanted that.
    Definition,
}

#[derive(Clone)]
pub struct LocalUnit {
    pub manifest: Manifest,
    pub file: PathBuf,
    pub line: usize,
}

/// A file or a directory that may hide a Unit.
pub struct Broken<'a> {
    pub path: &'a Path,
    pub error: &'a str,
    /// As much of it as could be read.
    pub content: &'a [u8],
}

pub struct Sources<'a> {
    pub local: &'a BTreeMap<String, LocalUnit>,
    pub broken: Vec<Broken<'a>>,
    /// The directories of local Units, weakest first. The last is that of `apply -f`.
    pub dirs: &'a [PathBuf],
    /// From the API or the cache.
    pub cluster: Option<&'a Snapshot>,
    pub scope: Scope,
    pub node: NodeFacts<'a>,
}

impl Desired {
    /// Keeps each Unit that seems to be gone, since a `mistake` in the config may be what has
    /// deselected it.
    pub fn remove_nothing(&mut self, cache: &Cache, mistake: &str) {
        self.complete = false;
        self.deselected.clear();
        for name in cache.units.keys() {
            if !self.units.contains_key(name) {
                let outage = Outage::File(mistake.to_owned());
                self.unreadable.entry(name.clone()).or_insert(outage);
            }
        }
    }

    pub fn has_turn(&self, unit: &str, request: &TurnRequest) -> bool {
        self.turns.get(unit) == Some(&request.ticket)
    }

    /// Has `state` take in the edits and the retries that no plan needs to see.
    pub fn tell(&self, state: &mut NodeState) {
        for (name, unit) in self.units.iter().chain(&self.deselected) {
            let is_edit = !unit.paused && !unit.target.deselected;
            let edit = unit.revision.as_ref().ok().filter(|_| is_edit);
            state.take_in_edit(name, &unit.provenance, edit);
        }
    }
}

impl PassInfo {
    pub fn limits(self) -> Limits {
        Limits {
            confirm_timeout: self.confirm_timeout,
            deadline: self.patience,
        }
    }

    pub fn occasion(self) -> Occasion {
        match self.trigger {
            Trigger::Replay => Occasion::Replay,
            Trigger::Gate | Trigger::Watch { .. } if self.booting => Occasion::RestOfBoot,
            _ => Occasion::Running,
        }
    }

    /// Whether this pass is a part of the boot.
    pub fn is_boot(self) -> bool {
        self.occasion().is_boot()
    }

    /// Whether something that has failed may be tried again. Only `watch` waits out the backoff,
    /// but nothing is tried twice in one pass.
    pub fn may_retry(self, backoff: Backoff) -> bool {
        let waits = matches!(self.trigger, Trigger::Watch { hangup: false, .. })
            && self.began < backoff.retry_at;
        backoff.failed_at < self.began && !waits
    }
}

impl LocalUnit {
    pub fn place(&self) -> String {
        format!("{}: line {}", self.file.display(), self.line)
    }
}

impl Broken<'_> {
    fn mentions(&self, name: &str) -> bool {
        // Without its zeros, a name in UTF-16 reads as in ASCII.
        let text = Vec::from_iter(self.content.iter().copied().filter(|byte| *byte != 0));
        let mut words = text.split(|byte| !byte.is_ascii_alphanumeric() && !b"-.".contains(byte));
        words.any(|word| word == name.as_bytes())
    }
}

impl Sources<'_> {
    /// The Units that select this node. The cluster's wins over a local one of the same name.
    pub fn select(&self) -> BTreeMap<String, Selected> {
        let selects = |manifest: &Manifest| manifest.selects(self.scope, self.node.labels);
        let local = self.local.iter().filter(|(_, it)| selects(&it.manifest));
        let local = local.map(|(name, unit)| (name.clone(), from_file(unit, self.node)));
        let mut units = BTreeMap::from_iter(local);
        let Some(cluster) = self.cluster else {
            return units;
        };
        for manifest in cluster.units.iter().filter(|manifest| selects(manifest)) {
            let mut unit = self.of_cluster(manifest, cluster);
            // A baked Unit is meant to give way. One from `-f` was meant to take effect.
            if let Some(loser) = units.remove(&manifest.name)
                && let Some(file) = loser.provenance.file
                && self.rank(&file) + 1 >= self.dirs.len()
            {
                let file = file.display();
                unit.note = Some(format!("the cluster's Unit of this name wins over {file}"));
            }
            units.insert(manifest.name.clone(), unit);
        }
        units
    }

    fn of_cluster(&self, manifest: &Manifest, cluster: &Snapshot) -> Selected {
        let mut unit = selected(manifest, &cluster.values, self.node_in(cluster));
        unit.provenance.definition.clone_from(&cluster.definition);
        unit.target.uid = Some(Uid(manifest.uid.clone()));
        unit.target.generation = manifest.generation;
        unit.ticket = Some(manifest.ticket(&cluster.values));
        self.add_last_good(&mut unit, manifest, cluster);
        unit
    }

    /// Early in a boot the hostname may still be the image's own.
    fn node_in<'a>(&'a self, cluster: &'a Snapshot) -> NodeFacts<'a> {
        NodeFacts {
            name: &cluster.node,
            ..self.node
        }
    }

    fn add_last_good(&self, unit: &mut Selected, manifest: &Manifest, cluster: &Snapshot) {
        let Some(earlier) = manifest.as_last_good() else {
            return;
        };
        if earlier.selects(self.scope, self.node.labels) {
            let earlier = selected(&earlier, &cluster.values, self.node_in(cluster));
            unit.target.secret |= earlier.target.secret;
            unit.target.last_good = earlier.target.desired;
            unit.last_good = earlier
                .revision
                .map_or(LastGood::Unknown, LastGood::Revision);
        } else if !unit.target.required {
            // To go without a required Unit would hold kubelet until the rollout came here.
            unit.last_good = LastGood::Nothing;
        }
    }

    /// The cluster's Units that are not among the `selected`, and that this node has. One that
    /// `is_booting` may have forgotten a Unit, so in a pause or a halt it goes by the last good spec.
    pub fn deselected(
        &self,
        cache: &Cache,
        selected: &BTreeMap<String, Selected>,
        is_booting: bool,
    ) -> BTreeMap<String, Selected> {
        let mut units = BTreeMap::new();
        let Some(cluster) = self.cluster else {
            return units;
        };
        for manifest in &cluster.units {
            let history = cache.units.get(&manifest.name);
            let is_known = history.is_some_and(|it| it.uid.is_some());
            let may_have_had = is_booting && history.is_none() && manifest.last_good.is_some();
            if (is_known || may_have_had)
                && !selected.contains_key(&manifest.name)
                && let Some(mut unit) = deselected(manifest, self.node)
                && (is_known || unit.paused || unit.stage.halt().is_some())
            {
                unit.provenance.definition.clone_from(&cluster.definition);
                if !is_known {
                    self.add_last_good(&mut unit, manifest, cluster);
                }
                units.insert(manifest.name.clone(), unit);
            }
        }
        units
    }

    /// The Units in `cache` that are missing from `selected` only because a source can't be read.
    pub fn unreadable(
        &self,
        cache: &Cache,
        selected: &BTreeMap<String, Selected>,
    ) -> BTreeMap<String, Outage> {
        let present = self.cluster.iter().flat_map(|cluster| &cluster.units);
        let present = HashSet::<_>::from_iter(present.map(|unit| &unit.name));
        let unreadable = cache.units.iter().filter_map(|(name, history)| {
            let Some(file) = &history.file else {
                let Some(cluster) = self.cluster else {
                    return Some((name.clone(), Outage::Cluster));
                };
                let is_orphan = !present.contains(name)
                    && history.definition.is_some()
                    && history.definition != cluster.definition;
                return is_orphan.then(|| (name.clone(), Outage::Definition));
            };
            // Whatever stands in for it from a weaker directory has not replaced it.
            let replaces = |unit: &Selected| {
                let other = unit.provenance.file.as_ref();
                other.is_none_or(|other| self.rank(other) >= self.rank(file))
            };
            if selected.get(name).is_some_and(replaces) {
                return None;
            }
            let own = self.broken.iter().find(|it| file.starts_with(it.path));
            let renamed = || self.broken.iter().find(|it| it.mentions(name));
            let error = own.or_else(renamed)?.error;
            Some((name.clone(), Outage::File(error.to_owned())))
        });
        unreadable.collect()
    }

    fn rank(&self, file: &Path) -> usize {
        let position = self.dirs.iter().position(|dir| file.starts_with(dir));
        position.unwrap_or(self.dirs.len())
    }
}

fn provenance(manifest: &Manifest) -> Provenance {
    Provenance {
        file: None,
        definition: None,
        created: manifest.created.clone(),
        retry: manifest.retry.clone(),
    }
}

fn deselected(manifest: &Manifest, node: NodeFacts) -> Option<Selected> {
    let nothing = manifest.nothing().ok()?;
    let spec = manifest.spec.parse().unwrap_or_default();
    Some(Selected {
        provenance: provenance(manifest),
        target: Target {
            uid: Some(Uid(manifest.uid.clone())),
            generation: manifest.generation,
            desired: Some(nothing.id.clone()),
            deselected: true,
            outside: !spec.paused && spec.is_paused_for(node.labels),
            ..Target::default()
        },
        revision: Ok(nothing),
        last_good: LastGood::Unknown,
        paused: spec.is_paused_for(node.labels),
        spec: None,
        max_parallel: spec.max_parallel,
        stage: manifest.stage_of_removal(),
        ticket: Some(manifest.deselection_ticket()),
        note: None,
    })
}

fn from_file(local: &LocalUnit, node: NodeFacts) -> Selected {
    let mut unit = selected(&local.manifest, &BTreeMap::new(), node);
    unit.provenance.file = Some(local.file.clone());
    let spec = local.manifest.spec.parse();
    if spec.is_ok_and(|spec| spec.fleet_refs().next().is_some() || spec.has_node_secrets()) {
        let cause = "only a Unit in the cluster can refer to a Secret or a ConfigMap";
        unit.revision = Err(cause.to_owned());
        unit.target.desired = None;
    }
    if let Err(error) = &mut unit.revision {
        *error = format!("{}: {error}", local.place());
    }
    unit
}

fn selected(manifest: &Manifest, values: &BTreeMap<String, Bytes>, node: NodeFacts) -> Selected {
    let revision = manifest.resolve(values, node);
    let spec = manifest.spec.parse().ok();
    let required = spec.as_ref().map(|spec| spec.required);
    let has = |test: fn(&Spec) -> bool| spec.as_deref().is_some_and(test);
    let paused = spec
        .as_ref()
        .is_some_and(|it| it.is_paused_for(node.labels));
    let has_other_name = has(|spec| spec.vars.is_some() || spec.has_secrets());
    let fleet = has_other_name.then(|| manifest.published_revision(values));
    Selected {
        provenance: provenance(manifest),
        target: Target {
            desired: revision.as_ref().ok().map(|it| it.id.clone()),
            fleet: fleet.and_then(Result::ok).map(RevisionId),
            required: required.unwrap_or_else(|| manifest.required()),
            secret: has(Spec::has_secrets),
            outside: paused && !has(|spec| spec.paused),
            report_logs: has(|spec| spec.report_logs),
            ..Target::default()
        },
        revision: revision.map_err(|error| format!("{error:#}")),
        last_good: LastGood::Unknown,
        paused,
        max_parallel: spec.as_ref().and_then(|spec| spec.max_parallel),
        stage: manifest.stage.clone(),
        ticket: None,
        spec: spec.clone(),
        note: None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::state::history::History;

    #[test]
    fn only_watch_waits_out_a_backoff_and_nothing_is_tried_twice_in_a_pass() {
        let backoff = Backoff {
            failed_at: Moment(10),
            count: 1,
            retry_at: Moment(20),
        };
        let watch = |hangup| Trigger::Watch {
            hangup,
            settled: false,
        };
        for (trigger, began, may) in [
            (Trigger::Command, 9, false),
            (Trigger::Command, 11, true),
            (watch(false), 19, false),
            (watch(false), 20, true),
            (watch(true), 11, true),
        ] {
            let pass = PassInfo {
                trigger,
                began: Moment(began),
                ..PassInfo::default()
            };
            assert_eq!(pass.may_retry(backoff), may, "{pass:?}");
        }
    }

    #[test]
    fn a_missing_unit_stays_while_a_broken_file_may_hide_it() {
        for (path, content, stays) in [
            ("/units/app.yaml", "", true),
            ("/units", "", true),
            ("/units/renamed.yaml", "name: app\n  oops", true),
            ("/units/other.yaml", "name: apple\n  oops", false),
        ] {
            let mut cache = Cache::default();
            let mut history = History::default();
            history.file = Some("/units/app.yaml".into());
            cache.units.insert("app".to_owned(), history);
            let sources = Sources {
                local: &BTreeMap::new(),
                broken: vec![Broken {
                    path: Path::new(path),
                    error: "broken",
                    content: content.as_bytes(),
                }],
                dirs: &[],
                cluster: None,
                scope: Scope::System,
                node: NodeFacts {
                    name: "node",
                    labels: &Default::default(),
                    addresses: &BTreeMap::new(),
                },
            };
            let unreadable = sources.unreadable(&cache, &BTreeMap::new());
            assert_eq!(unreadable.contains_key("app"), stays, "{path}");
        }
    }
}
