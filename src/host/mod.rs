//! The machine: its files, mounts, systemd, kernel settings and facts.

pub mod accounts;
pub mod batch;
pub mod command;
pub mod facts;
mod in_place;
pub mod kernel;
pub mod lock;
pub mod overlay;
pub mod stamp;
pub mod systemctl;
pub mod tree;
pub mod write;

pub use command::setback;
