//! When a waiting node next tries for a turn.
//!
//! A watch of the Leases would tell every node of every handover. So each waits at random, for so
//! long that all together try about as often as turns come free, however many they are.

use crate::state::time::{Moment, Span};
use crate::unit::Ticket;

/// How long a turn usually takes.
const TURN: Span = Span::seconds(12);

/// All nodes together try at least this often, so that a small cluster loses no time.
const BETWEEN_ATTEMPTS: Span = Span::millis(250);

/// While nothing moves, the pauses grow up to this.
const LONGEST_LULL: Span = Span::seconds(10);

/// Before the nodes have been counted, each lost attempt doubles the guess, up to this power of two.
const MOST_DOUBLINGS: u32 = 6;

/// What a node knows of its wait. A change of it is news, and begins the wait again.
#[derive(Clone, Debug, PartialEq)]
pub struct Outlook {
    pub tickets: Vec<Ticket>,
    pub limit: u32,
    /// How many other nodes are behind, if they have been counted.
    pub rivals: Option<u32>,
    pub has_passed: bool,
}

pub struct Queue {
    pub outlook: Outlook,
    since: Moment,
    pub losses: u32,
    pub due: Moment,
}

impl Queue {
    /// `dice` is from 0 to 1.
    pub fn new(outlook: Outlook, now: Moment, dice: f64) -> Self {
        let mut queue = Self {
            outlook,
            since: now,
            losses: 0,
            due: now,
        };
        queue.due = now + queue.share().times(2.0 * dice);
        queue
    }

    pub fn lost(&mut self, now: Moment, dice: f64) {
        self.losses += 1;
        let lull = (now.since(self.since) / 8).clamp(BETWEEN_ATTEMPTS, LONGEST_LULL);
        self.due = now + self.share().max(lull).times(2.0 * dice);
    }

    /// The pause with which this node makes its share of the attempts.
    fn share(&self) -> Span {
        let guess = (1 << self.losses.min(MOST_DOUBLINGS)) - 1;
        let rivals = self.outlook.rivals.unwrap_or(guess);
        u64::from(rivals) * BETWEEN_ATTEMPTS.min(TURN / self.outlook.limit.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_fleet_tries_as_often_as_turns_come_free_and_a_lone_node_at_once() {
        for (rivals, limit, millis) in [
            (Some(0), 1, 0),
            (None, 1, 0),
            (Some(4), 1, 1000),
            (Some(1000), 1, 250_000),
            (Some(1000), 100, 120_000),
            (Some(5000), 500, 120_000),
        ] {
            let outlook = Outlook {
                tickets: Vec::new(),
                limit,
                rivals,
                has_passed: false,
            };
            let mut queue = Queue::new(outlook, Moment::START, 0.5);
            assert_eq!(queue.due, Moment::START + Span::millis(millis));
            let later = Moment::START + Span::seconds(3600);
            queue.lost(later, 0.5);
            assert_eq!(queue.due, later + LONGEST_LULL.max(Span::millis(millis)));
        }
    }
}
