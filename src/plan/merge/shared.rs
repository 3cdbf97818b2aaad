//! What the strategies have in common.

use crate::unit::Bytes;

pub const BOM: &str = "\u{feff}";

pub struct Shared {
    pub content: Bytes,
    /// What `take_out` needs, in order to tell our part from later changes. It is stored,
    /// so its form is fixed: the merged file, or a JSON array of the added pieces in base64.
    pub trace: Bytes,
}

/// One of the parts is at fault, and not the file.
#[derive(Debug, thiserror::Error)]
#[error("{cause:#}")]
pub struct BadPart {
    pub index: usize,
    pub cause: anyhow::Error,
}
