//! Links the `bootunit` program statically, so that every build on Linux can bake itself.
//!
//! `-C target-feature=+crt-static` would do that, but a package can't ask for it: `cargo install`
//! ignores `.cargo/config.toml`. So the linker is shown, ahead of the system's shared libraries,
//! scripts of the same names that lead to the static ones.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

/// Each shared library that Rust's standard library asks for, and what takes its place.
const LIBRARIES: [(&str, &str); 7] = [
    ("c", "-l:libc.a -lgcc_eh -lgcc"),
    ("dl", "-l:libdl.a"),
    ("gcc_s", "-lgcc_eh -lgcc"),
    ("m", "-l:libm.a"),
    ("pthread", "-l:libpthread.a"),
    ("rt", "-l:librt.a"),
    ("util", "-l:libutil.a"),
];

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    let var = |name: &str| env::var(name).unwrap_or_default();
    if var("CARGO_CFG_TARGET_OS") != "linux" || var("CARGO_CFG_TARGET_ENV") != "gnu" {
        return Ok(());
    }
    let linker = env::var("RUSTC_LINKER").unwrap_or_else(|_| "cc".to_owned());
    if !Path::new(&output(&linker, "-print-file-name=libc.a")).is_absolute() {
        println!(
            "cargo::warning=glibc's static library is missing (glibc-static on Fedora), \
             so this bootunit is not static, and `bake` will need --binary"
        );
        return Ok(());
    }
    if !var("CARGO_CFG_TARGET_FEATURE").contains("crt-static") {
        let dir = PathBuf::from(var("OUT_DIR"));
        for (name, archives) in LIBRARIES {
            fs::write(
                dir.join(format!("lib{name}.so")),
                format!("GROUP({archives})\n"),
            )?;
        }
        println!("cargo::rustc-link-arg-bins=-L{}", dir.display());
        println!("cargo::rustc-link-arg-bins=-static-pie");
    }
    // A release build aborts at a panic, so its Rust code needs none of its 800 KB of tables for
    // unwinding. The C libraries keep theirs: with RUST_BACKTRACE set, every error calls the
    // unwinder, which aborts if it can't find its own. Only GNU's linker can drop just a part, so
    // a build that chooses another keeps them all.
    let has_own_linker = linker != "cc" || var("CARGO_ENCODED_RUSTFLAGS").contains("fuse-ld");
    if var("PROFILE") == "release" && !has_own_linker && !output("ld.bfd", "-v").is_empty() {
        println!("cargo::rustc-link-arg-bins=-fuse-ld=bfd");
        let script = Path::new(&var("OUT_DIR")).join("no-unwinding.ld");
        let rule = "SECTIONS { /DISCARD/ : { *.rcgu.o(.eh_frame) } } INSERT AFTER .text;\n";
        fs::write(&script, rule)?;
        println!("cargo::rustc-link-arg-bins=-T{}", script.display());
    }
    // Packed relocations save 150 KB, but a glibc before 2.36 links them and then crashes.
    if var("HOST") == var("TARGET") && glibc_version() >= Some((2, 36)) {
        println!("cargo::rustc-link-arg-bins=-Wl,-z,pack-relative-relocs");
    }
    Ok(())
}

fn glibc_version() -> Option<(u32, u32)> {
    let text = output("getconf", "GNU_LIBC_VERSION");
    let mut numbers = text.strip_prefix("glibc ")?.split('.').map(str::parse);
    Some((numbers.next()?.ok()?, numbers.next()?.ok()?))
}

/// What a program prints, or nothing if it can't be run.
fn output(program: &str, argument: &str) -> String {
    let output = Command::new(program).arg(argument).output();
    let stdout = output.map(|output| output.stdout).unwrap_or_default();
    String::from_utf8_lossy(&stdout).trim().to_owned()
}
