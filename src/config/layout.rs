//! Where an agent keeps its things: on a node, inside `--root`, or for `--user`.

use crate::unit::{Scope, is_unit_file_name};
use anyhow::{Context, Result, ensure};
use std::path::{Component, Path, PathBuf};

const SYSTEM_DIRS: [&str; 4] = ["/etc", "/run", "/var/lib", "/usr/lib"];

#[derive(Clone, Debug, PartialEq)]
pub struct Layout {
    /// `--root`, made absolute.
    pub root: Option<PathBuf>,
    pub scope: Scope,
    /// The node's `/etc`, `/run`, `/var/lib` and `/usr/lib`, or the XDG directories in their place.
    config: PathBuf,
    run: PathBuf,
    state: PathBuf,
    data: PathBuf,
}

impl Layout {
    pub fn new(root: Option<&Path>, user: bool) -> Result<Self> {
        let root = root.map(open_root).transpose()?;
        let (scope, [config, run, state, data]) = if user {
            (Scope::User, xdg_dirs()?)
        } else {
            (Scope::System, SYSTEM_DIRS.map(PathBuf::from))
        };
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
        match &self.root {
            Some(root) => resolve_in(root, path.as_ref()).path,
            None => path.as_ref().to_owned(),
        }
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

    /// The directory for what lasts only until the next boot.
    pub fn run_dir(&self) -> PathBuf {
        self.inside(self.run.join("bootunit"))
    }

    pub fn metrics_dir(&self) -> PathBuf {
        self.run_dir().join("metrics")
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

    pub fn config_fragments_dir(&self) -> PathBuf {
        self.inside(self.data.join("bootunit/config.d"))
    }

    /// The image's default settings, in the order in which they apply.
    pub fn config_fragments(&self) -> Vec<PathBuf> {
        let entries = std::fs::read_dir(self.config_fragments_dir());
        let entries = entries.into_iter().flatten().flatten();
        let entries = entries.filter(|it| is_unit_file_name(&it.file_name().to_string_lossy()));
        let mut fragments = Vec::from_iter(entries.map(|entry| entry.path()));
        fragments.sort();
        fragments
    }
}

fn open_root(dir: &Path) -> Result<PathBuf> {
    let root = dir.canonicalize();
    let shown = dir.display();
    let root = root.with_context(|| format!("--root: cannot use {shown}"))?;
    ensure!(root.is_dir(), "--root: {shown} is not a directory");
    Ok(root)
}

/// `path`, absolute and with its links resolved, whether or not all of it exists.
pub fn canonical(path: &Path) -> PathBuf {
    let absolute = std::path::absolute(path);
    resolve_in(Path::new("/"), absolute.as_deref().unwrap_or(path)).path
}

/// Where a path leads.
pub struct Resolved {
    pub path: PathBuf,
    /// How many more links the kernel would follow. A loop leaves none.
    pub links_left: u32,
}

/// Follows the links in `path` as a system whose `/` is `root` would, so that none leads outside.
pub fn resolve_in(root: &Path, path: &Path) -> Resolved {
    let mut found = Resolved {
        path: root.to_owned(),
        links_left: 40,
    };
    follow(root, &mut found, path);
    found
}

fn follow(root: &Path, found: &mut Resolved, path: &Path) {
    for part in path.components() {
        match part {
            Component::RootDir => found.path = root.to_owned(),
            Component::ParentDir if found.path != root => drop(found.path.pop()),
            Component::Normal(name) => match found.path.join(name).read_link() {
                Ok(target) if found.links_left > 0 => {
                    found.links_left -= 1;
                    follow(root, found, &target);
                }
                _ => found.path.push(name),
            },
            _ => {}
        }
    }
}

fn xdg_dirs() -> Result<[PathBuf; 4]> {
    let var = |name| Some(PathBuf::from(std::env::var_os(name)?)).filter(|it| it.is_absolute());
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
