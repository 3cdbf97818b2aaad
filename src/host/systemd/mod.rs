//! systemd, over D-Bus.

pub mod analyze;
mod bus;
mod crashes;
mod endings;
mod jobs;
mod journal;
mod load_error;
mod manager;
mod news;
mod signals;
mod unit_dirs;
mod units;

pub use manager::Systemd;
pub use unit_dirs::list_unit_dirs;
