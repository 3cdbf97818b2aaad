//! `--iso`, on both of minikube's layouts.

use lab::Run;

use crate::bench::{Bench, SYSTEM, TOKEN, count};
use crate::stock::kernel;

fn word(bytes: &[u8], at: usize) -> usize {
    u32::from_le_bytes(bytes[at..at + 4].try_into().unwrap()) as usize
}

/// Bakes `in.iso`, and checks that it differs from `out.iso` in nothing but the initrd.
fn only_the_initrd_changes(bench: &Bench, binary: &str) {
    let input = bench.read("in.iso");
    let warnings = bench.bake(&format!(
        "--minikube --iso in.iso --out out.iso --binary {binary}"
    ));
    assert_eq!(warnings, "");
    assert!(bench.read("in.iso") == input);
    assert_eq!(bench.boot_recipe("out.iso"), bench.boot_recipe("in.iso"));

    bench.extract("in.iso", "before");
    bench.extract("out.iso", "after");
    let files = |dir| {
        let mut files = bench.snapshot(dir);
        // The catalog and isolinux hold block addresses, which move.
        for moved in ["boot/initrd", "boot.catalog", "isolinux/isolinux.bin"] {
            files.entry(moved.into()).and_modify(String::clear);
        }
        files
    };
    assert_eq!(files("after"), files("before"));
    bench.unpack_addition("before/boot/initrd", "after/boot/initrd", "root");
    assert_eq!(bench.read("root/usr/bin/bootunit"), bench.read(binary));
    let ordering = bench.text(&format!(
        "root/{SYSTEM}/bootunit-replay.service.d/minikube.conf"
    ));
    assert!(ordering.contains("\nAfter=minikube-automount.service\n"));
}

#[test]
fn an_isolinux_iso_keeps_its_boot_record_and_label() {
    let bench = Bench::new();
    bench.x86_64_iso();
    only_the_initrd_changes(&bench, "x86_64");
    assert!(
        bench
            .boot_recipe("out.iso")
            .contains("-b '/isolinux/isolinux.bin'")
    );

    // isolinux finds the rest of itself by the table in its first sector.
    let iso = bench.read("out.iso");
    let catalog = word(&iso, 17 * 2048 + 71);
    let loader = word(&iso, catalog * 2048 + 40);
    assert_eq!(word(&iso, loader * 2048 + 12), loader);
}

#[test]
fn a_uefi_iso_keeps_its_boot_record_and_label() {
    let bench = Bench::new();
    bench.aarch64_iso();
    only_the_initrd_changes(&bench, "aarch64");
    let recipe = bench.boot_recipe("out.iso");
    assert!(recipe.contains("-V 'EFIBOOTISO'"), "{recipe}");
    assert!(recipe.contains("-e '/EFI/BOOT/efiboot.img'"), "{recipe}");
}

#[test]
fn a_hybrid_iso_keeps_both_boot_records_and_its_partition_tables() {
    let bench = Bench::new();
    bench.hybrid_iso();
    only_the_initrd_changes(&bench, "x86_64");
    assert!(
        bench
            .boot_recipe("out.iso")
            .contains("-isohybrid-gpt-basdat")
    );
}

/// hyperkit's reader knows only the plain ISO 9660 names.
#[test]
fn the_initrd_is_found_with_or_without_rock_ridge_and_joliet() {
    for options in ["-R -J", "-R", "--norock"] {
        let bench = Bench::new();
        bench.x86_64_iso();
        bench.master_bios(options);
        assert_eq!(bench.bake("--iso in.iso --out out.iso"), "");
        let offers = |iso| bench.sh(&format!("xorriso -indev {iso} -toc | grep 'ISO offers'"));
        assert_eq!(offers("out.iso"), offers("in.iso"));
        let iso = bench.read("out.iso");
        let name = iso
            .windows(9)
            .position(|name| name.eq_ignore_ascii_case(b"INITRD.;1"))
            .unwrap();
        // The name is 33 bytes into its record, which has the first block at 2 and the size at 10.
        let start = word(&iso, name - 31) * 2048;
        let size = word(&iso, name - 23);
        bench.write("plain", &iso[start..start + size]);
        bench.unpack_addition("cd/boot/initrd", "plain", "root");
    }
}

#[test]
fn baking_again_replaces_the_earlier_bake() {
    let bench = Bench::new();
    bench.aarch64_iso();
    bench
        .bake("--iso in.iso --out first.iso --binary aarch64 --node-config node --units motd.yaml");
    assert_eq!(count(&bench.read("first.iso"), TOKEN), 1);
    bench.bake("--iso first.iso --out again.iso --binary aarch64");
    bench.bake("--iso in.iso --out once.iso --binary aarch64");
    assert_eq!(count(&bench.read("again.iso"), TOKEN), 0);
    assert_eq!(bench.boot_recipe("again.iso"), bench.boot_recipe("in.iso"));
    bench.extract("again.iso", "again");
    bench.extract("once.iso", "once");
    assert_eq!(bench.snapshot("again"), bench.snapshot("once"));
}

#[test]
fn a_binary_for_another_architecture_is_refused() {
    let bench = Bench::new();
    bench.aarch64_iso();
    bench.refuses(
        "--iso in.iso --out out.iso",
        &[
            "is for x86_64",
            "/boot/bzimage is for aarch64",
            "linux-aarch64.tar.gz",
        ],
    );
    let bench = Bench::new();
    bench.x86_64_iso();
    bench.write("out.iso", "an earlier output");
    bench.refuses(
        "--iso in.iso --out out.iso --binary aarch64",
        &["is for aarch64", "/boot/bzImage is for x86_64"],
    );
}

#[test]
fn an_unknown_kernel_is_only_a_warning() {
    let bench = Bench::new();
    bench.x86_64_iso();
    for image in [kernel(0, b"\x1f\x8b"), Vec::new()] {
        bench.write("cd/boot/bzImage", image);
        bench.master_bios("-R");
        let warnings = bench.bake("--iso in.iso --out out.iso");
        assert!(
            warnings.contains("only if the ISO is for x86_64"),
            "{warnings}"
        );
    }
}

#[test]
fn a_file_that_is_no_whole_iso_is_refused() {
    let bench = Bench::new();
    bench.x86_64_iso();
    let iso = bench.read("in.iso");
    bench.write("half.iso", &iso[..iso.len() / 4]);
    bench.write("empty.iso", "");
    bench.write("page.iso", "<html>404</html>".repeat(9000));
    for (input, cause) in [
        ("half.iso", "cut short"),
        ("empty.iso", "not an ISO"),
        ("page.iso", "not an ISO"),
        ("cd/boot/initrd", "use --initrd"),
        ("cd", "not a regular file"),
        ("absent.iso", "No such file"),
    ] {
        bench.refuses(&format!("--iso {input} --out out.iso"), &[input, cause]);
    }
}

#[test]
fn a_missing_xorriso_is_named_with_how_to_get_it() {
    let bench = Bench::new();
    bench.x86_64_iso();
    let before = bench.snapshot(".");
    let mut bake = bench.command("--iso in.iso --out out.iso --binary x86_64");
    let output = bake.env("PATH", bench.path("node")).run();
    assert_eq!(output.status, 2, "{output}");
    assert!(output.stderr.contains("brew install xorriso"), "{output}");
    assert_eq!(bench.snapshot("."), before);
}

#[test]
fn the_input_is_never_the_output() {
    let bench = Bench::new();
    bench.x86_64_iso();
    bench.sh("ln in.iso hard.iso; ln -s in.iso soft.iso");
    for out in ["in.iso", "cd/../in.iso", "hard.iso", "soft.iso"] {
        bench.refuses(&format!("--iso in.iso --out {out}"), &["is the input"]);
    }
    bench.refuses("--iso in.iso --out cd", &["not a regular file"]);
    bench.refuses(
        "--iso in.iso --out no/out.iso",
        &["cannot write no/out.iso"],
    );
    bench.refuses("--iso in.iso", &["--out"]);
}

#[test]
fn an_initrd_that_cannot_be_told_by_its_name_must_be_given() {
    let bench = Bench::new();
    bench.x86_64_iso();
    bench.sh("cp cd/boot/initrd cd/boot/initrd-rescue");
    bench.master_bios("-R");
    let several = ["/boot/initrd, /boot/initrd-rescue", "--iso-initrd"];
    bench.refuses("--iso in.iso --out out.iso", &several);

    bench.sh("rm cd/boot/initrd-rescue; mv cd/boot/initrd \"cd/boot/it's[1]\"");
    bench.master_bios("-R");
    bench.refuses("--iso in.iso --out out.iso", &["no initrd", "--iso-initrd"]);
    bench.refuses(
        "--iso in.iso --out out.iso --iso-initrd /x",
        &["no file /x"],
    );
    bench.refuses(
        "--iso in.iso --out out.iso --iso-initrd /boot/bzImage",
        &["not an initramfs"],
    );
    bench.bake("--iso in.iso --out out.iso --iso-initrd boot/it's[1]");
    bench.extract("out.iso", "after");
    bench.unpack_addition("cd/boot/it's[1]", "after/boot/it's[1]", "root");
}

#[test]
fn names_that_look_like_options_or_patterns_are_plain_names() {
    let bench = Bench::new();
    bench.x86_64_iso();
    bench.sh("mkdir 'my * isos'; mv in.iso 'my * isos/-in [1].iso'");
    let mut bake = bench.command("--binary x86_64 --out=-out.iso");
    bake.args(["--iso", "my * isos/-in [1].iso"]).run().ok();
    bench.extract("./-out.iso", "after");
    bench.unpack_addition("cd/boot/initrd", "after/boot/initrd", "root");
}

/// With its boot image outside the file tree, an ISO is either kept bootable or refused.
#[test]
fn a_boot_record_is_never_dropped_in_silence() {
    let bench = Bench::new();
    bench.x86_64_iso();
    bench.master_bios("-R -hide isolinux.bin");
    let output = bench.run("--iso in.iso --out out.iso");
    if output.success() {
        let records = bench.sh("xorriso -indev out.iso -report_el_torito plain");
        assert!(records.contains("BIOS  y"), "{records}");
    } else {
        bench.refuses("--iso in.iso --out out.iso", &["in.iso", "xorriso"]);
    }
}
