//! From the sources to the desired set: which revision of which Unit this node is to have.

use super::{
    cluster::{LeaseNeed, LeaseRequest},
    node::Node,
    pass::Input,
};
use crate::{
    plan::{
        boot::Run,
        history::History,
        status::{Health, Standing},
    },
    store::local::Local,
    unit::{File, Labels, Manifest, Phase, Revision, Snapshot, Spec},
};
use anyhow::{Result, ensure};
use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
    sync::Arc,
};

pub struct Sources<'a> {
    pub local: &'a Local,
    /// From the API or the cache.
    pub cluster: Option<&'a Snapshot>,
    pub labels: &'a Labels,
    pub disabled: &'a BTreeSet<String>,
    /// A Unit that isn't here is gone, even one that the cache doesn't know of.
    pub complete: bool,
}

#[derive(Default)]
pub struct Desired {
    pub choices: BTreeMap<String, Choice>,
    /// The Units that were known, and are deleted or deselected.
    pub gone: BTreeSet<String>,
    complete: bool,
}

#[derive(Default)]
pub struct Choice {
    pub created: String,
    pub standing: Standing,
    /// The revisions to lay, best first: one that can't be laid leaves the one before it.
    pub candidates: Vec<Candidate>,
    /// Which of them the plan has taken.
    pub taken: Option<usize>,
    /// With none taken, its files are taken back, as opposed to left as they are.
    pub withdrawn: bool,
    pub lease: Option<LeaseRequest>,
}

pub struct Candidate {
    pub revision: Revision,
    pub spec: Arc<Spec>,
    /// Why it can't be laid.
    pub error: Option<String>,
    /// Why it lost to an older Unit, which lasts only while that Unit is laid.
    pub clash: Option<String>,
}

impl Choice {
    pub fn taken(&self) -> Option<&Candidate> {
        self.candidates.get(self.taken?)
    }

    pub fn obstruct(&mut self, phase: Phase, message: String) {
        let earlier = self
            .standing
            .obstacle
            .take()
            .map(|(_, earlier)| earlier)
            .filter(|earlier| *earlier != message);
        self.standing.obstacle = Some((
            phase,
            earlier.map_or(message.clone(), |earlier| format!("{earlier}; {message}")),
        ));
    }

    fn offer(&mut self, revision: Option<&Revision>) {
        let offered = |revision: &&Revision| {
            self.candidates
                .iter()
                .all(|other| other.revision.id != revision.id)
        };
        if let Some(revision) = revision.filter(offered)
            && let Ok(spec) = revision.spec.parse()
        {
            self.candidates.push(Candidate {
                revision: revision.clone(),
                spec,
                error: None,
                clash: None,
            });
        }
    }
}

impl Desired {
    /// For `reset`: every Unit is gone.
    pub fn nothing(node: &Node) -> Self {
        Self {
            choices: BTreeMap::new(),
            gone: node.cache.units.keys().cloned().collect(),
            complete: true,
        }
    }

    /// Whether what `owner` has laid has to be left as it is.
    pub fn is_frozen(&self, owner: &str) -> bool {
        match self.choices.get(owner) {
            Some(choice) => choice.taken.is_none() && !choice.withdrawn,
            None => !self.complete && !self.gone.contains(owner),
        }
    }

    /// Marks the revision that was taken for `owner` as one that can't be laid.
    pub fn fail(&mut self, owner: &str, error: &str) {
        let choice = self.choices.get_mut(owner);
        if let Some(candidate) = choice.and_then(|choice| choice.candidates.get_mut(choice.taken?))
        {
            candidate.error.get_or_insert_with(|| error.to_owned());
        }
    }

    pub fn taken(&self) -> impl Iterator<Item = (&String, &Candidate)> {
        self.choices
            .iter()
            .filter_map(|(name, choice)| Some((name, choice.taken()?)))
    }
}

pub fn choose(node: &mut Node, sources: &Sources, input: &Input) -> Desired {
    let layout = &node.settings.layout;
    let local = sources
        .local
        .units
        .values()
        .map(|unit| (&unit.manifest, Some(unit)));
    let cluster = sources
        .cluster
        .into_iter()
        .flat_map(|cluster| &cluster.units)
        .map(|manifest| (manifest, None));
    let selected = local
        .chain(cluster)
        .filter(|(manifest, _)| manifest.selects(layout.scope, sources.labels));
    let selected: BTreeMap<_, _> = selected
        .map(|(manifest, local)| (&manifest.name, (manifest, local)))
        .collect();
    let dirs = layout.units_dirs();
    let rank = |file: &Path| {
        dirs.iter()
            .position(|dir| file.starts_with(dir))
            .unwrap_or(dirs.len())
    };

    let mut desired = Desired {
        complete: sources.complete,
        ..Desired::default()
    };
    for (name, history) in &node.cache.units {
        let mut choice = Choice {
            created: history.created.clone(),
            ..Choice::default()
        };
        choice.standing.required = history.required;
        let found = selected
            .get(name)
            .map(|(_, local)| local.map_or(usize::MAX, |local| rank(&local.file)));
        let mut broken = sources.local.broken.iter().chain(&sources.local.emptied);
        match &history.file {
            // Whatever stands in for it from a weaker directory has not replaced it.
            Some(file) if found.is_none_or(|found| found < rank(file)) => {
                if let Some((_, error)) = broken.find(|(path, _)| file.starts_with(path)) {
                    choice.obstruct(Phase::Failed, error.clone());
                    choice.offer(history.current.as_ref());
                }
            }
            None if sources.cluster.is_none() => {
                choice.standing.required = false;
                choice.obstruct(
                    Phase::Pending,
                    "it is from a cluster with another CA, and is left as it is".to_owned(),
                );
            }
            _ => {}
        }
        if choice.standing.obstacle.is_some() {
            desired.choices.insert(name.clone(), choice);
        } else if found.is_none() {
            desired.gone.insert(name.clone());
        }
    }
    for (name, (manifest, local)) in selected {
        if desired.choices.contains_key(name) {
            continue;
        }
        let resolved = match (local, sources.cluster) {
            (None, Some(cluster)) => manifest.resolve(&cluster.values),
            _ => resolve_local(manifest),
        };
        let resolved = resolved.map_err(|error| match local {
            Some(local) => format!("{}: {error:#}", local.place()),
            None => format!("{error:#}"),
        });
        let run = node.boot.units.get(name);
        let calm = run.is_some_and(|run| {
            matches!(
                node.boot.health(run, |_| true),
                Health::Sound { steady: true, .. }
            )
        });
        let history = node.cache.units.entry(name.clone()).or_default();
        history.file = local.map(|local| local.file.clone());
        history.created.clone_from(&manifest.created);
        history.required = resolved
            .as_ref()
            .map_or_else(|_| manifest.required(), |(_, spec)| spec.required);
        let run = node.boot.units.entry(name.clone()).or_default();
        let choice = decide(manifest, resolved, history, run, input, calm);
        desired.choices.insert(name.clone(), choice);
    }
    for (_, choice) in desired
        .choices
        .iter_mut()
        .filter(|(name, _)| sources.disabled.contains(*name))
    {
        choice.standing.obstacle = Some((Phase::Disabled, "disabled on this node".to_owned()));
        (choice.candidates, choice.withdrawn) = (Vec::new(), true);
        // It takes no Lease. Returning one that it has would hand a bad edit on to the next node.
        choice
            .lease
            .iter_mut()
            .for_each(|lease| lease.need = LeaseNeed::Keep);
    }
    // This one is known only by what it has laid.
    desired.gone.extend(
        sources
            .disabled
            .iter()
            .filter(|name| !desired.choices.contains_key(*name))
            .cloned(),
    );
    desired
}

fn resolve_local(manifest: &Manifest) -> Result<(Revision, Arc<Spec>)> {
    manifest.resolve(&BTreeMap::new()).or_else(|error| {
        ensure!(
            manifest.spec.parse().is_err(),
            "only a Unit in the cluster can refer to a Secret or a ConfigMap"
        );
        Err(error)
    })
}

/// Weighs the desired revision against the Unit's past on this node: rollback, and then rollout.
fn decide(
    manifest: &Manifest,
    resolved: Result<(Revision, Arc<Spec>), String>,
    history: &mut History,
    run: &mut Run,
    input: &Input,
    calm: bool,
) -> Choice {
    let mut choice = Choice {
        created: manifest.created.clone(),
        ..Choice::default()
    };
    let standing = &mut choice.standing;
    standing.required = history.required;
    if history.file.is_none() {
        (standing.uid, standing.generation) = (manifest.uid.clone(), manifest.generation);
    }
    let (revision, spec) = match resolved {
        Ok(resolved) => resolved,
        Err(error) => {
            choice.obstruct(Phase::Failed, error);
            choice.offer(
                history
                    .good()
                    .filter(|_| is_rejected(history))
                    .or(history.current.as_ref()),
            );
            return choice;
        }
    };
    let id = revision.id.clone();
    standing.desired = id.clone();
    standing.secret = spec.files.iter().any(File::is_secret);
    history.rejected.take_if(|rejected| rejected.revision != id);
    run.tried.take_if(|tried| *tried != id);
    run.leased = run
        .leased
        .iter()
        .chain(input.feedback.leases.get(&manifest.name))
        .find(|leased| **leased == id)
        .cloned();

    let rollout = spec.max_parallel.filter(|_| history.file.is_none());
    let nothing_safer = history.good().is_none() && (input.booting || history.is_current(&id));
    let admitted = rollout.is_none()
        || history.is_good(&id)
        || run.revision == id
        || run.leased.is_some()
        || nothing_safer;
    let rejected = history
        .rejected
        .as_ref()
        .filter(|_| history.good().is_some());
    let due = rejected.is_some() && run.tried.is_none() && input.retry_rejected && calm;
    if due && admitted {
        (run.tried, run.on_trial) = (Some(id.clone()), true);
    }
    let rejected = rejected.filter(|_| !(run.on_trial && run.tried.is_some()));
    choice.lease = rollout.map(|max_parallel| LeaseRequest {
        unit_uid: manifest.uid.clone(),
        generation: manifest.generation,
        revision: id,
        max_parallel,
        need: if !admitted && (rejected.is_none() || due) {
            LeaseNeed::Take
        } else {
            LeaseNeed::Keep
        },
    });
    if let Some(rejected) = rejected {
        choice.obstruct(
            Phase::RolledBack,
            format!("{}; the last good revision is back", rejected.message),
        );
        choice.offer(history.good());
    } else if admitted {
        choice.candidates.push(Candidate {
            revision,
            spec,
            error: None,
            clash: None,
        });
    } else {
        choice.obstruct(Phase::Pending, "waits for a rollout Lease".to_owned());
        choice.offer(history.good().filter(|_| run.revision.is_empty()));
    }
    choice.offer(history.current.as_ref());
    choice
}

fn is_rejected(history: &History) -> bool {
    history
        .rejected
        .as_ref()
        .is_some_and(|rejected| history.is_current(&rejected.revision))
}
