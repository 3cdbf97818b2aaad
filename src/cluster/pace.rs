//! When to ask the server again. Every pause has a random part, so that a fleet doesn't ask at once.

use crate::deadline::{Deadline, backoff};
use crate::kube::{Error, Kind};
use std::time::{Duration, Instant};

/// The longest pause after an ordinary failure.
const LONGEST: Duration = Duration::from_secs(16);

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
    let longest = match error.kind {
        // Looking at the files again costs the server nothing.
        Kind::Config => Duration::from_secs(2),
        Kind::Limit => Duration::from_secs(300),
        _ => LONGEST,
    };
    let pause = backoff(failures, Duration::from_secs(1), longest);
    match error.kind {
        Kind::Busy(asked) => asked + pause,
        _ => pause,
    }
}

/// The pause after refusals that have lasted for `age`. It is short while the server may be
/// starting, and ends up as long as after any other failure.
pub fn after_refusal(age: Duration) -> Duration {
    backoff(1, (age / 2).max(Duration::from_secs(1)), LONGEST)
}

/// Between `span` and half as long again.
pub fn spread(span: Duration) -> Duration {
    span.mul_f64(1.0 + fastrand::f64() / 2.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_refusal_is_retried_at_once_and_an_old_one_rarely() {
        let secs = Duration::from_secs;
        for (age, longest) in [(0, 1), (2, 1), (10, 5), (32, 16), (86_400, 16)] {
            let pause = after_refusal(secs(age));
            assert!(secs(longest) / 2 <= pause, "{age}: {pause:?}");
            assert!(pause <= secs(longest), "{age}: {pause:?}");
        }
    }
}
