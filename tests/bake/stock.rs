//! Small initrds and ISOs, laid out and mastered as minikube's are.

use crate::bench::Bench;

const ISOLINUX: &str = "/usr/lib/ISOLINUX/isolinux.bin";
const HYBRID_MBR: &str = "/usr/lib/ISOLINUX/isohdpfx.bin";

/// A kernel's boot header with `magic` at `offset`.
pub fn kernel(offset: usize, magic: &[u8]) -> Vec<u8> {
    let mut image = vec![0; 8192];
    image[offset..offset + magic.len()].copy_from_slice(magic);
    image
}

impl Bench {
    /// Writes `name`: an archive of one file, through the command `compress`.
    pub fn initrd(&self, name: &str, compress: &str) {
        self.write("stock/init", "#!/bin/sh\n");
        self.sh(&format!(
            "echo init | cpio -o -H newc --quiet -D stock | {compress} >{name}"
        ));
    }

    /// Fills `cd` and masters `in.iso`: isolinux and a gzip initrd.
    pub fn x86_64_iso(&self) {
        lab::host::need(&[(ISOLINUX, "isolinux")]);
        self.write("cd/boot/bzImage", kernel(0x202, b"HdrS"));
        self.write("cd/isolinux/isolinux.cfg", "default 1\n");
        self.sh(&format!("cp {ISOLINUX} cd/isolinux"));
        self.initrd("cd/boot/initrd", "gzip");
        self.master_bios("-R -J");
    }

    pub fn master_bios(&self, options: &str) {
        self.sh(&format!(
            "xorriso -as mkisofs -quiet -V \"Stock ISO's\" -b isolinux/isolinux.bin \
             -no-emul-boot -boot-load-size 4 -boot-info-table {options} -o in.iso cd"
        ));
    }

    /// As `x86_64_iso`, and bootable by UEFI and from a USB stick too.
    pub fn hybrid_iso(&self) {
        self.x86_64_iso();
        self.write("cd/efi.img", [0xef; 65536]);
        self.master_bios(&format!(
            "-R -J -isohybrid-mbr {HYBRID_MBR} -eltorito-alt-boot -e efi.img -no-emul-boot \
             -isohybrid-gpt-basdat"
        ));
    }

    /// Fills `cd` and masters `in.iso`: UEFI and a legacy-LZ4 initrd.
    pub fn aarch64_iso(&self) {
        self.write("cd/boot/bzimage", kernel(0x38, b"ARM\x64"));
        self.write("cd/EFI/BOOT/efiboot.img", [0xef; 65536]);
        self.write("cd/EFI/BOOT/grub.cfg", "linux /boot/bzimage\n");
        self.initrd("cd/boot/initrd", "lz4 -l");
        self.sh(
            "xorriso -as mkisofs -quiet -R -J -d -N -hide-rr-moved -V EFIBOOTISO \
             -A 'EFI Boot ISO' -e EFI/BOOT/efiboot.img -no-emul-boot -o in.iso cd",
        );
    }

    pub fn extract(&self, iso: &str, to: &str) {
        self.sh(&format!(
            "xorriso -osirrox on -indev {iso} -extract / {to}; chmod -R u+w {to}"
        ));
    }

    /// The options that would master `iso`'s label, date and boot records again.
    pub fn boot_recipe(&self, iso: &str) -> String {
        self.sh(&format!(
            "xorriso -indev {iso} -report_el_torito as_mkisofs"
        ))
        .replace(iso, "ISO")
    }
}
