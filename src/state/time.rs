//! Time, as the state machines and the planner are told it.

use serde::{Deserialize, Serialize};

/// Microseconds on the monotonic clock, which is systemd's too.
pub type Moment = u64;

pub const SECOND: Moment = 1_000_000;

/// When something that has failed is tried again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Backoff {
    pub failed_at: Moment,
    pub count: u32,
    pub retry_at: Moment,
}

impl Backoff {
    /// After one more failure. The pause is 3 s at first, and doubles up to `longest`.
    pub fn next(self, now: Moment, longest: Moment) -> Self {
        Self {
            failed_at: now,
            count: self.count.saturating_add(1),
            retry_at: now + ((3 * SECOND) << self.count.min(20)).min(longest),
        }
    }
}
