//! Gives the taker of turns what a round knows, and the real clock, dice and server.

use super::lease::Holder;
use super::situation::{Situation, Size, mended};
use super::taker::Taker;
use crate::cluster::pace::Timer;
use crate::cluster::round::{Mode, Round};
use crate::host::facts;
use crate::state::time::Span;
use crate::unit::Ticket;
use std::collections::{BTreeMap, HashSet};

const CONTROL_PLANE: &str = "node-role.kubernetes.io/control-plane";

pub struct Turns {
    taker: Taker,
    /// By uid. That of a deleted Unit is kept while this node has yet to remove it.
    sizes: BTreeMap<String, Size>,
    confirm_timeout: Span,
    grace: Span,
    timer: Timer,
    last_error: String,
}

impl Turns {
    pub fn new(confirm_timeout: Span, grace: Span) -> Self {
        Self {
            taker: Taker::default(),
            sizes: BTreeMap::new(),
            confirm_timeout,
            grace,
            timer: Timer::default(),
            last_error: String::new(),
        }
    }

    pub fn step(&mut self, round: &mut Round) {
        self.note_sizes(round);
        if round.is_due(&self.timer) {
            let labels = round.contact.node_labels();
            let labels = labels.unwrap_or(&round.identity.fallback_labels);
            let node = round.contact.node.as_ref();
            let situation = Situation {
                requests: &round.outcome.turns,
                holder: Holder {
                    node: round.identity.name.clone(),
                    agent: round.identity.reporter(),
                    uid: node.map(|node| node.metadata.uid.clone()),
                },
                is_control_plane: labels.contains_key(CONTROL_PLANE),
                sizes: &self.sizes,
                report: &round.outcome.report,
                is_unsteady: round.outcome.is_unsteady,
                mended: mended(
                    &round.identity.reporter(),
                    round.outcome,
                    &round.contact.units,
                ),
                confirm_timeout: self.confirm_timeout,
                grace: (round.mode == Mode::Follow).then_some(self.grace),
            };
            let dice = &mut fastrand::Rng::new();
            match self.taker.step(round, &situation, facts::now(), dice) {
                Ok(()) => {
                    self.timer = Timer::default();
                    round.come_back_at(self.taker.next_attempt());
                }
                Err(error) => {
                    round.failed(&mut self.timer, &error);
                    if self.last_error != error.to_string() {
                        self.last_error = error.to_string();
                        log::warn!("cannot take or end a turn: {error}");
                    }
                }
            }
        }
    }

    pub fn granted(&self) -> &BTreeMap<String, Ticket> {
        self.taker.granted()
    }

    fn note_sizes(&mut self, round: &Round) {
        let units = round.outcome.report.units.iter();
        let here = HashSet::<_>::from_iter(units.map(|unit| &unit.uid));
        self.sizes.retain(|uid, _| here.contains(uid));
        for (_, remote, status) in round.published() {
            if let Some(size) = Size::of(&status.count) {
                self.sizes.insert(remote.uid.clone(), size);
            }
        }
    }
}
