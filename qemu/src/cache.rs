//! Programs and images, built once for each recipe and kept outside the checkout.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::{env, io::Write};

use crate::{files, privilege};

/// `BOOTUNIT_LAB_CACHE`, or `/var/cache/bootunit-lab`.
pub(crate) fn root() -> PathBuf {
    let dir = match env::var_os("BOOTUNIT_LAB_CACHE") {
        Some(dir) => PathBuf::from(dir),
        None => {
            privilege::need_root();
            PathBuf::from("/var/cache/bootunit-lab")
        }
    };
    files::make_dir(&dir);
    dir.canonicalize().unwrap_or(dir)
}

/// Takes a lock that all checkouts share, until the file is dropped or the process dies.
pub(crate) fn lock(name: &str) -> File {
    let file = files::create(&root().join(format!("{name}.lock")));
    file.lock().expect("the cache's filesystem has locks");
    file
}

/// The directory that `build` fills for this recipe. `build` runs unless it has finished before.
pub(crate) fn cached(name: &str, recipe: &str, build: impl FnOnce(&Path)) -> PathBuf {
    let key = format!("{name}-{:08x}", crc32fast::hash(recipe.as_bytes()));
    let dir = root().join(&key);
    // A stamp, not a rename: a conda environment can't be moved.
    let stamp = root().join(format!("{key}.recipe"));
    let ready = || fs::read_to_string(&stamp).is_ok_and(|text| text == recipe) && dir.exists();
    if ready() {
        return dir;
    }
    let _lock = lock(&key);
    if !ready() {
        // Past the test runner's capture, since this can take minutes.
        writeln!(std::io::stderr(), "lab: preparing {}", dir.display()).ok();
        fs::remove_file(&stamp).ok();
        fs::remove_dir_all(&dir).ok();
        files::make_dir(&dir);
        build(&dir);
        files::write(&stamp, recipe);
    }
    dir
}
