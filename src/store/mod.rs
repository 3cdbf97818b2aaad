//! What is kept on disk: local Units, the cache, the ledger and the originals.

pub mod cache;
pub mod copies;
pub mod envelope;
pub mod ledger;
pub mod local;
mod memo;
pub mod shelf;
