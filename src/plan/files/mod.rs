//! What is to stand at each path.

mod access;
pub mod action;
mod brought;
pub(super) mod claim;
pub(super) mod conflicts;
mod file;
pub mod links;
pub mod merge;
pub mod moved;
mod original;
pub(super) mod paths;
