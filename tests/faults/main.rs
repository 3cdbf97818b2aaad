//! Nothing is lost under faults: kills, damaged state, and passes and writers that race.

mod damage;
mod fixture;
mod isolation;
mod kills;
mod model;
mod races;
#[path = "../root/root.rs"]
mod root;
mod scene;
mod specs;
mod strace;
mod waits;
