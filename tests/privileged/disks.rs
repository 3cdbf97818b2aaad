//! Filesystems that are full, read-only or not mounted.

use crate::{root::*, scene};
use lab::{Container, Run, Shell, Systemd, Web};
use serde_json::json;
use std::io::Write;
use std::process::Command;

/// A small tmpfs over a directory of a root, holding what that held. Only this thread, and what
/// it starts, sees the mount.
struct Disk<'a>(&'a Root, &'a str);

impl<'a> Disk<'a> {
    fn at(root: &'a Root, dir: &'a str) -> Self {
        lab::host::need_root();
        nix::sched::unshare(nix::sched::CloneFlags::CLONE_NEWNS).unwrap();
        Command::new("mount")
            .args(["--make-rprivate", "/"])
            .run()
            .ok();
        let disk = Self(root, dir);
        let saved = root.copy();
        disk.mount(&["-t", "tmpfs", "-o", "size=256k,mode=755", "tmpfs"]);
        root.fill_from(saved.dir());
        disk
    }

    fn mount(&self, args: &[&str]) {
        Command::new("mount")
            .args(args)
            .arg(self.0.path(self.1))
            .run()
            .ok();
    }

    /// Fills all but `pages` of it.
    fn fill(&self, pages: u64) {
        let path = self.0.path(self.1).join("filler");
        std::fs::write(&path, vec![1; 1 << 20]).unwrap_err();
        let filler = std::fs::File::options().write(true).open(path).unwrap();
        filler
            .set_len(filler.metadata().unwrap().len() - pages * 4096)
            .unwrap();
    }

    fn free(&self) {
        self.0.remove(&format!("{}/filler", self.1));
    }
}

impl Drop for Disk<'_> {
    fn drop(&mut self) {
        Command::new("umount").arg(self.0.path(self.1)).run();
    }
}

#[test]
fn an_open_file_is_left_alone_on_overlayfs_and_on_a_mount_point() {
    for options in [
        "-t overlay -o lowerdir=etc,upperdir=srv/upper,workdir=srv/work overlay etc",
        "--bind srv/hosts etc/hosts",
    ] {
        let root = scene::host();
        let _disk = Disk::at(&root, "/srv");
        root.write("/srv/hosts", "their line\n");
        root.mkdir("/srv/upper", 0o755);
        root.mkdir("/srv/work", 0o755);
        let run = |program, args: &[&str]| {
            Command::new(program)
                .args(args)
                .current_dir(root.dir())
                .run()
                .ok()
        };
        let args = Vec::from_iter(options.split(' '));
        run("mount", &args);
        let mut theirs = "their line\n".to_owned();
        for line in ["one\n", "two\n"] {
            root.files("a", &[append("/etc/hosts", "ours\n")]);
            root.apply();
            root.delete("a");
            let mut writer = std::fs::File::options()
                .append(true)
                .open(root.path("/etc/hosts"))
                .unwrap();
            assert_eq!(unit_in(&root.try_apply(), "a")["phase"], "Pending");
            writer.write_all(line.as_bytes()).unwrap();
            drop(writer);
            root.apply();
            theirs += line;
            assert_eq!(root.read("/etc/hosts"), theirs);
        }
        run("umount", &["--lazy", args.last().unwrap()]);
    }
}

#[test]
fn a_download_that_has_no_room_fails_only_its_unit_and_leaves_the_disk_as_it_was() {
    let body = vec![7; 2 << 20];
    let sha256 = lab::sha256(&body);
    let web = Web::start(Web::listener(), move |target, stream| {
        if target == "/endless" {
            stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
            return std::io::copy(&mut std::io::repeat(7), stream).map(drop);
        }
        Web::send(stream, "200 OK", &body)
    });
    for (dir, path) in [("/var", "/whole"), ("/var", "/endless"), ("/opt", "/whole")] {
        let root = Root::new();
        root.mkdir(dir, 0o755);
        root.files("tool", &[file("/opt/tool", "old")]);
        root.apply();
        let disk = Disk::at(&root, dir);
        let tool = json!({"path": "/opt/tool", "url": web.url(path), "sha256": sha256});
        root.files("tool", &[tool]);
        root.files("other", &[file("/opt/other", "new")]);
        assert_has(&root.apply_failing("tool"), &["No space left"]);
        assert_eq!(root.walk("/opt"), ["/opt/other", "/opt/tool"]);
        assert_eq!(root.read("/opt/tool"), "old");
        assert_eq!(root.try_apply().json()["warnings"], json!(null));

        disk.mount(&["-o", "remount,size=8m"]);
        assert_eq!(root.try_apply().success(), path == "/whole");
    }
}

#[test]
fn a_disk_that_fills_at_any_point_is_named_and_loses_nothing() {
    let original = scene::host().listing();
    for dir in ["/", "/etc", "/var", "/run"] {
        let mut failed = 0;
        for pages in 0.. {
            let root = scene::applied();
            scene::edit(&root, 2);
            let disk = Disk::at(&root, dir);
            disk.fill(pages);
            let output = root.try_apply();
            let case = format!("{pages} pages in {dir}: {output}");
            disk.free();
            let edited = root.read("/etc/file") == "edit 2\n";
            assert!(
                edited || (!output.success() && root.read("/etc/file") == "edit 1\n"),
                "{case}"
            );
            assert_eq!(
                (root.exists("/opt/2"), root.exists("/opt/1")),
                (edited, !edited),
                "{case}"
            );
            let full = output.stderr.contains("No space left");
            assert!(full || output.success(), "{case}");
            root.apply();
            assert_eq!(root.read("/etc/hosts"), "their line\nedit 2\n", "{case}");
            root.remove("/run/bootunit");
            scene::assert_restores(&root, &original, &case);
            failed += u32::from(full);
            if !full {
                break;
            }
        }
        assert!(failed > 0, "{dir} never filled");
    }
}

#[test]
fn a_file_too_large_for_its_disk_fails_its_unit_alone() {
    let root = scene::applied();
    let _disk = Disk::at(&root, "/etc");
    let big = manifest(
        "big",
        json!({"files": [file("/etc/a/small", ""), file("/etc/b/big", &"x".repeat(1 << 20))]}),
    );
    root.write("/run/bootunit/units.d/big.json", big.to_string());
    scene::edit(&root, 2);
    assert_has(&root.apply_failing("big"), &["/etc/b/big", "No space left"]);
    assert_eq!(root.read("/etc/file"), "edit 2\n");
    assert!(!root.exists("/etc/a") && !root.exists("/etc/b"));
}

#[test]
fn originals_come_back_from_a_read_only_state_directory() {
    let root = scene::applied();
    let original = scene::host().listing();
    let disk = Disk::at(&root, STATE);
    disk.mount(&["-o", "remount,ro"]);
    root.apply();
    scene::edit(&root, 2);
    assert_has(
        &root.apply().stderr,
        &["Read-only file system", "working from"],
    );
    root.reboot();
    root.apply();
    scene::delete(&root);
    root.apply();
    for path in ["/etc/file", "/etc/link", "/srv"] {
        assert_eq!(root.item(path).as_ref(), original.get(path));
    }
}

#[test]
fn an_original_outlives_a_boot_in_which_its_disk_is_read_only_or_not_mounted() {
    let mut node = Container::builder(Systemd::V252).bake(&[]).boot();
    let give = |node: &Container, content| {
        let unit = manifest("a", json!({"files": [file("/var/data/x", content)]}));
        node.write("/etc/bootunit/units.d/a.json", unit.to_string());
        node.sh("bootunit apply --deadline 2m");
        assert_eq!(node.read("/var/data/x"), content);
    };
    node.write("/var/data/x", "theirs");
    for mount in [
        "mount -o bind,ro /var/data /var/data",
        "mount -t tmpfs tmpfs /var/data",
    ] {
        node.sh("systemctl stop bootunit-watch");
        give(&node, "on the disk");
        node.sh(mount);
        give(&node, "for this boot");
        node.sh("rm /etc/bootunit/units.d/a.json; bootunit apply --deadline 2m");
        let restored = node.run("cat /var/data/x").stdout;
        assert_eq!(restored, if mount.contains("bind") { "theirs" } else { "" });
        node.reboot();
        assert_eq!(node.read("/var/data/x"), "theirs", "{mount}");
    }
}

#[test]
fn an_original_that_the_state_disk_refuses_fails_its_unit_alone() {
    const UNITS: &str = "/etc/bootunit/units.d";
    let node = Container::builder(Systemd::V252).bake(&[]).boot();
    node.sh("systemctl stop bootunit-watch");
    let give = |name: &str| {
        let path = format!("/var/data/{name}");
        node.write(&path, "theirs");
        let unit = manifest(name, json!({"files": [file(&path, "ours")]}));
        node.write(&format!("{UNITS}/{name}.json"), unit.to_string());
    };
    give("a");
    node.sh("bootunit apply --deadline 2m");
    let copy = node.sh(&format!("echo {STATE}/originals/*"));
    node.sh(&format!("rm {UNITS}/a.json; bootunit apply --deadline 2m"));
    // With a directory in its place, this one copy can't be written.
    node.sh(&format!("mkdir {copy}"));
    give("a");
    give("b");
    let output = node.run("bootunit apply --deadline 2m");
    assert_has(&output.stdout, &["/var/data/a", "its record would not"]);
    assert_eq!(node.sh("cat /var/data/a /var/data/b"), "theirsours");
    node.sh(&format!(
        "rm -r /run/bootunit {UNITS}/*; bootunit apply --deadline 2m"
    ));
    assert_eq!(node.sh("cat /var/data/a /var/data/b"), "theirstheirs");
}

#[test]
fn no_new_file_goes_on_a_disk_while_its_record_cannot() {
    let node = Container::builder(Systemd::V252).bake(&[]).boot();
    node.sh(&format!(
        "systemctl stop bootunit-watch; mkdir -p {STATE}; mount --bind -o ro {STATE} {STATE}"
    ));
    for (name, path) in [("disk", "/var/data/a"), ("memory", "/etc/a")] {
        let unit = manifest(name, json!({"files": [file(path, "ours")]}));
        node.write(
            &format!("/etc/bootunit/units.d/{name}.json"),
            unit.to_string(),
        );
    }
    let output = node.run("bootunit apply --deadline 2m");
    assert_has(&output.stdout, &["/var/data/a", "its record would not"]);
    assert_eq!(node.sh("test ! -e /var/data/a; cat /etc/a"), "ours");
    node.sh(&format!("umount {STATE}; bootunit apply --deadline 2m"));
    assert_eq!(node.sh("cat /var/data/a"), "ours");
}
