//! ISOs and initrds that mount another root. `tests/boot/live.rs` boots real ones.

use crate::bench::{Bench, TOKEN, count};

const LIVE_BOOT: &[&str] = &[
    "conf/initramfs.conf",
    "scripts/live",
    "scripts/init-bottom/ORDER",
];
const DRACUT: &[&str] = &[
    "etc/initrd-release",
    "usr/sbin/dmsquash-live-root",
    "var/lib/dracut/hooks/cleanup/x",
];

impl Bench {
    /// Writes `name`: a plain archive, as of microcode, and then one of `files`, through `compress`.
    fn initrd_of(&self, name: &str, files: &[&str], compress: &str) {
        lab::host::need(lab::host::LIVE);
        self.sh("rm -rf early main");
        self.write("early/kernel/microcode", "x");
        for file in files {
            self.write(&format!("main/{file}"), "theirs\n");
        }
        self.sh(&format!(
            "pack() {{ (cd $1; find . | cpio -o -H newc --quiet); }}
             mkdir -p $(dirname {name}); {{ pack early; pack main | {compress}; }} >{name}"
        ));
    }

    /// Fills `cd` with a kernel, a boot loader and a squashfs.
    fn live_disc(&self) {
        lab::host::need(lab::host::LIVE);
        self.x86_64_iso();
        // checkisomd5 fails on any ISO that is much smaller.
        self.sh("mksquashfs node cd/boot/root.img -quiet; truncate -s 4M cd/boot/root.img");
    }
}

#[test]
fn the_hook_of_a_live_initrd_bakes_into_the_root_whatever_its_compression() {
    for (files, compress, hook, variable) in [
        (LIVE_BOOT, "gzip", "scripts/init-bottom/ORDER", "rootmnt"),
        (LIVE_BOOT, "cat", "scripts/init-bottom/ORDER", "rootmnt"),
        (
            DRACUT,
            "zstd",
            "var/lib/dracut/hooks/pre-pivot/99-bootunit.sh",
            "NEWROOT",
        ),
        (
            DRACUT,
            "lz4 -l",
            "var/lib/dracut/hooks/pre-pivot/99-bootunit.sh",
            "NEWROOT",
        ),
    ] {
        let bench = Bench::new();
        bench.initrd_of("in", files, compress);
        bench.bake("--initrd in --out first --units motd.yaml");
        bench.bake("--initrd first --out out --node-config node");
        bench.unpack_addition("in", "out", "added");
        let script = bench.text(&format!("added/{hook}"));
        assert_eq!(
            script.starts_with("theirs\n"),
            files == LIVE_BOOT,
            "{script}"
        );
        let command =
            format!("/bootunit-live/usr/bin/bootunit unpack /bootunit-live \"${variable}\"\n");
        assert!(
            script.ends_with(&command) && script.matches("unpack").count() == 1,
            "{script}"
        );

        // A root that persists has the earlier bake in it.
        bench.bake("--dir root --units motd.yaml");
        bench.sh(&format!(
            "{} unpack added/bootunit-live root",
            lab::quote(lab::binary().to_str().unwrap())
        ));
        bench.bake("--dir expected --node-config node");
        assert_eq!(bench.snapshot("root"), bench.snapshot("expected"));
    }
}

#[test]
fn each_live_initrd_is_baked_an_installers_is_not_and_the_lists_stay_right() {
    let bench = Bench::new();
    bench.live_disc();
    bench.initrd_of("cd/boot/initrd", LIVE_BOOT, "gzip");
    bench.initrd_of("cd/boot/initrd-6.1", LIVE_BOOT, "zstd");
    bench.initrd_of("cd/install/initrd.gz", &["bin/busybox"], "gzip");
    bench.sh("cd cd; md5sum boot/* install/* >md5sum.txt; sha1sum --tag boot/* >SHA1SUMS
              sha512sum boot/* >boot.sha512; sha256sum boot/* md5sum.txt >sha256sum.txt; echo x >sha256sum.txt.asc");
    bench.master_bios("-R -J");
    bench.sh("implantisomd5 in.iso");
    let notes = bench.bake("--iso in.iso --out out.iso --node-config node");
    assert!(
        notes.contains("not baked: its /install/initrd.gz"),
        "{notes}"
    );
    assert!(
        notes.contains("/sha256sum.txt.asc no longer fits"),
        "{notes}"
    );
    assert_eq!(count(&bench.read("out.iso"), TOKEN), 2);
    bench.extract("out.iso", "after");
    bench.sh("checkisomd5 out.iso; cmp {cd,after}/install/initrd.gz; cd after
              md5sum -c md5sum.txt; sha1sum -c SHA1SUMS; sha512sum -c boot.sha512; sha256sum -c sha256sum.txt");
}

#[test]
fn a_root_that_cannot_be_reached_is_refused_with_what_to_do() {
    let bench = Bench::new();
    bench.live_disc();
    for (files, cause) in [
        (
            &["init", "bin/busybox"][..],
            "the root must be /boot/root.img",
        ),
        (&["init_functions"], "only mounts another root"),
        (&["conf/initramfs.conf"], "only mounts another root"),
        (
            &["etc/initrd-release", "usr/lib/systemd/systemd"],
            "only mounts another root",
        ),
    ] {
        bench.initrd_of("cd/boot/initrd", files, "gzip");
        bench.master_bios("-R");
        bench.refuses(
            "--iso in.iso --out out.iso",
            &["/boot/initrd", cause, "bake --dir"],
        );
    }
    bench.refuses(
        "--initrd cd/boot/initrd --out out",
        &["only mounts another root"],
    );
    bench.initrd_of("installer", &["init", "usr/bin/sh"], "gzip");
    bench.refuses(
        "--initrd installer --out out",
        &["no systemd", "bake --dir"],
    );

    // A filesystem beside an initrd that has its own systemd is only data.
    bench.initrd_of(
        "cd/boot/initrd",
        &["usr/lib/systemd/systemd", "usr/bin/sh"],
        "gzip",
    );
    bench.master_bios("-R");
    assert_eq!(bench.bake("--iso in.iso --out out.iso"), "");
}

#[test]
fn a_missing_tool_is_named() {
    use lab::Run;
    let bench = Bench::new();
    bench.live_disc();
    bench.initrd_of("cd/boot/initrd", DRACUT, "zstd");
    bench.master_bios("-R");
    bench.sh("implantisomd5 in.iso; mkdir bin; ln -s $(command -v xorriso) bin");
    for tool in ["zstd", "implantisomd5"] {
        let mut bake = bench.command("--iso in.iso --out out.iso --binary x86_64");
        let output = bake.env("PATH", bench.path("bin")).run();
        assert!(
            output.status == 2 && output.stderr.contains(&format!("{tool} is not on PATH")),
            "{output}"
        );
        assert!(!bench.path("out.iso").exists());
        bench.sh(&format!("ln -s $(command -v {tool}) bin"));
    }
}
