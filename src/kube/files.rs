//! Reads certificates, keys, tokens and kubeconfigs.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use super::{Error, Result};
use crate::config::{Layout, regular_file};

const LIMIT: u64 = 16 << 20;

/// Whose files they are, which decides where their paths lead and what may be there.
#[derive(Clone, Copy)]
pub(super) enum Files<'a> {
    /// An operator's. They may be pipes, as in `--kubeconfig <(...)`.
    Workstation,
    /// A node's. They must be regular files, because a FIFO would hold the boot.
    Node,
    /// A node's under `--root`, whose absolute paths lead into that root.
    Root(&'a Layout),
}

impl Files<'_> {
    /// What to open for a `path` that the file `from` names.
    pub fn locate(self, from: &Path, path: &Path) -> PathBuf {
        match self {
            Self::Root(layout) if path.is_absolute() => layout.inside(path),
            _ => from.with_file_name(path),
        }
    }

    /// `what` names the file in the error.
    pub fn read(self, what: &str, path: &Path) -> Result<Vec<u8>> {
        self.read_limited(path)
            .map_err(|why| Error::config(format!("cannot read {what} {}: {why}", path.display())))
    }

    fn read_limited(self, path: &Path) -> io::Result<Vec<u8>> {
        let file = match self {
            Self::Workstation => File::open(path)?,
            Self::Node | Self::Root(_) => regular_file::open(path)?,
        };
        let mut bytes = Vec::new();
        if file.take(LIMIT + 1).read_to_end(&mut bytes)? as u64 > LIMIT {
            return Err(io::Error::other("it is larger than 16 MiB"));
        }
        Ok(bytes)
    }
}
