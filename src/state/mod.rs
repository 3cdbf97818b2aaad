//! What a node remembers, and how events change it. Nothing here touches the machine.

mod blame;
pub mod boot;
pub mod cache;
pub mod change;
mod checks;
pub mod exchange;
mod experiment;
pub mod health;
pub mod history;
mod judge;
pub mod ledger;
pub mod node;
pub mod quarantine;
pub mod reason;
pub mod service;
pub mod signs;
pub mod step;
pub mod suspects;
pub mod systemd;
pub mod time;
pub mod trial;
pub mod unit;
pub mod verdict;
mod wake;
