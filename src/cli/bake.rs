//! `bootunit bake`'s arguments.

use super::{Global, Usage, output};
use crate::bake::{self, Image, Options};
use crate::config::Layer;
use anyhow::{Result, bail};
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("image").required(true)))]
pub struct Bake {
    /// The ISO to read; it is never changed
    #[arg(long, value_name = "IN", group = "image", requires = "out")]
    iso: Option<PathBuf>,
    /// The initrd to read; it is never changed
    #[arg(long, value_name = "IN", group = "image", requires = "out")]
    initrd: Option<PathBuf>,
    /// The tree to write into: a root filesystem, or ~/.minikube/files
    #[arg(long, value_name = "DIR", group = "image")]
    dir: Option<PathBuf>,
    /// The ISO or initrd to write
    #[arg(long, value_name = "OUT", conflicts_with = "dir")]
    out: Option<PathBuf>,
    #[command(flatten)]
    options: Options,
    /// Take the baked files out of --dir again; on a running node, its Units too
    #[arg(long, conflicts_with_all = ["iso", "initrd", "node_config", "units", "binary", "before"])]
    remove: bool,
}

pub fn run(bake: Bake, global: &Global) -> Result<bool> {
    let paths = global.config.is_some() || global.root.is_some();
    if paths || global.user || global.settings != Layer::default() {
        let mistake = "bake takes no settings as flags, and they would not reach the image; \
             put them in a config.yaml and name its directory with --node-config";
        bail!(Usage::of(mistake));
    }
    let image = match (bake.iso, bake.initrd, bake.dir, bake.out) {
        (Some(input), _, _, Some(output)) => Image::Iso { input, output },
        (_, Some(input), _, Some(output)) => Image::Initrd { input, output },
        (_, _, Some(dir), _) if bake.remove => {
            output::print(&remove(&dir, global).map_err(Usage)?)?;
            return Ok(true);
        }
        (_, _, Some(dir), _) => Image::Dir(dir),
        _ => bail!(Usage::of("give --dir, or --out with --iso or --initrd")),
    };
    // Exit status 1 means that a Unit failed on a node, which no bake can say.
    output::print(&bake::bake(&image, &bake.options).map_err(Usage)?)?;
    Ok(true)
}

#[cfg_attr(not(target_os = "linux"), expect(unused_variables))]
fn remove(dir: &Path, global: &Global) -> Result<String> {
    #[cfg(target_os = "linux")]
    if crate::agent::removal::is_running_root(dir) {
        return crate::agent::removal::remove(&global.node_settings()?);
    }
    bake::remove(dir)
}
