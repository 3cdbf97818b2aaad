//! Unit files as people save them give the clean file's result.

use crate::root::*;
use serde_json::json;

const CLEAN: &str = include_str!("../fixtures/units/clean.yaml");
const CONTENT: &str = "greeting = grüß dich 🙂\n# part of the file\n";
const OTHER: &str = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: other}\n";

fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(bytes).collect()
}

#[test]
fn each_way_of_saving_gives_the_clean_result() {
    let crlf = CLEAN.replace('\n', "\r\n");
    let object = manifest(
        "clean",
        json!({
            "files": [{"path": "/etc/clean.conf", "mode": 416, "content": CONTENT}],
            "sysctl": {"net.ipv4.ip_forward": "1"},
        }),
    );
    let list = json!({"apiVersion": "v1", "kind": "List", "items": [object]});
    let escaped = object.to_string().replace('🙂', "\\ud83d\\ude42");
    let ways: Vec<(&str, Vec<u8>)> = vec![
        ("clean.yaml", CLEAN.into()),
        ("short.yml", CLEAN.into()),
        ("CAPITALS.YAML", CLEAN.into()),
        ("crlf.yaml", crlf.clone().into()),
        ("cr.yaml", CLEAN.replace('\n', "\r").into()),
        ("bom.yaml", format!("\u{feff}{CLEAN}").into()),
        (
            "powershell.yaml",
            utf16(&format!("\u{feff}{crlf}"), u16::to_le_bytes),
        ),
        (
            "big-endian.yaml",
            utf16(&format!("\u{feff}{CLEAN}"), u16::to_be_bytes),
        ),
        ("no-bom.yaml", utf16(CLEAN, u16::to_le_bytes)),
        ("no-last-newline.yaml", CLEAN.trim_end().into()),
        ("one.json", object.to_string().into()),
        ("escaped.json", escaped.clone().into()),
        (
            "json-after-dashes.yaml",
            format!("{OTHER}---\n{escaped}\n").into(),
        ),
        (
            "tabs.json",
            format!("{object:#}").replace("  ", "\t").into(),
        ),
        ("list.json", format!("\u{feff}{list:#}").into()),
        (
            "helm.yaml",
            format!("---\n# Source: a\n---\n\n--- # b\n{CLEAN}...\n---\n").into(),
        ),
        (
            "directive.yaml",
            format!("# A comment\n\n%YAML 1.1\n---\n{CLEAN}").into(),
        ),
        (
            "others.yaml",
            format!("{OTHER}---\n{CLEAN}---\n{OTHER}").into(),
        ),
        (
            "joined.yaml",
            format!("{OTHER}---\n\u{feff}{CLEAN}\u{feff}---\n{OTHER}").into(),
        ),
        ("bare-mode.yaml", CLEAN.replace("\"0640\"", "0640").into()),
        ("new-octal.yaml", CLEAN.replace("\"0640\"", "0o640").into()),
        ("short-mode.yaml", CLEAN.replace("\"0640\"", "'640'").into()),
        ("bare-sysctl.yaml", CLEAN.replace("\"1\"", "1").into()),
        (
            "slashes.yaml",
            CLEAN
                .replace("net.ipv4.ip_forward", "net/ipv4/conf/eth0.103/forwarding")
                .into(),
        ),
        (
            "merge-key.yaml",
            CLEAN
                .replace("mode: \"0640\"", "<<: {mode: \"0640\", path: /no}")
                .into(),
        ),
    ];
    let mut wrong = Vec::new();
    for (name, bytes) in ways {
        let root = Root::new();
        root.write(&format!("{UNITS}/{name}"), bytes);
        let output = root.try_apply();
        if !output.success() || root.item("/etc/clean.conf") != plain(CONTENT, 0o640) {
            wrong.push(format!("{name}: {output}"));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn other_kinds_are_skipped_with_a_note() {
    let root = Root::new();
    root.write(&format!("{UNITS}/a.yaml"), format!("{OTHER}---\n{CLEAN}"));
    assert_has(
        &root.apply().stderr,
        &["a.yaml: line 1", "skipped a ConfigMap"],
    );
}

#[test]
fn editor_backups_are_ignored() {
    let root = Root::new();
    for name in [
        "a.yaml~",
        ".a.yaml.swp",
        "#a.yaml#",
        "a.yaml.bak",
        "a.yaml.orig",
        "a.yaml.dpkg-old",
        "._a.yaml",
        "README",
    ] {
        root.write(&format!("{UNITS}/{name}"), CLEAN);
    }
    root.link(&format!("{UNITS}/.#a.yaml"), "someone@host.1234");
    assert_eq!(root.apply().json()["units"], json!([]));
}

#[test]
fn kube_systemds_objects_work_unchanged() {
    let root = Root::new();
    let units = fixtures().join("units");
    let output = root.run(&["apply", "-o", "json", "-f", units.to_str().unwrap()]);
    assert!(output.success(), "{output}");
    for (name, phase) in [
        ("chrony.service", "Applied"),
        ("motd.service", "Applied"),
        ("warm-cache", "Pending"),
    ] {
        assert_eq!(unit_in(&output, name)["phase"], phase);
    }
    assert_eq!(
        root.read("/etc/chrony.conf"),
        "server time.example.invalid iburst\n"
    );
    assert_eq!(root.read("/etc/motd.in"), "Welcome\n");
    assert_has(
        &root.read("/etc/systemd/system/motd.service"),
        &["Type=oneshot"],
    );
    assert!(!root.exists("/lib"), "the host's own unit is not written");
}

#[test]
fn the_later_directory_wins_a_name_even_while_its_file_is_broken() {
    let root = Root::new();
    let path = |dir| format!("{dir}/bootunit/units.d/a.json");
    for dir in ["/usr/lib", "/etc", "/run"] {
        let unit = manifest("a", json!({"files": [file("/etc/x", dir)]}));
        root.write(&path(dir), unit.to_string());
        root.apply();
        assert_eq!(root.read("/etc/x"), dir);
    }
    root.write(&path("/run"), "{");
    root.apply_failing("a");
    assert_eq!(root.read("/etc/x"), "/run");
    root.reboot();
    root.apply();
    assert_eq!(root.read("/etc/x"), "/etc");
}
