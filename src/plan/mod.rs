//! From the desired set and what is there, to actions. Nothing here touches the machine.

pub mod boot;
pub mod claims;
pub mod history;
pub mod ledger;
pub mod merge;
pub mod queue;
pub mod seen;
pub mod service;
pub mod status;
pub mod step;
pub mod wish;

/// Microseconds on the monotonic clock, which is systemd's too.
pub type Moment = u64;

pub const SECOND: Moment = 1_000_000;
