//! The lab: a real control plane, real systemd, real boots and a whole cluster, for bootunit's tests and demo.
//!
//! It installs, starts and stops what it needs. Whatever goes wrong is a panic that names the
//! cause, so a test that can't run fails.

pub mod api;
mod cache;
mod cluster;
mod container;
mod control_plane;
mod cross;
mod debian;
mod files;
mod home;
pub mod host;
mod kubectl;
mod pki;
mod privilege;
mod process;
mod programs;
pub mod project;
mod relay;
mod release;
mod sandbox;
mod script;
mod shell;
mod vm;
mod wait;
mod web;

pub use api::Api;
pub use cluster::{Cluster, ClusterNode, Containerd, Registry};
pub use container::{Container, ContainerBuilder, Systemd};
pub use control_plane::ControlPlane;
pub use cross::aarch64_binary;
pub use files::write;
pub use host::binary;
pub use pki::Certificate;
pub use process::{Output, Process, Run, Signal};
pub use programs::{containerd, helm, lua_language_server, monitoring, program};
pub use relay::Relay;
pub use release::first_release;
pub use sandbox::Sandbox;
pub use shell::{Shell, quote};
pub use vm::{Arch, BUSYBOX, Firmware, Image, Iso, Live, Minikube, Vm, Workstation};
pub use wait::{wait_for, wait_for_some, wait_within};
pub use web::{Web, sha256};

/// A line for a guest's `config.yaml`. The default is too short for emulation on a busy host.
pub const EMULATED_DEADLINE: &str = "deadline: 60s\n";
