//! Works out what a revision's early-boot files ask of the node, since systemd has read its own
//! before bootunit lays any.

use super::claim::{Claim, Wanted};
use super::observed::{Observed, System};
use crate::state::ledger::Content;
use crate::unit::early::{self, Kind, Program};
use crate::unit::fstab::{self, Mount};
use crate::unit::{File, Settings, Spec, SysctlKey, UnitName, digest};
use anyhow::{Context, Result};
use std::path::PathBuf;

#[derive(Default)]
pub struct Early {
    pub modules: Vec<String>,
    /// Those that `sysctl` doesn't set too.
    pub sysctl: Settings,
    /// Those that a boot would start.
    pub mounts: Vec<Mount>,
    pub runs: Vec<Run>,
    /// What has no effect.
    pub notes: Vec<String>,
}

/// A file that one of the node's programs has to read.
#[derive(Clone, Debug)]
pub struct Run {
    pub program: Program,
    pub path: PathBuf,
    pub text: String,
    pub is_secret: bool,
}

impl Run {
    /// Changes when it has to be read again.
    pub fn id(&self) -> String {
        let path = self.path.as_os_str().as_encoded_bytes();
        format!("{:.16}", digest(&[path, self.text.as_bytes()]))
    }
}

impl Early {
    /// `claims` begins with those of the spec's files, in their order.
    pub fn of(spec: &Spec, claims: &[(PathBuf, Claim)], observed: &Observed) -> Result<Self> {
        let mut early = Self::default();
        let Some(system) = &observed.system else {
            return Ok(early);
        };
        let files = spec.files.iter().zip(claims);
        let files =
            files.filter_map(|(file, (_, claim))| Some((Kind::of(&file.path)?, file, claim)));
        let mut files = Vec::from_iter(files);
        // For systemd too, the later name wins.
        files.sort_by_key(|(_, file, _)| file.path.file_name());
        for (kind, file, claim) in files {
            let path = file.path.display();
            match &claim.wanted {
                // A dry run may lack a download.
                Wanted::Content(Content::Stored(it)) if it.file.as_os_str().is_empty() => {}
                Wanted::Content(content) => {
                    let bytes = observed.bytes(content)?;
                    let added = early.add(kind, file, &String::from_utf8_lossy(&bytes), system);
                    added.with_context(|| format!("cannot lay {path}"))?;
                }
                Wanted::Symlink(_) | Wanted::Absent => early.notes.push(format!(
                    "{path} is a link or absent, which counts only in a boot that finds it so"
                )),
                Wanted::Directory => {}
            }
        }
        early.sysctl.retain(|key, _| !spec.sysctl.contains_key(key));
        Ok(early)
    }

    fn add(&mut self, kind: Kind, file: &File, text: &str, system: &System) -> Result<()> {
        let path = file.path.display();
        match kind {
            Kind::Modules => self.modules.extend(early::modules(text)?),
            Kind::Sysctl => {
                for (key, mut setting) in early::sysctls(text)? {
                    // systemd passes over such a key, so files that are meant for any kernel have them.
                    let is_missing = || {
                        system
                            .sysctl_matches
                            .get(key.path())
                            .is_some_and(Vec::is_empty)
                    };
                    if !setting.optional && !key.is_glob() && is_missing() {
                        let what = SysctlKey::describe(key.path());
                        self.notes
                            .push(format!("{what} was not set, since the kernel lacks it"));
                        setting.optional = true;
                    }
                    setting.is_secret = file.is_secret();
                    self.sysctl.insert(key, setting);
                }
            }
            Kind::Fstab => {
                for mount in fstab::parse(text) {
                    let mount = mount?;
                    if mount.is_started() {
                        self.mounts.push(mount);
                    } else if mount.is_systemds_own() {
                        let point = mount.point.display();
                        self.notes.push(format!(
                            "{point} was left as it is, since only a boot reads its line in {path}"
                        ));
                    }
                }
            }
            Kind::Program(program) => {
                let removes = |(kind, _): (&str, _)| kind.starts_with(['r', 'R']);
                if program == Program::Tmpfiles && early::tmpfiles(text).any(removes) {
                    self.notes.push(format!(
                        "the r and R lines of {path} removed nothing; `absent: true` does that"
                    ));
                }
                self.runs.push(Run {
                    program,
                    path: file.path.to_path_buf(),
                    text: text.to_owned(),
                    is_secret: file.is_secret(),
                });
            }
        }
        Ok(())
    }

    pub fn mount_names(&self) -> impl Iterator<Item = &UnitName> {
        self.mounts.iter().map(|mount| &mount.name)
    }

    /// Whether it reaches the kernel, which a container shares with its host.
    pub fn changes_kernel(&self) -> bool {
        let mut runs = self.runs.iter();
        !self.modules.is_empty()
            || !self.sysctl.is_empty()
            || runs.any(|run| run.program == Program::Binfmt)
    }

    pub fn is_empty(&self) -> bool {
        !self.changes_kernel() && self.mounts.is_empty() && self.runs.is_empty()
    }
}
