//! The cached parts of every guest: a kernel, and a small Debian root with systemd.

use std::path::{Path, PathBuf};

use super::Arch;
use crate::script::sh;
use crate::{cache, debian};

const PACKAGES: &str = "base-files bash dash coreutils grep sed findutils util-linux mount \
    libc-bin hostname ncurses-base procps iproute2 kmod udev systemd systemd-sysv \
    systemd-resolved dbus busybox-static nftables netbase";

/// These modules are kept, with those that they depend on.
const MODULES: &str = "virtio_pci virtio_blk virtio_net virtio_console virtio_rng ata_piix sr_mod \
    isofs loop erofs ext4 crc32c_generic overlay binfmt_misc br_netfilter 8021q dummy \
    fuse tun veth vxlan ip_tables iptable_nat nf_tables nft_ct";

/// No script of a package has run, so this merges `/usr`. Then it drops what no guest uses.
const TRIM: &str = r#"cp -a "$1/." .; cp -a "$2/modules" usr/lib/
    for dir in bin sbin lib lib64; do
        [ -d $dir ] && [ ! -L $dir ] || continue
        find $dir -type l -lname '/usr/*' -delete
        mkdir -p usr/$dir; cp -a --remove-destination $dir/. usr/$dir; rm -r $dir; ln -s usr/$dir
    done
    rm -rf boot usr/share/doc usr/share/man usr/share/locale usr/share/info usr/share/perl* \
        usr/share/zsh usr/share/bash-completion usr/bin/perl* usr/lib/*/perl* usr/lib/*/gconv \
        usr/lib/udev/hwdb.d var/lib/* var/cache/*
    find usr/lib/systemd/system-generators -type f ! -name systemd-fstab-generator -delete
    rm -rf var/run var/lock; ln -s ../run var/run; ln -s ../run/lock var/lock
    cp usr/share/libc-bin/nsswitch.conf etc/"#;

/// A directory with Debian's `packages` and their dependencies unpacked in it.
pub(super) fn unpacked(arch: Arch, packages: &str) -> PathBuf {
    unpacked_from("bookworm", arch, packages)
}

/// [`unpacked`], from another release of Debian.
pub(super) fn unpacked_from(suite: &str, arch: Arch, packages: &str) -> PathBuf {
    let architecture = format!("--architectures={}", arch.debian());
    let options = ["--variant=extract", "--skip=check/qemu", &architecture];
    let packages: Vec<_> = packages.split(' ').collect();
    debian::bootstrap(suite, &options, &packages)
}

/// A directory with `vmlinuz` and `modules`.
pub(super) fn kernel(arch: Arch) -> PathBuf {
    kernel_with(arch, "")
}

/// [`kernel`], with `more` modules.
pub(super) fn kernel_with(arch: Arch, more: &str) -> PathBuf {
    let modules = format!("{MODULES} {more}");
    let package = format!("linux-image-cloud-{}", arch.debian());
    let script = r#"cp "$1"/boot/vmlinuz-* vmlinuz; version=$(ls "$1/lib/modules")
        mkdir -p lib; cp -a "$1/lib/modules" lib/; depmod -b . "$version"
        for module in $2; do modprobe -d "$PWD" -S "$version" -qD "$module" || :; done >needed
        find lib -name '*.ko' | while read -r file; do grep -q "$file" needed || rm "$file"; done
        find lib -type d -empty -delete; depmod -b . "$version"; mv lib/modules ."#;
    cache::cached("kernel", &format!("{package} {modules} {script}"), |dir| {
        sh(dir, script, &[&unpacked(arch, &package), &modules]);
    })
}

/// The root, without the lab's own files.
pub(super) fn root(arch: Arch) -> PathBuf {
    root_of("bookworm", arch, "", &kernel(arch))
}

/// [`root`], from any release of Debian, with `more` packages and the modules of `kernel`.
pub(super) fn root_of(suite: &str, arch: Arch, more: &str, kernel: &Path) -> PathBuf {
    let packages = format!("{PACKAGES} {more}");
    let recipe = format!("{suite} {} {packages} {TRIM}", kernel.display());
    cache::cached("guest", &recipe, |dir| {
        let unpacked = unpacked_from(suite, arch, packages.trim());
        sh(dir, TRIM, &[&unpacked, &kernel]);
    })
}

/// A cached `root` as an initrd.
pub(super) fn initrd(arch: Arch, root: &Path) -> PathBuf {
    let recipe = format!("{} {}", root.display(), arch.compressor());
    let dir = cache::cached("initrd", &recipe, |dir| {
        append_archive(arch, root, &dir.join("initrd"));
    });
    dir.join("initrd")
}

/// Adds `tree` to the end of an initrd.
pub(super) fn append_archive(arch: Arch, tree: &Path, initrd: &Path) {
    let script = r#"find . | sort | cpio --quiet -o -H newc -R 0:0 | $1 >>"$2""#;
    sh(tree, script, &[&arch.compressor(), &initrd]);
}
