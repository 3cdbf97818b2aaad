//! All that a node does with its cluster. The pass itself never touches the network.
//!
//! A [`store::Store`] is what the node reads, and a [`writer::Writer`] makes what it writes.
//! `apply` uses each once, through [`Session`]; `watch` keeps them going, through [`Informer`].

mod cadence;
pub mod conditions;
pub mod count;
mod counting;
mod election;
pub mod entries;
mod events;
mod fresh_start;
mod informer;
mod job_copy;
mod job_placement;
mod job_progress;
mod jobs;
mod no_view;
mod node_marks;
mod node_secrets;
pub mod objects;
mod pace;
mod reflector;
mod reporter;
mod round;
mod session;
mod shared;
mod store;
mod stream;
mod summary;
pub mod turns;
#[cfg(test)]
mod wakes;
mod writer;

use crate::state::exchange::{Feedback, Identity, JobRequest, Outcome};
use crate::unit::JobState;
pub use informer::Informer;
pub use no_view::{Cause, NoView};
pub use session::Session;
pub use store::View;
