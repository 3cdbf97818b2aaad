//! ISOs with the boot loaders and paths of minikube's: isolinux on x86_64, UEFI GRUB on aarch64.

use std::path::{Path, PathBuf};
use std::process::Command;

use super::arch::{ISOLINUX, LDLINUX};
use super::base;
use super::{Arch, Image};
use crate::script::sh;
use crate::{Run, files, host};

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
    /// Makes an ISO whose initrd is the root, and runs `bootunit bake --iso` with `args` on it.
    pub fn bake(self, args: &[&str]) -> Iso {
        let kernel = base::kernel(self.arch);
        let stock = self.stock(&base::root_of(
            "bookworm",
            self.arch,
            self.packages,
            &kernel,
        ));
        self.bake_iso(&stock, args)
    }

    /// Makes an ISO whose initrd is the cached `root`, with this image's files over it.
    pub(super) fn stock(&self, root: &Path) -> PathBuf {
        let boot = self.disc().join("boot");
        sh(
            &boot,
            r#"cp "$1" initrd"#,
            &[&base::initrd(self.arch, root)],
        );
        base::append_archive(self.arch, &self.tree(), &boot.join("initrd"));
        self.master("stock.iso")
    }

    pub(super) fn bake_iso(self, stock: &Path, args: &[&str]) -> Iso {
        let baked = self.sandbox.dir().join("baked.iso");
        let mut bake = Command::new(host::binary());
        bake.args(["bake", "--iso"])
            .arg(stock)
            .arg("--out")
            .arg(&baked);
        bake.args(args).run().ok();
        Iso {
            path: baked,
            image: self,
        }
    }

    /// Runs `bootunit bake --dir` with `args` on the root, and puts that on an ISO as erofs.
    pub fn bake_read_only(self, args: &[&str]) -> Iso {
        let dir = self.sandbox.dir();
        let base = base::root(self.arch);
        let root = dir.join("root");
        sh(&root, r#"cp -a "$1/." "$2/." ."#, &[&base, &self.tree()]);
        let mut bake = Command::new(host::binary());
        bake.args(["bake", "--dir"])
            .arg(&root)
            .args(args)
            .run()
            .ok();
        sh(
            &self.disc().join("boot"),
            r#"mkfs.erofs --all-root ../root.erofs "$1""#,
            &[&root],
        );

        let initrd = dir.join("initrd");
        let script = r#"mkdir -p usr/bin lib; cp "$1/usr/bin/busybox" usr/bin
            cp -a "$1/usr/lib/modules" lib; cp "$2/init" ."#;
        sh(&initrd, script, &[&base, &files::layer("read-only")]);
        base::append_archive(self.arch, &initrd, &self.disc().join("boot/initrd"));
        Iso {
            path: self.master("read-only.iso"),
            image: self,
        }
    }

    /// Adds a kernel and a boot loader to the disc, and writes it out as `name`.
    pub(super) fn master(&self, name: &str) -> PathBuf {
        let disc = self.disc();
        let iso = self.sandbox.dir().join(name);
        let kernel = self.arch.kernel();
        let cmdline = self.arch.cmdline();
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
        let disc = self.disc();
        let cmdline = self.arch.cmdline();
        let entry = format!("kernel /{kernel}\ninitrd /{initrd}\nappend {cmdline} {words}");
        let config = format!("default lab\nlabel lab\n{entry}\n");
        files::write(disc.join("isolinux/isolinux.cfg"), config);
        let script = r#"cp "$2" "$3" isolinux
            xorriso -as mkisofs -R -J -V ISOIMAGE -o "$1" -b isolinux/isolinux.bin \
                -no-emul-boot -boot-load-size 4 -boot-info-table ."#;
        sh(&disc, script, &[&iso, &ISOLINUX, &LDLINUX]);
    }
}
