//! What an edit restarts, and what it leaves alone.

use crate::node::{DAEMON, Image, configures, defines, oneshot, reader};
use lab::{Shell, Systemd, wait_for};
use serde_json::json;

on_each_systemd![
    new_config_restarts_the_running_timesyncd_once,
    on_change_picks_restart_reload_or_nothing,
    a_unit_restarts_once_however_many_ask_and_only_if_it_runs,
    a_drop_in_for_a_unit_that_does_not_exist_is_just_laid,
    kubelet_and_the_runtime_are_never_started,
    a_failed_reload_is_a_failure,
    a_fight_over_a_file_ends_with_a_report_and_no_restart_loop,
    a_dry_run_names_the_restarts_and_makes_none,
];

fn new_config_restarts_the_running_timesyncd_once(systemd: Systemd) {
    // It refuses to run in a container, and there it can't set the clock.
    let allowed = "[Unit]\nConditionVirtualization=\nConditionCapability=\n[Service]\nType=simple\nWatchdogSec=0\nExecStart=\nExecStart=/bin/sleep infinity\n\
                   ExecStartPre=+/bin/sh -c 'echo $(grep ^NTP= /etc/systemd/timesyncd.conf) >>/run/noted'\nAmbientCapabilities=\n";
    let node = Image::new(systemd)
        .file(
            "/etc/systemd/system/systemd-timesyncd.service.d/lab.conf",
            allowed,
        )
        .boot();
    node.sh("systemctl start systemd-timesyncd");
    let original = node.read("/etc/systemd/timesyncd.conf");
    node.put(
        "ntp",
        &configures(
            "systemd-timesyncd.service",
            "/etc/systemd/timesyncd.conf",
            "[Time]\nNTP=ntp.example.invalid\n",
        ),
    );
    assert_eq!(node.apply().calls("Reload"), 0);
    node.apply();
    assert_eq!(node.log(), ["", "NTP=ntp.example.invalid"]);

    node.delete("ntp");
    node.apply();
    assert_eq!(node.log(), ["", "NTP=ntp.example.invalid", ""]);
    assert_eq!(node.read("/etc/systemd/timesyncd.conf"), original);
    assert_eq!(node.state("systemd-timesyncd.service"), "active");
}

fn on_change_picks_restart_reload_or_nothing(systemd: Systemd) {
    let node = Image::new(systemd).boot();
    for (on_change, config) in [
        ("Restart", "1"),
        ("Restart", "2"),
        ("Reload", "3"),
        ("None", "4"),
        ("Restart", "4"),
    ] {
        let mut spec = defines("app.service", &reader("/etc/app.conf"));
        spec["unit"]["config"] = json!({"/etc/app.conf": config});
        spec["unit"]["onChange"] = json!(on_change);
        node.put("app", &spec);
        node.apply();
    }
    assert_eq!(node.log(), ["1", "2", "reloaded 3"]);
}

fn a_unit_restarts_once_however_many_ask_and_only_if_it_runs(systemd: Systemd) {
    let node = Image::new(systemd)
        .enabled(
            "host.service",
            &format!("{}[Install]\nAlias=nick.service\n", reader("/dev/null")),
        )
        .file("/usr/lib/systemd/system/idle.service", &oneshot("idle", ""))
        .boot();
    for name in ["a", "b", "c"] {
        let restart = ["host.service", "idle.service", "absent.service"];
        node.put(name, &json!({"files": [{"path": format!("/etc/{name}"), "content": name}], "restart": restart}));
    }
    node.apply();
    node.apply();
    assert_eq!(node.log(), ["", ""]);

    node.sh("systemctl enable host.service");
    node.put(
        "d",
        &json!({"files": [{"path": "/etc/d", "content": "d"}], "restart": ["nick.service"]}),
    );
    node.apply();
    assert_eq!(node.log().len(), 3, "an alias names the unit too");
}

fn a_drop_in_for_a_unit_that_does_not_exist_is_just_laid(systemd: Systemd) {
    let node = Image::new(systemd).boot();
    let path = "/etc/systemd/system/docker.service.d/proxy.conf";
    node.put("proxy", &json!({"files": [{"path": path, "content": "[Service]\nEnvironment=A=b\n"}], "restart": ["docker.service"]}));
    assert_eq!(node.apply().calls("EnqueueUnitJob"), 0);
    node.write("/usr/lib/systemd/system/docker.service", DAEMON);
    node.sh("systemctl daemon-reload");
    assert_eq!(node.property("docker.service", "Environment"), "A=b");
}

fn kubelet_and_the_runtime_are_never_started(systemd: Systemd) {
    let node = Image::new(systemd)
        .short_probation()
        .file(
            "/usr/lib/systemd/system/containerd.service",
            &reader("/etc/runtime.conf"),
        )
        .boot();
    node.put(
        "kubelet",
        &configures("kubelet.service", "/etc/kubelet.conf", "not installed yet"),
    );
    node.put(
        "runtime",
        &configures("containerd.service", "/etc/runtime.conf", "1"),
    );
    node.apply();
    assert_eq!(node.state("containerd.service"), "inactive");

    node.sh("systemctl start containerd");
    node.put(
        "runtime",
        &configures("containerd.service", "/etc/runtime.conf", "2"),
    );
    node.apply();
    assert_eq!(node.log(), ["1", "2"]);

    node.apply_until_settled("runtime");
    node.sh("systemctl kill --signal=KILL containerd");
    let mut watch = node.spawn("bootunit watch");
    wait_for("the failure", || {
        watch.stderr().contains("containerd.service failed")
    });
    watch.signal(lab::Signal::SIGHUP);
    node.put("marker", &defines("marker.service", &oneshot("marker", "")));
    node.wait_for_phase("marker", "Applied");
    assert_eq!(
        node.state("containerd.service"),
        "failed",
        "a retry starts no runtime"
    );
}

fn a_failed_reload_is_a_failure(systemd: Systemd) {
    let node = Image::new(systemd)
        .enabled("app.service", &format!("{DAEMON}ExecReload=/bin/false\n"))
        .boot();
    let mut spec = configures("app.service", "/etc/app.conf", "bad");
    spec["unit"]["onChange"] = json!("Reload");
    let run = node.run_id("app.service");
    node.put("app", &spec);
    for _ in 0..2 {
        node.try_apply()
            .expect("app", "RolledBack", "failed to reload");
    }
    node.sh("test ! -e /etc/app.conf");
    assert_eq!(node.run_id("app.service"), run);
}

fn a_fight_over_a_file_ends_with_a_report_and_no_restart_loop(systemd: Systemd) {
    let node = Image::watched(systemd)
        .enabled("docker.service", &reader("/dev/null"))
        .boot();
    let path = "/etc/docker/daemon.json";
    let file = json!({"path": path, "strategy": "MergeJson", "content": r#"{"ours": 1}"#});
    node.put(
        "mirror",
        &json!({"files": [file], "restart": ["docker.service"]}),
    );
    for round in 0..4 {
        wait_for("our part, and the restart", || {
            node.log().len() == round + 2
        });
        assert!(node.read(path).contains("ours"));
        node.sh(&format!(
            "echo '{{\"theirs\": {round}}}' >{path}.new; mv {path}.new {path}"
        ));
    }
    node.wait_for_phase("mirror", "Failed")
        .expect("mirror", "Failed", path);
    node.try_apply();
    assert_eq!(node.log().len(), 5);
    assert_eq!(node.read(path).trim(), r#"{"theirs": 3}"#);
}

fn a_dry_run_names_the_restarts_and_makes_none(systemd: Systemd) {
    let node = Image::new(systemd)
        .enabled("host.service", &reader("/dev/null"))
        .boot();
    node.put(
        "host",
        &json!({"files": [{"path": "/etc/host.d", "content": "x\n"}], "restart": ["host.service"]}),
    );
    node.put("new", &defines("new.service", DAEMON));
    let plan = node.sh("bootunit apply --dry-run");
    for line in [
        "create /etc/host.d",
        "+x",
        "restart-if-running host.service",
        "restart-or-start new.service",
    ] {
        assert!(
            plan.lines().any(|said| said == line),
            "{line} is not in {plan}"
        );
    }
    assert!(node.log().len() == 1 && !node.exists("/etc/host.d"));
}
