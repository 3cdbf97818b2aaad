//! `watch` with no cluster.

use crate::node::{DAEMON, Image, defines, oneshot};
use lab::{Shell, Systemd, wait_for};

on_each_systemd![
    local_units_are_followed_and_a_restart_of_the_watcher_restarts_nothing,
    #[everywhere]
    a_failure_is_retried_until_it_succeeds,
    a_service_that_fails_after_it_was_good_is_failed_and_started_again,
    a_crash_loop_is_failed_until_it_has_calmed_down,
    a_soft_reboot_starts_the_units_again,
];

fn local_units_are_followed_and_a_restart_of_the_watcher_restarts_nothing(systemd: Systemd) {
    let node = Image::watched(systemd).boot();
    node.put("app", &defines("app.service", DAEMON));
    node.put("once", &defines("once.service", &oneshot("once", "")));
    node.wait_for_phase("app", "Applied");
    node.wait_for_phase("once", "Applied");
    let run = node.run_id("app.service");

    node.sh("systemctl stop bootunit-watch");
    assert_eq!(node.property("bootunit-watch.service", "Result"), "success");
    node.sh("systemctl start bootunit-watch");
    node.wait_until_good("app");
    assert_eq!((node.run_id("app.service"), node.log().len()), (run, 1));

    node.delete("app");
    wait_for("the service to stop", || {
        node.state("app.service") == "inactive"
    });
}

fn a_failure_is_retried_until_it_succeeds(systemd: Systemd) {
    let third_time = "[Service]\nType=oneshot\nExecStart=/bin/sh -c 'echo try >>/run/noted; test $(wc -l </run/noted) = 3'\n";
    let node = Image::watched(systemd)
        .unit("flaky", &defines("flaky.service", third_time))
        .boot();
    node.wait_for_phase("flaky", "Failed");
    node.sh("systemctl reload bootunit-watch");
    node.wait_until_good("flaky");
    assert_eq!(node.log().len(), 3);
}

fn a_service_that_fails_after_it_was_good_is_failed_and_started_again(systemd: Systemd) {
    let node = Image::watched(systemd)
        .unit("app", &defines("app.service", DAEMON))
        .boot();
    node.wait_until_good("app");
    node.sh("systemctl kill --signal=KILL app");
    wait_for("the watcher to notice", || {
        node.journal("bootunit-watch.service")
            .contains("app.service failed (signal)")
    });
    node.wait_for_phase("app", "Applied");
    assert_eq!(node.state("app.service"), "active");
}

fn a_crash_loop_is_failed_until_it_has_calmed_down(systemd: Systemd) {
    let looping = "[Unit]\nStartLimitIntervalSec=0\n[Service]\nRestart=always\nRestartSec=10ms\n\
                   ExecStart=/bin/sh -c 'sleep 0.5; test -e /run/ready && exec sleep infinity'\n";
    let node = Image::watched(systemd)
        .unit("app", &defines("app.service", looping))
        .boot();
    wait_for("the watcher to notice", || {
        node.journal("bootunit-watch.service")
            .contains("keeps restarting")
    });
    let restarts = || node.property("app.service", "NRestarts");
    let first = restarts();
    wait_for("another turn of the loop", || {
        node.status().expect("app", "Failed", "keeps restarting");
        restarts() != first
    });
    node.sh("touch /run/ready");
    node.wait_until_good("app");
}

fn a_soft_reboot_starts_the_units_again(systemd: Systemd) {
    let node = Image::new(systemd)
        .unit("once", &defines("once.service", &oneshot("once", "")))
        .boot();
    // systemd 252 has no soft reboot. This is its effect: /run stays, and the boot's units run anew.
    node.sh("ln -sfn 0123456789abcdef0123456789abcdef /run/systemd/units/invocation:systemd-tmpfiles-setup.service");
    node.apply();
    node.apply();
    assert_eq!(node.log(), ["once", "once"]);
}
