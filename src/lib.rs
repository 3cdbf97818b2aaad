//! bootunit applies a Kubernetes node's files and systemd units at boot, before kubelet.
//!
//! The command line is the interface; this library exports only its entry point.

// Elsewhere only the workstation's commands are built, and they use a part of the shared modules.
#![cfg_attr(not(target_os = "linux"), allow(dead_code, unused_imports))]

mod admin;
#[cfg(target_os = "linux")]
mod agent;
mod bake;
mod cli;
#[cfg(target_os = "linux")]
mod cluster;
mod config;
mod deadline;
#[cfg(target_os = "linux")]
mod doctor;
mod fleet;
#[cfg(test)]
mod fuzz;
#[cfg(target_os = "linux")]
mod host;
mod kube;
mod plan;
#[cfg(test)]
mod sim;
mod state;
mod store;
mod sys;
mod unit;

pub use cli::run;
