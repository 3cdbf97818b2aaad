//! An output file that appears whole or not at all, and is never the input.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{self, Path, PathBuf};

use anyhow::{Context, Result, bail};
use tempfile::TempDir;

use super::input::cannot;

pub struct Output {
    /// Beside the target, so that a rename reaches it; /tmp may be too small for an ISO.
    scratch: TempDir,
    target: PathBuf,
}

impl Output {
    pub fn stage(input: &Path, output: &Path) -> Result<Output> {
        let source = fs::metadata(input).with_context(|| cannot("read", input))?;
        if let Ok(existing) = fs::metadata(output) {
            let output = output.display();
            if (existing.dev(), existing.ino()) == (source.dev(), source.ino()) {
                bail!("--out {output} is the input, which bake never changes; name another file");
            } else if !existing.is_file() {
                bail!("--out {output} is not a regular file; name the file to write");
            }
        }
        let target = path::absolute(output).with_context(|| cannot("write", output))?;
        let scratch = tempfile::Builder::new()
            .prefix(".bootunit-bake-")
            .permissions(Permissions::from_mode(0o700))
            .tempdir_in(target.parent().unwrap_or(&target))
            .with_context(|| cannot("write", output))?;
        Ok(Output { scratch, target })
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
            fs::rename(self.path(), &self.target)
        };
        publish().with_context(|| cannot("write", &self.target))
    }
}
