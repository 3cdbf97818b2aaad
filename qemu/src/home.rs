//! A user's home in a sandbox, with `minikube`, `kubectl` and `bootunit` on the `PATH`.

use std::env;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Command;

use crate::{Run, Sandbox, files, host, program, programs};

/// Where minikube is told that its images are. It takes a name with no `.io/` for a short one.
pub(crate) const REPOSITORY: &str = "lab.invalid/none.io";

pub(crate) fn dir(sandbox: &Sandbox) -> PathBuf {
    sandbox.dir().join("home")
}

/// The first directory of the user's `PATH`.
pub(crate) fn bin(sandbox: &Sandbox) -> PathBuf {
    sandbox.dir().join("bin")
}

/// Makes the home, and installs the three programs.
pub(crate) fn furnish(sandbox: &Sandbox) {
    files::make_dir(&dir(sandbox));
    files::make_dir(&bin(sandbox));
    for (name, path) in [
        ("minikube", programs::minikube()),
        ("kubectl", program("kubectl")),
        ("bootunit", host::binary()),
    ] {
        symlink(path, bin(sandbox).join(name)).expect("the directory is new");
    }
}

/// A command that the user runs at home.
pub(crate) fn command(sandbox: &Sandbox, program: &str) -> Command {
    let mut command = sandbox.command(program);
    let path = [bin(sandbox)].into_iter().chain(host::search_path());
    let path = env::join_paths(path).expect("it was a PATH");
    command.env_clear().env("PATH", path);
    command.env("HOME", dir(sandbox)).current_dir(dir(sandbox));
    // minikube keeps its locks there, and would take another subnet beside a second cluster.
    command.env("TMPDIR", sandbox.dir());
    command.envs([
        // The lab runs as root.
        ("MINIKUBE_FORCE", "true"),
        // Nothing can be downloaded.
        ("MINIKUBE_WANTUPDATENOTIFICATION", "false"),
        ("MINIKUBE_IMAGE_REPOSITORY", REPOSITORY),
    ]);
    command
}

/// The container images that minikube looks for.
pub(crate) fn images() -> Vec<String> {
    let version = format!("--kubernetes-version={}", programs::KUBERNETES);
    let mut kubeadm = Command::new(program("kubeadm"));
    let listing = kubeadm
        .args(["config", "images", "list", &version])
        .run()
        .ok();
    let paths = listing
        .lines()
        .filter_map(|image| Some(image.split_once('/')?.1));
    let paths = paths.chain(["k8s-minikube/storage-provisioner:v5"]);
    paths.map(|path| format!("{REPOSITORY}/{path}")).collect()
}
