//! Tests of the planner as a whole, on a node in memory.

mod other_writers;
mod pairs;
mod properties;
mod sharing;
