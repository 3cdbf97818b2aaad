//! Adds bootunit to a node's image: a plain tree, an initrd or an ISO.

mod arch;
mod binary;
mod dir;
mod initrd;
mod input;
mod iso;
mod node_config;
mod output;
mod services;
mod tree;
mod units;
mod xorriso;

use std::path::PathBuf;

use anyhow::Result;
use log::warn;

use binary::Binary;
use output::Output;
use services::Start;
use tree::Tree;

/// The image to add bootunit to.
pub enum Image {
    Dir(PathBuf),
    Initrd {
        input: PathBuf,
        output: PathBuf,
    },
    Iso {
        input: PathBuf,
        output: PathBuf,
        /// The initrd's path inside the ISO, where it can't be told by its name.
        initrd: Option<String>,
    },
}

/// What goes into the image.
pub struct Contents {
    /// The running binary if absent.
    pub binary: Option<PathBuf>,
    pub node_config: Option<PathBuf>,
    pub units: Vec<PathBuf>,
    /// The systemd units that wait for bootunit, besides kubelet.
    pub before: Vec<String>,
    pub minikube: bool,
}

/// Bakes `contents` into `image`, and returns a line that says what was written.
///
/// Every input is checked before anything is written.
pub fn bake(image: &Image, contents: &Contents) -> Result<String> {
    let binary = Binary::load(contents.binary.as_deref())?;
    let start = match image {
        Image::Dir(_) if contents.minikube => Start::ByDropIns,
        _ => Start::ByLinks,
    };
    let mut tree = Tree::default();
    services::add(&mut tree, start, &contents.before, contents.minikube)?;
    if let Some(dir) = &contents.node_config {
        node_config::add(&mut tree, dir)?;
    }
    units::add(&mut tree, &contents.units)?;
    tree.file("usr/bin/bootunit", 0o755, binary.bytes());
    let private = tree.credentials().next().is_some();

    let written = match image {
        Image::Dir(root) => {
            dir::bake(root, &tree, &binary)?;
            root
        }
        Image::Initrd { input, output } => {
            let staged = Output::stage(input, output)?;
            initrd::bake(input, &staged.path(), &tree)?;
            staged.publish(private)?;
            output
        }
        Image::Iso {
            input,
            output,
            initrd,
        } => {
            let staged = Output::stage(input, output)?;
            iso::bake(input, initrd.as_deref(), &staged, &tree, &binary)?;
            staged.publish(private)?;
            output
        }
    };
    for (path, kind) in tree.credentials() {
        warn!(
            "{} holds {kind} (/{path}): whoever gets a copy can read every Unit and the \
             Secrets in bootunit-system, so keep it private",
            written.display()
        );
    }
    Ok(format!(
        "baked bootunit for {} into {}",
        binary.arch,
        written.display()
    ))
}
