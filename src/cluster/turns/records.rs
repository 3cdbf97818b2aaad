//! What a node writes into `status.rollout`: a failure, the end of the first probation, and a
//! holder that has vanished. Each is a pure edit of the Unit as it has just been read.

use super::server::{Fresh, Server};
use crate::kube::{Error, Kind, Result};
use crate::unit::{Failure, Rollout, Stage, Ticket, hash_of_values};

/// Other writers may come first this often before the node pauses.
const ATTEMPTS: u32 = 4;

impl Fresh {
    /// Whether `ticket` is for the Unit as it is now.
    pub fn is_of(&self, ticket: &Ticket) -> bool {
        *ticket == self.unit.ticket(&self.values) || *ticket == self.unit.deselection_ticket()
    }

    pub fn rollout(&self) -> Rollout {
        self.unit.current_rollout(&self.values).unwrap_or_default()
    }

    /// Whether a node may begin on the change that `ticket` is for.
    pub fn admits(&self, ticket: &Ticket) -> bool {
        self.is_of(ticket) && !self.is_paused && self.rollout().stage().halt().is_none()
    }
}

pub enum Record<'a> {
    Failed {
        node: &'a str,
        limit: u32,
    },
    /// The revision has become good on a node where it had failed.
    Mended(&'a str),
    Passed,
    Vanished(&'a str),
}

impl Record<'_> {
    /// The Unit's rollout with this in it.
    fn entered(&self, fresh: &Fresh, ticket: Option<&Ticket>) -> Rollout {
        let mut rollout = fresh.rollout();
        let stage = rollout.stage();
        let is_deselection = ticket == Some(&fresh.unit.deselection_ticket());
        match *self {
            Self::Failed { node, limit } if stage.is_open() && !rollout.has_failed_on(node) => {
                let keys = fresh.own_keys.iter().filter(|_| !is_deselection);
                let keys = Vec::from_iter(keys.cloned());
                rollout.failures.push(Failure {
                    node: node.to_owned(),
                    spec: rollout.edit.spec.clone(),
                    retry: rollout.edit.retry.clone(),
                    values: hash_of_values(&keys, &fresh.values),
                    keys,
                    limit,
                });
            }
            Self::Mended(node) => rollout.failures.retain(|it| it.node != node),
            Self::Passed if stage.is_open() && is_deselection => rollout.removal_passed = true,
            Self::Passed if stage.is_open() => rollout.passed = true,
            Self::Vanished(node) if stage == Stage::First && !fresh.is_good_somewhere => {
                rollout.vanished.retain(|it| it != node);
                rollout.vanished.push(node.to_owned());
            }
            _ => {}
        }
        rollout
    }

    /// Does nothing once the Unit has moved on from `ticket`. Returns `false` if its CRD is too old
    /// to hold a record.
    pub fn write(&self, server: &impl Server, unit: &str, ticket: Option<&Ticket>) -> Result<bool> {
        for _ in 0..ATTEMPTS {
            let fresh = server.unit(unit)?;
            let Some(fresh) = fresh.filter(|it| ticket.is_none_or(|ticket| it.is_of(ticket)))
            else {
                return Ok(true);
            };
            let Some(stored) = &fresh.unit.rollout else {
                return Ok(false);
            };
            let rollout = self.entered(&fresh, ticket);
            // A record that has lapsed is cleared away with the rest.
            let is_stale = matches!(self, Self::Mended(node) if stored.has_failed_on(node));
            if (rollout == fresh.rollout() && !is_stale) || server.record(&fresh, &rollout)? {
                return Ok(true);
            }
        }
        let message = format!("others keep writing the status of Unit {unit}");
        Err(Error::new(Kind::Conflict, message))
    }
}
