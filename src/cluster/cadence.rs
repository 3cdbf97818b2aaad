//! When a node counts next.
//!
//! One node counts often. Each of the others counts so rarely that together they match its slowest
//! pace, and only to see whether it is still at work. Every pause grows with the cluster, which
//! keeps the server's load linear in nodes.

use crate::state::time::{Moment, Span};

const MOST_NODES: u32 = 100_000;

pub struct Cadence {
    tick: Span,
    /// The size of the cluster, by the counter's word or by our own count, whichever came last.
    pub nodes: u32,
    counted_at: Moment,
    /// From 0 to 1. It scales the pause of a node that isn't the counter.
    dice: f64,
    pub expects_news: bool,
}

impl Cadence {
    pub fn new(tick: Span, now: Moment, dice: f64) -> Self {
        Self {
            tick,
            nodes: 0,
            counted_at: now,
            dice,
            expects_news: true,
        }
    }

    /// Begins the pause.
    pub fn restart(&mut self, now: Moment, dice: f64) {
        self.counted_at = now;
        self.dice = dice;
    }

    /// `unready_since` is when the count of a Unit that isn't ready last changed.
    pub fn next(&self, is_counter: bool, unready_since: Option<Moment>) -> Option<Moment> {
        let nodes = u64::from(self.nodes.min(MOST_NODES));
        let shortest = Span::millis(500) + nodes * Span::millis(10);
        let longest = shortest.max(2 * self.tick + nodes * Span::millis(50));
        let pause = match unready_since {
            _ if !is_counter && nodes == 0 => return None,
            _ if !is_counter => (nodes * longest).times(2.0 * self.dice),
            _ if self.expects_news => shortest,
            Some(since) => (self.counted_at.since(since) / 8).clamp(shortest, longest),
            None => longest,
        };
        Some(self.counted_at + pause)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_pause_grows_with_the_cluster_and_with_the_time_since_the_last_news() {
        let at = |seconds| Moment::START + Span::seconds(seconds);
        for (nodes, is_counter, expects_news, unready_since, millis) in [
            (0, false, true, None, None),
            (100, false, true, None, Some(2_500_000)),
            (100, true, true, None, Some(1500)),
            (1000, true, true, None, Some(10_500)),
            (100, true, false, Some(999), Some(1500)),
            (100, true, false, Some(920), Some(10_000)),
            (100, true, false, Some(0), Some(25_000)),
            (100, true, false, None, Some(25_000)),
        ] {
            let mut cadence = Cadence::new(Span::seconds(10), at(1000), 0.5);
            cadence.nodes = nodes;
            cadence.expects_news = expects_news;
            let next = cadence.next(is_counter, unready_since.map(at));
            assert_eq!(next, millis.map(|it| at(1000) + Span::millis(it)));
        }
    }
}
