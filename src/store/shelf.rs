//! A directory of state files, each with its previous generation, and a spare in `/run` for
//! when the directory can't be written.

use super::envelope::{self, Unreadable};
use anyhow::{Context, Result, anyhow};
use serde::{Serialize, de::DeserializeOwned};
use std::{
    cell::{Cell, RefCell},
    fs::DirBuilder,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

pub struct Shelf {
    dir: PathBuf,
    spare: Option<PathBuf>,
    /// Why nothing in `dir` may be replaced: it holds something that couldn't be read, and isn't damaged.
    barred: RefCell<Option<String>>,
    /// What the user should know.
    warnings: RefCell<Vec<String>>,
    spilled: Cell<bool>,
}

/// What was read, and whether it has to be written again even if it doesn't change.
pub struct Loaded<T> {
    pub value: Option<T>,
    pub stale: bool,
}

impl Shelf {
    pub fn new(dir: PathBuf, spare: Option<PathBuf>) -> Self {
        Self {
            dir,
            spare,
            barred: RefCell::default(),
            warnings: RefCell::default(),
            spilled: Cell::new(false),
        }
    }

    /// The spare, if there is one, and then the directory itself.
    pub fn places(&self) -> impl Iterator<Item = &PathBuf> {
        self.spare.iter().chain([&self.dir])
    }

    pub fn is_barred(&self) -> bool {
        self.barred.borrow().is_some()
    }

    /// Whether something went to the spare, and so won't outlive the boot.
    pub fn has_spilled(&self) -> bool {
        self.spilled.get()
    }

    pub fn warn(&self, warning: String) {
        let mut warnings = self.warnings.borrow_mut();
        if !warnings.contains(&warning) {
            warnings.push(warning);
        }
    }

    pub fn take_warnings(&self) -> Vec<String> {
        self.warnings.take()
    }

    /// The spare's version if it has one, which is the later, or else the directory's.
    pub fn load<T: DeserializeOwned>(&self, name: &str) -> Loaded<T> {
        let (own, spare) = self.load_both(name);
        spare.map_or(own, |spare| Loaded {
            value: Some(spare),
            stale: true,
        })
    }

    pub fn load_both<T: DeserializeOwned>(&self, name: &str) -> (Loaded<T>, Option<T>) {
        let spare = self
            .spare
            .as_ref()
            .and_then(|spare| self.load_from(&spare.join(name)).value);
        (self.load_from(&self.dir.join(name)), spare)
    }

    fn load_from<T: DeserializeOwned>(&self, path: &Path) -> Loaded<T> {
        let parse = |path: &Path| {
            // serde's message may quote a Secret's value.
            let misshapen = |error: serde_json::Error| {
                Unreadable::Damaged(format!("it is misshapen at byte {}", error.column()))
            };
            serde_json::from_slice(&envelope::read(path)?).map_err(misshapen)
        };
        let error = match parse(path) {
            Ok(value) => {
                return Loaded {
                    value: Some(value),
                    stale: false,
                };
            }
            Err(error) => error,
        };
        let problem = format!("{} {error}", path.display());
        if matches!(error, Unreadable::Newer(_) | Unreadable::Io(_)) {
            self.warn(format!("{problem}; it is left as it is"));
            self.barred.replace(Some(problem.clone()));
        }
        let earlier = match error {
            Unreadable::Newer(_) => {
                return Loaded {
                    value: None,
                    stale: false,
                };
            }
            _ => parse(&envelope::previous(path)),
        };
        match (&error, &earlier) {
            (Unreadable::Missing, Err(Unreadable::Missing)) => {
                return Loaded {
                    value: None,
                    stale: false,
                };
            }
            (_, Ok(_)) => self.warn(format!("{problem}; using its previous generation")),
            (_, Err(too)) => self.warn(format!("{problem}, and its previous generation {too}")),
        }
        if let Err(newer @ Unreadable::Newer(_)) = &earlier {
            self.barred.replace(Some(format!(
                "{} {newer}",
                envelope::previous(path).display()
            )));
        }
        Loaded {
            value: earlier.ok(),
            stale: true,
        }
    }

    /// Saves a new generation. The first one, and one with `erase`, is saved as the previous
    /// generation too: then there is always a fallback, and it holds nothing that had to go.
    pub fn save<T: Serialize>(&self, name: &str, value: &T, mode: u32, erase: bool) -> Result<()> {
        let payload = serde_json::to_vec(value)?;
        let place = self.put(Path::new(name), |path| {
            let twice = erase || envelope::read(path).is_err();
            if twice {
                envelope::write(&envelope::previous(path), &payload, mode, false)?;
            }
            envelope::write(path, &payload, mode, !twice)
        })?;
        match &self.spare {
            Some(spare) if place != spare => envelope::remove(&spare.join(name)),
            _ => Ok(()),
        }
    }

    /// Calls `write` with the path of `name` in the directory or, failing that, in the spare.
    pub fn put(&self, name: &Path, write: impl Fn(&Path) -> Result<()>) -> Result<&PathBuf> {
        let attempt = |dir: &Path| {
            let path = dir.join(name);
            make_private_dir(path.parent().unwrap_or(dir))?;
            write(&path)
        };
        let barred = self.barred.borrow().clone();
        let error = match barred.map_or_else(|| attempt(&self.dir), |why| Err(anyhow!(why))) {
            Ok(()) => return Ok(&self.dir),
            Err(error) => error,
        };
        let Some(spare) = &self.spare else {
            return Err(error);
        };
        if !self.spilled.replace(true) {
            self.warn(format!(
                "{error:#}; working from {}, which is lost at the next boot",
                spare.display()
            ));
        }
        attempt(spare).map(|()| spare)
    }

    pub fn remove(&self, name: &str) -> Result<()> {
        let mut places = self
            .places()
            .filter(|place| **place != self.dir || !self.is_barred());
        places.try_for_each(|place| envelope::remove(&place.join(name)))
    }
}

/// Makes `dir` with mode 0700. The directories above it, which aren't ours alone, get the usual one.
fn make_private_dir(dir: &Path) -> Result<()> {
    if dir.is_dir() {
        return Ok(());
    }
    let above = dir.parent().map_or(Ok(()), std::fs::create_dir_all);
    let made = above.and_then(|()| DirBuilder::new().recursive(true).mode(0o700).create(dir));
    made.with_context(|| format!("cannot make {}", dir.display()))
}
