//! How the Units stand across all nodes: the nodes' reports, set against what the cluster wants now.
//!
//! `wait`, `status --cluster` and the Units' conditions all judge by this.

mod desired;
mod member;
mod tally;

pub use desired::{Desired, STAGED};
pub use member::{ANOTHER_BOOT, Member, UnitOnNode, fold, members};
pub use tally::{Tally, natural_order};
