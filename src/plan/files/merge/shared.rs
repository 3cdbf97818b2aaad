//! What the strategies have in common.

use crate::unit::{Bytes, Lists};

pub const BOM: &str = "\u{feff}";

/// What one Unit puts into a file.
#[derive(Clone, Copy)]
pub struct Part<'a> {
    pub text: &'a [u8],
    pub lists: Lists,
}

pub struct Shared {
    /// The file with our parts in their own order and spelling.
    pub content: Bytes,
    /// The file says the same already, if in another writer's layout.
    pub is_present: bool,
    /// Each list that has lost items of the file's own, with the index of the part that sets it.
    pub shortened: Vec<(usize, String)>,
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
