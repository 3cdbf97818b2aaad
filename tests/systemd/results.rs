//! A phase is what systemd really did.

use crate::node::{DAEMON, Image, configures, defines, oneshot};
use lab::{Shell, Systemd, wait_for};
use serde_json::json;

on_each_systemd![
    #[everywhere]
    each_result_has_its_phase_and_no_failure_stops_another_unit,
    #[everywhere]
    units_that_systemd_refuses_fail_by_name,
    starts_keep_their_order_whatever_their_names,
    #[everywhere]
    restarts_and_starts_keep_their_order_too,
    many_units_take_few_round_trips,
    a_status_that_a_pass_overtakes_blames_no_dependency,
    a_service_that_dies_later_is_failed_at_the_next_look,
    a_definition_that_another_file_overrides_is_no_success,
];

const FAILS: &str = "[Service]\nType=oneshot\nExecStart=/bin/sh -c 'echo the cause; exit 3'\n";

fn each_result_has_its_phase_and_no_failure_stops_another_unit(systemd: Systemd) {
    let node = Image::new(systemd)
        .file("/usr/lib/systemd/system/base.service", FAILS)
        .boot();
    node.put("fails", &defines("fails.service", FAILS));
    node.put(
        "needy",
        &defines(
            "needy.service",
            &oneshot("needy", "[Unit]\nRequires=base.service\nAfter=base.service"),
        ),
    );
    node.put(
        "skipped",
        &defines(
            "skipped.service",
            &oneshot("skipped", "[Unit]\nConditionPathExists=/nowhere"),
        ),
    );
    node.put(
        "asserts",
        &defines(
            "asserts.service",
            &oneshot("asserts", "[Unit]\nAssertPathExists=/nowhere"),
        ),
    );
    node.put("runs", &defines("runs.service", DAEMON));
    node.put("works", &defines("works.service", &oneshot("works", "")));

    for report in [node.try_apply(), node.try_apply(), node.status()] {
        report
            .expect("fails", "Failed", "fails.service failed (exit-code 3)")
            .expect("needy", "Failed", "a dependency failed (base.service)")
            .expect("skipped", "Applied", "a condition is not met")
            .expect("asserts", "Failed", "an assertion failed")
            .expect("runs", "Applied", "")
            .expect("works", "Applied", "");
        assert_eq!(report.output.status, 1);
    }
    assert_eq!(node.log(), ["works"]);
    wait_for("the journal in `status`", || {
        node.run("bootunit status").stdout.contains("the cause")
    });
    assert_eq!(
        node.journal("fails.service").matches("the cause").count(),
        1,
        "apply retries nothing"
    );
}

fn units_that_systemd_refuses_fail_by_name(systemd: Systemd) {
    let node = Image::new(systemd).boot();
    node.put(
        "absent",
        &configures("absent.service", "/etc/absent.conf", "x"),
    );
    node.put(
        "bad",
        &defines("bad.service", "[Service]\nExecStrat=/bin/true\n"),
    );
    node.put(
        "orphan",
        &defines(
            "orphan.service",
            &oneshot("orphan", "[Unit]\nRequires=absent.service"),
        ),
    );
    node.put(
        "hen",
        &defines(
            "hen.service",
            &oneshot("hen", "[Unit]\nRequires=egg.service\nAfter=egg.service"),
        ),
    );
    node.put(
        "egg",
        &defines(
            "egg.service",
            &oneshot("egg", "[Unit]\nRequires=hen.service\nAfter=hen.service"),
        ),
    );
    node.put("works", &defines("works.service", &oneshot("works", "")));

    node.try_apply()
        .expect("absent", "Failed", "absent.service does not exist")
        .expect("bad", "Failed", "bad unit file setting")
        .expect("orphan", "Failed", "absent.service not found")
        .expect("hen", "Failed", "cyclic")
        .expect("egg", "Failed", "cyclic")
        .expect("works", "Applied", "");
    assert_eq!(node.log(), ["works"]);
}

fn starts_keep_their_order_whatever_their_names(systemd: Systemd) {
    let between = oneshot("host", "[Unit]\nAfter=z.service");
    let node = Image::new(systemd)
        .file("/usr/lib/systemd/system/host.service", &between)
        .boot();
    for round in 0..4 {
        let rest = |order: &str| format!("# {round}\n[Unit]\n{order}");
        node.put(
            "a",
            &defines(
                "a.service",
                &oneshot("a", &rest("Wants=host.service\nAfter=host.service")),
            ),
        );
        node.put(
            "y",
            &defines("y.service", &oneshot("y", &rest("Before=z.service"))),
        );
        node.put(
            "z",
            &defines(
                "z.service",
                &oneshot("z", &rest("[Service]\nExecStartPre=/bin/sleep 0.1")),
            ),
        );
        node.apply();
        assert_eq!(node.log(), ["y", "z", "host", "a"]);
        node.sh("rm /run/noted");
    }
}

fn restarts_and_starts_keep_their_order_too(systemd: Systemd) {
    let node = Image::new(systemd).boot();
    for round in 0..4 {
        // a and c stay active, so they are restarted; b ends, so it is started.
        for (name, after, stays) in [("a", "b", "yes"), ("b", "c", "no"), ("c", "basic", "yes")] {
            let rest = format!(
                "# {round}\n[Unit]\nAfter={after}.service\n[Service]\nRemainAfterExit={stays}"
            );
            node.put(
                name,
                &defines(&format!("{name}.service"), &oneshot(name, &rest)),
            );
        }
        node.apply();
        assert_eq!(node.log(), ["c", "b", "a"]);
        node.sh("rm /run/noted");
    }
    assert_eq!(
        node.sh("ls /run/systemd/system | grep -c bootunit || true"),
        "0"
    );
}

fn many_units_take_few_round_trips(systemd: Systemd) {
    let node = Image::new(systemd).boot();
    for n in 0..30 {
        let definition = if n % 2 == 0 {
            oneshot("ran", "")
        } else {
            DAEMON.to_owned()
        };
        node.put(
            &format!("u{n}"),
            &defines(&format!("u{n}.service"), &definition),
        );
    }
    let first = node.apply();
    assert_eq!(node.log().len(), 15);
    assert!(
        first.calls("") - first.calls("ListJobs") <= 8,
        "{}",
        first.output
    );

    let stamp = "find /etc -newer /run/stamp";
    node.sh("touch /run/stamp");
    assert_eq!(node.apply().calls(""), 0, "no change, no action");
    assert_eq!((node.log().len(), node.sh(stamp)), (15, String::new()));

    node.put(
        "plain",
        &json!({"files": [{"path": "/etc/plain", "content": "x"}]}),
    );
    assert_eq!(node.apply().calls(""), 0, "no unit file changed");
}

fn a_service_that_dies_later_is_failed_at_the_next_look(systemd: Systemd) {
    let node = Image::new(systemd).boot();
    let waits = "[Service]\nExecStart=/bin/sh -c 'until [ -e /run/die ]; do sleep 0.05; done; sleep 0.2; exit 1'\n";
    node.put("dies", &defines("dies.service", waits));
    node.put(
        "loops",
        &defines(
            "loops.service",
            &format!("[Unit]\nStartLimitIntervalSec=0\n{waits}Restart=always\nRestartSec=10ms\n"),
        ),
    );
    node.apply();
    node.sh("touch /run/die");
    node.wait_for_phase("dies", "Failed");
    node.wait_for_phase("loops", "Failed");
    node.try_apply()
        .expect("dies", "Failed", "exit-code 1")
        .expect("loops", "Failed", "keeps restarting");
}

fn a_definition_that_another_file_overrides_is_no_success(systemd: Systemd) {
    let node = Image::new(systemd)
        .file("/etc/systemd/system/hidden.service", DAEMON)
        .file("/usr/lib/systemd/system/local.service", DAEMON)
        .boot();
    for (name, prefix) in [
        ("hidden", "/lib"),
        ("seen", "/lib"),
        ("local", "/usr/local/lib"),
    ] {
        let path = format!("{prefix}/systemd/system/{name}.service");
        node.put(name, &json!({"unit": {"path": path, "definition": DAEMON}}));
    }
    node.try_apply()
        .expect(
            "hidden",
            "Failed",
            "/etc/systemd/system/hidden.service overrides it",
        )
        .expect("seen", "Applied", "")
        .expect("local", "Applied", "");
}

fn a_status_that_a_pass_overtakes_blames_no_dependency(systemd: Systemd) {
    let until = |file| format!("until [ -e {file} ]; do sleep 0.05; done");
    let node = Image::new(systemd).boot();
    let waits = format!(
        "[Service]\nExecStartPre=/bin/sh -c '{}'",
        until("/run/finish")
    );
    node.put("once", &defines("once.service", &oneshot("once", &waits)));
    // The shell stays in between, because nsenter would stop itself along with its child.
    let mut apply = node.spawn("bootunit apply; exit $?");
    wait_for("the record of the job", || {
        node.status().unit("once")["message"] == "once.service is starting"
    });

    node.sh("kill -STOP $(pidof bootunit); touch /run/finish");
    wait_for("the job to end", || {
        node.state("once.service") == "inactive"
    });

    // This status has read the record, and hears nothing of the job until the pass has ended.
    let slow = format!("#!/bin/sh\ntouch /run/asked; {}\n", until("/run/answer"));
    node.write("/opt/slow/journalctl", slow);
    node.sh("chmod +x /opt/slow/journalctl");
    let mut status = node.spawn("PATH=/opt/slow:$PATH bootunit status -o json");
    wait_for("status to ask", || node.exists("/run/asked"));
    node.sh("kill -CONT $(pidof bootunit)");
    assert!(apply.wait().success());
    node.sh("touch /run/answer");
    assert_eq!(status.wait().json()["units"][0]["phase"], "Applied");
}
