//! Adds bootunit to a node's image: a plain tree, an initrd or an ISO.

mod arch;
mod binary;
mod checksums;
mod delivery;
mod dir;
mod disc;
mod initrd;
mod input;
mod iso;
mod listing;
mod live;
mod manifest;
mod node_config;
mod output;
mod services;
mod tool;
mod tree;
mod units;
mod xorriso;

use std::path::{Path, PathBuf};

use anyhow::Result;
use log::warn;

use arch::Arch;
use binary::{Binary, PROGRAM};
use output::Output;
use services::Start;
use tree::{Entry, ImageTree};

pub use delivery::take_over;
pub use live::unpack;

/// The image to add bootunit to.
pub enum Image {
    Dir(PathBuf),
    Initrd { input: PathBuf, output: PathBuf },
    Iso { input: PathBuf, output: PathBuf },
}

// What goes into the image. clap would take a doc comment for help text.
#[derive(clap::Args)]
pub struct Options {
    /// The initrd's path inside the ISO, if it has several or an unusual name
    #[arg(long, value_name = "PATH", conflicts_with_all = ["dir", "initrd"])]
    pub iso_initrd: Option<String>,
    /// The node's config, as `install --out` wrote it
    #[arg(long, value_name = "DIR")]
    pub node_config: Option<PathBuf>,
    /// A Unit file, or a directory of them, for the image's local Units; may be repeated
    #[arg(long, value_name = "PATH", num_args = 1..)]
    pub units: Vec<PathBuf>,
    /// The static Linux bootunit to bake [default: this program]
    #[arg(long, value_name = "FILE")]
    pub binary: Option<PathBuf>,
    /// A service that waits for bootunit as kubelet does, such as k3s.service; may be repeated
    #[arg(long, value_name = "UNIT")]
    pub before: Vec<String>,
    /// Keep state on minikube's disk, and reach the API server with kubelet's kubeconfig
    #[arg(long)]
    pub minikube: bool,
}

/// Bakes bootunit into `image`, and returns what to tell the user.
///
/// Every input is checked before anything is written.
pub fn bake(image: &Image, options: &Options) -> Result<String> {
    let binary = Binary::load(options.binary.as_deref())?;
    let start = match image {
        Image::Dir(_) if options.minikube => Start::ByDropIns,
        _ => Start::ByLinks,
    };
    let mut tree = ImageTree::default();
    services::add(&mut tree, start, &options.before, options.minikube)?;
    let token_life = match &options.node_config {
        Some(dir) => node_config::add(&mut tree, dir)?,
        None => None,
    };
    units::add(&mut tree, &options.units)?;
    match start {
        Start::ByLinks => tree.file(PROGRAM, 0o755, binary.bytes.clone()),
        Start::ByDropIns => delivery::add(&mut tree, &binary),
    }
    let private = !tree.credentials.is_empty();

    let written = match image {
        Image::Dir(root) => {
            dir::check_arch(root, &binary)?;
            let is_this_node = root.canonicalize().is_ok_and(|it| it == Path::new("/"));
            for path in dir::bake(root, &tree, is_this_node && options.node_config.is_none())? {
                warn!("removed /{path}, which an earlier bake wrote and this one lacks");
            }
            root
        }
        Image::Initrd { input, output } => {
            let staged = Output::stage(input, output)?;
            initrd::bake(input, &staged.path(), &tree)?;
            staged.publish(private)?;
            output
        }
        Image::Iso { input, output } => {
            let staged = Output::stage(input, output)?;
            iso::bake(
                input,
                options.iso_initrd.as_deref(),
                &staged,
                &tree,
                &binary,
            )?;
            staged.publish(private)?;
            output
        }
    };
    let written = written.display();
    for (path, kind) in &tree.credentials {
        warn!(
            "{written} holds {kind} (/{path}): whoever gets a copy can read every Unit and the \
             Secrets in bootunit-system, so keep it private"
        );
    }
    let mut summary = format!("baked bootunit for {} into {written}\n", binary.arch);
    summary.extend(token_life.map(|life| life + "\n"));
    let start = match image {
        Image::Dir(_) if options.minikube => "minikube start".to_owned(),
        Image::Iso { output, .. } if options.minikube => {
            let iso = std::path::absolute(output)?;
            format!("minikube start --iso-url=\"file://{}\"", iso.display())
        }
        _ => return Ok(summary),
    };
    Ok(summary + &format!("next: `{start}`, and then `bootunit install --no-token`\n"))
}

/// Takes out what `bake --dir` put into `root`, and returns what to tell the user.
pub fn remove(root: &Path) -> Result<String> {
    let removed = dir::unbake(root)?;
    let mut summary = format!("took bootunit out of {}\n", root.display());
    if !removed.0.contains_key(PROGRAM) {
        summary += "minikube deletes nothing in its nodes, so also run:\n\
            for node in $(minikube node list | cut -f1); do\n  \
              minikube ssh -n \"$node\" -- sudo bootunit bake --remove --dir /\n\
            done\n";
    }
    Ok(summary)
}

/// Takes only the systemd units, and what starts them, out of `root`.
pub fn remove_services(root: &Path) -> Result<()> {
    let mut listed = dir::baked(root)?;
    listed.0.retain(|path, _| services::is_for_systemd(path));
    dir::remove_listed(root, &listed)
}
