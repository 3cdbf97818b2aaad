//! What the lab needs of the machine that it runs on: root, cgroup v2 and Debian's programs.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

pub use crate::privilege::need_root;
use crate::{Run, cache, files};

pub(crate) const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";

/// A program, and the Debian package that has it. An absolute path stands for a data file.
pub type Tool = (&'static str, &'static str);

/// What every sandbox needs.
pub const SANDBOX: &[Tool] = &[
    ("unshare", "util-linux"),
    ("nsenter", "util-linux"),
    ("ip", "iproute2"),
];
/// What a control plane needs.
pub const API: &[Tool] = &[("openssl", "openssl"), ("curl", "curl")];
/// What building a root filesystem needs.
pub const DEBIAN: &[Tool] = &[
    ("mmdebstrap", "mmdebstrap"),
    (KEYRING, "debian-archive-keyring"),
];
/// What a container needs.
pub const CONTAINER: &[Tool] = &[("systemd-nspawn", "systemd-container")];
/// What building and baking an ISO needs.
pub const ISO: &[Tool] = &[
    ("xorriso", "xorriso"),
    ("cpio", "cpio"),
    ("gzip", "gzip"),
    ("lz4", "lz4"),
];

/// What building a live ISO, and baking into its initrd, needs.
pub const LIVE: &[Tool] = &[
    ("mksquashfs", "squashfs-tools"),
    ("implantisomd5", "isomd5sum"),
    ("zstd", "zstd"),
];

/// What minikube needs besides QEMU.
pub const SSH: &[Tool] = &[("ssh", "openssh-client")];

/// What building for aarch64 needs.
pub const CROSS: &[Tool] = &[
    ("aarch64-linux-gnu-gcc", "gcc-aarch64-linux-gnu"),
    ("/usr/aarch64-linux-gnu/lib/libc.a", "libc6-dev-arm64-cross"),
];

/// The bootunit binary under test: `BOOTUNIT_BIN`, or else the one built with the running test.
pub fn binary() -> PathBuf {
    let path = match env::var_os("BOOTUNIT_BIN") {
        Some(path) => PathBuf::from(path),
        None => {
            let test = env::current_exe().expect("the running program has a path");
            let profile = test.ancestors().nth(2).expect("cargo built it");
            profile.join("bootunit")
        }
    };
    path.canonicalize().unwrap_or_else(|e| {
        let path = path.display();
        panic!("no bootunit at {path} ({e}): run `cargo build`, or set BOOTUNIT_BIN")
    })
}

/// Installs those of `tools` that are missing, or panics naming them.
pub fn need(tools: &[Tool]) {
    if missing(tools).is_empty() {
        return;
    }
    let packages = missing(tools).join(" ");
    assert!(
        nix::unistd::geteuid().is_root() && which("apt-get").is_some(),
        "the lab needs these Debian packages, and can install them only as root, with apt-get: {packages}"
    );
    let _lock = cache::lock("apt");
    let packages = missing(tools);
    if packages.is_empty() {
        return;
    }
    eprintln!("lab: installing {}", packages.join(" "));
    // One stale third-party source fails the update, and need not fail the install.
    apt_get().arg("update").run();
    let install = ["install", "--no-install-recommends"];
    apt_get().args(install).args(packages).run().ok();
}

fn missing(tools: &[Tool]) -> Vec<&'static str> {
    let absent = tools.iter().filter(|(name, _)| which(name).is_none());
    let mut packages: Vec<_> = absent.map(|(_, package)| *package).collect();
    packages.sort_unstable();
    packages.dedup();
    packages
}

fn apt_get() -> Command {
    let mut command = Command::new("apt-get");
    command.args(["-qy", "-o", "DPkg::Lock::Timeout=600"]);
    command.env("DEBIAN_FRONTEND", "noninteractive");
    command
}

/// The directories of `PATH`, and root's own, which `su` leaves out.
pub(crate) fn search_path() -> Vec<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let sbin = ["/usr/sbin", "/sbin"].map(PathBuf::from);
    env::split_paths(&path).chain(sbin).collect()
}

/// [`search_path`], as a value for `PATH`.
pub(crate) fn path_variable() -> std::ffi::OsString {
    env::join_paths(search_path()).expect("it was a PATH")
}

/// Where a program is on `PATH`.
pub fn which(name: &str) -> Option<PathBuf> {
    let mut candidates = search_path().into_iter().map(|dir| dir.join(name));
    candidates.find(|path| path.is_file())
}

/// Where the unified cgroup hierarchy is mounted.
pub fn cgroup_root() -> PathBuf {
    let mounts = files::read(Path::new("/proc/mounts"));
    let found = mounts.lines().find_map(|line| {
        let mut fields = line.split(' ').skip(1);
        let path = fields.next()?;
        let kind = fields.next()?;
        let options = fields.next()?;
        (kind == "cgroup2" && options.starts_with("rw")).then(|| PathBuf::from(path))
    });
    found.expect("the lab needs a writable cgroup2 mount, to end what it starts")
}

/// This process's group in each cgroup v1 hierarchy. A host with only cgroup v2 has none.
pub(crate) fn own_v1_cgroups() -> Vec<PathBuf> {
    let mounts = files::read(Path::new("/proc/mounts"));
    let mount_of = |controller: &str| {
        mounts.lines().find_map(|line| {
            let mut fields = line.split(' ').skip(1);
            let path = fields.next()?;
            let kind = fields.next()?;
            let options = fields.next()?;
            let has_it = options.split(',').any(|option| option == controller);
            (kind == "cgroup" && has_it).then_some(path)
        })
    };
    let groups = files::read(Path::new("/proc/self/cgroup"));
    let place = |line: &str| {
        let mut fields = line.splitn(3, ':').skip(1);
        let mount = mount_of(fields.next()?.split(',').next()?)?;
        Some(PathBuf::from(mount.to_owned() + fields.next()?))
    };
    groups.lines().filter_map(place).collect()
}

/// Makes a panic print only its message, for programs that people run.
pub fn plain_failures(program: &'static str) {
    std::panic::set_hook(Box::new(move |panic| {
        let payload = panic.payload();
        let text = payload.downcast_ref::<String>().map(String::as_str);
        let text = text.or(payload.downcast_ref::<&str>().copied());
        eprintln!("{program}: {}", text.unwrap_or("failed"));
    }));
}
