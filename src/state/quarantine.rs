//! Counts the boots that a new revision has begun, to tell one that no boot survives.

use super::history::History;
use super::time::{Moment, SECOND};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// How the message of a quarantined revision begins.
pub const QUARANTINED: &str = "it is quarantined";

const MAX_BOOTS: u32 = 3;

/// How long a finished boot has to last.
const SURVIVAL: Moment = 10 * SECOND;

/// The revisions that have run, and have never been through a boot.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Suspects {
    /// The last boot that has seen them.
    boot: String,
    units: BTreeMap<String, Suspect>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Suspect {
    revision: String,
    boots: u32,
    /// When it began to run in that boot, if it has.
    since: Option<Moment>,
    /// That was as a part of the boot, as opposed to an edit on the running node.
    at_boot: bool,
}

impl Suspect {
    /// When a boot that finished at `finished` has lasted with it.
    fn lasted_at(&self, finished: Moment) -> Moment {
        finished.max(self.since.unwrap_or(0)) + SURVIVAL
    }
}

type Histories = BTreeMap<String, History>;

impl Suspects {
    pub fn is_empty(&self) -> bool {
        self.units.is_empty()
    }

    /// At the first pass of `boot`, quarantines the newest revision that has used up its boots.
    pub fn enter(&mut self, boot: &str, histories: &mut Histories) {
        if self.is_empty() || self.boot == boot {
            return;
        }
        boot.clone_into(&mut self.boot);
        for suspect in self.units.values_mut() {
            (suspect.since, suspect.at_boot) = (None, false);
        }
        let spent = self.units.iter().filter(|(_, it)| it.boots >= MAX_BOOTS);
        let newest = spent.max_by_key(|(name, _)| histories.get(*name).map(History::serial));
        let Some(name) = newest.map(|(name, _)| name.clone()) else {
            return;
        };
        let revision = self.units.remove(&name).unwrap_or_default().revision;
        let message = format!(
            "{QUARANTINED}, because {MAX_BOOTS} boots in a row did not last with it; a new \
             edit or `bootunit enable {name}` ends that"
        );
        let history = histories.entry(name).or_default();
        history.quarantine(revision, message);
    }

    /// Counts `boot` against a revision that is about to run. Says whether that is news.
    pub fn count(&mut self, boot: &str, run: (&str, &str), at_boot: bool, now: Moment) -> bool {
        let (unit, revision) = run;
        boot.clone_into(&mut self.boot);
        let suspect = self.units.entry(unit.to_owned()).or_default();
        if suspect.revision != revision {
            *suspect = Suspect::default();
            suspect.revision = revision.to_owned();
        } else if suspect.since.is_some() {
            return false;
        }
        suspect.boots += 1;
        (suspect.since, suspect.at_boot) = (Some(now), at_boot);
        true
    }

    /// No count is outlasted before this, however early the boot has finished.
    pub fn earliest_clearing(&self) -> Option<Moment> {
        self.units.values().map(|it| it.lasted_at(0)).min()
    }

    /// Clears the counts that a boot, finished at `finished`, has outlasted.
    ///
    /// A clean shutdown clears only what ran at boot: an edit may itself be what reboots the node.
    pub fn clear(&mut self, finished: Moment, stopping: bool, now: Moment, all: &mut Histories) {
        self.units.retain(|name, suspect| {
            let lasted = now >= suspect.lasted_at(finished);
            let is_cleared = lasted || (stopping && (suspect.at_boot || suspect.since.is_none()));
            if let Some(history) = all.get_mut(name).filter(|_| is_cleared && suspect.at_boot) {
                history.note_boot(&suspect.revision);
            }
            !is_cleared
        });
        if self.is_empty() {
            self.boot.clear();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs the Unit `a` in four boots, which `end` ends, and says whether it is then quarantined.
    fn is_quarantined(at_boot: bool, end: Option<(bool, Moment)>) -> bool {
        let (mut suspects, mut histories) = (Suspects::default(), Histories::new());
        for boot in ["1", "2", "3", "4"] {
            assert!(histories.is_empty());
            suspects.enter(boot, &mut histories);
            assert!(suspects.count(boot, ("a", "r"), at_boot, SECOND));
            assert!(!suspects.count(boot, ("a", "r"), at_boot, SECOND));
            if let Some((stopping, seconds)) = end {
                suspects.clear(5 * SECOND, stopping, seconds * SECOND, &mut histories);
            }
        }
        !histories.is_empty()
    }

    #[test]
    fn the_earliest_clearing_is_the_first_moment_that_clears_a_count() {
        let (mut suspects, mut histories) = (Suspects::default(), Histories::new());
        suspects.count("1", ("a", "r"), false, 70 * SECOND);
        suspects.count("1", ("b", "r"), false, 60 * SECOND);
        for due in [70 * SECOND, 80 * SECOND] {
            suspects.clear(5 * SECOND, false, due - 1, &mut histories);
            assert_eq!(suspects.earliest_clearing(), Some(due));
            suspects.clear(5 * SECOND, false, due, &mut histories);
        }
        assert_eq!(suspects.earliest_clearing(), None);
    }

    #[test]
    fn three_boots_that_do_not_last_quarantine_a_revision() {
        for (at_boot, end, quarantined) in [
            (true, None, true),
            (true, Some((false, 14)), true),
            (true, Some((false, 15)), false),
            (true, Some((true, 6)), false),
            (false, Some((true, 6)), true),
            (false, Some((false, 15)), false),
        ] {
            assert_eq!(is_quarantined(at_boot, end), quarantined, "{end:?}");
        }
    }
}
