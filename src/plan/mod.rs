//! Every decision of a pass: from the desired set, the state and what was observed, to a
//! [`planner::Plan`]. Nothing here touches the machine.

pub mod files;
pub mod observed;
pub mod planner;
pub mod report;
pub mod revisions;
pub mod system;
pub mod systemd;
#[cfg(test)]
pub mod testing;
#[cfg(test)]
mod tests;
