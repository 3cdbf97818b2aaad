//! Every decision of a pass: from the desired set, the state and what was observed, to a
//! [`planner::Plan`]. Nothing here touches the machine.

mod access;
pub mod action;
mod alias;
mod brought;
mod claim;
mod conflicts;
mod dependencies;
pub mod desired;
mod downloads;
pub mod early;
mod file;
mod files;
pub mod forecast;
pub mod kernel;
pub mod links;
pub mod merge;
mod mounts;
pub mod moved;
mod notes;
pub mod observed;
mod original;
#[cfg(test)]
mod other_writers;
mod overdue;
#[cfg(test)]
mod pairs;
mod pending;
pub mod planner;
pub mod preview;
mod programs;
#[cfg(test)]
mod properties;
pub mod queue;
mod reach;
mod reload;
mod removal;
mod select;
pub mod services;
#[cfg(test)]
mod sharing;
pub mod status;
#[cfg(test)]
pub mod testing;
mod trial;
mod triggers;
mod turns;
