//! All that a node does with its cluster. The pass itself never touches the network.
//!
//! A [`view::View`] is what the node reads, and a [`writer::Writer`] makes what it writes.
//! `apply` uses each once, through [`Session`]; `watch` keeps them going, through [`Follower`].

mod exchange;
mod follower;
mod job_copy;
mod job_placement;
mod jobs;
mod leases;
mod mirror;
mod no_view;
mod objects;
mod pace;
mod reporter;
mod session;
mod stream;
mod unit_status;
mod view;
mod writer;

pub use crate::kube::{ca_pins, certified_node_name};
pub use exchange::{Feedback, Identity, JobState, JobWish, LeaseNeed, LeaseWish, Outcome};
pub use follower::Follower;
pub use no_view::{Cause, NoView};
pub use session::Session;
