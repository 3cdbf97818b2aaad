//! `files`, and what `check` finds in a repository.

use crate::root::*;
use lab::Run;
use serde_json::json;
use std::process::Command;

#[test]
fn files_names_each_paths_units_however_the_path_is_spelled() {
    let root = Root::new();
    root.write("/etc/hosts", "own\n");
    root.mkdir("/usr/lib", 0o755);
    root.link("/lib", "usr/lib");
    root.files("a", &[append("/etc/hosts", "a\n"), file("/lib/app/x", "")]);
    root.files("b", &[append("/etc/hosts", "b\n")]);
    root.apply();
    assert_eq!(
        root.run(&["files"]).ok(),
        "PATH            UNITS  STRATEGY  ORIGINAL\n\
         /etc/hosts      a,b    Append    kept\n\
         /usr/lib/app/x  a      Replace   none"
    );
    let only = json!({"files": [{"path": "/usr/lib/app/x", "units": ["a"], "strategy": "Replace", "originalKept": false}]});
    for path in ["/lib", "/lib/app/", "/usr", "/usr/lib/app/x"] {
        assert_eq!(
            root.run(&["files", path, "-o", "json"]).json(),
            only,
            "{path}"
        );
    }
    let none = root.run(&["files", "/etc/host"]);
    assert_eq!((none.status, &*none.stdout), (1, ""));
    assert_has(
        &none.stderr,
        &["no Unit has laid anything at or below /etc/host"],
    );
}

fn check(root: &Root) -> lab::Output {
    let mut check = Command::new(lab::binary());
    check
        .args(["check", "--strict"])
        .arg(root.path("/repo"))
        .run()
}

#[test]
fn check_goes_into_subdirectories_and_names_the_fields_line() {
    let head = "# ours\n---\napiVersion: core.systemd.warmmetal.tech/v1\nkind: Unit\nmetadata: {name: a}\nspec:\n";
    for (spec, line) in [
        (
            "  files:\n  - {path: /a, content: x}\n  - path: /b\n    content: x\n    mode: rwx\n",
            11,
        ),
        ("  files:\n  - path: /b\n    conten: x\n", 9),
        ("  sysctl: {a.b: 1}\n  rollout:\n\n    maxParallel: 0\n", 10),
        (
            "  unit:\n    path: /etc/systemd/system/a.service\n    config:\n      /a.b: x\n      c.d: x\n",
            11,
        ),
        (
            "  sysctl: {a.b: 1}\n  restart:\n    - a.service\n    - b\n",
            10,
        ),
    ] {
        let root = Root::new();
        root.write(
            "/repo/good.json",
            manifest("a", json!({"files": [file("/a", "")]})).to_string(),
        );
        root.write("/repo/.git/config.yaml", "[");
        assert!(check(&root).success());
        root.write("/repo/team/nodes/a.yaml", format!("{head}{spec}"));
        let output = check(&root);
        assert_eq!(output.status, 1);
        assert_has(
            &output.stderr,
            &[&format!("team/nodes/a.yaml: line {line}: Unit a: spec")],
        );
    }
}

#[test]
fn check_warns_of_what_no_node_could_lay() {
    let plain = |content| json!({"files": [file("/etc/x", content)]});
    let with = |field: &str, value| {
        let mut spec = plain("$(V)");
        spec[field] = value;
        spec
    };
    let required = |var| {
        let mut spec = with("vars", json!({"V": var}));
        spec["required"] = true.into();
        spec
    };
    let mut elsewhere = plain("two");
    elsewhere["nodeLabelSelector"] = json!({"matchLabels": {"a": "b"}});
    let many = serde_json::Map::from_iter((0..4000).map(|it| (format!("/etc/{it}"), json!(""))));
    let line =
        |source| json!({"files": [append("/etc/fstab", &format!("{source} /mnt/a tmpfs ro"))]});
    for (specs, words) in [
        (vec![plain("one"), plain("one")], ""),
        (vec![plain("one"), elsewhere], ""),
        (
            vec![plain("one"), with("vars", json!({"V": {"label": "zone"}}))],
            "",
        ),
        (
            vec![plain("one"), plain("two")],
            "Unit u1 would fail on every node: /etc/x clashes with the older Unit u0",
        ),
        (vec![line("a"), line("b")], "another line for /mnt/a"),
        (
            vec![json!({"unit": {"path": "/etc/systemd/system/a.service", "config": many}})],
            "takes 1024 files",
        ),
        (vec![required(json!({"label": "zone", "default": "a"}))], ""),
        (
            vec![required(json!({"label": "zone"}))],
            "no new node can join",
        ),
        (
            vec![required(
                json!({"secretKeyRef": {"name": "$(NODE_NAME)", "key": "k"}}),
            )],
            "no certificate",
        ),
    ] {
        let root = Root::new();
        for (number, spec) in specs.into_iter().enumerate() {
            root.write(
                &format!("/repo/{number}.json"),
                manifest(&format!("u{number}"), spec).to_string(),
            );
        }
        let output = check(&root);
        assert_eq!(output.success(), words.is_empty(), "{output}");
        assert_has(&output.stderr, &[words]);
    }
}

#[test]
fn a_checkout_gives_the_nodes_neither_its_owner_nor_its_directories_modes() {
    let root = Root::new();
    root.write("/etc/app/conf", "x\n");
    root.mkdir("/etc/app/empty", 0o775);
    root.chmod("/etc/app", 0o775);
    // Any other user is the checkout's owner already.
    let _ = std::os::unix::fs::chown(root.path("/etc/app/conf"), Some(1000), Some(1000));
    let captured = root.run(&["capture", "a", "/etc/app"]).ok();
    let (_, files) = captured.split_once("  files:\n").unwrap();
    assert_eq!(
        Vec::from_iter(files.split_whitespace()).join(" "),
        r#"- path: "/etc/app/conf" mode: "0644" content: | x - path: "/etc/app/empty" mode: "0775" directory: true"#
    );
}
