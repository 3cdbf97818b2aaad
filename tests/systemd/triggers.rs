//! Timers, sockets and paths, which stand for their services.

use crate::node::{DAEMON, Image, defines, reader};
use lab::{Shell, Systemd, wait_for};
use serde_json::{Value, json};

on_each_systemd![
    #[everywhere]
    each_run_of_a_timers_service_counts_in_every_boot,
    an_edit_of_only_the_script_is_undone_by_the_next_run,
    an_edit_of_a_running_services_file_restarts_it,
];

/// Its service is `work.service`, which a test starts in the timer's place.
fn timer(kind: &str, script: &str) -> Value {
    let mut spec = defines("job.timer", "[Timer]\nOnActiveSec=1d\nUnit=work.service\n");
    let service = format!("[Service]\nType={kind}\nExecStart=/bin/sh /etc/work\n");
    spec["unit"]["config"] =
        json!({"/etc/systemd/system/work.service": service, "/etc/work": script});
    spec
}

const RUN: &str = "systemctl start --wait work.service || true";

fn each_run_of_a_timers_service_counts_in_every_boot(systemd: Systemd) {
    for kind in ["oneshot", "simple"] {
        let spec = timer(kind, "echo ran >>/run/noted; test -e /run/fine");
        let mut node = Image::watched(systemd).unit("job", &spec).boot();
        for _ in 0..2 {
            node.wait_for_phase("job", "Applied");
            for (before, phase) in [
                ("true", "Failed"),
                ("touch /run/fine", "Applied"),
                ("rm /run/fine", "Failed"),
            ] {
                node.sh(&format!("{before}; {RUN}"));
                let report = node.wait_for_phase("job", phase);
                if phase == "Failed" {
                    report.expect("job", phase, "work.service failed (exit-code 1)");
                }
            }
            assert_eq!(node.log().len(), 3);
            node.0.reboot();
        }
    }
}

fn an_edit_of_only_the_script_is_undone_by_the_next_run(systemd: Systemd) {
    let node = Image::new(systemd).short_probation().boot();
    node.put("job", &timer("oneshot", "echo good >>/run/noted"));
    node.apply();
    node.sh(RUN);
    node.apply_until_settled("job");
    node.put("job", &timer("oneshot", "echo bad >>/run/noted; false"));
    node.apply();
    node.sh(RUN);
    node.try_apply()
        .expect("job", "RolledBack", "work.service failed");
    node.try_apply()
        .expect("job", "RolledBack", "the last good revision is back");
    assert_eq!(node.log(), ["good", "bad", "good"]);
}

fn an_edit_of_a_running_services_file_restarts_it(systemd: Systemd) {
    let node = Image::new(systemd).file("/etc/word", "one").boot();
    let spec = |watched: &str, service: &str| {
        let mut spec = defines("app.path", &format!("[Path]\nPathChanged={watched}\n"));
        spec["unit"]["config"] = json!({"/etc/systemd/system/app.service": service});
        spec
    };
    node.put("app", &spec("/run/go", DAEMON));
    node.apply();
    node.put("app", &spec("/run/go", &reader("/etc/word")));
    node.apply();
    assert_eq!(node.state("app.service"), "inactive");

    node.write("/run/go", "");
    wait_for("the service", || node.state("app.service") == "active");
    node.put("app", &spec("/run/other", &reader("/etc/word")));
    node.apply();
    assert_eq!(node.log(), ["one"]);
    node.write("/etc/other", "two");
    node.put("app", &spec("/run/other", &reader("/etc/other")));
    node.apply();
    assert_eq!(node.log(), ["one", "two"]);

    let mut configured = spec("/run/other", &reader("/etc/other"));
    configured["files"] = json!([{"path": "/etc/other", "content": "three"}]);
    node.put("app", &configured);
    node.apply();
    assert_eq!(node.log(), ["one", "two", "three"]);

    node.delete("app");
    node.apply();
    assert_eq!(node.state("app.service"), "inactive");
}
