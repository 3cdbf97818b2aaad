//! `validate`, the startup probe, `minReadySeconds`, and what a failed revision leaves to read.

use crate::node::{DAEMON, Image, Node, defines, reader};
use lab::{Shell, Systemd, wait_for};
use serde_json::{Value, json};
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

on_each_systemd![
    #[everywhere]
    a_first_revision_that_brings_a_service_down_is_taken_off_and_its_complaint_kept,
    files_that_fail_validation_go_back_and_no_service_is_touched,
];

fn edit(content: &str) -> Value {
    json!({
        "files": [{"path": "/etc/app.conf", "content": content}],
        "restart": ["app.service"],
        "minReadySeconds": 0,
    })
}

fn with(mut spec: Value, key: &str, value: Value) -> Value {
    spec[key] = value;
    spec
}

fn validated(content: &str) -> Value {
    let script = "! grep bad /etc/app.conf";
    with(edit(content), "validate", json!(["sh", "-c", script]))
}

fn app(image: Image) -> Image {
    let image = image.file("/etc/app.conf", "theirs");
    image.enabled("app.service", &reader("/etc/app.conf"))
}

fn a_first_revision_that_brings_a_service_down_is_taken_off_and_its_complaint_kept(
    systemd: Systemd,
) {
    let picky = "[Service]\nRestart=always\nRestartSec=50ms\nExecStart=/bin/sh -c \
                 'if grep bad /etc/app.conf; then sleep 0.1; exit 1; fi; exec sleep infinity'\n";
    let image = Image::watched(systemd).file("/etc/app.conf", "theirs");
    let node = image.enabled("app.service", picky).boot();
    node.put(
        "app",
        &with(edit("a bad word"), "minReadySeconds", json!(60)),
    );
    let status = node.wait_for_phase("app", "RolledBack");
    status.expect("app", "RolledBack", "the Unit is off this node");
    wait_for("the service", || {
        node.property("app.service", "SubState") == "running"
    });
    assert_eq!(node.read("/etc/app.conf"), "theirs");
    let text = node.run("bootunit status").stdout;
    assert!(text.contains("app said:\n  a bad word\n"), "{text}");

    // Its own new service does no harm by failing, and its complaint isn't lost among the restarts.
    node.put(
        "own",
        &defines(
            "own.service",
            &picky.replace("grep bad /etc/app.conf", "echo mine"),
        ),
    );
    node.wait_for_phase("own", "Failed");
    wait_for("the complaint", || {
        node.run("bootunit status")
            .stdout
            .contains("own.service:\nmine\n")
    });
    assert!(node.exists("/etc/systemd/system/own.service"));
}

fn files_that_fail_validation_go_back_and_no_service_is_touched(systemd: Systemd) {
    let node = app(Image::new(systemd)).boot();
    for (content, phase, left) in [
        ("bad", "RolledBack", "theirs"),
        ("good", "Applied", "good"),
        ("bad again", "RolledBack", "good"),
    ] {
        node.put("app", &validated(content));
        let report = node.try_apply();
        report.expect("app", phase, "");
        assert_eq!(node.read("/etc/app.conf"), left);
        if phase == "RolledBack" {
            report.expect("app", phase, "validate failed: sh exited with status 1");
            assert_eq!(report.unit("app")["logs"], format!("{content}\n"));
        }
    }
    // A good revision is not validated again.
    node.sh("echo bad >/etc/app.conf; systemctl stop app.service");
    node.put("app", &validated("good"));
    node.apply();
    assert_eq!(node.log(), ["theirs", "good"]);
}

#[test]
fn a_validation_that_is_cut_short_is_made_again_and_can_be_deleted_meanwhile() {
    let node = app(Image::watched(Systemd::V257)).boot();
    let script = "echo >>/run/tries; until [ -e /run/go ]; do sleep 0.05; done";
    let slow = |content| with(edit(content), "validate", json!(["sh", "-c", script]));
    let tries = |count| wait_for("a try", || node.run("cat /run/tries").stdout.len() == count);
    node.put("app", &slow("one"));
    tries(1);
    node.delete("app");
    wait_for("the original", || node.read("/etc/app.conf") == "theirs");

    node.put("app", &slow("two"));
    tries(2);
    node.sh("systemctl kill -s KILL bootunit-watch; systemctl daemon-reexec");
    node.sh("bootunit apply --gate");
    tries(3);
    node.status().expect("app", "Pending", "being validated");
    assert_eq!(node.log(), ["theirs"]);
    node.sh("touch /run/go");
    node.wait_until_good("app");
    assert_eq!(node.log(), ["theirs", "two"]);
}

#[test]
fn the_boot_waits_for_no_check_and_the_watcher_makes_them() {
    let waits = json!([
        "sh",
        "-c",
        "until [ -e /run/go ]; do sleep 0.05; done; false"
    ]);
    let spec = with(
        with(edit("new"), "validate", waits),
        "required",
        json!(true),
    );
    let node = app(Image::watched(Systemd::V257))
        .kubelet()
        .unit("app", &spec)
        .boot();
    assert_eq!(node.state("kubelet.service"), "active");
    node.status().expect("app", "Pending", "being validated");
    node.sh("touch /run/go");
    node.wait_for_phase("app", "RolledBack");
    wait_for("the service to have its old file", || {
        node.log().last().is_some_and(|last| last == "theirs")
    });
}

#[test]
fn a_check_that_hangs_floods_or_is_missing_fails_its_own_unit_and_delays_no_other() {
    let node = Image::watched(Systemd::V257).config("deadline: 8s").boot();
    let file = |name: &str| json!({"files": [{"path": format!("/etc/{name}"), "content": ""}]});
    let cases = [
        (
            "hangs",
            json!(["sh", "-c", "exec >&- 2>&-; sleep 7777 & wait"]),
            "sh did not end within",
        ),
        ("floods", json!(["yes"]), "yes printed more than 1 MiB"),
        (
            "missing",
            json!(["no-such-program"]),
            "cannot run no-such-program",
        ),
        ("shell", json!(["true; true"]), "cannot run true; true"),
    ];
    for (name, command, _) in &cases {
        let probe =
            json!({"exec": {"command": command}, "failureThreshold": 1, "timeoutSeconds": 5});
        let probed = format!("{name}-probe");
        node.put(name, &with(file(name), "validate", command.clone()));
        node.put(&probed, &with(file(&probed), "startupProbe", probe));
    }
    let patient = json!({"exec": {"command": ["sleep", "8888"]}, "timeoutSeconds": 9999});
    node.put("patient", &with(file("patient"), "startupProbe", patient));
    node.put("other", &with(file("other"), "validate", json!(["true"])));
    node.wait_until_good("other");
    for (name, _, cause) in cases {
        for (name, what) in [
            (name.to_owned(), "validate"),
            (format!("{name}-probe"), "the startup probe"),
        ] {
            let status = node.wait_for_phase(&name, "RolledBack");
            status.expect(&name, "RolledBack", &format!("{what} failed: {cause}"));
            assert!(!node.exists(&format!("/etc/{name}")));
        }
    }
    node.status().expect("patient", "Pending", "startup probe");
    node.delete("patient");
    wait_for("their programs to end", || {
        !node.succeeds("grep -qsx sleep /proc/[0-9]*/comm")
    });
}

/// Answers `/ok` with 200 if the request has the header, and all else with 503.
fn serve(node: &Node) -> u16 {
    let listener = node
        .sandbox()
        .enter(|| TcpListener::bind("127.0.0.1:0"))
        .unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let head = Vec::from_iter(lines.take_while(|line| !line.is_empty())).join("\n");
            let is_right = head.starts_with("GET /ok ") && head.contains("x-probe: yes");
            let status = if is_right { 200 } else { 503 };
            let _ = write!(stream, "HTTP/1.1 {status} X\r\ncontent-length: 0\r\n\r\n");
        }
    });
    port
}

#[test]
fn a_probe_has_to_pass_once_after_the_restart() {
    let node = app(Image::new(Systemd::V257)).boot();
    let port = serve(&node);
    let get = |path| json!({"port": port, "path": path, "httpHeaders": [{"name": "X-Probe", "value": "yes"}]});
    let second_try = "grep -qx 0 /run/noted && [ -e /run/tried ] || ! touch /run/tried";
    let cases = [
        ("exec", json!({"command": ["sh", "-c", second_try]}), ""),
        ("httpGet", get("/ok"), ""),
        ("tcpSocket", json!({"port": port}), ""),
        ("httpGet", get("/sick"), "/sick answered with status 503"),
        (
            "tcpSocket",
            json!({"port": 9}),
            "cannot connect to 127.0.0.1:9",
        ),
    ];
    for (index, (kind, handler, cause)) in cases.into_iter().enumerate() {
        let probe =
            json!({kind: handler, "periodSeconds": 1, "failureThreshold": 2, "timeoutSeconds": 30});
        node.put(
            "app",
            &with(edit(&index.to_string()), "startupProbe", probe),
        );
        let report = node.try_apply();
        report.expect(
            "app",
            if cause.is_empty() {
                "Applied"
            } else {
                "RolledBack"
            },
            cause,
        );
        assert_eq!(report.unit("app")["good"], cause.is_empty());
    }
    assert_eq!(node.log(), ["theirs", "0", "1", "2", "3", "2", "4", "2"]);
}

#[test]
fn a_service_has_to_stay_up_for_its_min_ready_seconds() {
    let node = Image::watched(Systemd::V257).boot();
    let lasting = |seconds, text: &str| {
        with(
            defines("app.service", text),
            "minReadySeconds",
            json!(seconds),
        )
    };
    node.put("app", &lasting(0, DAEMON));
    assert_eq!(node.apply().unit("app")["good"], true);
    node.put(
        "app",
        &lasting(600, "[Service]\nExecStart=/bin/sh -c 'sleep 12; false'\n"),
    );
    node.wait_for_phase("app", "RolledBack");
}
