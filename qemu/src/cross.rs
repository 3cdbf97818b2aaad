//! The static aarch64 binary, built by the project's own script.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::{Run, host, programs};

const TARGET: &str = "aarch64-unknown-linux-gnu";
const RUST: &str = "1.94.0";

/// `BOOTUNIT_AARCH64_BIN`, or else a cross-build, with conda-forge's Rust where the host's lacks the target.
pub fn aarch64_binary() -> PathBuf {
    if let Some(path) = env::var_os("BOOTUNIT_AARCH64_BIN") {
        return path.into();
    }
    host::need(host::CROSS);
    let checkout = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let mut build = Command::new(checkout.join("packaging/build"));
    let query = ["--print", "target-libdir", "--target", TARGET];
    if !Path::new(&Command::new("rustc").args(query).run().ok()).exists() {
        assert!(
            host::which("micromamba").is_some(),
            "this Rust cannot build for aarch64: run `rustup target add {TARGET}`"
        );
        let rust = programs::conda("rust", &format!("rust={RUST} rust-std-{TARGET}={RUST}"));
        let path = std::iter::once(rust.join("bin")).chain(host::search_path());
        build.env("PATH", env::join_paths(path).expect("it was a PATH"));
        // Two compilers that share a directory rebuild each other's build scripts.
        let target = env::var_os("CARGO_TARGET_DIR").map_or(checkout.join("target"), PathBuf::from);
        build
            .env("CARGO_TARGET_DIR", target.join("cross"))
            .env_remove("CARGO");
    }
    checkout.join(build.arg("aarch64").current_dir(&checkout).run().ok())
}
