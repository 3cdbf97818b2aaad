//! Tells a server that refuses us from one that has yet to read its roles and tokens.
//!
//! Both give the same 401 or 403, and `/readyz` is behind the same roles. Only time tells them apart.

use std::time::{Duration, Instant};

/// A refusal is believed once it has lasted this long.
const STARTUP: Duration = Duration::from_secs(15);

/// A run of attempts that the server has refused.
#[derive(Default)]
pub struct Refusals {
    since: Option<Instant>,
}

impl Refusals {
    /// The last attempt was refused.
    pub fn note(&mut self) {
        self.since.get_or_insert_with(Instant::now);
    }

    /// The last attempt succeeded, or found the server down.
    pub fn end(&mut self) {
        self.since = None;
    }

    pub fn age(&self) -> Duration {
        self.since.map(|since| since.elapsed()).unwrap_or_default()
    }

    /// Whether they have gone on for longer than a server takes to start.
    pub fn have_lasted(&self) -> bool {
        self.age() >= STARTUP
    }
}
