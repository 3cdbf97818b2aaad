//! What both strategies have in common.

use crate::unit::Bytes;

pub const BOM: &str = "\u{feff}";

pub struct Shared {
    pub content: Bytes,
    /// What `take_out` needs, in order to tell our part from later changes. It is stored,
    /// so its form is fixed: the merged object, or a JSON array of the added pieces in base64.
    pub trace: Bytes,
}
