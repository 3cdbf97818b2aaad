//! Turns: a pool has numbered Leases, and a node holds one while it makes a change.
//!
//! A Lease is only a turn. What became of the change is in the Unit's `status.rollout`.

mod driver;
pub mod lease;
mod overdue;
mod queue;
mod records;
pub mod server;
pub mod situation;
pub mod taker;

pub use driver::Turns;
pub use overdue::Ages;
