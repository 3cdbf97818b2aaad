//! Power cuts while bootunit replaces and restores files on the disk, and writes its state.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::process::Command;
use std::thread::{scope, sleep};
use std::time::Duration;

use fastrand::Rng;
use lab::{ControlPlane, Image, Run, Shell, Vm};
use serde_json::json;

use crate::{HELLO, assert_hello_before_kubelet, cluster_with};

const UNITS: &str = "/apis/core.systemd.warmmetal.tech/v1/units";
const FILES: [&str; 4] = [
    "/var/lib/app/a",
    "/var/lib/app/b",
    "/var/lib/app/c",
    "/var/lib/app/d",
];
/// Each file is one line this many times, so that it spans blocks and a torn one shows.
const LINES: usize = 1000;

#[test]
#[ignore = "slow: run by `tests/run slow`"]
fn after_a_power_cut_kubelet_starts_and_every_original_comes_back() {
    let (plane, config) = cluster_with(HELLO);
    let iso = Image::node()
        .stand_in_kubelet()
        .bake(&["--node-config", &config]);
    let mut node = Vm::boot(iso, &plane);
    let each = format!("for f in {}; do", FILES.join(" "));
    node.sh(&format!(
        "mkdir /var/lib/app; {each} yes $f | head -{LINES} >$f; chown 7:7 $f; chmod 640 $f; done; sync"
    ));
    let describe = format!("{each} stat -c '%a %u:%g' $f; md5sum $f; done; ls -A /var/lib/app");
    let originals = node.sh(&describe);
    let mut random = Rng::with_seed(1);

    // A boot is dear, so most cuts are copies of the disk, which the host then recovers.
    while_editing(&plane, || {
        let mut seen = BTreeSet::new();
        let mut cuts = 0;
        // How many edits a guest lays between two cuts depends on the host's load.
        while cuts < 60 || seen.len() <= FILES.len() + 5 {
            assert!(cuts < 600, "the cuts met too few edits: {seen:?}");
            pause(&mut random, 500);
            seen.extend(recover_a_copy(&plane, &mut node));
            cuts += 1;
        }
    });

    for _ in 0..3 {
        while_editing(&plane, || {
            node.wait_for("an edit to land", || {
                node.succeeds("grep -q edit /var/lib/app/a")
            });
            pause(&mut random, 2000);
            node.cut_power();
        });
        plane.request("DELETE", &format!("{UNITS}/app"), None);
        node.power_on();
        assert_hello_before_kubelet(&node);
        assert_eq!(node.sh(&describe), originals);
    }
}

/// Asserts that a cut now would tear no file and lose no original. Returns each file's line.
fn recover_a_copy(plane: &ControlPlane, node: &mut Vm) -> Vec<String> {
    let root = plane.fresh_path("cut");
    node.disk_after_a_cut(&root.join("var/lib"));
    let lines = FILES.map(|file| {
        let text = fs::read_to_string(root.join(&file[1..])).unwrap();
        let line = text.lines().next().unwrap_or("nothing");
        assert!(
            text == format!("{line}\n").repeat(LINES),
            "{file} is torn: {line}"
        );
        line.to_owned()
    });

    let reset = Command::new(lab::binary())
        .args(["reset", "--root"])
        .arg(&root)
        .run();
    assert!(reset.success(), "{reset}");
    for file in FILES {
        let path = root.join(&file[1..]);
        let text = fs::read_to_string(&path).unwrap_or_default();
        assert!(
            text == format!("{file}\n").repeat(LINES),
            "{file} is lost, of {lines:?}: {reset}"
        );
        let meta = fs::metadata(&path).unwrap();
        assert_eq!(
            (meta.mode() & 0o7777, meta.uid(), meta.gid()),
            (0o640, 7, 7)
        );
    }
    lines.into()
}

/// Runs `work` while a Unit for [`FILES`] is made, edited and deleted, over and over.
fn while_editing<T>(plane: &ControlPlane, work: impl FnOnce() -> T) -> T {
    let (running, stopped) = std::sync::mpsc::channel::<()>();
    scope(|threads| {
        threads.spawn(move || {
            let mut random = Rng::with_seed(2);
            let app = format!("{UNITS}/app");
            for edit in 0.. {
                let content = format!("edit {edit}\n").repeat(LINES);
                let unit = json!({
                    "apiVersion": "core.systemd.warmmetal.tech/v1",
                    "kind": "Unit",
                    "metadata": {"name": "app"},
                    "spec": {"files": FILES.map(|path| json!({"path": path, "content": content}))},
                });
                match edit % 3 {
                    0 => plane.request("POST", UNITS, Some(&unit)),
                    1 => plane.request("PATCH", &app, Some(&unit)),
                    _ => plane.request("DELETE", &app, None),
                };
                let pause = Duration::from_millis(random.u64(..400));
                if stopped.recv_timeout(pause) != Err(std::sync::mpsc::RecvTimeoutError::Timeout) {
                    break;
                }
            }
        });
        // Dropped when `work` ends, by a panic too.
        let _running = running;
        work()
    })
}

/// The cuts are meant to fall at random times.
fn pause(random: &mut Rng, most: u64) {
    sleep(Duration::from_millis(random.u64(..most)));
}
