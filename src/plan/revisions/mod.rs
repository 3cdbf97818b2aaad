//! Which revision of which Unit the node is to have.

pub mod desired;
pub(super) mod downloads;
pub(super) mod removal;
pub(super) mod select;
pub(super) mod trial;
pub(super) mod turns;
