//! When to ask the server again. Every pause has a random part, so that a fleet doesn't ask at once.

use crate::deadline::{Deadline, backoff};
use crate::kube::{Error, Kind};
use std::time::{Duration, Instant};

/// The earliest moment for the next attempt at one thing.
#[derive(Default)]
pub struct Timer {
    due: Option<Deadline>,
    failures: u32,
    waiting_since: Option<Instant>,
}

impl Timer {
    pub fn due(&self) -> Deadline {
        self.due.unwrap_or_else(|| Deadline::after(Duration::ZERO))
    }

    /// The attempt succeeded, and the next may follow after `pause`.
    pub fn rest(&mut self, pause: Duration) {
        *self = Self::default();
        self.due = Some(Deadline::after(pause));
    }

    pub fn failed(&mut self, error: &Error) {
        self.failures += 1;
        self.due = Some(Deadline::after(after_failure(self.failures, error)));
    }

    /// What we wait for hasn't happened yet. The pause grows with the wait, so it adds at most an eighth to it.
    pub fn poll(&mut self) {
        let since = self.waiting_since.get_or_insert_with(Instant::now);
        let pause = (since.elapsed() / 8).max(Duration::from_millis(500));
        self.failures = 0;
        self.due = Some(Deadline::after(backoff(1, pause, Duration::from_secs(60))));
    }
}

pub fn after_failure(failures: u32, error: &Error) -> Duration {
    let longest = Duration::from_secs(match error.kind {
        // Looking at the files again costs the server nothing.
        Kind::Config => 2,
        Kind::Limit => 300,
        _ => 16,
    });
    let pause = backoff(failures, Duration::from_secs(1), longest);
    match error.kind {
        Kind::Busy(asked) => asked + pause,
        _ => pause,
    }
}

/// Between `span` and half as long again.
pub fn spread(span: Duration) -> Duration {
    span.mul_f64(1.0 + fastrand::f64() / 2.0)
}
