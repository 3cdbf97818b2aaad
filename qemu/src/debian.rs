//! Debian root filesystems, from the host's own mirror.

use std::path::PathBuf;
use std::process::Command;

use crate::host::KEYRING;
use crate::{Run, cache, host};

/// A root with the essential packages and `packages`. It is shared: never write to it.
pub(crate) fn root(suite: &str, packages: &[&str]) -> PathBuf {
    bootstrap(suite, &["--variant=essential"], packages)
}

/// A directory with `packages` and their dependencies unpacked in it.
pub(crate) fn unpacked(suite: &str, packages: &str) -> PathBuf {
    let packages = Vec::from_iter(packages.split(' '));
    bootstrap(suite, &["--variant=extract"], &packages)
}

pub(crate) fn bootstrap(suite: &str, options: &[&str], packages: &[&str]) -> PathBuf {
    let include = format!("--include={}", packages.join(","));
    let recipe = format!("{suite} {} {include}", options.join(" "));
    cache::cached(suite, &recipe, |dir| {
        host::need(host::DEBIAN);
        let mut command = Command::new("setpriv");
        command.args(["--pdeathsig", "KILL", "unshare"]);
        // In namespaces of its own, its mounts and processes go when it or this process does.
        command.args(["--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]);
        command.arg("mmdebstrap").args(options).arg(&include);
        command.arg("--aptopt=Acquire::Check-Valid-Until \"false\"");
        command.arg("--aptopt=Acquire::Retries \"3\"");
        command.arg("--dpkgopt=force-unsafe-io");
        for unread in ["doc", "man", "locale"] {
            command.arg(format!("--dpkgopt=path-exclude=/usr/share/{unread}/*"));
        }
        let source = format!("deb [signed-by={KEYRING}] {} {suite} main", mirror());
        command.arg(suite).arg(dir).arg(source).run().ok();
    })
}

/// The host's Debian mirror, or Debian's own where the host is something else.
fn mirror() -> String {
    let query = ["indextargets", "--format", "$(REPO_URI)", "Label: Debian"];
    let listed = host::which("apt-get").map(|apt| Command::new(apt).args(query).run().stdout);
    let first = listed.as_deref().and_then(|text| text.lines().next());
    first.unwrap_or("http://deb.debian.org/debian").to_owned()
}
