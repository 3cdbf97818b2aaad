//! What a node remembers, and how events change it. Nothing here touches the machine.

pub mod boot;
pub mod cache;
pub mod contact;
pub mod exchange;
pub mod health;
pub mod history;
mod judge;
pub mod ledger;
pub mod node;
pub mod quarantine;
pub mod service;
pub mod systemd;
pub mod time;
pub mod trial;
pub mod unit;
