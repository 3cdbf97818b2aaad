//! Which program goes into the image.

use lab::Run;

use crate::bench::{AARCH64, Bench, program};

#[test]
fn the_running_binary_is_the_default_and_needs_nothing_of_the_image() {
    let bench = Bench::new();
    bench.command("--dir root").run().ok();
    assert!(bench.read("root/usr/bin/bootunit") == std::fs::read(lab::binary()).unwrap());
    let version = bench.sh("root/usr/bin/bootunit --version");
    assert_eq!(version, concat!("bootunit ", env!("CARGO_PKG_VERSION")));
}

#[test]
fn a_binary_that_no_node_could_run_is_refused_with_how_to_get_one() {
    let bench = Bench::new();
    let mut freebsd = bench.read("x86_64");
    freebsd[7] = 9;
    bench.write("freebsd", freebsd);
    bench.write(
        "macos",
        b"\xcf\xfa\xed\xfe\x0c\0\0\x01 and the rest of a Mach-O file",
    );
    bench.write("script", "#!/bin/sh\n");
    bench.write("empty", "");
    bench.write("half", &bench.read("x86_64")[..150]);
    for (binary, cause) in [
        ("/bin/sh", "not static"),
        ("freebsd", "not a Linux executable"),
        ("macos", "not a Linux executable"),
        ("script", "not a Linux executable"),
        ("empty", "not a Linux executable"),
        ("half", "cut short"),
    ] {
        bench.refuses(
            &format!("--dir root --binary {binary}"),
            &[binary, cause, "--binary FILE", "cargo install"],
        );
    }
    bench.write("dynamic", program(AARCH64, 3));
    bench.refuses("--dir root --binary dynamic", &["linux-aarch64.tar.gz"]);
    bench.refuses("--dir root --binary absent", &["cannot read absent"]);
}
