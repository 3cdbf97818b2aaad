//! The machine: its files, systemd, kernel settings and facts. Nothing here decides anything.

pub mod accounts;
pub mod addresses;
mod cgroup_driver;
pub mod check;
pub mod command;
pub mod command_line;
mod configs;
pub mod cri;
pub mod facts;
pub mod files;
pub mod kernel;
pub mod kubelet;
pub mod lock;
pub mod programs;
pub mod runtime;
pub mod systemd;

use crate::config::Layout;
use crate::deadline::Deadline;
use std::time::Duration;

/// The machine that a command works on.
pub struct Host {
    pub layout: Layout,
    /// `None` under `--root`, which has neither systemd nor a kernel.
    pub systemd: Option<systemd::Systemd>,
}

impl Host {
    pub fn new(layout: &Layout) -> Self {
        Self {
            layout: layout.clone(),
            systemd: systemd::Systemd::of(layout, Deadline::after(Duration::ZERO)),
        }
    }

    /// systemd, for calls that have to end by `deadline`.
    pub fn systemd(&mut self, deadline: Deadline) -> Option<&mut systemd::Systemd> {
        let systemd = self.systemd.as_mut()?;
        systemd.deadline = deadline;
        Some(systemd)
    }
}
