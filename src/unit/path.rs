//! Paths that a Unit may write to.

use super::{GATE_DROP_IN, OWN_SERVICES};
use anyhow::{Result, bail, ensure};
use serde::Deserialize;
use std::path::{Path, PathBuf};

const KERNEL_TREES: [&str; 3] = ["/proc", "/sys", "/dev"];

const OWN_TREES: [&str; 8] = [
    "/etc/bootunit",
    "/run/bootunit",
    "/usr/lib/bootunit",
    "/lib/bootunit",
    "/var/lib/bootunit",
    "/var/lib/minikube/bootunit",
    "/usr/bin/bootunit",
    "/bin/bootunit",
];

/// An absolute path with no `.` or `..`, outside the kernel's trees and bootunit's own files.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub struct HostPath(PathBuf);

impl TryFrom<String> for HostPath {
    type Error = anyhow::Error;

    fn try_from(text: String) -> Result<Self> {
        ensure!(text.len() < 4096, "a path is at most 4095 bytes long");
        ensure!(text.starts_with('/'), "{text:?} is not an absolute path");
        if text.contains(char::is_control) {
            bail!("{text:?} has a control character");
        }
        for part in text.split('/') {
            if part == "." || part == ".." {
                bail!("{text} has a `{part}` component");
            }
            ensure!(part.len() < 256, "{text} has a component of over 255 bytes");
        }
        let path: PathBuf = Path::new(&text).components().collect();
        Self::check_allowed(&path)?;
        Ok(Self(path))
    }
}

impl HostPath {
    /// Refuses the paths that no Unit may have, whichever links lead to them.
    pub fn check_allowed(path: &Path) -> Result<()> {
        let shown = path.display();
        let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else {
            bail!("/ itself can't be laid");
        };
        if let Some(tree) = KERNEL_TREES.iter().find(|tree| path.starts_with(tree)) {
            bail!("{shown} is under {tree}, which belongs to the kernel");
        }
        let own = OWN_TREES.iter().any(|tree| path.starts_with(tree))
            || (OWN_SERVICES.iter().any(|unit| name == *unit) && is_unit_directory(parent))
            || (name == GATE_DROP_IN && parent.parent().is_some_and(is_unit_directory));
        ensure!(!own, "{shown} is one of bootunit's own files");
        Ok(())
    }
}

impl std::ops::Deref for HostPath {
    type Target = Path;

    fn deref(&self) -> &Path {
        &self.0
    }
}

/// Strongest first.
pub const SYSTEM_UNIT_DIRS: [&str; 5] = [
    "/etc/systemd/system",
    "/run/systemd/system",
    "/usr/local/lib/systemd/system",
    "/usr/lib/systemd/system",
    "/lib/systemd/system",
];

/// Whether systemd loads units from `dir`. A user's directories depend on their home, so
/// any `systemd/user` counts.
pub fn is_unit_directory(dir: &Path) -> bool {
    dir.ends_with("systemd/user") || SYSTEM_UNIT_DIRS.iter().any(|it| dir == Path::new(it))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_are_compared_by_component() {
        for (text, want) in [
            ("/etc//x/", "/etc/x"),
            ("/device", "/device"),
            ("/etc/bootunit.conf", "/etc/bootunit.conf"),
            ("/etc/a..b", "/etc/a..b"),
        ] {
            let path = HostPath::try_from(text.to_owned()).unwrap();
            assert_eq!(path.to_str(), Some(want));
        }
    }

    #[test]
    fn forbidden_paths_name_their_cause() {
        for (text, cause) in [
            ("etc/x", "not an absolute"),
            ("", "not an absolute"),
            ("/", "itself"),
            ("/etc/../x", "`..`"),
            ("/etc/./x", "`.`"),
            ("/etc/x\n", "control"),
            ("//proc/sys/x", "kernel"),
            ("/dev", "kernel"),
            ("/etc/bootunit/config.yaml", "own files"),
            ("/etc/systemd/system/bootunit.service", "own files"),
            (
                "/etc/systemd/system/kubelet.service.d/10-bootunit.conf",
                "own files",
            ),
        ] {
            let error = HostPath::try_from(text.to_owned()).unwrap_err().to_string();
            assert!(error.contains(cause), "{text}: {error}");
        }
    }
}
