//! The Units in `examples/`, and the kinds of node that `bake` starts bootunit on, under real systemd.
//!
//! Docker, kubelet and k3s are stand-ins that note what they were started with. The examples
//! that change the kernel are tested in `tests/boot/examples.rs`.

mod catalog;
mod distributions;
mod docker_driver;
mod host;
mod images;
mod kubelet;
mod metadata;
mod mock;
mod node;
mod rootless;
