//! Finds out whether an edit has cut the node off from the API server, and which one.
//!
//! Edits that get no answer are suspended one by one, the newest first. If an answer then comes,
//! the last of them is suspected, and is blamed when that happens twice. If none comes with all of
//! them suspended, the cause is an outage, and they are put back.

use super::time::Moment;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

/// A Unit's name, and its revision.
pub type Edit = (String, String);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Contact {
    /// Since when an answer is wanted, and for how long the check tries to get one.
    wait: Option<(Moment, Moment)>,
    /// The edits that an answer would confirm.
    waiting: BTreeSet<Edit>,
    suspended: Vec<Edit>,
    /// The edits that have had their first try.
    suspected: BTreeSet<Edit>,
    /// How often in a row suspending every edit has not helped.
    outages: u32,
}

impl Contact {
    pub fn wait(&self) -> Option<(Moment, Moment)> {
        self.wait
    }

    /// Whether the API server has been silent, and has yet to answer again.
    pub fn is_lost(&self) -> bool {
        !self.suspended.is_empty() || self.outages > 0
    }

    pub fn is_suspended(&self, unit: &str, revision: &str) -> bool {
        self.suspended.contains(&(unit.into(), revision.into()))
    }

    /// Waits for an answer on behalf of `due`. One that was asked for before an edit was due doesn't count.
    pub fn expect(&mut self, due: BTreeSet<Edit>, timeout: Moment, now: Moment) {
        if due.is_empty() && self.suspended.is_empty() {
            self.wait = None;
        } else if self.wait.is_none() || !due.is_subset(&self.waiting) {
            // A later try gets longer, in case the edit only takes the server away for a while, and
            // so that a long outage restarts the services ever more rarely.
            let doublings = match self.suspended.is_empty() {
                true => u32::from(!due.is_disjoint(&self.suspected)) + 2 * self.outages.min(3),
                false => 0,
            };
            self.wait = Some((now, timeout.saturating_mul(1 << doublings)));
        }
        self.waiting = due;
    }

    /// The wait has ended with no answer. `newest` is the newest unconfirmed edit that is in effect.
    pub fn time_out(&mut self, newest: Option<Edit>) {
        self.wait = None;
        match newest {
            Some(edit) => self.suspended.push(edit),
            None => {
                self.suspended.clear();
                self.outages += 1;
            }
        }
    }

    /// An answer has come. Returns the edits that it confirms, and the one that is to blame.
    pub fn answer(&mut self) -> (BTreeSet<Edit>, Option<Edit>) {
        (self.wait, self.outages) = (None, 0);
        let confirmed = std::mem::take(&mut self.waiting);
        self.suspected.retain(|edit| !confirmed.contains(edit));
        let last = std::mem::take(&mut self.suspended).pop();
        let blamed = last.filter(|edit| !self.suspected.insert(edit.clone()));
        self.suspected.retain(|edit| Some(edit) != blamed.as_ref());
        (confirmed, blamed)
    }
}
