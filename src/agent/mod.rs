//! What runs on the node: the pass, the watch loop, and the commands around them.

pub mod cluster;
