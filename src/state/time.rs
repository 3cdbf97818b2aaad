//! Time, as the state machines and the planner are told it.

use serde::{Deserialize, Serialize};
use std::ops::{Add, AddAssign, Div, Mul};
use std::time::Duration;

/// An instant, in microseconds on the monotonic clock, which is systemd's too.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Moment(pub u64);

/// A duration in microseconds. Sums and products stop at the largest, so no setting can overflow one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Span(pub u64);

pub const SECOND: Span = Span::seconds(1);

impl Moment {
    /// Before all that happens in a boot.
    pub const START: Self = Self(0);

    /// Zero if `earlier` is not.
    pub fn since(self, earlier: Self) -> Span {
        Span(self.0.saturating_sub(earlier.0))
    }
}

impl Span {
    pub const ZERO: Self = Self(0);

    pub const fn seconds(count: u32) -> Self {
        Self(count as u64 * 1_000_000)
    }

    /// For a random share of it.
    pub fn times(self, factor: f64) -> Self {
        Self((self.0 as f64 * factor) as u64)
    }

    pub const fn millis(count: u32) -> Self {
        Self(count as u64 * 1_000)
    }
}

impl From<Duration> for Span {
    fn from(duration: Duration) -> Self {
        Self(duration.as_micros().try_into().unwrap_or(u64::MAX))
    }
}

impl From<Span> for Duration {
    fn from(span: Span) -> Self {
        Self::from_micros(span.0)
    }
}

impl Add<Span> for Moment {
    type Output = Self;

    fn add(self, span: Span) -> Self {
        Self(self.0.saturating_add(span.0))
    }
}

impl AddAssign<Span> for Moment {
    fn add_assign(&mut self, span: Span) {
        *self = *self + span;
    }
}

impl Add for Span {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl Mul<Span> for u64 {
    type Output = Span;

    fn mul(self, span: Span) -> Span {
        Span(self.saturating_mul(span.0))
    }
}

impl Div<u64> for Span {
    type Output = Self;

    fn div(self, parts: u64) -> Self {
        Self(self.0 / parts)
    }
}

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
    pub fn next(self, now: Moment, longest: Span) -> Self {
        Self {
            failed_at: now,
            count: self.count.saturating_add(1),
            retry_at: now + ((3 << self.count.min(20)) * SECOND).min(longest),
        }
    }
}
