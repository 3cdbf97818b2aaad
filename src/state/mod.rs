//! What a node remembers, and how events change it. Nothing here touches the machine.

pub mod boot;
pub mod cache;
pub mod exchange;
pub mod health;
pub mod history;
pub mod ledger;
pub mod node;
pub mod service;
pub mod systemd;
pub mod time;
pub mod unit;
