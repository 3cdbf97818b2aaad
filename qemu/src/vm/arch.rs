//! What differs between the two architectures.

use crate::host::{self, Tool};

/// A guest's architecture. Each has the boot loader and initrd format of minikube's ISO for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arch {
    X86_64,
    Aarch64,
}

pub(super) const ISOLINUX: &str = "/usr/lib/ISOLINUX/isolinux.bin";
pub(super) const LDLINUX: &str = "/usr/lib/syslinux/modules/bios/ldlinux.c32";
pub(super) const UEFI: &str = "/usr/share/qemu-efi-aarch64/QEMU_EFI.fd";

impl Arch {
    /// What the host needs to build and boot an image.
    pub fn tools(self) -> Vec<Tool> {
        let own: &[Tool] = match self {
            Self::X86_64 => &[
                ("qemu-system-x86_64", "qemu-system-x86"),
                (ISOLINUX, "isolinux"),
                (LDLINUX, "syslinux-common"),
            ],
            Self::Aarch64 => &[
                ("qemu-system-aarch64", "qemu-system-arm"),
                (UEFI, "qemu-efi-aarch64"),
                ("mformat", "mtools"),
            ],
        };
        let disks = [
            ("depmod", "kmod"),
            ("mkfs.ext4", "e2fsprogs"),
            ("mkfs.erofs", "erofs-utils"),
        ];
        [own, &disks, host::ISO, host::DEBIAN].concat()
    }

    pub(super) fn debian(self) -> &'static str {
        match self {
            Self::X86_64 => "amd64",
            Self::Aarch64 => "arm64",
        }
    }

    pub(super) fn qemu(self) -> &'static str {
        self.tools()[0].0
    }

    pub(super) fn compressor(self) -> &'static str {
        match self {
            Self::X86_64 => "gzip -1",
            Self::Aarch64 => "lz4 -l",
        }
    }

    /// Where the kernel is on the ISO.
    pub(super) fn kernel(self) -> &'static str {
        match self {
            Self::X86_64 => "boot/bzImage",
            Self::Aarch64 => "boot/bzimage",
        }
    }

    pub(super) fn cmdline(self) -> String {
        let console = match self {
            Self::X86_64 => "ttyS0 no_timer_check",
            Self::Aarch64 => "ttyAMA0",
        };
        format!(
            "console={console} loglevel=4 panic=-1 net.ifnames=0 mitigations=off \
             cryptomgr.notests systemd.log_color=0"
        )
    }
}
