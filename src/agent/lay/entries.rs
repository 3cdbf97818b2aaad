//! The ledger's entry for an action: before its file is touched, and after.

use super::Files;
use crate::{
    agent::{
        node::Node,
        survey::{Action, Work},
    },
    host::{facts, write::Writer},
    plan::{
        ledger::{Body, Entry, Laid, Lifetime},
        step::{Step, Version},
    },
};
use anyhow::Result;

impl Files<'_> {
    /// Enters in the ledger what is about to be done, and keeps what would be lost by it.
    pub(super) fn announce(&mut self, action: &Action, writer: &Writer) -> Result<()> {
        let path = &action.path;
        let earlier = self.ledger.files.get(path).cloned();
        let Work::Lay {
            step:
                Step {
                    adopted,
                    target,
                    strategy,
                    trace,
                    ..
                },
            ..
        } = &action.work
        else {
            // What another writer made of the file is the original now, but needs no copy: it is in place.
            self.ledger
                .files
                .entry(path.clone())
                .and_modify(|entry| entry.settled = false);
            return Ok(());
        };
        let (here, mut missing) = writer.prospect(path)?;
        let lifetime = earlier
            .as_ref()
            .map(|entry| entry.lifetime)
            .filter(|its| *its == Lifetime::Disk)
            .unwrap_or(here);
        let original = action.found.shape.clone();
        let mut entry = earlier.unwrap_or(Entry {
            owners: Vec::new(),
            original,
            copy: None,
            laid: Vec::new(),
            settled: false,
            secret: false,
            lifetime,
        });
        let moved = entry
            .copy
            .as_ref()
            .filter(|_| entry.lifetime != lifetime && adopted.is_none());
        let moved = moved
            .and_then(|copy| self.store.read(copy).ok())
            .map(|content| Version {
                shape: entry.original.clone(),
                content: Some(content),
            });
        if let Some(version) = adopted.as_ref().or(moved.as_ref()) {
            let needed = version.shape.body.needs_copy();
            entry.copy = needed
                .then(|| self.store.keep_original(path, version, lifetime))
                .transpose()?;
            entry.original = version.shape.clone();
        }
        let trace = trace
            .as_ref()
            .map(|trace| self.store.keep_trace(path, trace, lifetime))
            .transpose()?;
        let laid = Laid {
            shape: target.shape.clone(),
            strategy: *strategy,
            trace,
        };
        if entry.laid.is_empty() && adopted.is_none() {
            // The record was lost, so what stands there is taken for ours until it is replaced.
            entry.laid.push(Laid {
                shape: action.found.shape.clone(),
                trace: None,
                ..laid.clone()
            });
        }
        entry.laid.retain(|other| *other != laid);
        entry.laid.push(laid);
        entry.owners.extend(
            action
                .owners
                .iter()
                .filter(|owner| !action.former.contains(owner))
                .cloned(),
        );
        (entry.settled, entry.secret, entry.lifetime) =
            (false, entry.secret || action.secret, lifetime);
        if target.shape.body == Body::Directory && action.found.shape.body == Body::Absent {
            missing.push(path);
        }
        self.ledger
            .directories
            .extend(missing.into_iter().map(|dir| (dir.to_owned(), here)));
        self.ledger.files.insert(path.clone(), entry);
        Ok(())
    }

    pub(super) fn confirm(&mut self, node: &mut Node, actions: &[Action]) {
        for action in actions {
            let path = &action.path;
            let verb = match (&action.work, self.ledger.files.get_mut(path)) {
                (
                    Work::Lay {
                        repair, additive, ..
                    },
                    Some(entry),
                ) => {
                    if !additive {
                        entry.laid.drain(..entry.laid.len().saturating_sub(1));
                        entry.secret = action.secret;
                    }
                    (entry.owners, entry.settled) = (action.owners.clone(), true);
                    if *repair {
                        node.boot.count_repair(path, facts::now());
                    }
                    if *repair { "repaired" } else { "laid" }
                }
                _ => {
                    self.ledger.files.remove(path);
                    if action.target().shape.body == Body::Absent {
                        "removed"
                    } else {
                        "restored"
                    }
                }
            };
            if action.writes() {
                self.touched = true;
                let level = if actions.len() > 20 {
                    log::Level::Debug
                } else {
                    log::Level::Info
                };
                log::log!(level, "{verb} {}", path.display());
            }
        }
    }
}
