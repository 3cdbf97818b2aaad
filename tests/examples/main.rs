//! The Units in `examples/`, the kinds of node that `bake` starts bootunit on, and whole clusters
//! of nodes, under real systemd.
//!
//! Docker, kubelet and k3s are stand-ins that note what they were started with. The examples
//! that change the kernel are tested in `tests/boot/examples.rs`.

mod catalog;
mod containerd;
mod cut_off;
mod distributions;
mod docker_driver;
mod guarded;
mod host;
mod images;
mod kubelet;
mod metadata;
mod mock;
mod node;
mod rootless;
mod turns;
