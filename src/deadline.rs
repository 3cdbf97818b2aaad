//! The one deadline type and the one retry policy.

use std::time::{Duration, Instant};

/// The moment by which some work has to end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Deadline(Instant);

impl Deadline {
    /// Keeps the sum with `Instant::now()` from overflowing.
    const FURTHEST: Duration = Duration::from_secs(10 * 365 * 86_400);

    pub fn after(span: Duration) -> Self {
        Self(Instant::now() + span.min(Self::FURTHEST))
    }

    pub fn never() -> Self {
        Self::after(Self::FURTHEST)
    }

    pub fn remaining(self) -> Duration {
        self.0.saturating_duration_since(Instant::now())
    }

    pub fn expired(self) -> bool {
        self.remaining().is_zero()
    }

    /// This deadline, or `span` from now if that comes first.
    pub fn within(self, span: Duration) -> Self {
        self.min(Self::after(span))
    }

    /// Sleeps for `span`, but not past the deadline.
    pub fn sleep(self, span: Duration) {
        std::thread::sleep(span.min(self.remaining()));
    }
}

/// The pause after `failures` failures in a row: `first`, doubling up to `longest`. A random
/// part of up to a half is taken off, so that nodes which fail together don't retry together.
pub fn backoff(failures: u32, first: Duration, longest: Duration) -> Duration {
    let doublings = failures.saturating_sub(1).min(20);
    let full = first.saturating_mul(1 << doublings).min(longest);
    full.mul_f64(0.5 + fastrand::f64() / 2.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn backoff_doubles_up_to_its_cap() {
        let secs = Duration::from_secs;
        for (failures, full) in [(0, 2), (1, 2), (2, 4), (4, 16), (9, 60), (u32::MAX, 60)] {
            let pause = backoff(failures, secs(2), secs(60));
            assert!(secs(full) / 2 <= pause && pause <= secs(full), "{pause:?}");
        }
    }
}
