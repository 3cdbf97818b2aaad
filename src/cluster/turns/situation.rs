//! What a node knows when it decides on its turns, and the decisions that need nothing more.

use super::lease::{Claim, ClaimKind, Holder, Pool, Terms};
use crate::cluster::conditions::Count;
use crate::state::exchange::{Outcome, Progress, TurnRequest};
use crate::state::time::Span;
use crate::unit::{Manifest, Report, Stage};
use std::collections::{BTreeMap, BTreeSet};

/// A turn is overdue this many times `confirmTimeout` after it could have ended.
const PATIENCE: u64 = 5;

pub struct Situation<'a> {
    /// By Unit.
    pub requests: &'a BTreeMap<String, TurnRequest>,
    pub holder: Holder,
    pub is_control_plane: bool,
    /// By a Unit's uid, if it has been counted.
    pub sizes: &'a BTreeMap<String, Size>,
    /// What the node says of its Units.
    pub report: &'a Report,
    /// As in [`Outcome`].
    pub is_unsteady: bool,
    /// The Units that are good here, and are on record as having failed here.
    pub mended: BTreeSet<String>,
    pub confirm_timeout: Span,
    /// How long another's Lease has to stay the same before this node asks whether it still counts.
    /// `None` for a command, which waits for nothing.
    pub grace: Option<Span>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Size {
    /// The generation that was counted.
    pub generation: i64,
    pub selected: u32,
    /// `None` if no node is behind.
    pub behind: Option<u32>,
}

impl Size {
    pub fn of(count: &Count) -> Option<Self> {
        let nodes = |count: usize| u32::try_from(count).unwrap_or(u32::MAX);
        let behind = nodes(count.total.saturating_sub(count.good));
        count.verdict.map(|_| Self {
            generation: count.generation,
            selected: nodes(count.total),
            behind: (behind > 0).then_some(behind),
        })
    }
}

/// The Units whose changes are over and good by `agent`'s `outcome`, and of which `units` still
/// have its failure.
pub fn mended(
    agent: &str,
    outcome: &Outcome,
    units: &BTreeMap<String, Manifest>,
) -> BTreeSet<String> {
    let mended = outcome.report.units.iter().filter(|here| {
        let unit = units.get(&here.name);
        let turn = outcome.turns.get(&here.name);
        let is_over = here.good && turn.is_none_or(|it| it.progress == Progress::Passed);
        let unit = unit.filter(|unit| is_over && unit.generation == here.generation);
        let rollout = unit.and_then(|unit| unit.rollout.as_ref());
        rollout.is_some_and(|rollout| rollout.has_failed_on(agent))
    });
    mended.map(|unit| unit.name.clone()).collect()
}

pub fn pool_of(unit: &str, request: &TurnRequest) -> Pool {
    if request.turns.is_vital {
        Pool::Vital
    } else {
        Pool::Unit(unit.to_owned())
    }
}

/// The pool in which other nodes may make the same change, since what that restarts depends on what
/// else a node has. A slot counts as one in both.
pub fn other_pool_of(unit: &str, request: &TurnRequest) -> Option<Pool> {
    request.turns.max_parallel?;
    Some(match pool_of(unit, request) {
        Pool::Vital => Pool::Unit(unit.to_owned()),
        Pool::Unit(_) => Pool::Vital,
    })
}

impl Situation<'_> {
    pub fn size(&self, request: &TurnRequest) -> Option<Size> {
        self.sizes.get(&request.unit_uid).copied()
    }

    pub fn selected(&self, request: &TurnRequest) -> u32 {
        self.size(request).map_or(0, |size| size.selected)
    }

    pub fn waiting_in(&self, pool: &Pool) -> impl Iterator<Item = (&String, &TurnRequest)> {
        let waiting = self.requests.iter();
        waiting.filter(|(unit, it)| it.progress == Progress::Waiting && pool_of(unit, it) == *pool)
    }

    /// The node may take a slot below this. The smallest limit among its changes counts, and all
    /// of the control plane shares one slot.
    pub fn limit(&self, pool: &Pool) -> u32 {
        let limits = self.waiting_in(pool).map(|(_, request)| {
            let has_passed = request.stage != Stage::First;
            request.turns.limit(self.selected(request), has_passed)
        });
        let limit = limits.min().unwrap_or(1);
        if self.is_control_plane { 1 } else { limit }
    }

    /// What a Lease with `terms` is needed for now. `recorded` says whether a Unit's failure is on record.
    pub fn claims(
        &self,
        terms: &Terms,
        recorded: impl Fn(&str) -> bool,
    ) -> BTreeMap<String, Claim> {
        let may_begin = terms.slot < self.limit(&terms.pool);
        let needed = self.requests.iter().filter(|(unit, request)| {
            let claim = terms.claims.get(*unit);
            // A restart that is under way goes on through an edit that alters nothing.
            let has_begun = claim.is_some();
            match request.progress {
                Progress::Waiting => may_begin && pool_of(unit, request) == terms.pool,
                Progress::Trying => has_begun,
                Progress::Stuck => claim.is_some_and(|it| it.ticket == request.ticket),
                Progress::Passed => false,
                Progress::Probation => has_begun && !self.is_alone(request),
                Progress::Failed => has_begun && !recorded(unit),
            }
        });
        let claims = needed.map(|(unit, request)| (unit.clone(), self.claim(request)));
        let claims = BTreeMap::from_iter(claims);
        if !claims.is_empty() || terms.pool != Pool::Vital || !self.is_unsteady {
            return claims;
        }
        let ending = |(unit, claim): (&String, &Claim)| {
            let claim = Claim {
                ticket: claim.ticket.clone(),
                kind: ClaimKind::Ending,
                span: self.confirm_timeout,
            };
            (unit.clone(), claim)
        };
        terms.claims.iter().map(ending).collect()
    }

    /// Whether this node has come through the first probation that `claim` is for.
    pub fn has_passed(&self, unit: &str, claim: &Claim) -> bool {
        let request = self.requests.get(unit);
        match claim.kind {
            ClaimKind::First => request
                .is_some_and(|it| it.ticket == claim.ticket && it.progress == Progress::Passed),
            // Nothing is left of it then.
            ClaimKind::FirstRemoval => {
                request.is_none() && self.report.units.iter().all(|it| it.name != unit)
            }
            ClaimKind::Later | ClaimKind::Deletion | ClaimKind::Ending => false,
        }
    }

    fn is_alone(&self, request: &TurnRequest) -> bool {
        let size = self.size(request);
        size.is_some_and(|it| it.generation == request.generation && it.selected == 1)
    }

    fn claim(&self, request: &TurnRequest) -> Claim {
        let (kind, timeouts) = if request.is_deletion {
            (ClaimKind::Deletion, 1)
        } else if request.turns.is_vital && request.stage == Stage::First {
            let kind = if request.is_deselection {
                ClaimKind::FirstRemoval
            } else {
                ClaimKind::First
            };
            (kind, 1 + PATIENCE)
        } else {
            (ClaimKind::Later, PATIENCE)
        };
        Claim {
            ticket: request.ticket.clone(),
            kind,
            span: request.min_ready + timeouts * self.confirm_timeout,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::unit::{MaxParallel, Ticket, Turns};
    use Progress::*;

    fn request(limit: Option<u32>, stage: Stage, progress: Progress) -> TurnRequest {
        TurnRequest {
            ticket: Ticket::of_deletion(""),
            turns: Turns::of(limit.map(MaxParallel::Nodes), true).unwrap(),
            unit_uid: "u".to_owned(),
            generation: 1,
            is_deletion: false,
            is_deselection: false,
            stage,
            progress,
            min_ready: Span::ZERO,
        }
    }

    fn with<T>(selected: u32, requests: &[TurnRequest], look: impl Fn(Situation) -> T) -> T {
        let names = ["a", "b"].map(str::to_owned).into_iter();
        let size = Size {
            generation: 1,
            selected,
            behind: None,
        };
        look(Situation {
            requests: &names.zip(requests.iter().cloned()).collect(),
            holder: Holder::default(),
            is_control_plane: false,
            sizes: &[("u".to_owned(), size)].into(),
            report: &Report::default(),
            is_unsteady: false,
            mended: BTreeSet::new(),
            confirm_timeout: Span::ZERO,
            grace: None,
        })
    }

    #[test]
    fn the_smallest_limit_counts_and_the_control_plane_goes_one_at_a_time() {
        let spreading = request(None, Stage::Spreading, Waiting);
        for (other, is_control_plane, limit) in [
            (request(Some(9), Stage::First, Waiting), false, 5),
            (request(Some(2), Stage::First, Waiting), false, 2),
            (request(Some(2), Stage::First, Trying), false, 5),
            (request(None, Stage::First, Waiting), false, 1),
            (spreading.clone(), true, 1),
        ] {
            let found = with(50, &[spreading.clone(), other], |it| {
                let situation = Situation {
                    is_control_plane,
                    ..it
                };
                situation.limit(&Pool::Vital)
            });
            assert_eq!(found, limit);
        }
    }

    #[test]
    fn a_lease_is_kept_for_what_it_began_and_covers_what_may_begin_in_its_slot() {
        for (selected, slot, a, b, is_recorded, expected) in [
            (9, 0, Trying, Waiting, false, "ab"),
            (9, 1, Trying, Waiting, false, "a"),
            (9, 0, Trying, Trying, false, "a"),
            (9, 0, Stuck, Stuck, false, "a"),
            (9, 0, Passed, Stuck, false, ""),
            (9, 0, Probation, Failed, false, "a"),
            (1, 0, Probation, Failed, false, ""),
            (9, 0, Failed, Probation, false, "a"),
            (9, 0, Failed, Probation, true, ""),
        ] {
            let requests = [a, b].map(|progress| request(None, Stage::First, progress));
            let claims = with(selected, &requests, |it| {
                let terms = Terms {
                    slot,
                    claims: [("a".to_owned(), it.claim(&requests[0]))].into(),
                    ..Terms::default()
                };
                it.claims(&terms, |_| is_recorded)
            });
            let units = String::from_iter(claims.into_keys());
            assert_eq!(units, expected, "{a:?} {b:?}");
        }
    }
}
