//! Carries a survey out. At any moment the ledger covers what may be on the disk, and the boot's
//! record covers what systemd is owed, so a killed pass is finished by the next.

mod entries;

use super::{
    desired::Desired,
    node::Node,
    owed,
    reconcile::reconcile,
    start,
    survey::{Action, Survey, Surveyor, Work},
};
use crate::{
    config::Layout,
    deadline::Deadline,
    host::{systemctl::Systemd, tree::Tree, write::Writer},
    plan::ledger::{Body, Entry, Ledger, Lifetime},
    store::ledger::LedgerStore,
    unit::Strategy,
};
use anyhow::{Result, anyhow};
use std::{collections::BTreeMap, path::PathBuf};

/// A pass plans again this often for files that others write under its hands, and then goes ahead.
const MAX_OVERTAKEN: u32 = 3;

/// Errors by index into the actions.
type Failures = Vec<(usize, anyhow::Error)>;

pub struct Files<'a> {
    store: LedgerStore<'a>,
    pub ledger: Ledger,
    stuck: BTreeMap<PathBuf, String>,
    /// Whether this pass has changed a file.
    pub touched: bool,
}

impl<'a> Files<'a> {
    pub fn open(node: &Node<'a>) -> Self {
        let (store, lasting, volatile) = LedgerStore::open(&node.shelves.disk, &node.shelves.run);
        let ledger = reconcile(lasting, volatile, &node.settings.layout);
        Self {
            store,
            ledger,
            stuck: BTreeMap::new(),
            touched: false,
        }
    }

    pub fn survey(&self, node: &Node, desired: &mut Desired, may_defer: bool) -> Survey {
        let surveyor = Surveyor {
            settings: node.settings,
            tree: Tree::new(&node.settings.layout),
            ledger: &self.ledger,
            boot: &node.boot,
            kept: &|name| self.store.read(name),
            stuck: &self.stuck,
            may_defer,
        };
        surveyor.survey(desired)
    }

    /// Makes the files as `desired` has them. A revision that fails gives way to the one before
    /// it, which also undoes whatever part of it was in place.
    pub fn lay(
        &mut self,
        node: &mut Node,
        desired: &mut Desired,
        deadline: Deadline,
    ) -> Result<Survey> {
        let writer = Writer::new(&node.settings.layout);
        self.ledger
            .files
            .iter()
            .filter(|(_, entry)| !entry.settled)
            .for_each(|(path, _)| writer.discard(path));
        let (mut may_defer, mut losses, mut overtaken) = (true, Vec::new(), 0);
        loop {
            let mut survey = self.survey(node, desired, may_defer);
            let yielding = overtaken < MAX_OVERTAKEN;
            let Some(failures) = self.carry_out(node, desired, &survey, deadline, yielding)? else {
                overtaken += 1;
                continue;
            };
            losses.append(&mut survey.losses);
            if failures.is_empty() && !survey.deferred {
                self.store.save(&self.ledger, true)?;
                self.store.tidy(&self.ledger);
                losses.dedup();
                return Ok(Survey {
                    losses,
                    actions: Vec::new(),
                    ..survey
                });
            }
            may_defer &= !failures.is_empty();
            for (action, error) in failures
                .iter()
                .filter_map(|(index, error)| Some((survey.actions.get(*index)?, error)))
            {
                if let Work::Release(_) = action.work {
                    self.stuck.insert(action.path.clone(), format!("{error:#}"));
                }
                for owner in &action.owners {
                    desired.fail(
                        owner,
                        &format!("cannot write {}: {error:#}", action.path.display()),
                    );
                }
            }
        }
    }

    /// With `yielding`, returns `None` and changes no file if someone has written one since the survey.
    fn carry_out(
        &mut self,
        node: &mut Node,
        desired: &mut Desired,
        survey: &Survey,
        deadline: Deadline,
        yielding: bool,
    ) -> Result<Option<Failures>> {
        let (layout, actions) = (&node.settings.layout, &survey.actions);
        let writer = Writer::new(layout);
        let laid_units = owed::unit_files(layout, self.ledger.files.keys());
        let entries: Vec<_> = actions
            .iter()
            .map(|action| self.ledger.files.get(&action.path).cloned())
            .collect();
        let mut failures = each(actions, |action| self.announce(action, &writer));
        if !actions.is_empty() {
            self.store.save(&self.ledger, false)?;
        }
        let lasting = |action: &Action| {
            self.ledger
                .files
                .get(&action.path)
                .filter(|entry| entry.lifetime == Lifetime::Disk)
        };
        let durable: Vec<_> = actions
            .iter()
            .filter(|a| a.writes() && lasting(a).is_some())
            .map(|a| a.path.as_path())
            .collect();
        let forgetful = !durable.is_empty() && node.is_forgetful();
        // One copy that the disk had no room for says nothing of the others.
        let at_risk = |entry: &Entry| {
            layout.root.is_none()
                && entry.original.body.needs_copy()
                && (forgetful || self.store.is_in_fallback(entry))
        };
        if failures.is_empty() {
            failures = each(actions, |action| match (&action.work, lasting(action)) {
                _ if !action.writes() => Ok(()),
                (Work::Lay { .. }, Some(entry)) if at_risk(entry) => Err(anyhow!(
                    "it outlasts the boot, and its original would not: {} is not on a writable disk",
                    node.settings.state_dir.display()
                )),
                (Work::Lay { step, .. }, _)
                    if step.strategy == Strategy::Replace
                        && step.target.shape.body != Body::Directory
                        && writer.is_mount_point(&action.path) =>
                {
                    Err(anyhow!(
                        "it is a mount point, which can't be replaced; Append and MergeJson edit it in place"
                    ))
                }
                // Half a file that filled the disk would fail the other Units too.
                _ => writer
                    .stage(&action.path, action.target())
                    .inspect_err(|_| writer.discard(&action.path)),
            });
        }
        let ready = if failures.is_empty() {
            writer
                .sync(&durable, true)
                .and_then(|()| owed::prepare(node, desired, survey, laid_units))
        } else {
            Ok(())
        };
        if ready.is_err() || !failures.is_empty() {
            self.call_off(actions, entries, layout);
            return ready.map(|()| Some(failures));
        }
        if let Some(systemd) = Systemd::of(layout, deadline) {
            start::stop(&mut node.boot, systemd);
        }
        // Syncing and stopping take time, and what is written meanwhile is in no copy.
        if yielding && is_overtaken(actions, &Tree::new(layout)) {
            self.call_off(actions, entries, layout);
            return Ok(None);
        }
        let failures = each(actions, |action| {
            if action.writes() {
                writer.commit(&action.path, action.target())
            } else {
                Ok(())
            }
        });
        Writer::new(layout).sync(&durable, false)?;
        if failures.is_empty() {
            self.confirm(node, actions);
            self.prune(&Writer::new(layout));
            return Ok(Some(failures));
        }
        for action in failures.iter().filter_map(|(index, _)| actions.get(*index)) {
            writer.discard(&action.path);
            // With no revision to go back to, a Unit that is half in place has to go.
            for owner in action.owners.iter().filter(|owner| {
                node.cache
                    .units
                    .get(*owner)
                    .is_none_or(|past| past.current.is_none())
            }) {
                desired
                    .choices
                    .entry(owner.clone())
                    .and_modify(|choice| choice.withdrawn = true);
            }
        }
        Ok(Some(failures))
    }

    /// Leaves nothing of actions that were announced and staged. `entries` are theirs from before.
    fn call_off(&mut self, actions: &[Action], entries: Vec<Option<Entry>>, layout: &Layout) {
        let writer = Writer::new(layout);
        for (action, entry) in actions.iter().zip(entries) {
            writer.discard(&action.path);
            match entry {
                Some(entry) => self.ledger.files.insert(action.path.clone(), entry),
                None => self.ledger.files.remove(&action.path),
            };
        }
        self.prune(&writer);
    }

    /// Removes the directories that we made and no longer need, deepest first, if they are empty.
    fn prune(&mut self, writer: &Writer) {
        let unused = self
            .ledger
            .directories
            .keys()
            .filter(|dir| self.ledger.under(dir).next().is_none());
        for dir in unused.rev().cloned().collect::<Vec<_>>() {
            writer.remove_if_empty(&dir);
            self.ledger.directories.remove(&dir);
        }
    }

    /// For `reset`, once nothing is left in the ledger.
    pub fn remove(&self) -> Result<()> {
        for path in self.ledger.parked.keys() {
            log::warn!(
                "{} is on a disk that is read-only or not mounted; run `bootunit reset` again once it can be written",
                path.display()
            );
        }
        if self.ledger.parked.is_empty() {
            self.store.remove()
        } else {
            Ok(())
        }
    }
}

fn each(actions: &[Action], mut work: impl FnMut(&Action) -> Result<()>) -> Failures {
    actions
        .iter()
        .enumerate()
        .filter_map(|(index, action)| Some((index, work(action).err()?)))
        .collect()
}

fn is_overtaken(actions: &[Action], tree: &Tree) -> bool {
    // A directory replaces nothing, and staging may have made it.
    let replacing =
        |action: &&Action| action.writes() && action.target().shape.body != Body::Directory;
    actions.iter().filter(replacing).any(|action| {
        !tree
            .observe(&action.path)
            .is_ok_and(|now| now.shape.same(&action.found.shape))
    })
}
