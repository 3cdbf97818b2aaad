//! `--dir`: a root filesystem, or minikube's `files` directory.

use lab::Run;

use crate::bench::{Bench, SYSTEM, TOKEN};

#[test]
fn a_tree_gets_every_file_of_initramfs_and_its_services_are_enabled() {
    lab::host::need(&[("systemctl", "systemd")]);
    let bench = Bench::new();
    bench.bake("--dir root");
    let source = bench.snapshot(concat!(env!("CARGO_MANIFEST_DIR"), "/initramfs/usr"));
    for (path, _) in source.iter().filter(|(_, kind)| kind.starts_with('f')) {
        let original = format!("{}/initramfs/usr/{path}", env!("CARGO_MANIFEST_DIR"));
        assert_eq!(
            bench.text(&format!("root/usr/{path}")),
            bench.text(&original)
        );
    }
    let states = bench.sh("systemctl --root=root is-enabled bootunit-replay bootunit-watch");
    assert_eq!(states, "enabled\nenabled");
    bench.sh("test -f root/etc/systemd/system/multi-user.target.wants/bootunit-watch.service");
    assert!(!bench.path("root/usr/lib/bootunit/config.d").exists());
}

#[test]
fn modes_are_the_images_whatever_the_umask() {
    let bench = Bench::new();
    let bootunit = lab::quote(lab::binary().to_str().unwrap());
    bench.sh(&format!(
        "umask 077; {bootunit} bake --dir root --binary x86_64 --node-config node"
    ));
    for (path, mode) in [
        ("usr", 0o755),
        ("usr/bin/bootunit", 0o755),
        ("usr/lib/systemd/user/bootunit-watch.service", 0o644),
        ("etc/bootunit/ca.crt", 0o644),
        ("etc/bootunit/token", 0o600),
    ] {
        assert_eq!(bench.mode(&format!("root/{path}")), mode, "{path}");
    }
    assert_eq!(bench.text("root/etc/bootunit/token"), TOKEN);
}

#[test]
fn minikubes_files_directory_gets_no_links_and_keeps_the_users_files() {
    let bench = Bench::new();
    bench.write("files/etc/ssl/certs/mine.pem", "mine");
    bench.bake("--dir files");
    bench.bake("--minikube --dir files");
    assert_eq!(bench.sh("find files -type l"), "");
    assert_eq!(bench.text("files/etc/ssl/certs/mine.pem"), "mine");
    let defaults = bench.text("files/usr/lib/bootunit/config.d/10-minikube.yaml");
    assert!(defaults.contains("\nstateDir: /var/lib/minikube/bootunit\n"));
}

#[test]
fn baking_again_takes_out_what_is_no_longer_asked_for() {
    let bench = Bench::new();
    bench.bake("--dir again --minikube --node-config node --units motd.yaml --before k3s");
    bench.bake("--dir again");
    bench.bake("--dir once");
    assert_eq!(bench.snapshot("again"), bench.snapshot("once"));
}

#[test]
fn baking_again_rewrites_only_what_differs() {
    let bench = Bench::new();
    bench.bake("--minikube --dir files");
    bench.sh(&format!(
        "find files -type f -exec touch -d 2001-01-01 {{}} +; chmod 600 files/{SYSTEM}/bootunit.service"
    ));
    bench.bake("--minikube --dir files");
    let rewritten = bench.sh("find files -type f -newermt 2002-01-01 -printf '%f %m'");
    assert_eq!(rewritten, "bootunit.service 644");
}

#[test]
fn baking_again_keeps_what_someone_edited_or_added() {
    let bench = Bench::new();
    bench.bake("--dir root --units motd.yaml --before k3s");
    let edited = "root/usr/lib/bootunit/units.d/motd.yaml";
    let added = &format!("root/{SYSTEM}/k3s.service.d/mine.conf");
    bench.write(edited, "edited");
    bench.write(added, "added");
    let warnings = bench.bake("--dir root");
    assert!(warnings.contains(edited), "{warnings}");
    assert_eq!(bench.text(edited), "edited");
    assert_eq!(
        bench.sh(&format!("ls root/{SYSTEM}/k3s.service.d")),
        "mine.conf"
    );
}

#[test]
fn the_trees_links_lead_where_they_will_in_the_image() {
    let bench = Bench::new();
    bench.write("outside/bootunit", "the workstation's");
    let outside = bench.path("outside").display().to_string();
    bench.sh(&format!(
        "mkdir -p root/usr root{outside}
         ln -s {outside} root/usr/bin
         ln -s {outside}/bootunit root{outside}/bootunit
         ln -s ../../outside root/etc"
    ));
    let before = bench.snapshot("outside");
    bench.bake("--dir root --node-config node");
    assert_eq!(bench.snapshot("outside"), before);
    assert_eq!(
        bench.read(&format!("root{outside}/bootunit")),
        bench.read("x86_64")
    );
    assert_eq!(bench.text("root/outside/bootunit/token"), TOKEN);
}

#[test]
fn a_tree_with_something_in_the_way_is_left_as_it_was() {
    let bench = Bench::new();
    bench.write("file/usr/lib/systemd", "");
    bench.sh("mkdir -p directory/usr/bin/bootunit loop; ln -s usr loop/usr");
    bench.refuses("--dir file", &["file/usr/lib/systemd is not a directory"]);
    bench.refuses("--dir directory", &["usr/bin/bootunit: it is a directory"]);
    bench.refuses("--dir loop", &["loop of links"]);
    bench.refuses("--dir motd.yaml", &["motd.yaml is not a directory"]);
    bench.refuses("--dir root --out out", &["--out"]);
}

#[test]
fn a_binary_that_does_not_match_the_trees_systemd_is_refused() {
    let bench = Bench::new();
    bench.write("root/usr/lib/systemd/systemd", bench.read("aarch64"));
    bench.refuses("--dir root", &["is for x86_64", "systemd is for aarch64"]);
    bench.bake("--dir root --binary aarch64");
}

#[test]
fn remove_takes_out_what_was_baked_and_nothing_else() {
    let bench = Bench::new();
    bench.write("root/etc/mine", "mine");
    bench.write("root/usr/bin/mine", "mine");
    let before = bench.snapshot("root");
    for kind in ["", "--minikube"] {
        bench.bake(&format!(
            "--dir root --node-config node --units motd.yaml {kind}"
        ));
        let said = bench.command("--remove --dir root").run().ok();
        assert_eq!(said.contains("minikube ssh"), !kind.is_empty(), "{said}");
        assert_eq!(bench.snapshot("root"), before);
    }
    let again = bench.command("--remove --dir root").run();
    assert!(
        again.status == 2 && again.stderr.contains("nothing is baked"),
        "{again}"
    );
    bench.refuses("--remove --iso in.iso --out out.iso", &["--remove"]);
}

#[test]
fn minikubes_files_directory_never_has_two_programs_under_one_name() {
    let bench = Bench::new();
    let programs = |binary: &str| {
        bench.bake(&format!("--minikube --dir files --binary {binary}"));
        bench.sh("find files -type f -perm -100")
    };
    let first = programs("x86_64");
    let second = programs("aarch64");
    assert_ne!(first, second);
    assert_eq!(bench.read(&second), bench.read("aarch64"));
}
