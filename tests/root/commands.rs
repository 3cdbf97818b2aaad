//! `apply` and its flags, `status`, `check`, `disable`, `enable` and `reset`.

use crate::root::*;
use lab::Run;
use serde_json::json;

fn with_one_unit() -> Root {
    let root = Root::new();
    root.write("/etc/x", "same\ntheirs\n");
    root.files("a", &[file("/etc/x", "same\nours\n")]);
    root
}

#[test]
fn apply_and_status_print_the_same_json() {
    let root = with_one_unit();
    root.unit("b", json!({}));
    let apply = root.try_apply();
    let status = root.run(&["status", "-o", "json"]);
    assert_eq!((apply.status, status.status), (1, 1));
    let report = apply.json();
    assert_eq!(report, status.json());
    assert_eq!(
        (&report["node"], &report["source"]),
        (&json!("node-1"), &json!("local"))
    );
    assert!(report.get("sourceError").is_none() && report.get("syncedAt").is_none());
    let units = report["units"].as_array().unwrap().iter();
    let units = units.map(|unit| json!([unit["name"], unit["phase"], unit["message"] == ""]));
    assert_eq!(
        json!(Vec::from_iter(units)),
        json!([["a", "Applied", true], ["b", "Failed", false]])
    );
    assert_has(
        &root.run(&["status"]).stdout,
        &["PHASE", "Applied", "at least one of"],
    );
}

#[test]
fn a_dry_run_shows_the_diffs_and_writes_nothing() {
    let root = with_one_unit();
    let dry_run = |parts: &[&str]| {
        let before = root.stamps();
        assert_has(&root.run(&["apply", "--dry-run"]).ok(), parts);
        root.run(&["status"]).ok();
        assert_eq!(root.stamps(), before);
    };
    dry_run(&[
        "change /etc/x",
        " same\n-theirs\n+ours\n",
        "would be applied",
    ]);
    root.apply();
    dry_run(&["nothing to change"]);
    root.files(
        "a",
        &[json!({"path": "/opt/blob", "contentBase64": "AAE="})],
    );
    dry_run(&[
        "restore /etc/x",
        "-ours\n+theirs\n",
        "create /opt/blob",
        "no text",
    ]);
    root.unit("a", json!({"typo": 1}));
    assert_eq!(root.run(&["apply", "--dry-run"]).status, 1);
}

#[test]
fn given_units_last_until_the_next_boot() {
    let root = Root::new();
    root.write("/etc/x", "theirs");
    let unit = manifest("a", json!({"files": [file("/etc/x", "ours")]})).to_string();
    let give = |args: &[&str], text: &str| {
        root.command(args)
            .arg("--deadline=2m")
            .run_with(text.as_bytes())
    };
    assert_has(
        &give(&["apply", "--dry-run", "-f", "-"], &unit).ok(),
        &["+ours"],
    );
    assert!(!root.exists("/run"));
    give(&["apply", "-f", "-"], &unit).ok();
    root.apply();
    assert_eq!(
        give(&["apply", "-f", "-"], &unit.replace("content", "typo")).status,
        1
    );
    root.apply();
    assert_eq!(root.read("/etc/x"), "ours");
    root.reboot();
    root.apply();
    assert_eq!(root.read("/etc/x"), "theirs");
}

#[test]
fn check_needs_no_node() {
    let mut check = std::process::Command::new(lab::binary());
    let output = check.arg("check").arg(fixtures().join("units")).run();
    assert_has(
        &output.ok(),
        &["clean: ok", "motd.service: ok", "warm-cache: ok"],
    );
    let missing = check.arg("/no/such.yaml").run();
    assert_eq!(missing.status, 1);
    assert_has(&missing.stderr, &["/no/such.yaml"]);
}

#[test]
fn a_unit_stays_disabled_across_reboots_until_enabled() {
    let root = with_one_unit();
    root.apply();
    root.run(&["disable", "a"]).ok();
    assert_eq!(root.read("/etc/x"), "same\ntheirs\n");
    root.reboot();
    let output = root.try_apply();
    assert!(output.success(), "{output}");
    assert_eq!(unit_in(&output, "a")["phase"], "Disabled");
    root.assert_settled();
    root.run(&["enable", "a"]).ok();
    assert_eq!(root.read("/etc/x"), "same\nours\n");
}

#[test]
fn the_kernel_command_line_disables_a_unit_or_everything() {
    let root = with_one_unit();
    root.apply();
    root.write(
        "/proc/cmdline",
        "quiet bootunit.disable=b,a bootunit.disable=c\n",
    );
    assert_eq!(unit_in(&root.try_apply(), "a")["phase"], "Disabled");
    assert_eq!(root.read("/etc/x"), "same\ntheirs\n");
    assert_has(&root.run(&["enable", "a"]).stderr, &["kernel command line"]);

    root.write("/proc/cmdline", "bootunit.off\n");
    let before = root.stamps();
    assert_has(&root.apply().stderr, &["bootunit.off"]);
    root.run(&["watch"]).ok();
    assert_eq!(root.stamps(), before);
}

#[test]
fn reset_takes_everything_back_even_of_broken_units() {
    let root = with_one_unit();
    let before = root.listing();
    root.files(
        "b",
        &[
            file("/opt/b/c", "b"),
            append("/etc/hostname", "b\n"),
            file("/run/b", ""),
        ],
    );
    root.apply();
    root.run(&["disable", "c"]).ok();
    root.write(&format!("{UNITS}/b.json"), "{");
    root.run(&["reset"]).ok();
    assert_eq!(root.listing(), before);
    assert_eq!(root.walk(STATE), [format!("{STATE}/originals")]);
    root.run(&["reset"]).ok();
}

#[test]
fn the_state_is_private_whatever_the_umask() {
    let root = with_one_unit();
    root.files("b", &[file("/opt/b", "")]);
    let mut shell = std::process::Command::new("sh");
    shell
        .args(["-c", "umask 0; exec \"$@\"", "sh"])
        .arg(lab::binary());
    shell
        .args(["apply", "--deadline=2m", "--root"])
        .arg(root.dir())
        .run()
        .ok();
    assert_eq!(root.item("/opt"), Some(Item::Directory(0o755)));
    for path in root.walk("/var/lib") {
        let private = matches!(
            root.item(&path),
            Some(Item::Directory(0o700) | Item::File(_, 0o600))
        );
        assert!(private, "{path}");
    }
}

#[test]
fn node_env_follows_the_node() {
    let root = Root::new();
    root.write("/etc/resolv.conf", "nameserver 192.0.2.1\n");
    root.apply();
    let env = || root.read("/run/bootunit/node.env");
    assert_eq!(
        env(),
        "BOOTUNIT_NODE_NAME=node-1\nBOOTUNIT_CGROUP_VERSION=1\nBOOTUNIT_CGROUP_DRIVER=cgroupfs\n\
         BOOTUNIT_RESOLV_CONF=/etc/resolv.conf\nBOOTUNIT_IPTABLES_MODE=nft\n"
    );
    root.write("/sys/fs/cgroup/cgroup.controllers", "cpu\n");
    root.write("/etc/resolv.conf", "nameserver 127.0.0.53\n");
    root.write("/run/systemd/resolve/resolv.conf", "");
    root.write("/proc/net/ip_tables_names", "nat\n");
    root.apply();
    assert_has(
        &env(),
        &[
            "VERSION=2",
            "DRIVER=systemd",
            "=/run/systemd/resolve/resolv.conf",
            "MODE=legacy",
        ],
    );
    let options = json!({"exec-opts": ["native.cgroupdriver=cgroupfs"]});
    root.files("a", &[merge("/etc/docker/daemon.json", options)]);
    root.apply();
    assert_has(&env(), &["DRIVER=cgroupfs"]);
}

#[test]
fn status_does_not_call_a_unit_applied_whose_file_is_not_as_laid() {
    let changes: [fn(&Root); 3] = [
        |root| root.write("/etc/daemon.json", "{}"),
        |root| root.remove("/etc/daemon.json"),
        |root| root.chmod("/etc/daemon.json", 0o666),
    ];
    for change in changes {
        let root = Root::new();
        root.unit(
            "mirror",
            json!({"files": [merge("/etc/daemon.json", json!({"a": 1}))]}),
        );
        root.unit("other", json!({"files": [file("/etc/other", "")]}));
        root.apply();
        change(&root);
        let units = || root.run(&["status", "-o", "json"]).json()["units"].clone();
        let [mirror, other] = [0, 1].map(|index| units()[index].clone());
        assert_eq!(
            (&mirror["phase"], &mirror["good"]),
            (&json!("Pending"), &json!(false))
        );
        assert!(
            mirror["message"]
                .to_string()
                .contains("/etc/daemon.json has changed")
        );
        assert_eq!(other["phase"], "Applied");
        root.apply();
        assert_eq!(units()[0]["phase"], "Applied");
    }
}

#[test]
fn check_warns_of_an_install_section_that_a_start_does_not_replace() {
    const UNIT: &str = "/etc/systemd/system/a.service";
    let warnings = |spec: serde_json::Value| {
        let unit = manifest("a", spec).to_string();
        let output = std::process::Command::new(lab::binary())
            .args(["check", "-"])
            .run_with(unit.as_bytes());
        assert!(output.success(), "{output}");
        output.stderr
    };
    let defined = |text: &str| json!({"unit": {"path": UNIT, "definition": text}});
    for (lines, link) in [
        ("RequiredBy=kubelet.service", "kubelet.service.requires"),
        ("WantedBy = kubelet.service\r\n", "kubelet.service.wants"),
        ("WantedBy=multi-user.target \\\n b.socket", "b.socket.wants"),
        ("WantedBy=shutdown.target", "shutdown.target.wants"),
        ("UpheldBy=b.service", "b.service.upholds"),
    ] {
        let text = format!("[Install]\n{lines}");
        let link = format!("/etc/systemd/system/{link}/a.service");
        let drop_in = file(&format!("{UNIT}.d/x.conf"), &text);
        for mut spec in [defined(&text), json!({"files": [drop_in]})] {
            let said = warnings(spec.clone());
            assert_has(&said, &[UNIT, &link, "Before=", "`required: true`"]);
            assert_eq!(said.lines().count(), 1, "{said}");

            let mut files = spec["files"].as_array().cloned().unwrap_or_default();
            files.push(json!({"path": link, "symlink": UNIT}));
            spec["files"] = files.into();
            assert_eq!(warnings(spec), "");
        }
    }
    let said = warnings(defined("[Install]\nAlias=b.service\nAlso=a.socket"));
    assert_has(&said, &["/etc/systemd/system/b.service", "a.socket a Unit"]);

    let for_kubelet = "[Install]\nRequiredBy=kubelet.service";
    for spec in [
        defined("[Install]\nWantedBy=multi-user.target timers.target default.target"),
        defined("[Install]\n#WantedBy=b.service\n[X-Notes]\nWantedBy=b.service"),
        json!({"files": [file("/opt/a.service", for_kubelet)]}),
        json!({"files": [file(UNIT, for_kubelet)], "required": true}),
    ] {
        assert_eq!(warnings(spec), "");
    }
}

/// Clears the screen, goes back to the start of the line, and turns the text around.
const NOISE: &str = "\u{1b}[2J\u{9b}2J\u{7f}\r\u{202e}";
const NOISE_AS_TEXT: &str = r"\u{1b}[2J\u{9b}2J\u{7f}\r\u{202e}";

#[track_caller]
fn assert_is_text(output: &lab::Output) {
    let raw = |c: char| c == '\u{202e}' || (c.is_control() && !"\n\t".contains(c));
    let all = [&*output.stdout, &output.stderr].concat();
    assert!(!all.contains(raw), "{all:?}");
}

#[test]
fn control_characters_stay_text() {
    let root = Root::new();
    root.write("/etc/x", format!("\ttheirs{NOISE}.\n"));
    root.files("a", &[file("/etc/x", "ours\n")]);
    root.unit("b", json!({format!("{NOISE}\nerror: forged"): 1}));
    root.write(&format!("{UNITS}/{NOISE}.yaml"), "{");
    let units = root.path(UNITS);

    let plan = root.run(&["apply", "--dry-run"]);
    assert_has(&plan.stdout, &["\n-\ttheirs\\u{1b}[2J", "\\u{202e}.\n"]);
    for output in [
        plan,
        root.run(&["check", units.to_str().unwrap()]),
        root.run(&["apply"]),
        root.run(&["status"]),
        root.run(&[NOISE]),
    ] {
        assert_is_text(&output);
        assert_has(&output.stderr, &[NOISE_AS_TEXT]);
        let mut lines = output.stdout.lines().chain(output.stderr.lines());
        assert!(
            !lines.any(|line| line.starts_with("error: forged")),
            "{output}"
        );
    }
    // A line on the node, the heading, and a row for each Unit.
    assert_eq!(root.run(&["status"]).stdout.lines().count(), 4);

    let json = root.try_apply();
    assert_is_text(&json);
    let message = unit_in(&json, "b")["message"].clone();
    assert_has(message.as_str().unwrap(), &[&format!("{NOISE}\nerror")]);
}

/// With this variable every error walks the stack, of which the release build keeps few tables.
#[test]
fn asking_for_backtraces_changes_no_result() {
    let root = with_one_unit();
    root.unit("b", json!({}));
    let mut apply = root.command(&["apply", "--deadline=2m"]);
    let output = apply.env("RUST_BACKTRACE", "1").run();
    assert_eq!(output.status, 1, "{output}");
    assert_has(&output.stdout, &["Applied", "at least one of"]);
}
