//! The Units in `examples/`, the kinds of node that `bake` starts bootunit on, and whole clusters
//! of nodes, under real systemd.
//!
//! Docker, kubelet and k3s are stand-ins that note what they were started with. The examples
//! meet the real containerd and kubelet in `tests/cluster`, and a real kernel in `tests/boot`.

mod balancer;
mod catalog;
mod contact;
mod containerd;
mod cut_off;
mod distributions;
mod fleet;
mod guarded;
mod host;
mod images;
mod kubelet;
mod metadata;
mod mock;
mod node;
mod operator;
mod provisioning;
mod retry;
mod rootless;
mod take_over;
mod turns;
