//! The commands that run on a node.

use super::{Format, Global};
use anyhow::Result;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Follow the cluster and the local Units
    Watch,
}

pub fn run(_command: Command, global: &Global) -> Result<bool> {
    global.node_settings()?;
    anyhow::bail!("not built yet")
}

pub fn status(_global: &Global, _format: Format) -> Result<bool> {
    anyhow::bail!("not built yet")
}
