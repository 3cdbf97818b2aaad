//! ISOs with the boot loaders and paths of minikube's: isolinux on x86_64, UEFI GRUB on aarch64.

use std::path::{Path, PathBuf};

use super::arch::{ISOLINUX, LDLINUX};
use super::base;
use super::{Arch, Image};
use crate::files;
use crate::script::sh;

/// A bootable ISO, deleted when this is dropped.
pub struct Iso {
    pub(super) path: PathBuf,
    pub(super) image: Image,
}

impl Iso {
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Takes the kernel and the initrd out, as hyperkit and vfkit do.
    pub(super) fn extract(&self) -> (PathBuf, PathBuf) {
        let dir = self.image.sandbox.fresh_path("extracted");
        let script =
            r#"xorriso -osirrox on -indev "$1" -extract "/$2" kernel -extract /boot/initrd initrd"#;
        sh(&dir, script, &[&self.path, &self.image.arch.kernel()]);
        (dir.join("kernel"), dir.join("initrd"))
    }
}

impl Image {
    /// Adds a kernel and a boot loader to the disc, and writes it out as `name`.
    pub(super) fn master(&self, name: &str) -> PathBuf {
        let (disc, iso) = (self.disc(), self.sandbox.dir().join(name));
        let (kernel, cmdline) = (self.arch.kernel(), self.arch.cmdline());
        sh(
            &disc,
            r#"cp "$1/vmlinuz" "$2""#,
            &[&base::kernel(self.arch), &kernel],
        );
        match self.arch {
            Arch::X86_64 => self.master_isolinux(&iso, kernel, "boot/initrd", ""),
            Arch::Aarch64 => {
                let config = format!("linux /{kernel} {cmdline}\ninitrd /boot/initrd\nboot\n");
                files::write(disc.join("boot/grub/grub.cfg"), config);
                // Debian's GRUB for CDs finds its disc by this file.
                files::write(disc.join(".disk/info"), "lab\n");
                let script = r#"truncate -s 8M efiboot.img; mformat -i efiboot.img -T 16384 ::
                    mmd -i efiboot.img ::EFI ::EFI/BOOT
                    mcopy -i efiboot.img "$2/usr/lib/grub/arm64-efi/monolithic/gcdaa64.efi" ::EFI/BOOT/BOOTAA64.EFI
                    xorriso -as mkisofs -R -J -V EFIBOOTISO -o "$1" -e efiboot.img -no-emul-boot ."#;
                sh(
                    &disc,
                    script,
                    &[&iso, &base::unpacked(self.arch, "grub-efi-arm64-bin")],
                );
            }
        }
        iso
    }

    /// Adds isolinux to the disc, with `words` for the kernel, and writes it out as `iso`.
    pub(super) fn master_isolinux(&self, iso: &Path, kernel: &str, initrd: &str, words: &str) {
        let (disc, cmdline) = (self.disc(), self.arch.cmdline());
        let entry = format!("kernel /{kernel}\ninitrd /{initrd}\nappend {cmdline} {words}");
        let config = format!("default lab\nlabel lab\n{entry}\n");
        files::write(disc.join("isolinux/isolinux.cfg"), config);
        let script = r#"cp "$2" "$3" isolinux
            xorriso -as mkisofs -R -J -V ISOIMAGE -o "$1" -b isolinux/isolinux.bin \
                -no-emul-boot -boot-load-size 4 -boot-info-table ."#;
        sh(&disc, script, &[&iso, &ISOLINUX, &LDLINUX]);
    }
}
