//! Waiting for a condition, never for a fixed time.

use std::thread::sleep;
use std::time::{Duration, Instant};

/// Generous, because tests share a small machine with each other.
pub(crate) const PATIENCE: Duration = Duration::from_secs(120);

/// Returns once `condition` holds, and panics with `what` after two minutes.
#[track_caller]
pub fn wait_for(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for_some(what, || condition().then_some(()));
}

/// Returns the first value that `look` finds, and panics with `what` after two minutes.
#[track_caller]
pub fn wait_for_some<T>(what: &str, look: impl FnMut() -> Option<T>) -> T {
    wait_within(PATIENCE, what, look)
}

/// [`wait_for_some`], with a limit of its own.
#[track_caller]
pub fn wait_within<T>(limit: Duration, what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = look() {
            return value;
        }
        let waited = start.elapsed();
        assert!(waited < limit, "waited {limit:?} in vain for {what}");
        // Looking takes CPU from what is awaited, so a long wait looks less often.
        sleep((waited / 8).clamp(Duration::from_millis(20), Duration::from_secs(3)));
    }
}
