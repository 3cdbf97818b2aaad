//! Executes a plan's file actions. At any moment the ledger covers what may be on the disk, and the
//! boot's record covers the restarts that are pending, so a killed pass is finished by the next.

use super::backups::{Label, keep_edited, keep_superseded, trim_edited};
use super::downloads;
use super::node::NodeStore;
use crate::deadline::Deadline;
use crate::host::command::Unfinished;
use crate::host::files::frozen::is_in_memory;
use crate::host::files::labels::Labels;
use crate::host::files::large::{self, Changed};
use crate::host::files::tree::split;
use crate::host::files::write::{Overtaken, Writer};
use crate::plan::files::action::{Action, Work};
use crate::state::boot::Boot;
use crate::state::ledger::{Body, Content, Entry, Ledger, Lifetime, Version};
use crate::state::node::FilesLeft;
use crate::unit::Strategy;
use anyhow::{Context, Result, anyhow, bail, ensure};
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

/// From this many files on, one sync of the filesystem is cheaper than one for each.
const SYNC_ALL_FROM: usize = 32;

/// More files than this are logged only at the debug level.
const MOST_LOGGED: usize = 20;

pub struct Transaction<'a, 'b> {
    store: &'a mut NodeStore<'b>,
    ledger: &'a mut Ledger,
    deadline: Deadline,
    /// When the copying of large files has to end.
    copy_by: Deadline,
    left: FilesLeft,
}

impl<'a, 'b> Transaction<'a, 'b> {
    pub fn new(store: &'a mut NodeStore<'b>, ledger: &'a mut Ledger, deadline: Deadline) -> Self {
        Self {
            store,
            ledger,
            deadline,
            copy_by: deadline.within(deadline.remaining() / 2),
            left: FilesLeft::default(),
        }
    }

    /// Lets a large file take as long as it needs.
    pub fn unhurried(self) -> Self {
        Self {
            copy_by: Deadline::never(),
            ..self
        }
    }

    /// Removes what a killed pass had staged.
    pub fn recover(mut self) {
        let writer = self.store.writer();
        let unsettled = self.ledger.files.iter().filter(|(_, entry)| !entry.settled);
        unsettled.for_each(|(path, _)| writer.discard(path));
        self.prune();
    }

    /// Returns `None` once all the files are in place. `boot` is the record as it is to be then.
    /// No file is replaced that someone has written since it was observed.
    pub fn run(mut self, all: &[Action], boot: &Boot) -> Result<Option<FilesLeft>> {
        let clearing = all.iter().any(|action| action.clears_way);
        let mut actions = Vec::from_iter(all.iter().filter(|it| it.clears_way == clearing));
        let entry = |action: &Action| self.ledger.files.get(&action.path).cloned();
        let earlier = Vec::from_iter(actions.iter().map(|action| (*action, entry(action))));
        let former = all.iter().map(|it| (it.path.clone(), it.former.clone()));
        self.left.former = former.collect();
        let ready = self.make_ready(&mut actions, boot);
        if self.left.is_sound() {
            self.left.overtaken = self.overtaken(&actions);
        }
        if ready.is_err() || !self.left.is_sound() {
            actions.clear();
        }
        self.abort(earlier.iter().skip(actions.len()).cloned());
        ready?;
        self.commit(&actions);
        if !self.left.overtaken.is_empty() {
            // Nothing of ours got there, so the other program's file is no edit of ours.
            let overtaken = self.left.overtaken.clone();
            let is_overtaken = |(action, _): &(&Action, _)| overtaken.contains(&action.path);
            self.abort(earlier.into_iter().take(actions.len()).filter(is_overtaken));
        }
        let is_whole = actions.len() == all.len();
        if self.left.is_sound() && (is_whole || clearing) {
            self.record_written(&actions);
            self.prune();
            self.store.ledger.save(self.ledger, true)?;
        }
        Ok((!is_whole || clearing || !self.left.is_sound()).then_some(self.left))
    }

    /// Does all that changes no path yet. The actions that there is no time for are dropped.
    fn make_ready(&mut self, actions: &mut Vec<&Action>, boot: &Boot) -> Result<()> {
        let mut writer = self.store.writer();
        let is_many = actions.len() >= SYNC_ALL_FROM;
        if writer.layout.root.is_none() && writer.tree.owner.uid == 0 {
            let new = actions
                .iter()
                .filter(|it| it.writes() && it.found.content.is_none());
            let files = new.clone().map(|it| (&*it.path, &it.target().shape.body));
            match Labels::look_up(files, self.deadline) {
                Ok(labels) => writer.labels = labels,
                Err(error) => new.for_each(|action| self.note(action, Err(anyhow!("{error:#}")))),
            }
        }
        self.each_until(actions, self.deadline.remaining() / 4, |this, action| {
            this.prepare(action, &writer)
        });
        if actions.iter().any(|action| action.keeps_aside) {
            for lifetime in [Lifetime::Disk, Lifetime::Boot] {
                trim_edited(&self.store.ledger.part(lifetime).state_dir);
            }
        }
        if !self.left.is_sound() {
            return Ok(());
        }
        self.store.ledger.save(self.ledger, false)?;
        self.each_until(actions, self.deadline.remaining() / 3, |this, action| {
            // Half a file that filled the disk would fail the other Units too.
            this.stage(action, &writer, is_many)
                .inspect_err(|_| writer.discard(&action.path))
        });
        let mut durable = actions.clone();
        durable.retain(|action| is_many && self.is_durable(action));
        let paths = durable.iter().map(|action| &action.path);
        if writer.sync_filesystems(paths).is_err() {
            for action in durable {
                self.note(action, writer.sync_staged(&action.path));
            }
        }
        if self.left.is_sound() {
            self.store.save_boot(boot)
        } else {
            Ok(())
        }
    }

    /// Works on one Unit's actions after another's, until `span` is over.
    fn each_until(
        &mut self,
        actions: &mut Vec<&Action>,
        span: Duration,
        work: impl Fn(&mut Self, &Action) -> Result<()>,
    ) {
        let end = Deadline::after(span);
        let mut done = 0;
        for of_one_unit in actions.chunk_by(|a, b| a.units().next() == b.units().next()) {
            if done > 0 && end.expired() {
                break;
            }
            for action in of_one_unit {
                let result = work(self, action);
                self.note(action, result);
            }
            done += of_one_unit.len();
        }
        let postponed = actions.drain(done..).flat_map(Action::units);
        self.left.postponed.extend(postponed.cloned());
    }

    fn note(&mut self, action: &Action, result: Result<()>) {
        if let Err(error) = result {
            if error.is::<Unfinished>() {
                return self.left.too_slow.extend(action.units().cloned());
            }
            // A large original that changes while it is copied has been overtaken too.
            let found = self.store.writer().tree.outer(&action.path);
            if error.is::<Overtaken>()
                || error.downcast_ref().is_some_and(|Changed(it)| *it == found)
            {
                return self.left.overtaken.push(action.path.clone());
            }
            if let Some(Changed(file)) = error.downcast_ref() {
                downloads::discard(self.store.settings, &self.store.disk, file);
            }
            let path = action.path.clone();
            let revisions = action.revisions.clone();
            let failure = (path, revisions, format!("{error:#}"));
            self.left.failed.push(failure);
        }
    }

    fn is_durable(&self, action: &Action) -> bool {
        let entry = self.ledger.files.get(&action.path);
        action.writes() && entry.is_some_and(|entry| entry.lifetime == Lifetime::Disk)
    }

    /// Enters an action in the ledger before its file is touched, and keeps what it would lose.
    fn prepare(&mut self, action: &Action, writer: &Writer) -> Result<()> {
        let path = &action.path;
        let store = &mut self.store.ledger;
        let earlier = self.ledger.files.get_mut(path);
        if let Some(earlier) = &earlier
            && action.displaces()
            && !earlier.adopted
            && let Some(copy) = &earlier.copy
        {
            keep_superseded(&store.part(earlier.lifetime).state_dir, copy)?;
        }
        if let Some(earlier) = earlier.as_ref().filter(|_| action.keeps_aside) {
            let label = Label {
                path: path.clone(),
                original: Some(action.found.shape.clone()),
                xattrs: None,
            };
            let content = action.found.content.clone().unwrap_or_default();
            let kept = keep_edited(&store.part(earlier.lifetime).state_dir, &label, &content);
            kept.context("cannot keep another program's edit of it")?;
        }
        let Work::Lay { step, .. } = &action.work else {
            // What another writer made of the file is the original now, but needs no copy: it is in place.
            earlier.into_iter().for_each(|entry| entry.settled = false);
            return Ok(());
        };
        let (here, mut missing) = writer.prospect(path)?;
        let new = || Entry::new(action.found.shape.clone(), here);
        let mut entry = earlier.cloned().unwrap_or_else(new);
        let mut moved = None;
        // The copy of a file that is on a disk now has to be on one too.
        if entry.lifetime == Lifetime::Boot && here == Lifetime::Disk {
            entry.lifetime = here;
            let backup = entry.copy.as_ref().and_then(|copy| store.read(copy).ok());
            moved = backup.map(|backup| Version {
                shape: entry.original.clone(),
                content: Some(backup.content),
                xattrs: backup.xattrs,
            });
        }
        let part = store.part(entry.lifetime);
        let adopted = step.adopted.as_ref().map(|adopted| &adopted.version);
        if let Some(version) = adopted.or(moved.as_ref()) {
            let content = version.content.clone().unwrap_or_default();
            let keep = || part.keep(path, Some(version), &content);
            entry.copy = version.shape.body.needs_copy().then(keep).transpose()?;
        }
        let trace = match &step.trace {
            Some(trace) => Some(part.keep(path, None, &Content::Held(trace.clone()))?),
            None => None,
        };
        if step.target.shape.body == Body::Directory && action.found.shape.body == Body::Absent {
            missing.push(path);
        }
        if step.target.shape.body == Body::Absent {
            missing.clear();
        }
        for dir in missing {
            self.ledger.directories.insert(dir.to_owned(), here);
        }
        action.begin(entry, trace, self.ledger);
        Ok(())
    }

    fn stage(&self, action: &Action, writer: &Writer, sync_later: bool) -> Result<()> {
        if !action.writes() {
            return Ok(());
        }
        let path = &action.path;
        let settings = self.store.settings;
        if let (Work::Lay { step, .. }, Some(entry)) = (&action.work, self.ledger.files.get(path)) {
            // One copy that the disk had no room for says nothing of the others.
            let is_at_risk = settings.layout.root.is_none()
                && entry.lifetime == Lifetime::Disk
                && (entry.original.body.needs_copy() || action.found.shape.body == Body::Absent)
                && (is_in_memory(&settings.state_dir) || self.store.ledger.is_in_fallback(entry));
            if is_at_risk {
                // If the two share a disk, that may be the cause.
                writer.refuse_frozen(path)?;
                bail!(
                    "it outlasts the boot, and its record would not: {} is not on a writable disk",
                    settings.state_dir.display()
                );
            }
            ensure!(
                step.strategy != Strategy::Replace
                    || step.target.shape.body == Body::Directory
                    || !writer.is_mount_point(path),
                "it is a mount point, which can't be replaced; Append and the merges edit it in place"
            );
        }
        writer.stage(path, action.target(), self.copy_by)?;
        if self.is_durable(action) && !sync_later {
            writer.sync_staged(path)?;
        }
        Ok(())
    }

    /// Syncing takes time, and what another program writes meanwhile is in no copy.
    fn overtaken(&self, actions: &[&Action]) -> Vec<PathBuf> {
        let tree = self.store.writer().tree;
        let is_overtaken = |it: &&&Action| it.needs_quiet && !tree.is_quiet(&it.path, &it.found);
        let overtaken = actions.iter().filter(is_overtaken);
        overtaken.map(|action| action.path.clone()).collect()
    }

    /// The seal of the file at `path`, which is taken to be `version`.
    fn seal(&self, path: &Path, version: &Version) -> Option<String> {
        let meta = self.store.writer().tree.outer(path).symlink_metadata().ok();
        Some(large::seal(
            &version.shape.body,
            &meta.filter(|it| it.len() > large::LARGE)?,
        ))
    }

    /// Leaves nothing of actions that were prepared and staged. Each comes with its entry from before.
    fn abort<'c>(&mut self, actions: impl Iterator<Item = (&'c Action, Option<Entry>)>) {
        let writer = self.store.writer();
        for (action, entry) in actions {
            writer.discard(&action.path);
            match entry {
                Some(entry) => self.ledger.files.insert(action.path.clone(), entry),
                None => self.ledger.files.remove(&action.path),
            };
        }
        self.prune();
    }

    /// Renames the files into place. A Unit's files after one that fails stay as they are.
    fn commit(&mut self, actions: &[&Action]) {
        let writer = self.store.writer();
        let mut failed = BTreeSet::new();
        let mut written = Vec::new();
        for action in actions.iter().filter(|action| action.writes()) {
            match (!action.is_only_for(&failed))
                .then(|| writer.commit(&action.path, &action.found, action.target()))
            {
                Some(Ok(())) => {
                    let is_small = action
                        .target()
                        .bytes()
                        .is_some_and(|it| it.len() as u64 <= large::LARGE);
                    let seal = (!is_small).then(|| self.seal(&action.path, action.target()));
                    if let Some(entry) = self.ledger.files.get_mut(&action.path) {
                        entry.seal = seal.flatten();
                    }
                    written.push(*action)
                }
                result => {
                    writer.discard(&action.path);
                    failed.extend(&action.owners);
                    self.note(action, result.unwrap_or(Ok(())));
                }
            }
        }
        let replaced = written.iter().map(|it| (it.path.clone(), it.found.clone()));
        self.left.replaced.extend(replaced);
        written.retain(|action| self.is_durable(action));
        let writer = self.store.writer();
        let paths = written.iter().map(|action| &action.path);
        if written.len() >= SYNC_ALL_FROM && writer.sync_filesystems(paths).is_ok() {
            return;
        }
        let sync = |dir: &&Path| writer.sync_directory(dir).map_err(|it| format!("{it:#}"));
        let mut synced = BTreeMap::new();
        for action in written {
            let result = synced.entry(split(&action.path).0).or_insert_with_key(sync);
            self.note(action, result.clone().map_err(anyhow::Error::msg));
        }
    }

    fn record_written(&mut self, actions: &[&Action]) {
        let level = match actions.len() {
            ..=MOST_LOGGED => log::Level::Info,
            _ => log::Level::Debug,
        };
        for action in actions {
            action.mark_settled(self.ledger);
            if !action.changes() {
                continue;
            }
            self.left.cleared.push(action.path.clone());
            let verb = match (&action.work, &action.target().shape.body) {
                (Work::Lay { repair: true, .. }, _) => "repaired",
                (_, Body::Absent) => "removed",
                (Work::Lay { .. }, _) => "laid",
                (Work::Release(_), _) => "restored",
            };
            log::log!(level, "{verb} {}", action.path.display());
        }
    }

    /// Removes the directories that we made and no longer need, deepest first, if they are empty.
    fn prune(&mut self) {
        let mut unused = Vec::from_iter(self.ledger.directories.keys().cloned());
        unused.retain(|dir| self.ledger.under(dir).next().is_none());
        let writer = self.store.writer();
        for dir in unused.iter().rev() {
            writer.remove_if_empty(dir);
            self.ledger.directories.remove(dir);
        }
    }
}
