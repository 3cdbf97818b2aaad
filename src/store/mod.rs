//! What is kept on disk: local Units, the cache, the ledger and the originals.

pub mod backups;
pub mod cache;
pub mod envelope;
pub mod ledger;
pub mod local;
pub mod state_dir;
