//! Reads Units from files and directories.

use crate::config::Layout;
use crate::plan::revisions::desired::{Broken, LocalUnit};
use crate::unit::{Bytes, MAX_FILE_BYTES, check_limits, is_unit_file_name, parse_file};
use anyhow::{Context, Result, ensure};
use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::{ErrorKind, Read, stdin};
use std::path::{Path, PathBuf};

#[derive(Clone, Default)]
pub struct Local {
    /// By name. The one that was read later wins.
    pub units: BTreeMap<String, LocalUnit>,
    /// The files and directories that may hide a Unit, each with a message that starts with its path.
    pub broken: Vec<(PathBuf, String)>,
    /// The files with nothing at all in them, as a crash or a failed `>` leaves them. They fail only
    /// the Units that they used to hold.
    pub emptied: Vec<(PathBuf, String)>,
    /// Says of each object that is no Unit that it was skipped.
    pub skipped: Vec<String>,
    /// Says of each Unit that has taken a neighbour's name which that is.
    pub overrides: Vec<String>,
    /// The Secrets and ConfigMaps among what was skipped.
    pub values: Vec<serde_json::Value>,
    /// What the broken files hold, as far as they could be read.
    contents: BTreeMap<PathBuf, Bytes>,
    bytes: u64,
}

impl Local {
    /// The Units in a node's directories, and then those of `extra`.
    pub fn of_node(layout: &Layout, extra: Option<&Self>) -> Self {
        let mut local = Self::default();
        for dir in layout.units_dirs() {
            local.read_dir(&dir, &|file| layout.behind(file));
        }
        if let Some(extra) = extra.cloned() {
            local.units.extend(extra.units);
            local.broken.extend(extra.broken);
        }
        local
    }

    pub fn notes(&self) -> impl Iterator<Item = &String> {
        self.skipped.iter().chain(&self.overrides)
    }

    /// The files and directories that may hide a Unit which was there before.
    pub fn suspects(&self) -> Vec<Broken<'_>> {
        let suspects = self.broken.iter().chain(&self.emptied);
        let suspects = suspects.map(|(path, error)| Broken {
            path,
            error,
            content: self.contents.get(path).map_or(&[], |content| content),
        });
        suspects.collect()
    }

    /// Reads the Unit files in `dir`, which need not exist. `open` maps an entry to the file to read.
    pub fn read_dir(&mut self, dir: &Path, open: &dyn Fn(&Path) -> PathBuf) {
        let files = match self.list(dir, open) {
            Ok(files) => files,
            Err(error) => return self.refuse(dir, &format!("{error:#}")),
        };
        let before = self.clone();
        for file in files {
            let opened = open(&file);
            // Opening a FIFO would wait for its writer.
            if fs::metadata(&opened).is_ok_and(|meta| !meta.is_file()) {
                self.refuse(&file, "not a regular file");
            } else {
                self.take(&file, read_limited(&opened));
            }
            if self.is_refused_whole(dir, &before) {
                return;
            }
        }
    }

    /// Sizes come first, so that too much is refused before any of it is in memory.
    fn list(&self, dir: &Path, open: &dyn Fn(&Path) -> PathBuf) -> Result<Vec<PathBuf>> {
        let files = unit_files(dir)?;
        let found = files.iter().flat_map(|file| fs::metadata(open(file)));
        let sizes = found.map(|meta| meta.len());
        let total: u64 = sizes.filter(|size| *size <= MAX_FILE_BYTES).sum();
        check_limits(0, self.bytes + total)?;
        Ok(files)
    }

    /// Reads what a user named: a file, a directory, or `-` for standard input.
    pub fn read_argument(&mut self, path: &Path) {
        if path != Path::new("-") && path.is_dir() {
            return self.read_dir(path, &Path::to_owned);
        }
        let (name, content) = match path.to_str() {
            Some("-") => (Path::new("standard input"), read_all(stdin().lock(), 0)),
            _ => (path, read_limited(path)),
        };
        let before = self.clone();
        self.take(name, content);
        self.is_refused_whole(name, &before);
    }

    /// Past a limit, goes back to `before`. Keeping a part would let names decide which Units count.
    fn is_refused_whole(&mut self, path: &Path, before: &Self) -> bool {
        let Err(error) = check_limits(self.units.len(), self.bytes) else {
            return false;
        };
        self.clone_from(before);
        self.refuse(path, &format!("{error:#}"));
        true
    }

    fn take(&mut self, file: &Path, content: Result<Vec<u8>>) {
        let shown = file.display();
        if content.as_ref().is_ok_and(Vec::is_empty) {
            let message = format!("{shown}: the file is empty; to remove its Units, delete it");
            return self.emptied.push((file.to_owned(), message));
        }
        let parsed = content.and_then(|bytes| {
            let parsed = parse_file(&bytes);
            if !parsed.as_ref().is_ok_and(|parsed| parsed.errors.is_empty()) {
                self.contents.insert(file.to_owned(), bytes.clone().into());
            }
            let parsed = parsed?;
            // Aliases can make the specs larger than their file.
            let specs = parsed.units.iter().map(|(_, unit)| unit.spec.json().len());
            self.bytes += bytes.len().max(specs.sum()) as u64;
            Ok(parsed)
        });
        let parsed = match parsed {
            Ok(parsed) => parsed,
            Err(error) => return self.refuse(file, &format!("{error:#}")),
        };
        for error in &parsed.errors {
            self.refuse(file, error);
        }
        for note in &parsed.notes {
            self.skipped.push(format!("{shown}: {note}"));
        }
        self.values.extend(parsed.values);
        let mut names = BTreeSet::new();
        for (line, manifest) in parsed.units {
            let name = manifest.name.clone();
            let unit = LocalUnit {
                manifest,
                file: file.to_owned(),
                line,
            };
            let place = unit.place();
            let twice = !names.insert(name.clone());
            if let Some(earlier) = self.units.insert(name.clone(), unit)
                && (twice || earlier.file.parent() == file.parent())
            {
                let earlier = earlier.place();
                let note = format!("{place}: Unit {name} overrides the one at {earlier}");
                self.overrides.push(note);
            }
        }
    }

    fn refuse(&mut self, path: &Path, cause: &str) {
        self.broken
            .push((path.to_owned(), format!("{}: {cause}", path.display())));
    }
}

/// The Unit files in `dir`, by name. A directory that doesn't exist has none.
pub fn unit_files(dir: &Path) -> Result<Vec<PathBuf>> {
    let entries = match fs::read_dir(dir) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries.context("cannot list it")?,
    };
    let mut files = Vec::new();
    for entry in entries {
        let entry = entry.context("cannot list it")?;
        if is_unit_file_name(&entry.file_name().to_string_lossy()) {
            files.push(entry.path());
        }
    }
    files.sort();
    Ok(files)
}

fn read_limited(path: &Path) -> Result<Vec<u8>> {
    let file = fs::File::open(path).context("cannot read it")?;
    let size = file.metadata().context("cannot read it")?.len();
    ensure!(
        size <= MAX_FILE_BYTES,
        "over the limit of 64 MiB for one Unit file"
    );
    read_all(file, size)
}

fn read_all(reader: impl Read, size: u64) -> Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(size as usize + 1);
    let mut limited = reader.take(MAX_FILE_BYTES + 1);
    limited.read_to_end(&mut bytes).context("cannot read it")?;
    Ok(bytes)
}
