//! An upgrade from each format of the state on a node, with a reboot and without one.
//!
//! `qemu/examples/fixtures.rs` has the story of `tests/fixtures/node-*`. No server is
//! configured here, so the cluster's Units come from the cache.

use crate::node::{Image, Node};
use lab::{Run, Shell, Systemd, wait_for};
use serde_json::Value;
use std::path::{Path, PathBuf};
use std::process::Command;

const SERVICES: [&str; 3] = ["daemon.service", "host.service", "kubelet.service"];
const OWN: [&str; 3] = ["bootunit", "bootunit-replay", "bootunit-watch"];
const DEFINITION: &str = "/etc/systemd/system/daemon.service";

const FORMAT_1: &str = "node-0.3.0";
const FORMAT_2: &str = "node-format-2";

#[derive(Clone, Copy, PartialEq)]
enum How {
    InPlace,
    ByReboot,
}

#[derive(Clone, Copy)]
struct Upgrade(&'static str, How);

macro_rules! each_way {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            use super::{FORMAT_1, FORMAT_2, How, Upgrade};

            #[test]
            fn format_1_in_place() {
                super::$test(Upgrade(FORMAT_1, How::InPlace));
            }

            #[test]
            fn format_1_by_reboot() {
                super::$test(Upgrade(FORMAT_1, How::ByReboot));
            }

            #[test]
            fn format_2_in_place() {
                super::$test(Upgrade(FORMAT_2, How::InPlace));
            }

            #[test]
            fn format_2_by_reboot() {
                super::$test(Upgrade(FORMAT_2, How::ByReboot));
            }
        }
    )*};
}

each_way![
    a_node_at_rest_restarts_nothing_and_keeps_its_originals,
    a_trial_can_still_fail,
    a_trial_can_still_pass,
    a_rejection_stays,
    a_quarantine_stays,
];

struct Fixture(PathBuf);

impl Fixture {
    /// Its files, by their paths on the node.
    fn files(&self) -> Vec<(String, String)> {
        let mut find = Command::new("find");
        find.arg(&self.0)
            .args(["-mindepth", "2", "-type", "f", "-printf", "%P\n"]);
        let read = |path: &str| std::fs::read_to_string(self.0.join(path)).unwrap();
        let paths = find.run().ok();
        paths
            .lines()
            .map(|it| (format!("/{it}"), read(it)))
            .collect()
    }

    fn fact(&self, name: &str) -> String {
        let facts = std::fs::read_to_string(self.0.join("facts")).unwrap();
        let mut facts = facts.lines().filter_map(|line| line.split_once(' '));
        facts.find(|(it, _)| *it == name).unwrap().1.to_owned()
    }

    /// A record as it would be if it had been written in the boot that `node` is in.
    fn moved_to(&self, node: &Node, record: &str) -> String {
        let (header, payload) = record.split_once('\n').unwrap();
        let format: u32 = header.split(' ').nth(1).unwrap().parse().unwrap();
        let boot = node.sh("cat /proc/sys/kernel/random/boot_id");
        let mut payload = payload.replace(&self.fact("boot"), &boot);
        for name in SERVICES
            .into_iter()
            .chain(["systemd-tmpfiles-setup.service"])
        {
            payload = payload.replace(&self.fact(name), &node.run_id(name));
        }
        let then: i64 = self.fact("started").parse().unwrap();
        let now = node.property("daemon.service", "ActiveEnterTimestampMonotonic");
        let lines = payload.lines().map(|line| {
            let mut json: Value = serde_json::from_str(line).unwrap();
            shift(&mut json, now.parse::<i64>().unwrap() - then);
            json.to_string()
        });
        let payload = Vec::from_iter(lines).join("\n");
        let crc = crc32fast::hash(&[&format.to_le_bytes(), payload.as_bytes()].concat());
        format!("bootunit-state {format} {crc:08x}\n{payload}")
    }
}

/// Whether a field of this name holds a time on the monotonic clock.
fn is_moment(name: &str) -> bool {
    let last_word = name.rsplit('_').next();
    matches!(last_word, Some("at" | "since" | "began")) && name != "synced_at"
}

fn shift(value: &mut Value, by: i64) {
    for item in value.as_array_mut().into_iter().flatten() {
        shift(item, by);
    }
    for (name, field) in value.as_object_mut().into_iter().flatten() {
        match field.as_i64() {
            Some(at @ 1..) if is_moment(name) => *field = (at + by).max(1).into(),
            _ => shift(field, by),
        }
    }
}

/// A node on which this release has run its first passes, and each service has started once.
fn upgraded(scene: &str, Upgrade(set, how): Upgrade) -> Node {
    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures");
    let fixture = Fixture(fixtures.join(set).join(scene));
    let mut image = Image::watched(Systemd::V257).with(|it| it.persistent_etc());
    for (path, content) in fixture.files() {
        if let Some(name) = path.strip_prefix("/usr/lib/systemd/system/") {
            image = image.enabled(name, &content);
        } else if !path.starts_with("/run/") {
            image = image.file(&path, &content);
        }
    }
    // Git keeps no modes.
    let private = |root: &Path| {
        drop(
            Command::new("chmod")
                .arg("600")
                .arg(root.join("etc/key"))
                .run()
                .ok(),
        )
    };
    image = image.with(|it| it.prepare(private));
    for name in OWN.into_iter().filter(|_| how == How::InPlace) {
        let path = format!("/etc/systemd/system/{name}.service.d/later.conf");
        image = image.file(&path, "[Unit]\nConditionPathExists=/run/upgraded\n");
    }
    let node = image.boot();
    if how == How::InPlace {
        node.sh("systemctl start once daemon");
        for (path, content) in fixture.files() {
            if path.starts_with("/run/bootunit/boot") || path.starts_with("/var/lib/bootunit/cache")
            {
                node.write(&path, fixture.moved_to(&node, &content));
            } else if path.starts_with("/run/") {
                node.write(&path, content);
            }
        }
        node.sh("touch /run/upgraded; systemctl start bootunit-watch");
        // The gate fails for a Unit that is rolled back.
        node.run("systemctl start bootunit");
    }
    let report = node.try_apply();
    assert_eq!(report.json["errors"], Value::Null, "{}", report.output);
    assert_eq!(report.json["warnings"], Value::Null, "{}", report.output);
    for (path, content) in fixture.files() {
        if path.starts_with("/etc/") || path == "/run/note" {
            assert_eq!(node.read(&path), content, "{path}");
        }
    }
    assert_started_once(&node);
    node
}

#[track_caller]
fn assert_started_once(node: &Node) {
    let mut starts = node.log();
    starts.sort();
    assert_eq!(starts, ["daemon", "host", "kubelet", "once"]);
}

fn assert_gives_the_originals_back(node: &Node) {
    node.sh("bootunit reset");
    assert_eq!(node.read("/etc/host.conf"), "theirs\n");
    assert_eq!(node.read("/etc/app.toml"), "# theirs\ntheirs = 1\n");
    assert_eq!(node.read("/etc/hosts"), "127.0.0.1 localhost node-1\n");
    for path in [DEFINITION, "/etc/daemon.conf", "/etc/key", "/run/note"] {
        assert!(!node.exists(path), "{path}");
    }
    assert_eq!(node.sh("find /var/lib/bootunit -type f"), "");
}

fn a_node_at_rest_restarts_nothing_and_keeps_its_originals(upgrade: Upgrade) {
    let node = upgraded("rest", upgrade);
    for name in ["conf", "daemon", "once", "shared"] {
        node.wait_until_good(name);
    }
    assert_started_once(&node);
    // By this an earlier release knows to leave them alone.
    let records = "/var/lib/bootunit/{cache,ledger}* /run/bootunit/{boot,ledger}*";
    let formats =
        format!("flock /run/bootunit/lock bash -c 'head -qn1 {records}' | cut -d' ' -f2 | uniq");
    assert_eq!(node.sh(&formats), "2");
    assert_gives_the_originals_back(&node);
}

fn a_trial_can_still_fail(upgrade: Upgrade) {
    let node = upgraded("trial", upgrade);
    node.sh("touch /run/die");
    node.wait_for_phase("daemon", "RolledBack");
    wait_for("the good revision", || {
        let command = node.property("daemon.service", "ExecStart");
        command.contains("infinity") && node.state("daemon.service") == "active"
    });
    assert_gives_the_originals_back(&node);
}

fn a_trial_can_still_pass(upgrade: Upgrade) {
    let node = upgraded("trial", upgrade);
    node.wait_until_good("daemon");
    assert!(node.read(DEFINITION).contains("/run/die"));
    assert_started_once(&node);
}

fn a_rejection_stays(upgrade: Upgrade) {
    let mut node = upgraded("rollback", upgrade);
    let cause = "daemon.service failed (exit-code 1)";
    node.status().expect("daemon", "RolledBack", cause);
    node.0.reboot();
    node.try_apply().expect("daemon", "RolledBack", cause);
    assert!(node.read(DEFINITION).contains("infinity"));
    node.sh("bootunit enable daemon");
    assert!(node.read(DEFINITION).contains("/run/die"));
    assert_gives_the_originals_back(&node);
}

fn a_quarantine_stays(upgrade: Upgrade) {
    let node = upgraded("quarantine", upgrade);
    node.status().expect("conf", "RolledBack", "quarantined");
    assert_eq!(node.read("/etc/host.conf"), "first\n");
    node.sh("bootunit enable conf");
    assert_eq!(node.read("/etc/host.conf"), "second\n");
    assert_gives_the_originals_back(&node);
}
