//! Links: which are followed, which are replaced, and where they can't lead.

use crate::root::*;
use serde_json::json;

#[test]
fn replace_never_writes_through_a_link_and_append_does() {
    let root = Root::new();
    root.write("/srv/real", "theirs\n");
    root.link("/etc/x", "/srv/real");
    let before = root.listing();
    for _ in 0..2 {
        root.files("a", &[file("/etc/x", "ours\n")]);
        root.apply();
        assert_eq!(root.item("/etc/x"), plain("ours\n", 0o644));
        assert_eq!(root.read("/srv/real"), "theirs\n");

        root.files("a", &[append("/etc/x", "ours\n")]);
        root.apply();
        assert_eq!(root.item("/etc/x"), Some(Item::Link("/srv/real".into())));
        assert_eq!(root.read("/srv/real"), "theirs\nours\n");
    }
    root.delete("a");
    root.apply();
    assert_eq!(root.listing(), before);
}

#[test]
fn links_resolve_inside_the_root() {
    let root = Root::new();
    let outside = tempfile::tempdir().unwrap();
    let target = outside.path().to_str().unwrap();
    root.link("/absolute", target);
    root.link("/relative", &format!("../../../../..{target}"));
    root.files("a", &[file("/absolute/a", "a"), file("/relative/b", "b")]);
    root.apply();
    assert_eq!(root.read(&format!("{target}/a")), "a");
    assert_eq!(root.read(&format!("{target}/b")), "b");
    assert_eq!(outside.path().read_dir().unwrap().count(), 0);
}

#[test]
fn linked_settings_and_unit_files_are_read_inside_the_root() {
    let root = Root::new();
    root.write("/srv/config", "nodeName: linked\n");
    root.write("/srv/fragment", "nodeLabels: {disk: ssd}\n");
    let selector = json!({"matchLabels": {"disk": "ssd"}});
    let spec = json!({"files": [file("/etc/x", "1")], "nodeLabelSelector": selector});
    root.write("/srv/unit", manifest("a", spec).to_string());
    root.link("/etc/bootunit/config.yaml", "/srv/config");
    root.link("/usr/lib/bootunit/config.d/a.yaml", "/srv/fragment");
    root.link(&format!("{UNITS}/a.yaml"), "/srv/unit");
    assert_eq!(root.apply().json()["node"], "linked");
    assert!(root.exists("/etc/x"));
}

#[test]
fn no_link_leads_to_a_forbidden_place() {
    for (target, cause) in [
        ("/proc/sys", "kernel"),
        (STATE, "own files"),
        ("bootunit", "own files"),
        ("link", "too many links"),
    ] {
        let root = Root::new();
        root.link("/etc/link", target);
        root.files("a", &[file("/etc/link/ledger", "x")]);
        assert_has(&root.apply_failing("a"), &["/etc/link", cause]);
    }
}

#[test]
fn a_file_follows_another_units_link_in_the_same_pass() {
    let root = Root::new();
    root.files("b", &[file("/opt/current/conf", "b")]);
    for version in ["v1", "v2"] {
        root.files("a", &[json!({"path": "/opt/current", "symlink": version})]);
        root.apply();
        assert_eq!(root.read("/opt/current/conf"), "b");
        root.assert_settled();
    }
    assert!(!root.exists("/opt/v1"));
}

#[test]
fn an_original_follows_its_directory_to_a_disk() {
    let root = Root::new();
    root.write("/opt/app/conf", "theirs");
    root.files("a", &[file("/opt/app/conf", "ours")]);
    root.apply();
    std::fs::rename(root.path("/opt/app"), root.path("/disk")).unwrap();
    root.link("/opt/app", "/disk");
    root.apply();
    root.delete("a");
    root.apply();
    assert_eq!(root.read("/disk/conf"), "theirs");
}
