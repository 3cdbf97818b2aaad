//! Where an agent keeps its things: on a node, inside `--root`, or for `--user`.

use crate::unit::{Scope, is_unit_file_name};
use anyhow::{Context, Result, ensure};
use std::path::{Component, Path, PathBuf};

#[derive(Clone, Debug, PartialEq)]
pub struct Layout {
    /// `--root`, made absolute.
    pub root: Option<PathBuf>,
    pub scope: Scope,
    /// The node's `/etc`, `/run`, `/var/lib` and `/usr/lib`, or their XDG twins.
    config: PathBuf,
    run: PathBuf,
    state: PathBuf,
    data: PathBuf,
}

impl Layout {
    pub fn new(root: Option<&Path>, user: bool) -> Result<Self> {
        let root = root.map(open_root).transpose()?;
        let [config, run, state, data] = if user {
            xdg_dirs()?
        } else {
            ["/etc", "/run", "/var/lib", "/usr/lib"].map(PathBuf::from)
        };
        let scope = if user { Scope::User } else { Scope::System };
        Ok(Self {
            root,
            scope,
            config,
            run,
            state,
            data,
        })
    }

    /// What to open for the node's `path`. Under `--root`, its links resolve inside the root.
    pub fn inside(&self, path: impl AsRef<Path>) -> PathBuf {
        let Some(root) = &self.root else {
            return path.as_ref().to_owned();
        };
        let mut found = root.clone();
        follow(root, &mut found, path.as_ref(), &mut 40);
        found
    }

    /// What to open for `file`, which was found in a directory of the node and may be a link.
    pub fn behind(&self, file: &Path) -> PathBuf {
        match self.root.as_ref().map(|root| file.strip_prefix(root)) {
            Some(Ok(path)) if file.is_symlink() => self.inside(path),
            _ => file.to_owned(),
        }
    }

    pub fn config_dir(&self) -> PathBuf {
        self.inside(self.config.join("bootunit"))
    }

    /// What dies with the boot.
    pub fn run_dir(&self) -> PathBuf {
        self.inside(self.run.join("bootunit"))
    }

    pub fn default_state_dir(&self) -> PathBuf {
        self.inside(self.state.join("bootunit"))
    }

    /// The directories of local Units, weakest first.
    pub fn units_dirs(&self) -> [PathBuf; 3] {
        [&self.data, &self.config, &self.run].map(|dir| self.inside(dir.join("bootunit/units.d")))
    }

    /// The node's directory of the administrator's systemd units, where a mask belongs.
    pub fn systemd_admin_dir(&self) -> PathBuf {
        self.systemd_dir(&self.config)
    }

    /// The node's directory of systemd units that last for this boot.
    pub fn systemd_run_dir(&self) -> PathBuf {
        self.systemd_dir(&self.run)
    }

    /// The node's directories that systemd loads units from, strongest first.
    pub fn systemd_dirs(&self) -> Vec<PathBuf> {
        let [etc, local, usr, lib] = ["/etc", "/usr/local/lib", "/usr/lib", "/lib"].map(Path::new);
        let prefixes: &[&Path] = match self.scope {
            Scope::System => &[etc, &self.run, local, usr, lib],
            Scope::User => &[&self.config, etc, &self.run, &self.data, local, usr, lib],
        };
        prefixes.iter().map(|dir| self.systemd_dir(dir)).collect()
    }

    fn systemd_dir(&self, prefix: &Path) -> PathBuf {
        prefix.join(match self.scope {
            Scope::System => "systemd/system",
            Scope::User => "systemd/user",
        })
    }

    /// The image's default settings, in the order in which they apply.
    pub fn config_fragments(&self) -> Vec<PathBuf> {
        let entries = std::fs::read_dir(self.inside(self.data.join("bootunit/config.d")));
        let entries = entries.into_iter().flatten().flatten();
        let mut fragments: Vec<_> = entries
            .filter(|entry| is_unit_file_name(&entry.file_name().to_string_lossy()))
            .map(|entry| entry.path())
            .collect();
        fragments.sort();
        fragments
    }
}

fn open_root(dir: &Path) -> Result<PathBuf> {
    let root = dir
        .canonicalize()
        .with_context(|| format!("--root: cannot use {}", dir.display()))?;
    ensure!(
        root.is_dir(),
        "--root: {} is not a directory",
        dir.display()
    );
    Ok(root)
}

/// `path`, absolute and with its links resolved, whether or not all of it exists.
pub fn canonical(path: &Path) -> PathBuf {
    let mut found = PathBuf::new();
    follow(
        Path::new("/"),
        &mut found,
        &std::path::absolute(path).unwrap_or_else(|_| path.to_owned()),
        &mut 40,
    );
    found
}

fn follow(root: &Path, at: &mut PathBuf, path: &Path, links_left: &mut u32) {
    for part in path.components() {
        match part {
            Component::RootDir => *at = root.to_owned(),
            Component::ParentDir if at != root => drop(at.pop()),
            Component::Normal(name) => match at.join(name).read_link() {
                Ok(target) if *links_left > 0 => {
                    *links_left -= 1;
                    follow(root, at, &target, links_left);
                }
                _ => at.push(name),
            },
            _ => {}
        }
    }
}

fn xdg_dirs() -> Result<[PathBuf; 4]> {
    let var = |name| {
        std::env::var_os(name)
            .map(PathBuf::from)
            .filter(|path| path.is_absolute())
    };
    let home = var("HOME").context("--user needs HOME")?;
    let or_home = |name, default| var(name).unwrap_or_else(|| home.join(default));
    Ok([
        or_home("XDG_CONFIG_HOME", ".config"),
        var("XDG_RUNTIME_DIR")
            .context("--user needs XDG_RUNTIME_DIR: log in, or run `loginctl enable-linger`")?,
        or_home("XDG_STATE_HOME", ".local/state"),
        or_home("XDG_DATA_HOME", ".local/share"),
    ])
}
