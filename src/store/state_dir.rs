//! A directory of state files, each with its previous generation, and a fallback in `/run` for
//! when the directory can't be written.

use super::envelope::{self, Content, FORMAT, Previous, Unreadable};
use crate::host::files::frozen::Probe;
use anyhow::{Context, Result, anyhow};
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::cell::{Cell, RefCell};
use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

pub struct StateDir {
    dir: PathBuf,
    fallback: Option<PathBuf>,
    /// Why nothing in `dir` may be replaced: it holds something that couldn't be read, and isn't damaged.
    read_only: RefCell<Option<String>>,
    /// What the user should know.
    warnings: RefCell<Vec<String>>,
    fell_back: Cell<bool>,
    probe: Rc<Probe>,
}

/// What was read, and whether it has to be written again even if it doesn't change.
pub struct Loaded<T> {
    pub value: Option<T>,
    pub stale: bool,
}

/// Makes a value of a record's content. It is given the record's path too.
pub type Decode<'a, T> = &'a dyn Fn(&Path, &Content) -> Result<T, Unreadable>;

/// Decodes a record that has had the same shape in every format.
pub fn json<T: DeserializeOwned>(_: &Path, content: &Content) -> Result<T, Unreadable> {
    Ok(serde_json::from_slice(&content.payload)?)
}

impl StateDir {
    pub fn new(dir: PathBuf, fallback: Option<PathBuf>, probe: Rc<Probe>) -> Self {
        Self {
            probe,
            dir,
            fallback,
            read_only: RefCell::default(),
            warnings: RefCell::default(),
            fell_back: Cell::new(false),
        }
    }

    /// The fallback, if there is one, and then the directory itself.
    pub fn places(&self) -> impl Iterator<Item = &PathBuf> {
        self.fallback.iter().chain([&self.dir])
    }

    /// Whether `place` is the directory itself, and not its fallback.
    pub fn is_own(&self, place: &Path) -> bool {
        place == self.dir
    }

    pub fn is_read_only(&self) -> bool {
        self.read_only.borrow().is_some()
    }

    /// Whether something went to the fallback, and so won't outlive the boot.
    pub fn uses_fallback(&self) -> bool {
        self.fell_back.get()
    }

    /// Whether the fallback holds `name`. If that can't be told, it may.
    pub fn is_in_fallback(&self, name: &Path) -> bool {
        let holds = |fallback: &PathBuf| fallback.join(name).try_exists().unwrap_or(true);
        self.fallback.as_ref().is_some_and(holds)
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

    /// Says what is wrong with `file`. If it may be sound, nothing in the directory is replaced.
    pub fn problem(&self, file: &Path, error: &Unreadable) -> String {
        let problem = format!("{} {error}", file.display());
        if error.may_be_sound() {
            self.warn(format!("{problem}; it is left as it is"));
            self.read_only.replace(Some(problem.clone()));
        }
        problem
    }

    /// The fallback's version if it has one, which is the later, or else the directory's.
    pub fn load<T>(&self, name: &str, decode: Decode<T>) -> Loaded<T> {
        let (own, fallback) = self.load_both(name, decode);
        fallback.map_or(own, |fallback| Loaded {
            value: Some(fallback),
            stale: true,
        })
    }

    pub fn load_both<T>(&self, name: &str, decode: Decode<T>) -> (Loaded<T>, Option<T>) {
        let load = |dir: &PathBuf| self.load_from(&dir.join(name), decode);
        let fallback = self.fallback.as_ref().and_then(|dir| load(dir).value);
        (load(&self.dir), fallback)
    }

    fn load_from<T>(&self, path: &Path, decode: Decode<T>) -> Loaded<T> {
        let previous = envelope::previous(path);
        // What such a write has left behind may hold a Secret's value.
        let cut_off = envelope::unfinished(path).exists();
        let (value, stale) = match read(path, decode) {
            Ok((value, format)) => match envelope::verify(&previous) {
                Ok(_) => (Some(value), cut_off || format != FORMAT),
                Err(Unreadable::Missing) if cut_off => (Some(value), true),
                Err(error) => {
                    let problem = self.problem(&previous, &error);
                    self.warn(format!("{problem}; the current generation is sound"));
                    (Some(value), true)
                }
            },
            Err(newer @ Unreadable::Newer(_)) => {
                self.problem(path, &newer);
                (None, false)
            }
            Err(error) => match (error, read(&previous, decode)) {
                (Unreadable::Missing, Err(Unreadable::Missing)) => (None, cut_off),
                (Unreadable::Missing, Ok((earlier, _))) if cut_off => (Some(earlier), true),
                (error, Ok((earlier, _))) => {
                    let problem = self.problem(path, &error);
                    self.warn(format!("{problem}; using its previous generation"));
                    (Some(earlier), true)
                }
                (error, Err(too)) => {
                    let first = self.problem(path, &error);
                    let second = self.problem(&previous, &too);
                    self.warn(format!("{first}, and {second}"));
                    (None, true)
                }
            },
        };
        Loaded { value, stale }
    }

    /// Saves a new generation. See [`write`] for `erase`.
    pub fn save<T: Serialize>(&self, name: &str, value: &T, mode: u32, erase: bool) -> Result<()> {
        let payload = serde_json::to_vec(value)?;
        self.save_with(name, |path| write(path, &payload, mode, erase))
    }

    /// Like [`Self::put`], for a record: the fallback's version goes once the directory has it.
    pub fn save_with(&self, name: &str, write: impl Fn(&Path) -> Result<()>) -> Result<()> {
        let place = self.put(Path::new(name), write)?;
        match &self.fallback {
            Some(fallback) if place != fallback => envelope::remove(&fallback.join(name)),
            _ => Ok(()),
        }
    }

    /// Calls `write` with the path of `name` in the directory or, failing that, in the fallback.
    pub fn put(&self, name: &Path, write: impl Fn(&Path) -> Result<()>) -> Result<&PathBuf> {
        let attempt = |dir: &Path| {
            let path = dir.join(name);
            self.probe.check(dir)?;
            make_private_dir(path.parent().unwrap_or(dir))?;
            write(&path)
        };
        let read_only = self.read_only.borrow().clone();
        let error = match read_only.map_or_else(|| attempt(&self.dir), |why| Err(anyhow!(why))) {
            Ok(()) => return Ok(&self.dir),
            Err(error) => error,
        };
        let Some(fallback) = &self.fallback else {
            return Err(error);
        };
        if !self.fell_back.replace(true) {
            let dir = fallback.display();
            let warning = format!("{error:#}; working from {dir}, which is lost at the next boot");
            self.warn(warning);
        }
        let fell_back = make_private_dir(fallback).and_then(|()| attempt(fallback));
        fell_back.with_context(|| format!("{error:#}"))?;
        Ok(fallback)
    }

    /// Removes a file that is no state file, unless its filesystem is frozen.
    pub fn discard(&self, path: &Path) {
        let _ = self.probe.check(path).map(|()| std::fs::remove_file(path));
    }

    pub fn remove(&self, name: &str) -> Result<()> {
        self.probe.check(&self.dir)?;
        let is_writable = |place: &&PathBuf| **place != self.dir || !self.is_read_only();
        let mut places = self.places().filter(is_writable);
        places.try_for_each(|place| envelope::remove(&place.join(name)))
    }
}

/// Returns the value, and the format that it was in.
fn read<T>(path: &Path, decode: Decode<T>) -> Result<(T, u32), Unreadable> {
    let mut content = envelope::read(path)?;
    loop {
        let error = match decode(path, &content) {
            Ok(value) => return Ok((value, content.format)),
            Err(error) => error,
        };
        // For a reader without the lock, a pass may just have deleted what that generation named.
        let again = envelope::read(path)?;
        if again == content {
            return Err(error);
        }
        content = again;
    }
}

/// Writes a new generation. The first one in this format, and one with `erase`, is saved as the
/// previous generation too: then there is always a fallback, and it holds nothing that had to go.
pub fn write(path: &Path, payload: &[u8], mode: u32, erase: bool) -> Result<()> {
    let is_first = !matches!(envelope::verify(path), Ok(FORMAT));
    let previous = if erase || is_first || envelope::unfinished(path).exists() {
        Previous::Same
    } else {
        Previous::Rotate
    };
    envelope::write(path, payload, mode, previous)
}

/// Makes `dir` with mode 0700. The directories above it, which aren't ours alone, get the usual one.
pub fn make_private_dir(dir: &Path) -> Result<()> {
    if dir.is_dir() {
        return Ok(());
    }
    let above = dir.parent().map_or(Ok(()), std::fs::create_dir_all);
    let made = above.and_then(|()| DirBuilder::new().recursive(true).mode(0o700).create(dir));
    made.and_then(|()| envelope::sync_parent(dir))
        .with_context(|| format!("cannot make {}", dir.display()))
}
