//! The state that version 0.1.0 wrote, which every later version has to open.

use crate::root::*;

/// The node in `tests/fixtures/state-1`. Its state is never written again.
fn node() -> Root {
    let root = Root::new();
    root.fill_from(&fixtures().join("state-1"));
    // Git keeps no modes.
    for path in [
        "/etc/file",
        "/etc/hosts",
        "/etc/daemon.json",
        "/opt/new/file",
    ] {
        root.chmod(path, 0o644);
    }
    root
}

#[test]
fn format_1_replays_its_cache_and_keeps_its_disabled_unit() {
    let root = node();
    root.remove("/opt");
    let output = root.run(&["apply", "--offline", "-o", "json"]);
    assert!(
        output.success() && !output.stderr.contains(STATE),
        "{output}"
    );
    assert_eq!(output.json()["source"], "cache");
    assert_eq!(unit_in(&output, "off")["phase"], "Disabled");
    assert_eq!(root.read("/opt/new/file"), "from a Secret\n");
}

#[test]
fn a_mistake_in_the_config_stops_no_replay_of_the_clusters_units() {
    let root = node();
    root.remove("/opt");
    root.write("/etc/bootunit/config.yaml", "sever: 127.0.0.1:1\n");
    let output = root.run(&["apply", "--gate", "--offline"]);
    assert_has(&output.stderr, &["config.yaml", "`sever`"]);
    assert_eq!(root.read("/opt/new/file"), "from a Secret\n");
}

#[test]
fn format_1_gives_its_originals_back() {
    let root = node();
    root.write("/etc/hosts", root.read("/etc/hosts") + "added since\n");
    root.run(&["reset"]).ok();
    assert_eq!(root.item("/etc/file"), plain("their file\n", 0o640));
    assert_eq!(root.item("/etc/link"), Some(Item::Link("file".into())));
    assert_eq!(root.read("/etc/hosts"), "their line\nadded since\n");
    assert_eq!(root.read("/etc/daemon.json"), "{ \"theirs\": 1 }");
    assert!(!root.exists("/opt"));
}

#[test]
fn an_edit_of_a_file_from_a_secret_is_kept_nowhere() {
    for passes_before in [0, 1] {
        let root = node();
        for _ in 0..passes_before {
            root.run(&["apply", "--offline"]).ok();
        }
        root.put("/opt/new/file", "from a Secret\nand an edit\n", 0o600);
        root.reboot();
        root.run(&["apply", "--offline"]).ok();
        assert_eq!(root.read("/opt/new/file"), "from a Secret\n");
        root.run(&["reset"]).ok();
        for path in root.walk("/") {
            let item = format!("{:?}", root.item(&path));
            assert!(!item.contains("from a Secret"), "{path}");
        }
    }
}

/// `tests/fixtures/boot-1` is what an upgrade with no reboot finds in `/run`.
#[test]
fn format_1_keeps_the_record_of_a_running_boot() {
    let record = std::fs::read_to_string(fixtures().join("boot-1")).unwrap();
    let id = record.split('"').nth(3).unwrap();
    let root = Root::new();
    root.write("/run/bootunit/boot-id", id);
    root.write("/run/bootunit/boot", &record);
    let output = root.run(&["status", "-o", "json"]);
    for (name, phase, good) in [
        ("broken", "Failed", false),
        ("daemon", "Applied", true),
        ("edited", "RolledBack", false),
        ("invalid", "Failed", false),
        ("off", "Disabled", false),
        ("slow", "Pending", false),
    ] {
        let unit = unit_in(&output, name);
        assert!(unit["phase"] == phase && unit["good"] == good, "{output}");
    }
}
