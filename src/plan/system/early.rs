//! Works out what a revision's early-boot files ask of the node, since systemd has read its own
//! before bootunit lays any.

use crate::plan::files::claim::{Claim, Wanted};
use crate::plan::files::links::{Links, Resolver};
use crate::plan::observed::Observed;
use crate::state::ledger::Content;
use crate::unit::early::{self, Kind, Program};
use crate::unit::fstab::{self, Mount};
use crate::unit::{File, Settings, Spec, SysctlKey, UnitName, digest};
use anyhow::{Context, Result};
use std::path::{Path, PathBuf};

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
    /// Whether what it makes would be hidden by a mount, or lost with it.
    pub fn awaits_mounts(&self) -> bool {
        self.program == Program::Tmpfiles
    }

    /// Changes when it has to be read again.
    pub fn id(&self) -> String {
        let path = self.path.as_os_str().as_encoded_bytes();
        format!("{:.16}", digest(&[path, self.text.as_bytes()]))
    }
}

impl Early {
    /// `claims` are those of the spec's files, in their order.
    pub fn of(spec: &Spec, claims: &[(PathBuf, Claim)], observed: &Observed) -> Result<Self> {
        let mut early = Self::default();
        if observed.system.is_none() {
            return Ok(early);
        }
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
                    let added = early.add(kind, file, &String::from_utf8_lossy(&bytes), observed);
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

    fn add(&mut self, kind: Kind, file: &File, text: &str, observed: &Observed) -> Result<()> {
        let path = file.path.display();
        let run = |program, text: &str| Run {
            program,
            path: file.path.to_path_buf(),
            text: text.to_owned(),
            is_secret: file.is_secret(),
        };
        match kind {
            Kind::Sysctl if file.is_secret() => self.runs.push(run(Program::Sysctl, text)),
            Kind::Modules if file.is_secret() => self.runs.push(run(Program::Modules, text)),
            Kind::Modules => self.modules.extend(early::modules(text)?),
            Kind::Sysctl => {
                for (key, mut setting) in early::sysctls(text)? {
                    // systemd passes over such a key, so files that are meant for any kernel have them.
                    let matches = observed
                        .system
                        .iter()
                        .filter_map(|it| it.sysctl_matches.get(key.path()));
                    let is_missing = || matches.clone().any(Vec::is_empty);
                    if !setting.optional && !key.is_glob() && is_missing() {
                        let what = SysctlKey::describe(key.path());
                        self.notes
                            .push(format!("{what} was not set, since the kernel lacks it"));
                        setting.optional = true;
                    }
                    self.sysctl.insert(key, setting);
                }
            }
            Kind::Fstab => {
                let mut points = String::new();
                for mount in mounts_in(text, observed) {
                    let mount = mount?;
                    if mount.is_started() {
                        points.extend(
                            (mount.name.kind() != "swap")
                                .then(|| format!("{}\n", mount.point.display())),
                        );
                        self.mounts.push(mount);
                    } else if mount.is_systemds_own() {
                        let point = mount.point.display();
                        self.notes.push(format!(
                            "{point} was left as it is, since only a boot reads its line in {path}"
                        ));
                    }
                }
                self.runs
                    .extend((!points.is_empty()).then(|| run(Program::MountPoints, &points)));
            }
            Kind::Program(program) => {
                let removes = |(kind, _): (&str, _)| kind.starts_with(['r', 'R']);
                if program == Program::Tmpfiles && early::tmpfiles(text).any(removes) {
                    self.notes.push(format!(
                        "the r and R lines of {path} removed nothing; `absent: true` does that"
                    ));
                }
                self.runs.push(run(program, text));
            }
        }
        Ok(())
    }

    /// The links by which a boot only wants each mount that it would require. So no line of ours
    /// can end a boot in emergency mode, where bootunit would never run to take it back.
    pub fn links(&self, unit_dir: &Path) -> impl Iterator<Item = (PathBuf, String)> {
        let required = self.mounts.iter().filter(|it| it.is_required_by_boot());
        required.flat_map(move |Mount { name, .. }| {
            let link = |kind| unit_dir.join(format!("local-fs.target.{kind}/{name}"));
            let generated = format!("/run/systemd/generator/{name}");
            [
                (link("requires"), "/dev/null".to_owned()),
                (link("wants"), generated),
            ]
        })
    }

    pub fn mount_names(&self) -> impl Iterator<Item = &UnitName> {
        self.mounts.iter().map(|mount| &mount.name)
    }

    /// Whether it reaches the kernel, which a container shares with its host.
    pub fn changes_kernel(&self) -> bool {
        let mut runs = self.runs.iter();
        !self.modules.is_empty()
            || !self.sysctl.is_empty()
            || runs.any(|run| {
                matches!(
                    run.program,
                    Program::Binfmt | Program::Modules | Program::Sysctl
                )
            })
    }

    pub fn is_empty(&self) -> bool {
        !self.changes_kernel() && self.mounts.is_empty() && self.runs.is_empty()
    }
}

/// The lines of an `fstab`. systemd names a mount by where the links above its mount point lead.
/// The mount point itself is not looked at, since a dead server's would never answer.
pub fn mounts_in(text: &str, observed: &Observed) -> impl Iterator<Item = Result<Mount>> {
    fstab::parse(text).map(|mount| {
        let mount = mount?;
        if mount.name.kind() == "swap" || mount.is_systemds_own() {
            return Ok(mount);
        }
        let point = Resolver::new(observed, &Links::new()).resolve(&mount.point, false)?;
        mount.moved_to(point)
    })
}
