//! What all commands share: the global flags, and the error for a wrong call.

use crate::config::{Layer, Layout, Settings};
use std::path::PathBuf;

/// Marks an error as a wrong call or config, whose exit status is 2.
#[derive(Debug, thiserror::Error)]
#[error("{0:#}")]
pub struct Usage(pub anyhow::Error);

impl Usage {
    pub fn of(mistake: impl Into<String>) -> Self {
        Self(anyhow::Error::msg(mistake.into()))
    }
}

/// The flags that may stand before or after the command.
#[derive(clap::Args)]
#[command(next_help_heading = "Settings")]
pub struct Global {
    /// The config file [default: /etc/bootunit/config.yaml]
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Treat DIR as the node's /, and only lay files
    #[arg(long, value_name = "DIR")]
    pub root: Option<PathBuf>,
    /// Run rootless, against the user's own systemd and XDG directories
    #[arg(long)]
    pub user: bool,
    #[command(flatten)]
    pub settings: Layer,
}

impl Global {
    pub fn layout(&self) -> Result<Layout, Usage> {
        Layout::new(self.root.as_deref(), self.user).map_err(Usage)
    }

    /// The node's settings. A workstation's commands read only the flags.
    pub fn node_settings(&self) -> Result<Settings, Usage> {
        let config = self.config.as_deref();
        let flags = self.settings.clone();
        Settings::load(self.layout()?, config, flags).map_err(Usage)
    }

    /// For the commands that a mistake in the config must not stop. See [`Settings::salvage`].
    pub fn salvaged_settings(&self) -> Result<Settings, Usage> {
        let config = self.config.as_deref();
        let flags = self.settings.clone();
        Settings::salvage(self.layout()?, config, flags).map_err(Usage)
    }
}
