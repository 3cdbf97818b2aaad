//! Modules, sysctls, mounts and the other things that a boot sets up before any service.

pub mod early;
pub mod kernel;
pub(super) mod mounts;
pub(super) mod programs;
