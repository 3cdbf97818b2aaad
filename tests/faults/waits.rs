//! Nothing in bootunit's own directories or its config can block a pass, or stop a replay.

use crate::{root::*, scene};
use lab::Run;
use nix::{sys::stat::Mode, unistd::mkfifo};
use serde_json::json;

const CONFIG: &str = "/etc/bootunit/config.yaml";

#[test]
fn a_fifo_in_the_place_of_any_file_of_ours_blocks_nothing() {
    let start = scene::applied();
    let original = scene::host().listing();
    let lasting = ["ledger", "cache", "disabled"].map(|name| format!("{STATE}/{name}"));
    let volatile = [
        "boot",
        "boot-id",
        "lock",
        "lock-disabled",
        "node.env",
        "required",
    ];
    let volatile = volatile.map(|name| format!("/run/bootunit/{name}"));
    for name in lasting.iter().chain(&volatile) {
        for suffix in ["", ".new", ".prev", ".prev.new"] {
            let root = start.copy();
            let path = format!("{name}{suffix}");
            root.remove(&path);
            mkfifo(&root.path(&path), Mode::S_IRWXU).unwrap();
            root.run(&["status"]).ok();
            scene::edit(&root, 2);
            root.apply();
            assert_eq!(root.read("/etc/file"), "edit 2\n", "{path}");
            root.run(&["disable", "whole"]).ok();
            assert_eq!(root.read("/etc/file"), "their file\n", "{path}");
            root.run(&["enable", "whole"]).ok();
            scene::assert_restores(&root, &original, &path);
        }
    }
}

#[test]
fn a_pass_that_hangs_ends_at_its_deadline() {
    let root = scene::applied();
    scene::edit(&root, 2);
    lab::host::need(&[("strace", "strace")]);
    let mut command = std::process::Command::new("strace");
    command.args([
        "-o",
        "/dev/null",
        "-e",
        "inject=fsync:delay_enter=5s:when=1",
    ]);
    command.arg(lab::binary()).arg("--root").arg(root.dir());
    let output = command.args(["apply", "--deadline=1s"]).run();
    assert_eq!(output.status, 1, "{output}");
    assert_has(&output.stderr, &["the deadline of 1s has come"]);
    root.apply();
}

#[test]
fn a_mistake_in_the_config_stops_no_replay_and_removes_nothing() {
    let start = Root::new();
    let sound = "stateDir: /data/state\nnodeLabels: {disk: ssd}\n";
    start.write(CONFIG, sound);
    let selector = json!({"matchLabels": {"disk": "ssd"}});
    let files = [file("/run/volatile", "ours"), file("/etc/lasting", "ours")];
    start.unit("a", json!({"files": files, "nodeLabelSelector": selector}));
    start.apply();
    for (config, cause) in [
        (sound.replace("nodeLabels", "nodeLables"), "`nodeLables`"),
        (sound.replace("ssd}", "ssd"), "config.yaml: line"),
        (format!("{sound}confirmTimeout: soon\n"), "confirmTimeout"),
        (format!("{sound}server: 127.0.0.1:1\n"), "caFile"),
    ] {
        let root = start.copy();
        root.write(CONFIG, &config);
        root.reboot();
        for args in [
            &["apply", "--gate", "--offline"][..],
            &["apply", "--gate"],
            &["status"],
        ] {
            let output = root.run(args);
            assert_eq!(output.status, 1, "{output}");
            assert_has(&output.stderr, &[cause]);
            assert_eq!(root.read("/run/volatile"), "ours", "{config}");
            assert_eq!(root.read("/etc/lasting"), "ours", "{config}");
        }
        root.run(&["disable", "a"]);
        assert!(!root.exists("/etc/lasting"), "{config}");
    }
}
