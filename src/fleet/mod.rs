//! How the Units stand across all nodes: the nodes' reports, set against what the cluster wants now.
//!
//! `wait`, `status --cluster` and the Units' conditions all judge by this.

mod member;
mod tally;

pub use member::{ANOTHER_BOOT, Desired, Member, UnitOnNode, fold, members};
pub use tally::{Tally, natural_order};
