//! An output file that appears whole or not at all, and is never the input.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{self, Path, PathBuf};

use anyhow::{Context, Result, bail};
use tempfile::TempDir;

use super::input;

pub struct Output {
    /// Beside the destination, so that a rename reaches it; /tmp may be too small for an ISO.
    scratch: TempDir,
    destination: PathBuf,
}

impl Output {
    pub fn stage(input: &Path, output: &Path) -> Result<Output> {
        let source = fs::metadata(input).with_context(|| input::failed(input))?;
        if let Ok(existing) = fs::metadata(output) {
            let output = output.display();
            if (existing.dev(), existing.ino()) == (source.dev(), source.ino()) {
                bail!("--out {output} is the input, which bake never changes; name another file");
            } else if !existing.is_file() {
                bail!("--out {output} is not a regular file; name the file to write");
            }
        }
        let destination = path::absolute(output).with_context(|| failed(output))?;
        let scratch = tempfile::Builder::new()
            .prefix(".bootunit-bake-")
            .permissions(Permissions::from_mode(0o700))
            .tempdir_in(destination.parent().unwrap_or(&destination))
            .with_context(|| failed(output))?;
        Ok(Output {
            scratch,
            destination,
        })
    }

    /// Where to write the result.
    pub fn path(&self) -> PathBuf {
        self.scratch("output")
    }

    /// A path for a file that goes away with this value.
    pub fn scratch(&self, name: &str) -> PathBuf {
        self.scratch.path().join(name)
    }

    /// Moves the result into place; if `private`, for its owner alone.
    pub fn publish(self, private: bool) -> Result<()> {
        let publish = || {
            let file = File::open(self.path())?;
            if private {
                file.set_permissions(Permissions::from_mode(0o600))?;
            }
            file.sync_all()?;
            fs::rename(self.path(), &self.destination)
        };
        publish().with_context(|| failed(&self.destination))
    }
}

fn failed(path: &Path) -> String {
    format!("cannot write {}", path.display())
}
