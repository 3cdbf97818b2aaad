//! The simulation of a cluster: the real pass, turns and count, on up to 20 nodes in memory.

mod api;
mod found;
mod history;
mod node;
mod play;
mod promises;
