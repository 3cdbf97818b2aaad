//! `MergeToml`, `MergeYaml`, `vars` in local Units, owners, and what `check` says of them.

use crate::root::*;
use lab::Run;
use serde_json::{Value, json};
use std::os::unix::fs::MetadataExt;

const CONFIG: &str = "/etc/app/config";

fn merged(strategy: &str, content: &str) -> [Value; 1] {
    [json!({"path": CONFIG, "strategy": strategy, "content": content})]
}

#[test]
fn two_units_and_another_program_share_a_file_and_each_takes_only_its_keys_along() {
    for (strategy, [own, a, b], left) in [
        (
            "MergeToml",
            ["[t] # c\nown = 1\n", "t.a = 1", "[t.b]\nk = 1"],
            "[t] # c\nown = 2\n",
        ),
        (
            "MergeYaml",
            ["t:\n  own: 1\n", "t: {a: 1}", "t: {b: {k: 1}}"],
            "t:\n  own: 2\n",
        ),
    ] {
        let root = Root::new();
        root.put(CONFIG, own, 0o600);
        root.files("a", &merged(strategy, a));
        root.files("b", &merged(strategy, b));
        root.apply();
        let edited = root
            .read(CONFIG)
            .replace("own = 1", "own = 2")
            .replace("own: 1", "own: 2");
        root.put(CONFIG, &edited, 0o600);
        root.apply();
        assert_eq!(root.read(CONFIG), edited);
        root.assert_settled();

        root.delete("a");
        root.apply();
        let text = root.read(CONFIG);
        assert!(!text.contains('a') && text.contains('k'), "{text}");
        root.delete("b");
        root.apply();
        assert_eq!(root.item(CONFIG), plain(left, 0o600));
    }
}

#[test]
fn a_target_that_does_not_parse_is_left_alone_until_it_is_mended() {
    for (strategy, broken, part) in [
        ("MergeToml", "a = 1\n\nb = = 2\n", "c = 1"),
        ("MergeYaml", "a: 1\n\nb: : ]\n", "c: 1"),
    ] {
        let root = Root::new();
        root.write(CONFIG, broken);
        root.files("a", &merged(strategy, part));
        assert_has(&root.apply_failing("a"), &[CONFIG, "line 3"]);
        assert_eq!(root.read(CONFIG), broken);
        root.write(CONFIG, "");
        root.apply();
        assert_eq!(root.read(CONFIG), format!("{part}\n"));
    }
}

#[test]
fn toml_for_another_version_fails_its_own_unit_even_when_all_are_new() {
    let root = Root::new();
    root.write(CONFIG, "version = 3\n");
    root.files("a", &merged("MergeToml", "version = 2\na = 1"));
    root.files("b", &merged("MergeToml", "version = 3\nb = 1"));
    assert_has(
        &root.apply_failing("a"),
        &["has version 3", "for version 2"],
    );
    assert_eq!(root.read(CONFIG), "version = 3\nb = 1\n");
}

#[test]
fn a_yaml_file_keeps_its_comments_and_those_that_come_later() {
    let root = Root::new();
    let own = "#cloud-config\nown: 1\n";
    root.write(CONFIG, own);
    root.files("a", &merged("MergeYaml", "a: 1"));
    root.apply();
    assert_eq!(root.read(CONFIG), format!("{own}a: 1\n"));
    root.write(CONFIG, root.read(CONFIG) + "# later\n");
    root.apply();
    root.delete("a");
    root.apply();
    assert_eq!(root.read(CONFIG), format!("{own}# later\n"));
}

#[test]
fn an_edit_of_only_the_order_or_the_spelling_reaches_the_file() {
    let root = Root::new();
    for (strategy, contents) in [
        (
            "MergeToml",
            ["[host.a]\n\n[host.b]\n", "[host.b]\n\n[host.a]\n"],
        ),
        ("MergeYaml", ["a: on\n", "a: true\n"]),
        ("Append", ["a\nb\n", "b\na\n"]),
        ("Append", ["a\r\n", "a\n"]),
    ] {
        for content in contents {
            root.files("a", &merged(strategy, content));
            root.apply();
            assert_eq!(root.read(CONFIG), content);
            root.assert_settled();
        }
    }
}

#[test]
fn a_list_that_loses_the_hosts_items_is_named_and_add_keeps_them() {
    let root = Root::new();
    root.write(CONFIG, "imports = ['host']\n");
    let mut files = merged("MergeToml", "imports = ['ours']");
    root.files("a", &files);
    let message = unit_in(&root.apply(), "a")["message"].to_string();
    assert_has(&message, &["imports", CONFIG, "lists: Add"]);

    files[0]["lists"] = "Add".into();
    root.files("a", &files);
    assert!(!unit_in(&root.apply(), "a").to_string().contains("imports"));
    assert_eq!(root.read(CONFIG), "imports = ['host', 'ours']\n");

    let edited = "imports = ['host', 'ours', 'later']\n";
    root.write(CONFIG, edited);
    root.apply();
    assert_eq!(root.read(CONFIG), edited);
    root.assert_settled();
    root.delete("a");
    root.apply();
    assert_eq!(root.read(CONFIG), "imports = ['host', 'later']\n");
}

#[test]
fn a_local_unit_takes_the_nodes_name_labels_and_addresses() {
    let root = Root::new();
    let labelled = |zone| {
        root.write(
            "/etc/bootunit/config.yaml",
            format!("nodeLabels: {{{zone}}}"),
        )
    };
    labelled("zone: a");
    let vars = json!({
        "ZONE": {"label": "zone"}, "PODS": {"label": "pods", "default": 110},
        "LO": {"addressOf": "lo"}, "NET": {"addressOf": "127.0.0.0/24"},
    });
    let text = "$(NODE_NAME) $(ZONE) $(LO) $(NET) $$(ZONE) $(date) $$";
    let json = json!({"path": "/etc/b", "strategy": "MergeJson", "content": "{\"n\":$(PODS)}"});
    root.unit(
        "a",
        json!({"vars": vars, "files": [file("/etc/a", text), json]}),
    );
    root.files("plain", &[file("/etc/plain", text)]);
    root.apply();
    assert_eq!(
        root.read("/etc/a"),
        "node-1 a 127.0.0.1 127.0.0.1 $(ZONE) $(date) $$"
    );
    assert_eq!(
        (root.json("/etc/b"), root.read("/etc/plain")),
        (json!({"n": 110}), text.into())
    );
    root.assert_settled();

    labelled("zone: b");
    root.apply();
    let laid = root.listing();
    assert!(root.read("/etc/a").starts_with("node-1 b "));
    for (labels, cause) in [
        ("", "$(ZONE) has no value: this node has no label zone"),
        ("zone: c, pods: many", "$(PODS) has to give one scalar"),
    ] {
        labelled(labels);
        assert_has(&root.apply_failing("a"), &[cause]);
        assert_eq!(root.listing(), laid);
    }
}

/// The warnings of a `check` that has to pass, and that `--strict` fails if there are any.
fn warnings(spec: Value) -> String {
    let unit = manifest("a", spec).to_string();
    // systemd takes a colon for the end of a directory's name.
    let temporary = tempfile::TempDir::with_prefix("a:b").unwrap();
    let check = |args: &[&str]| {
        std::process::Command::new(lab::binary())
            .args(args)
            .env("TMPDIR", temporary.path())
            .run_with(unit.as_bytes())
    };
    let output = check(&["check", "-"]);
    assert!(output.success(), "{output}");
    assert_eq!(
        check(&["check", "--strict", "-"]).success(),
        output.stderr.is_empty()
    );
    output.stderr
}

#[test]
fn check_names_a_variable_that_looks_like_a_slip() {
    let ip = json!({"IP": {"addressOf": "eth0"}});
    for (vars, path, content, words) in [
        (
            &ip,
            "/a",
            "$(IP) $$(OTHER) $(hostname) $(NODE_NAME)",
            &[][..],
        ),
        (&ip, "/a", "$(IP) $(ZONE)", &["$(ZONE) is not in `vars`"]),
        (
            &ip,
            "/a",
            "$(ip)",
            &["did you mean $(IP)?", "IP is never used"],
        ),
        (&ip, "/a", "${IP}", &["it is written $(IP)"]),
        (&ip, "/$(IP)", "$(IP)", &["not replaced in /$(IP)"]),
        (&json!(null), "/a", "$(NODE_NAME)", &["add `vars: {}`"]),
    ] {
        let said = warnings(json!({"vars": vars, "files": [file(path, content)]}));
        assert_has(&said, words);
        assert_eq!(said.lines().count(), words.len(), "{said}");
    }
    let said = warnings(json!({"vars": ip, "files": merged("MergeToml", "a = \"$(IP)")}));
    assert_has(&said, &["MergeToml needs TOML: line 1"]);
}

#[test]
fn check_has_systemd_read_each_definition_where_it_is_installed() {
    let unit =
        |name, text| json!({"path": format!("/etc/systemd/system/{name}"), "definition": text});
    let sound =
        "[Unit]\nRequires=only-on-nodes.service\n[Service]\nExecStart=/only/on/nodes\nUser=them\n";
    assert_eq!(warnings(json!({"unit": unit("a.service", sound)})), "");
    let spec = json!({
        "unit": unit("a@.service", "[Service]\nExecStart=/bin/true\nRestrat=always\n"),
        "files": [file("/etc/systemd/system/b.timer.d/c.conf", "[Timers]\nOnBootSec=1\n")],
    });
    let said = warnings(spec.clone());
    assert_has(
        &said,
        &["a@.service: line 3", "Restrat", "c.conf: line 1", "Timers"],
    );

    let mut check = Root::new().command(&["check", "--strict", "-"]);
    let unit = manifest("a", spec).to_string();
    check.env("PATH", "/nowhere").run_with(unit.as_bytes()).ok();
}

#[test]
fn an_owner_is_found_in_the_images_own_tables_and_in_the_line_that_the_unit_adds() {
    let owned = json!({"path": "/srv/a", "content": "", "owner": "core", "group": "core"});
    let lines = [
        ("passwd", "core:x:500:500::/:/bin/sh\n"),
        ("group", "core:x:501:\n"),
    ];
    for dir in ["/usr/lib", "/usr/share/baselayout", ""] {
        let root = Root::new();
        let mut files = vec![owned.clone()];
        for (table, line) in lines {
            root.write(&format!("/etc/{table}"), "root:x:0:\n");
            match dir {
                "" => files.push(append(&format!("/etc/{table}"), line)),
                _ => root.write(&format!("{dir}/{table}"), line),
            }
        }
        let before = root.listing();
        root.files("a", &files);
        root.apply();
        let meta = root.path("/srv/a").metadata().unwrap();
        let ids = (meta.uid(), meta.gid());
        // Without privilege, an owner is checked and not set.
        assert_eq!(ids == (500, 501), nix::unistd::geteuid().is_root());
        root.assert_settled();
        root.delete("a");
        root.apply();
        assert_eq!(root.listing(), before);
    }
}

#[test]
fn check_names_what_systemd_would_refuse_to_run() {
    let unit = |name: &str, text| file(&format!("/etc/systemd/system/{name}"), text);
    let service = unit("a.service", "[Service]\nExecStart=-/opt/a /opt/b\n");
    let runnable = json!({"path": "/opt/a", "content": "", "mode": "0755"});
    for (files, cause) in [
        (
            json!([service, file("/opt/a", "")]),
            "/opt/a, which needs `mode",
        ),
        (json!([service, runnable, file("/opt/b", "")]), ""),
        (
            json!([unit("a.mount", "[Mount]\nWhere=/mnt/a\n")]),
            "Where=/mnt/a",
        ),
        (json!([unit("mnt-a.mount", "[Mount]\nWhere=/mnt/a/\n")]), ""),
        (
            json!([unit("a.timer", "[Timer]\nOnCalendar=nightly\n")]),
            "nightly",
        ),
        (json!([unit("a.timer", "[Timer]\nOnCalendar=daily\n")]), ""),
    ] {
        let said = warnings(json!({"files": files}));
        assert!(
            said.contains(cause) && said.is_empty() == cause.is_empty(),
            "{files}: {said}"
        );
    }
}

#[test]
fn check_names_each_line_that_systemd_objects_to_unless_the_node_completes_it() {
    for (lines, is_wrong) in [
        ("[Service] # main", true),
        ("[Service", true),
        ("Restart=always # keep up", true),
        ("Type=one-shot", true),
        ("InstallDir=x", true),
        ("ExecStartPre=./run.sh", true),
        ("WorkingDirectory=relative", true),
        ("Restrt=$(W)", true),
        ("Restart=$(W)", false),
        ("WorkingDirectory=%I", false),
        ("ExecStartPre=%I \\\n  a", false),
        ("ExecStartPre=only-on-the-node", false),
        ("User=nobody", false),
        ("[Install]\nWantedBy=multi-user.target", false),
    ] {
        let text = format!("[Service]\nExecStart=/bin/echo $(W)\n{lines}\n");
        let said = warnings(json!({
            "files": [file("/etc/systemd/system/a@.service", &text)],
            "vars": {"W": {"label": "w", "default": "always"}},
        }));
        assert_eq!(said.contains(": line "), is_wrong, "{lines}: {said}");
    }
}

#[test]
fn each_unit_file_that_has_a_mistake_is_named_with_its_line() {
    let unit = |name: &str, lines: &str| {
        let content =
            format!("[Service]\nExecStart=/bin/echo {name} \\\n  a=b\nDynamicUser=yes\n{lines}\n");
        json!({"path": format!("/etc/systemd/system/{name}.service"), "content": content})
    };
    let files = [("a", "Usre=a"), ("b", "User=b"), ("c", "Usre=c")];
    let said = warnings(json!({"files": files.map(|(name, lines)| unit(name, lines))}));
    let named =
        ["a", "b", "c"].map(|name| said.contains(&format!("/{name}.service: line 5: Unknown")));
    assert_eq!(named, [true, false, true], "{said}");
    assert_eq!(said.matches("Usre").count(), 2, "{said}");
}
