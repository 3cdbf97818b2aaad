//! A mistake names its file, its line or field, and its cause. Its Unit alone fails, and keeps what it laid.

use crate::root::*;
use serde_json::json;
use std::fs::File;

const CLEAN: &str = include_str!("../fixtures/units/clean.yaml");
const PATH: &str = "/etc/bootunit/units.d/clean.yaml";

fn with_clean_applied() -> Root {
    let root = Root::new();
    root.write(PATH, CLEAN);
    root.files("other", &[file("/etc/other", "1")]);
    root.apply();
    root
}

#[track_caller]
fn assert_refused(root: &Root, parts: &[&str]) {
    let before = root.listing();
    let message = root.apply_failing("clean");
    assert_has(&message, &["clean.yaml"]);
    assert_has(&message, parts);
    assert_eq!(root.listing(), before, "{message}");
    let check = root.run(&["check", root.path(PATH).to_str().unwrap()]);
    assert_eq!(check.status, 1, "{check}");
    assert_has(&check.stderr, parts);
}

#[test]
fn a_mistake_is_named_and_removes_nothing() {
    let mistakes: &[(&str, &str, &[&str])] = &[
        ("      mode", "\tmode", &["line 8"]),
        ("\"0640\"", "\"0640", &["line "]),
        ("  files:", "  file:", &["spec", "unknown field `file`"]),
        ("mode:", "mod:", &["spec.files[0]", "`mod`"]),
        ("\"0640\"", "644", &["spec.files[0]", "mode", "quotes"]),
        ("\"0640\"", "\"0689\"", &["mode", "octal"]),
        (
            "/etc/clean.conf",
            "etc/clean.conf",
            &["spec.files[0].path", "absolute"],
        ),
        ("/etc/clean.conf", "/etc/../clean.conf", &["`..`"]),
        ("/etc/clean.conf", "/proc/sys/x", &["kernel"]),
        (
            "/etc/clean.conf",
            "/etc/bootunit/config.yaml",
            &["own files"],
        ),
        ("mode: \"0640\"", "symlink: x", &["exactly one of"]),
        ("mode: \"0640\"", "path: /etc/y", &["line 8", "twice"]),
        ("mode: \"0640\"", "strategy: MergeJson", &["JSON"]),
        (
            "mode: \"0640\"",
            "strategy: append",
            &["strategy", "Append"],
        ),
        (
            "content: |",
            "contentBase64: |",
            &["contentBase64", "base64"],
        ),
        ("\"1\"", "on", &["spec.sysctl", "ip_forward"]),
        ("\"1\"", "{{ .Values.forward }}", &["line 13", "template"]),
        ("\"1\"", "*nowhere", &["line 13"]),
        ("\"1\"", "\"1\"\n\0\0\0", &["line 14", "NUL"]),
        (
            "kind: Unit",
            "kind:\u{a0}Unit",
            &["line 2", "no-break space"],
        ),
        (
            "kind: Unit",
            "kind: unit",
            &["line 2: kind", "expected Unit"],
        ),
        ("tech/v1", "tech/v2", &["apiVersion"]),
        ("  name: clean", "  name: Clean", &["line 4: metadata.name"]),
        ("  name: clean", "  nome: clean", &["line 3: metadata.name"]),
        ("  sysctl:", "sysctl:", &["sysctl", "indented"]),
        (
            "  sysctl:",
            "  restart: [docker]\n  sysctl:",
            &["spec.restart[0]", ".service"],
        ),
        ("  sysctl:", "  scope: user\n  sysctl:", &["spec.scope"]),
        (
            "  sysctl:",
            "  nodeLabelSelector: {disk: ssd}\n  sysctl:",
            &["spec.nodeLabelSelector"],
        ),
    ];
    let root = with_clean_applied();
    for (right, wrong, parts) in mistakes {
        root.write(PATH, CLEAN.replace(right, wrong));
        assert_refused(&root, parts);
    }
    root.write(PATH, b"# \xfc\n");
    assert_refused(&root, &["line 1", "UTF-8"]);
    root.write(PATH, CLEAN);
    root.apply();
}

#[test]
fn a_key_given_twice_in_json_is_refused_as_in_yaml() {
    let root = with_clean_applied();
    let unit = manifest(
        "clean",
        json!({"files": [file("/etc/clean.conf", "")], "second": [file("/etc/y", "")]}),
    );
    root.write(PATH, unit.to_string().replace("second", "files"));
    assert_refused(&root, &["line 1", "\"files\" is given twice"]);
}

#[test]
fn a_file_that_cannot_be_read_keeps_its_units() {
    let root = with_clean_applied();
    root.remove(PATH);
    root.link(PATH, "/not-mounted/clean.yaml");
    assert_has(&root.apply_failing("clean"), &["clean.yaml", "cannot read"]);
    root.remove(PATH);
    nix::unistd::mkfifo(&root.path(PATH), nix::sys::stat::Mode::S_IRWXU).unwrap();
    assert_has(&root.apply_failing("clean"), &["not a regular file"]);
    assert!(root.exists("/etc/clean.conf"));
}

#[test]
fn a_file_that_a_failed_export_emptied_keeps_its_units() {
    let root = with_clean_applied();
    root.write(PATH, "");
    assert_has(&root.apply_failing("clean"), &["clean.yaml", "is empty"]);
    assert!(root.exists("/etc/clean.conf"));
    root.write(PATH, "# Nothing for now.\n");
    root.apply();
    assert!(!root.exists("/etc/clean.conf"));
    root.write(PATH, "");
    root.apply();
}

#[test]
fn a_broken_unit_is_replayed_after_a_reboot_and_goes_when_deleted() {
    let root = Root::new();
    root.files("a", &[file("/run/x", "good")]);
    root.apply();
    root.write(&format!("{UNITS}/a.json"), "{\"cut");
    root.reboot();
    root.apply_failing("a");
    assert_eq!(root.read("/run/x"), "good");
    root.delete("a");
    assert_eq!(root.apply().json()["units"], json!([]));
    assert!(!root.exists("/run/x"));
}

#[test]
fn a_broken_document_costs_no_other_in_its_file() {
    let root = Root::new();
    root.write(PATH, format!("a: [\n---\n{CLEAN}"));
    let output = root.try_apply();
    assert_eq!(output.status, 1);
    assert_eq!(unit_in(&output, "clean")["phase"], "Applied");
}

#[test]
fn a_local_unit_cannot_refer_to_a_secret() {
    let root = Root::new();
    root.files(
        "a",
        &[json!({"path": "/etc/x", "secretKeyRef": {"name": "s", "key": "k"}})],
    );
    assert_has(&root.apply_failing("a"), &["Secret", "cluster"]);
}

#[test]
fn deep_nesting_is_refused() {
    let root = with_clean_applied();
    for opening in ["[", "{\"a\":", "- ", "? ", "{a: "] {
        root.write(PATH, opening.repeat(200_000));
        assert_refused(&root, &["line 1", "limit"]);
    }
}

#[test]
fn alias_explosions_are_refused() {
    let root = with_clean_applied();
    let level = |n: u32| {
        format!(
            "a{}: &a{} [{}]\n",
            n + 1,
            n + 1,
            format!("*a{n},").repeat(9)
        )
    };
    root.write(
        PATH,
        format!("a0: &a0 lol\n{}", (0..30).map(level).collect::<String>()),
    );
    assert_refused(&root, &["aliases", "limit"]);

    // Each document is modest, and together they are not.
    let document = |n| {
        let head = CLEAN.replace("name: clean", &format!("name: u{n}"));
        format!(
            "---\n{head}  restart: [&a {}, {}]\n",
            "x".repeat(10_000),
            "*a,".repeat(100)
        )
    };
    root.write(PATH, (0..100).map(document).collect::<String>());
    let output = root.try_apply();
    assert_has(&output.json()["errors"].to_string(), &["aliases", "limit"]);
    assert!(root.exists("/etc/clean.conf"));
}

#[test]
fn each_limit_is_refused_by_name() {
    let root = with_clean_applied();
    let sparse = |path: &str, size| {
        File::create(root.path(path))
            .unwrap()
            .set_len(size)
            .unwrap()
    };
    sparse(PATH, (64 << 20) + 1);
    assert_refused(&root, &["64 MiB"]);

    let unit = |n| format!("{}\n", manifest(&format!("u{n}"), json!({})));
    root.write(PATH, (0..=10_000).map(unit).collect::<String>());
    assert_refused(&root, &["10,000 Units"]);

    root.write(PATH, CLEAN);
    for half in [0, 5000] {
        root.write(
            &format!("{UNITS}/{half}.json"),
            (half..half + 5000).map(unit).collect::<String>(),
        );
    }
    let report = root.try_apply().json();
    assert_has(
        &report["errors"].to_string(),
        &["units.d: over the limit of 10,000 Units"],
    );
    assert_eq!(report["units"].as_array().unwrap().len(), 2);

    (0..5).for_each(|n| sparse(&format!("{UNITS}/{n}.yaml"), 60 << 20));
    let output = root.try_apply();
    assert_eq!(output.status, 1);
    assert_has(&output.stderr, &["units.d", "256 MiB"]);
    assert!(root.exists("/etc/clean.conf") && root.exists("/etc/other"));

    assert_has(&root.run(&["check", "/dev/zero"]).stderr, &["64 MiB"]);
}

#[test]
fn a_unit_cannot_make_a_pass_restart_stop_or_mask_itself() {
    let root = with_clean_applied();
    let with = |field: String| {
        let text = CLEAN.replace("  sysctl:", &format!("  {field}\n  sysctl:"));
        root.write(PATH, text);
    };
    for suffix in ["", "-replay", "-required", "-minikube", "-watch"] {
        let name = format!("bootunit{suffix}.service");
        for rest in ["", "mask: true", "definition: x"] {
            with(format!(
                "unit: {{path: /lib/systemd/system/{name}, {rest}}}"
            ));
            assert_refused(&root, &["spec.unit.path", &name, "mask itself"]);
        }
        with(format!("restart: [docker.service, {name}]"));
        assert_refused(&root, &["spec.restart", &name, "restart itself"]);
    }
}
