//! `--initrd`: what is appended, and how an earlier bake is found.

use crate::bench::{Bench, TOKEN, count};

const ALL: &str = "--minikube --node-config node --units motd.yaml --before k3s";

#[test]
fn an_initrd_of_any_length_gets_an_archive_that_the_kernel_can_find() {
    for compress in ["gzip", "lz4 -l", "cat"] {
        let bench = Bench::new();
        bench.initrd("stock.img", compress);
        for length in [1020, 1021, 1022, 1023, 1024, 1025] {
            let mut initrd = bench.read("stock.img");
            initrd.resize(length, 1);
            bench.write("in", initrd);
            bench.bake("--initrd in --out out");
            bench.unpack_addition("in", "out", &format!("root{length}"));
        }
    }
}

#[test]
fn an_initrd_gets_the_same_files_as_a_tree() {
    let bench = Bench::new();
    bench.initrd("in", "gzip");
    let options = "--node-config node --units motd.yaml --before k3s";
    bench.bake(&format!("--initrd in --out out {options}"));
    bench.bake(&format!("--dir tree {options}"));
    bench.unpack_addition("in", "out", "root");
    let mut tree = bench.snapshot("tree");
    tree.remove("usr/lib/bootunit/baked");
    assert_eq!(bench.snapshot("root"), tree);
}

#[test]
fn baking_again_gives_the_bytes_of_baking_once() {
    let bench = Bench::new();
    bench.initrd("in", "lz4 -l");
    bench.bake(&format!("--initrd in --out first {ALL}"));
    bench.bake("--initrd first --out again");
    bench.bake("--initrd in --out once");
    assert!(bench.read("again") == bench.read("once"));
}

#[test]
fn an_archive_appended_after_a_bake_outlives_the_next() {
    let bench = Bench::new();
    bench.initrd("in", "gzip");
    bench.initrd("theirs", "lz4 -l");
    bench.bake(&format!("--initrd in --out first {ALL}"));
    bench.sh("cat first theirs >both");
    bench.bake("--initrd both --out again");

    let mut kept = bench.read("in");
    kept.resize(bench.read("first").len(), 0);
    kept.extend(bench.read("theirs"));
    bench.write("kept", kept);
    bench.unpack_addition("kept", "again", "root");
    assert_eq!(count(&bench.read("again"), TOKEN), 0);
}

#[test]
fn a_baked_initrd_that_is_a_file_inside_another_is_left_alone() {
    let bench = Bench::new();
    bench.initrd("inner", "gzip");
    // With the 110-byte header and a NUL, this name puts the file's content on a block.
    let name = format!("{}/{}", "d".repeat(200), "f".repeat(200));
    bench.write(&name, "");
    bench.bake(&format!("--initrd inner --out {name}"));
    bench.sh(&format!("echo {name} | cpio -o -H newc --quiet >in"));
    bench.bake("--initrd in --out out");
    bench.unpack_addition("in", "out", "root");
}

#[test]
fn a_file_that_the_kernel_would_not_unpack_is_refused() {
    let bench = Bench::new();
    bench.initrd("good", "gzip");
    bench.write("empty", "");
    bench.write("squashfs", "hsqs and so on");
    bench.write(
        "config",
        [bench.read("good"), b"a=1\0#BOOTCONFIG\n".into()].concat(),
    );
    bench.bake("--initrd good --out baked");
    bench.sh("head -c 2000 baked >cut; mkfifo fifo");
    for (input, cause) in [
        ("empty", "not an initramfs"),
        ("squashfs", "not an initramfs"),
        ("config", "bootconfig -d"),
        ("cut", "earlier bake is damaged"),
        ("fifo", "not a regular file"),
    ] {
        bench.refuses(&format!("--initrd {input} --out out"), &[input, cause]);
    }
    bench.refuses("--initrd good --out good", &["is the input"]);
}

#[test]
fn an_image_with_a_token_is_private_and_gets_a_warning() {
    let bench = Bench::new();
    bench.initrd("in", "gzip");
    let warnings = bench.bake("--initrd in --out out --node-config node");
    assert!(warnings.contains("out holds a token"), "{warnings}");
    assert!(!warnings.contains(TOKEN.trim()));
    assert_eq!(bench.mode("out"), 0o600);

    assert_eq!(bench.bake("--initrd in --out out"), "");
    assert_eq!(bench.mode("out"), bench.mode("in"));
}
