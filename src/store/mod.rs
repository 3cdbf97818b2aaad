//! What is kept on disk: local Units, the cache, the ledger and the originals.

pub mod local;
