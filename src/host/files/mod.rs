//! The node's files.

pub mod frozen;
mod in_place;
pub mod labels;
pub mod large;
pub mod overlay;
pub mod reconcile;
pub mod stamp;
pub mod tree;
pub mod write;
mod writers;
mod xattrs;
