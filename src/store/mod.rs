//! What is kept on disk: local Units, the cache, the ledger and the originals.

#[cfg(target_os = "linux")]
mod backups;
#[cfg(target_os = "linux")]
mod cache;
#[cfg(target_os = "linux")]
pub mod downloads;
pub mod envelope;
#[cfg(target_os = "linux")]
mod ledger;
pub mod local;
#[cfg(target_os = "linux")]
mod migrate;
#[cfg(target_os = "linux")]
pub mod node;
#[cfg(target_os = "linux")]
mod packs;
#[cfg(target_os = "linux")]
mod reserve;
#[cfg(target_os = "linux")]
mod state_dir;
#[cfg(target_os = "linux")]
pub mod transaction;
