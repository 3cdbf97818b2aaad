//! The SELinux labels that the node's policy gives to paths. The kernel alone would give a new
//! file its directory's.

use super::xattrs::LABEL;
use crate::deadline::Deadline;
use crate::host::command;
use crate::state::ledger::Body;
use anyhow::{Context, Result};
use std::collections::{BTreeSet, HashMap};
use std::io::ErrorKind;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::process::Command;

/// As many paths as surely fit on a command line.
const PER_CALL: usize = 256;

#[derive(Default)]
pub struct Labels(HashMap<PathBuf, String>);

impl Labels {
    /// For what is to stand at each path, and for the directories that are missing above it.
    /// There are none on a node with no SELinux, or with no `matchpathcon`.
    pub fn look_up<'a>(
        files: impl Iterator<Item = (&'a Path, &'a Body)>,
        deadline: Deadline,
    ) -> Result<Self> {
        let mut labels = Self::default();
        let is_on = Path::new("/sys/fs/selinux/enforce").exists();
        let Some(program) = is_on.then(|| command::find("matchpathcon")).flatten() else {
            return Ok(labels);
        };
        let mut wanted = BTreeSet::new();
        for (path, body) in files {
            let kind = match body {
                Body::File(_) => "file",
                Body::Symlink(_) => "lnk_file",
                Body::Directory => "dir",
                Body::Absent => continue,
            };
            wanted.insert((kind, path));
            let missing = path.ancestors().skip(1).take_while(|dir| !dir.exists());
            wanted.extend(missing.map(|dir| ("dir", dir)));
        }
        let wanted = Vec::from_iter(wanted);
        let of_one_kind = wanted.chunk_by(|a, b| a.0 == b.0);
        for chunk in of_one_kind.flat_map(|it| it.chunks(PER_CALL)) {
            let mut command = Command::new(&program);
            command.args(["-n", "-m"]);
            command.args(chunk.first().map(|(kind, _)| kind));
            command.args(chunk.iter().map(|(_, path)| path));
            let output = command::run(&mut command, "matchpathcon", deadline)?;
            for ((_, path), label) in chunk.iter().zip(output.checked("matchpathcon")?.lines()) {
                if label != "<<none>>" {
                    labels.0.insert(path.to_path_buf(), format!("{label}\0"));
                }
            }
        }
        Ok(labels)
    }

    /// Gives the label for `path` to `name` in `dir`, which has just been made.
    pub fn give(&self, path: &Path, dir: &OwnedFd, name: impl AsRef<Path>) -> Result<()> {
        let Some(label) = self.0.get(path) else {
            return Ok(());
        };
        let made = Path::new(&format!("/proc/self/fd/{}", dir.as_raw_fd())).join(name);
        match xattr::set(made, LABEL, label.as_bytes()) {
            // The whole mount has one label.
            Err(error) if error.kind() == ErrorKind::Unsupported => Ok(()),
            given => given.context("cannot give it its SELinux label"),
        }
    }
}
