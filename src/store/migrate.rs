//! Reads the records of format 1, which 0.1.0 and 0.3.0 wrote.

use crate::state::boot::Boot;
use crate::state::cache::Cache;

pub fn cache(payload: &[u8]) -> serde_json::Result<Cache> {
    serde_json::from_slice(payload)
}

pub fn boot(payload: &[u8]) -> serde_json::Result<Boot> {
    serde_json::from_slice(payload)
}
