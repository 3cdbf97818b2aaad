//! What goes into a guest's root, before bootunit is baked in.

use std::os::unix::fs::symlink;
use std::path::PathBuf;

use super::Arch;
use crate::script::sh;
use crate::{Sandbox, debian, files, host};

/// Units of Debian's that would only slow a boot down, or need a writable root.
const MASKED: &str = "getty.target ldconfig.service systemd-sysusers.service \
    systemd-firstboot.service systemd-logind.service systemd-update-done.service \
    systemd-journal-catalog-update.service systemd-update-utmp.service \
    systemd-update-utmp-runlevel.service systemd-random-seed.service \
    systemd-machine-id-commit.service systemd-remount-fs.service systemd-ask-password-console.path";

/// An image in the making: a root for tmpfs, with systemd and no kubelet.
pub struct Image {
    pub(super) arch: Arch,
    /// Whether a guest needs the disk with containerd and Kubernetes.
    pub(super) runtime: bool,
    pub(super) sandbox: Sandbox,
    pub(super) packages: &'static str,
}

impl Image {
    /// An x86_64 node named `node-1`, whose disk is mounted at `/var/lib`.
    pub fn node() -> Self {
        Self::new(Arch::X86_64, "node-1")
            .file("/etc/fstab", "/dev/vda /var/lib ext4 defaults 0 0\n")
    }

    /// A node named `minikube`, whose disk a service mounts where minikube does.
    pub fn minikube(arch: Arch) -> Self {
        Self::new(arch, "minikube")
            .layer("minikube")
            .enable("minikube-automount.service")
    }

    pub(super) fn new(arch: Arch, hostname: &str) -> Self {
        host::need_root();
        host::need(&arch.tools());
        let image = Self {
            arch,
            runtime: false,
            packages: "",
            sandbox: Sandbox::new(),
        };
        for unit in MASKED.split(' ') {
            image.link(&format!("etc/systemd/system/{unit}"), "/dev/null");
        }
        image
            .layer("common")
            .enable("lab-network.service")
            .file("/etc/hostname", format!("{hostname}\n"))
            .file("/etc/machine-id", format!("{:032x}\n", fastrand::u128(..)))
    }

    /// Adds a `kubelet.service` that only notes, in `/run/kubelet-saw`, the sysctls and modules
    /// in effect when it starts.
    pub fn stand_in_kubelet(self) -> Self {
        self.layer("stand-in").enable("kubelet.service")
    }

    /// Unpacks more of Debian's packages, whose names have spaces between them.
    pub fn packages(self, packages: &'static str) -> Self {
        Self { packages, ..self }
    }

    /// Adds Debian's SELinux policy, permissive, and its tools. Boot with `security=selinux`.
    pub fn selinux(self) -> Self {
        let built = debian::root("bookworm", &["selinux-policy-default"]);
        let script = r#"mkdir -p etc; cp -a "$1/etc/selinux" etc"#;
        sh(&self.tree(), script, &[&built]);
        self.packages("policycoreutils selinux-utils")
    }

    /// Adds a file.
    pub fn file(self, path: &str, content: impl AsRef<[u8]>) -> Self {
        files::write(self.tree().join(path.trim_start_matches('/')), content);
        self
    }

    /// Lets a unit run that a guest does without.
    pub fn unmask(self, unit: &str) -> Self {
        sh(&self.tree(), r#"rm "etc/systemd/system/$1""#, &[&unit]);
        self
    }

    /// Starts a unit of `/usr/lib/systemd/system` at boot.
    pub fn enable(self, unit: &str) -> Self {
        let link = format!("etc/systemd/system/multi-user.target.wants/{unit}");
        self.link(&link, &format!("/usr/lib/systemd/system/{unit}"));
        self
    }

    /// Adds one of the trees in `qemu/guest`.
    pub(super) fn layer(self, name: &str) -> Self {
        sh(
            &self.tree(),
            r#"cp -r "$1/." .; chmod -R a+rX ."#,
            &[&files::layer(name)],
        );
        self
    }

    fn link(&self, path: &str, target: &str) {
        let link = self.tree().join(path);
        files::make_dir(link.parent().expect("it is in the tree"));
        symlink(target, &link).unwrap_or_else(|e| panic!("cannot link {path}: {e}"));
    }

    /// What is laid over the cached root.
    pub(super) fn tree(&self) -> PathBuf {
        self.sandbox.dir().join("tree")
    }

    /// What becomes the ISO.
    pub(super) fn disc(&self) -> PathBuf {
        self.sandbox.dir().join("disc")
    }
}
