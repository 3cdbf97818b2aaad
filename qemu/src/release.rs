//! The program of the first release, built from the checkout's history.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::{Run, cache};

const FIRST: &str = "c2aebd2";

/// The path of its binary.
pub fn first_release() -> PathBuf {
    let dir = cache::cached("release", FIRST, |dir| {
        let checkout = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
        let archive = dir.join("source.tar");
        let mut git = Command::new("git");
        git.args(["archive", FIRST, "-o"]).arg(&archive);
        git.current_dir(checkout).run().ok();
        let mut tar = Command::new("tar");
        tar.arg("-xf").arg(&archive).current_dir(dir).run().ok();
        let mut cargo = Command::new("cargo");
        cargo.args(["build", "--locked", "--target-dir", "target"]);
        cargo.current_dir(dir).run().ok();
    });
    dir.join("target/debug/bootunit")
}
