//! Live ISOs: a root in a squashfs, and an initrd that live-boot's or dracut's own tools have made.

use std::path::PathBuf;

use super::{Arch, Image, Iso};
use crate::script::sh;
use crate::{debian, files, host};

const PACKAGES: &str =
    "systemd systemd-sysv udev dbus iproute2 procps kmod zstd linux-image-cloud-amd64";

/// What mounts the root of a live system.
#[derive(Clone, Copy, Debug)]
pub enum Live {
    /// Debian 12's live-boot, in the layout of Debian's own ISOs, with lists of checksums.
    Boot,
    /// Debian 13's dracut-live, in the layout of Fedora's ISOs, with an implanted checksum.
    Dracut,
    /// The same, but the squashfs holds an ext4 image, which is mounted read-only through a snapshot.
    DracutSnapshot,
}

impl Live {
    /// A root with the kernel and the initrd in its `/boot`.
    fn root(self) -> PathBuf {
        let (suite, packages, config) = match self {
            Self::Boot => ("bookworm", "live-boot initramfs-tools", "true"),
            Self::Dracut | Self::DracutSnapshot => (
                "trixie",
                "dracut dracut-live",
                "mkdir -p \"$1/etc/dracut.conf.d\"; printf 'hostonly=no\\nadd_dracutmodules+=\" dmsquash-live \"\\n' \
                 >\"$1/etc/dracut.conf.d/live.conf\"",
            ),
        };
        // Installing the kernel makes the initrd.
        let options = ["--variant=essential", &format!("--setup-hook={config}")];
        let packages: Vec<_> = PACKAGES.split(' ').chain(packages.split(' ')).collect();
        debian::bootstrap(suite, &options, &packages)
    }

    /// The kernel, the initrd that isolinux loads, a second copy of that, the root, and more of the command line.
    fn layout(self) -> [&'static str; 5] {
        match self {
            Self::Boot => [
                "live/vmlinuz",
                "live/initrd.img",
                "live/initrd.img-6.1",
                "live/filesystem.squashfs",
                "boot=live",
            ],
            Self::Dracut | Self::DracutSnapshot => [
                "isolinux/vmlinuz",
                "isolinux/initrd.img",
                "images/pxeboot/initrd.img",
                "LiveOS/squashfs.img",
                match self {
                    Self::Dracut => "root=live:CDLABEL=ISOIMAGE rd.live.overlay.overlayfs=1",
                    _ => "root=live:CDLABEL=ISOIMAGE ro",
                },
            ],
        }
    }
}

impl Image {
    /// An x86_64 node named `node-1` that uses no disk.
    pub fn diskless() -> Self {
        Self::new(Arch::X86_64, "node-1")
    }

    /// Makes a live ISO, and runs `bootunit bake --iso` with `args` on it.
    pub fn bake_live(self, live: Live, args: &[&str]) -> Iso {
        host::need(host::LIVE);
        let [kernel, initrd, copy, root, words] = live.layout();
        // The packages have made their own users.
        let script = r#"cp -al "$1" ../root; rm "$2"/etc/{passwd,group} "$2/init"
            cp -a --remove-destination "$2/." ../root
            install -D "$1"/boot/vmlinuz-* "$3"; install -D "$1"/boot/initrd.img-* "$4"; install -D "$4" "$5"
            rm -r ../root/boot; mkdir -p "$(dirname "$6")""#;
        let disc = self.disc();
        let tree = self.tree();
        sh(
            &disc,
            script,
            &[&live.root(), &tree, &kernel, &initrd, &copy, &root],
        );
        if let Live::DracutSnapshot = live {
            let nest = "mv ../root ../inner; mkdir -p ../root/LiveOS; mkfs.ext4 -qd ../inner ../root/LiveOS/rootfs.img 1G";
            sh(&disc, nest, &[]);
        }
        let squash = r#"mksquashfs ../root "$1" -quiet -comp zstd -Xcompression-level 1"#;
        sh(&disc, squash, &[&root]);
        if let Live::Boot = live {
            files::write(disc.join(".disk/info"), "lab\n");
            let lists =
                "md5sum ./live/* >md5sum.txt; sha256sum ./live/* ./md5sum.txt >sha256sum.txt";
            sh(&disc, lists, &[]);
        }
        let stock = self.sandbox.dir().join("stock.iso");
        self.master_isolinux(&stock, kernel, initrd, words);
        if !matches!(live, Live::Boot) {
            sh(&disc, r#"implantisomd5 "$1""#, &[&stock]);
        }
        self.bake_iso(&stock, args)
    }
}
