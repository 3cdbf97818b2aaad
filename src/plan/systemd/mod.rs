//! What is to be asked of systemd, and when.

pub(super) mod alias;
pub(super) mod dependencies;
pub(super) mod overdue;
pub(super) mod pending;
pub mod queue;
pub(super) mod reach;
pub(super) mod reload;
pub mod services;
pub(super) mod triggers;
