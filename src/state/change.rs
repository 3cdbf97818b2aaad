//! The life of a change on a node. All of it outlives a reboot.
//!
//! ```text
//!          laid           passes              lasts              its last service has run
//!  (any) ───────> Trial ─────────> Probation ───────> Dormant ─────────────────────────> Good
//!                 ^ │                │  ^                │
//!        put back │ │ suspended      │  └────────────────┘
//!                 │ v                │    a service starts for the first time
//!              Suspended <───────────┘
//! ```
//!
//! A change that is rejected is replaced by its way back. Each method is one arrow, and leaves a
//! state that the arrow doesn't start from as it is.

use super::reason::Trouble;
use super::signs::Sign;
use crate::unit::{Revision, RevisionId, UnitName};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Change {
    /// The Unit has nothing that is worth keeping on this node.
    #[default]
    Absent,
    /// The revision has yet to show that it works.
    Trial(Attempt),
    /// It is good, and is still undone if a sign is lost or a service fails.
    Probation(Attempt),
    /// It is good, and only the first start of a service that it reaches can still undo it.
    Dormant(Attempt),
    /// It stays, whatever happens.
    Good(Revision),
    /// It is undone for now, to see whether it is the cause of this trouble.
    Suspended(Attempt, Trouble),
}

/// A revision that can still be undone.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attempt {
    pub revision: Revision,
    pub way_back: WayBack,
    /// The signs that held before it, and so count against it. One answer takes `Contact` out.
    pub signs: BTreeSet<Sign>,
    /// The services that it starts, that are restarted for it, or whose unit files it alters.
    pub reaches: BTreeSet<UnitName>,
    /// The sign that has already come back once without it.
    pub suspected_for: Option<Sign>,
    /// Its own way back, while a quarantine goes back to a revision that has been through a boot.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub set_aside: Option<WayBack>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum WayBack {
    /// The Unit is taken off the node.
    #[default]
    Off,
    Settled(Revision),
    /// A good revision whose own probation was cut short, and begins again.
    Recent(Box<Attempt>),
}

impl WayBack {
    pub fn revision(&self) -> Option<&Revision> {
        match self {
            Self::Off => None,
            Self::Settled(revision) => Some(revision),
            Self::Recent(attempt) => Some(&attempt.revision),
        }
    }

    fn taken(self) -> Change {
        match self {
            Self::Off => Change::Absent,
            Self::Settled(revision) => Change::Good(revision),
            Self::Recent(attempt) => Change::Probation(*attempt),
        }
    }
}

impl Attempt {
    fn new(revision: Revision, way_back: WayBack) -> Self {
        Self {
            revision,
            way_back,
            signs: BTreeSet::new(),
            reaches: BTreeSet::new(),
            suspected_for: None,
            set_aside: None,
        }
    }

    /// A run of quick edits keeps two revisions behind it: the last good one and the last settled one.
    fn into_way_back(mut self) -> WayBack {
        if let WayBack::Recent(earlier) = self.way_back {
            self.way_back = earlier.way_back;
        }
        WayBack::Recent(Box::new(self))
    }
}

impl Change {
    /// The revision that is to be in effect, unless a newer one can be.
    pub fn revision(&self) -> Option<&Revision> {
        match self {
            Self::Absent => None,
            Self::Trial(it) | Self::Probation(it) | Self::Dormant(it) => Some(&it.revision),
            Self::Good(revision) => Some(revision),
            Self::Suspended(attempt, _) => attempt.way_back.revision(),
        }
    }

    /// The last revision that has proved good.
    pub fn good(&self) -> Option<&Revision> {
        match self {
            Self::Trial(attempt) => attempt.way_back.revision(),
            _ => self.revision(),
        }
    }

    /// The attempt that a failure now would count against.
    pub fn open(&self) -> Option<&Attempt> {
        match self {
            Self::Trial(attempt) | Self::Probation(attempt) => Some(attempt),
            _ => None,
        }
    }

    pub fn attempt(&self) -> Option<&Attempt> {
        match self {
            Self::Absent | Self::Good(_) => None,
            Self::Trial(it) | Self::Probation(it) | Self::Dormant(it) | Self::Suspended(it, _) => {
                Some(it)
            }
        }
    }

    /// Every revision that the node may lay again.
    pub fn revisions(&self) -> impl Iterator<Item = &Revision> {
        let attempts = std::iter::successors(self.attempt(), |it| match &it.way_back {
            WayBack::Recent(earlier) => Some(earlier),
            _ => None,
        });
        let ways_back = attempts.flat_map(|it| it.set_aside.iter().chain([&it.way_back]));
        let ways_back = ways_back.filter_map(WayBack::revision);
        let own = self.attempt().map(|it| &it.revision).or(self.revision());
        own.into_iter().chain(ways_back)
    }

    /// `revision` is laid. `signs` are those that hold.
    pub fn laid(self, revision: &Revision, signs: &BTreeSet<Sign>) -> Self {
        let is_it = |other: Option<&Revision>| other.is_some_and(|it| it.id == revision.id);
        if is_it(self.attempt().map(|it| &it.revision)) {
            return self;
        }
        let is_good = is_it(self.good());
        let mut attempt = match self {
            Self::Good(_) if is_good => return self,
            Self::Trial(unproven) | Self::Suspended(unproven, _) if is_good => {
                return unproven.way_back.taken();
            }
            // It takes over what the one before it has yet to answer for.
            Self::Trial(unproven) | Self::Suspended(unproven, _) => Attempt {
                signs: unproven.signs,
                ..Attempt::new(
                    revision.clone(),
                    unproven.set_aside.unwrap_or(unproven.way_back),
                )
            },
            // A sign that is lost by now may be that one's doing.
            Self::Probation(good) => Attempt {
                signs: good.signs.clone(),
                ..Attempt::new(revision.clone(), good.into_way_back())
            },
            Self::Dormant(good) => Attempt::new(revision.clone(), good.into_way_back()),
            Self::Good(good) => Attempt::new(revision.clone(), WayBack::Settled(good)),
            Self::Absent => Attempt::new(revision.clone(), WayBack::Off),
        };
        attempt.signs.extend(signs);
        Self::Trial(attempt)
    }

    /// It has been seen to reach these services.
    pub fn reaching(mut self, services: &BTreeSet<UnitName>) -> Self {
        if let Self::Trial(attempt) = &mut self {
            attempt.reaches.extend(services.iter().cloned());
        }
        self
    }

    /// The API server has answered with it in effect.
    pub fn in_touch(mut self) -> Self {
        if let Self::Trial(attempt) = &mut self {
            attempt.signs.remove(&Sign::Contact);
        }
        self
    }

    pub fn passed(self) -> Self {
        match self {
            // Nothing could undo it.
            Self::Trial(it) if it.signs.is_empty() && it.reaches.is_empty() => {
                Self::Good(it.revision)
            }
            Self::Trial(attempt) => Self::Probation(attempt),
            other => other,
        }
    }

    /// Its probation is over, and the services `awaited` have yet to run with it.
    pub fn lasted(self, awaited: BTreeSet<UnitName>) -> Self {
        match self {
            Self::Probation(it) | Self::Dormant(it) if awaited.is_empty() => {
                Self::Good(it.revision)
            }
            Self::Probation(attempt) | Self::Dormant(attempt) => Self::Dormant(Attempt {
                reaches: awaited,
                ..attempt
            }),
            other => other,
        }
    }

    /// A service that it reaches starts with it for the first time.
    pub fn woken(self) -> Self {
        match self {
            Self::Dormant(attempt) => Self::Probation(attempt),
            other => other,
        }
    }

    /// Whether it is undone, and the revision that is back has yet to end its own probation.
    pub fn can_go_further_back(&self) -> bool {
        matches!(self, Self::Suspended(it, _) if matches!(it.way_back, WayBack::Recent(_)))
    }

    /// One that is suspended already goes further back, since that revision is a suspect too.
    pub fn suspended(self, trouble: Trouble) -> Self {
        match self {
            Self::Suspended(mut attempt, _) => {
                if let WayBack::Recent(earlier) = attempt.way_back {
                    attempt.way_back = earlier.way_back;
                }
                Self::Suspended(attempt, trouble)
            }
            Self::Trial(attempt) | Self::Probation(attempt) => Self::Suspended(attempt, trouble),
            other => other,
        }
    }

    /// Boots have died with the revision `id`, good or not. `booted` is the last that came through one.
    pub fn quarantined(self, id: &RevisionId, booted: Option<&Revision>) -> Self {
        let way_back = booted.cloned().map_or(WayBack::Off, WayBack::Settled);
        let attempt = match self {
            Self::Trial(it) | Self::Probation(it) | Self::Dormant(it) if it.revision.id == *id => {
                Attempt {
                    way_back,
                    set_aside: Some(it.way_back),
                    ..it
                }
            }
            Self::Good(revision) if revision.id == *id => Attempt {
                set_aside: Some(WayBack::Settled(revision.clone())),
                ..Attempt::new(revision, way_back)
            },
            // They have died with its way back too.
            Self::Suspended(it, Trouble::Boots) => Attempt { way_back, ..it },
            other => return other,
        };
        Self::Suspended(attempt, Trouble::Boots)
    }

    /// The experiment blames it for nothing, or has yet to see it lose `suspected_for` again.
    pub fn put_back(self, suspected_for: Option<Sign>) -> Self {
        match self {
            // It was settled before its quarantine.
            Self::Suspended(
                Attempt {
                    revision,
                    set_aside: Some(WayBack::Settled(own)),
                    ..
                },
                _,
            ) if own.id == revision.id => Self::Good(revision),
            Self::Suspended(attempt, _) => Self::Trial(Attempt {
                suspected_for: suspected_for.or(attempt.suspected_for),
                way_back: attempt.set_aside.unwrap_or(attempt.way_back),
                set_aside: None,
                ..attempt
            }),
            other => other,
        }
    }

    pub fn rejected(self) -> Self {
        match self {
            Self::Trial(it) | Self::Probation(it) | Self::Suspended(it, _) => it.way_back.taken(),
            other => other,
        }
    }

    /// `revision` puts the same on the node as `former`, and takes its place.
    pub fn renamed(mut self, former: &RevisionId, revision: &Revision) -> Self {
        let own = match &mut self {
            Self::Absent => return self,
            Self::Good(own) => own,
            Self::Trial(it) | Self::Probation(it) | Self::Dormant(it) | Self::Suspended(it, _) => {
                &mut it.revision
            }
        };
        if own.id == *former {
            own.clone_from(revision);
        }
        self
    }
}
