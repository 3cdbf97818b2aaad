//! Puts a plan into words and statuses.

pub mod forecast;
pub(super) mod notes;
pub mod preview;
pub mod status;
