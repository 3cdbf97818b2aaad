//! The simulation: the real plan and the real `step`, on models of all that is around them.
//!
//! A [`history`] is played on a [`node`], and [`promises`] says from the models whether bootunit
//! has kept its word. Nothing in a run is random, so a history always replays exactly.

mod catalog;
mod checks;
mod drift;
#[cfg(target_os = "linux")]
mod fleet;
mod found;
mod history;
mod node;
mod pass;
mod play;
mod processes;
mod programs;
mod promises;
mod scenarios;
mod search;
mod systemd;
