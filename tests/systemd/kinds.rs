//! Units other than plain services.

use crate::node::{DAEMON, Image, defines, oneshot};
use lab::{Shell, Systemd, wait_for};
use serde_json::json;

on_each_systemd![
    a_template_is_laid_and_its_instances_follow_it,
    a_mount_is_mounted_and_unmounted,
    a_timer_fires_the_service_beside_it,
    a_socket_moves_although_its_service_runs,
];

fn a_template_is_laid_and_its_instances_follow_it(systemd: Systemd) {
    let node = Image::new(systemd).boot();
    let template = |word: &str| {
        defines(
            "worker@.service",
            &oneshot(&format!("{word}-%i"), "[Service]\nRemainAfterExit=yes"),
        )
    };
    node.put("template", &template("one"));
    node.apply();
    assert!(node.log().is_empty());

    node.put(
        "instance",
        &json!({"unit": {"path": "/etc/systemd/system/worker@a.service"}}),
    );
    node.apply();
    node.sh("systemctl start worker@b");
    node.put("template", &template("two"));
    node.apply();
    let mut log = node.log();
    log.sort();
    assert_eq!(log, ["one-a", "one-b", "two-a", "two-b"]);

    node.delete("instance");
    node.apply();
    assert_eq!(
        [node.state("worker@a"), node.state("worker@b")],
        ["inactive", "active"]
    );
    node.delete("template");
    node.apply();
    assert_eq!(node.state("worker@b"), "inactive");
}

fn a_mount_is_mounted_and_unmounted(systemd: Systemd) {
    let node = Image::new(systemd).boot();
    node.put(
        "scratch",
        &defines(
            r"mnt-a\x2db.mount",
            "[Mount]\nWhat=tmpfs\nWhere=/mnt/a-b\nType=tmpfs\n",
        ),
    );
    node.apply();
    assert!(node.succeeds("mountpoint /mnt/a-b"));
    node.delete("scratch");
    node.apply();
    assert!(!node.succeeds("mountpoint /mnt/a-b"));
}

fn a_timer_fires_the_service_beside_it(systemd: Systemd) {
    let node = Image::new(systemd).boot();
    let mut spec = defines(
        "tick.timer",
        "[Timer]\nOnActiveSec=100ms\nAccuracySec=1ms\n",
    );
    spec["files"] =
        json!([{"path": "/etc/systemd/system/tick.service", "content": oneshot("tick", "")}]);
    node.put("tick", &spec);
    node.apply().expect("tick", "Applied", "");
    wait_for("the timer", || node.log() == ["tick"]);
    // It is not good while the service that it has started is running.
    wait_for("that run to end", || {
        node.state("tick.service") == "inactive"
    });
    assert_eq!(node.apply().unit("tick")["good"], true);
    node.delete("tick");
    node.apply();
    assert_eq!(
        node.sh("systemctl list-units --all --no-legend 'tick*'"),
        ""
    );
}

fn a_socket_moves_although_its_service_runs(systemd: Systemd) {
    let node = Image::new(systemd).boot();
    for path in ["/run/one.sock", "/run/two.sock"] {
        let mut spec = defines("echo.socket", &format!("[Socket]\nListenStream={path}\n"));
        spec["files"] = json!([{"path": "/etc/systemd/system/echo.service", "content": DAEMON}]);
        node.put("echo", &spec);
        node.apply();
        node.sh(&format!("test -S {path}; systemctl start echo.service"));
    }
    node.delete("echo");
    node.apply();
    assert_eq!(
        [node.state("echo.socket"), node.state("echo.service")],
        ["inactive", "inactive"]
    );
}
