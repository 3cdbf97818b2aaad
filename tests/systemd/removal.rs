//! What is left when a Unit goes.

use crate::node::{DAEMON, Image, configures, defines, reader};
use lab::{Shell, Systemd};
use serde_json::json;

on_each_systemd![
    a_broken_unit_takes_its_files_and_its_failed_state_along,
    #[everywhere]
    a_service_stops_while_its_files_are_still_there,
    one_drop_in_goes_and_the_others_stay,
    a_masked_vendor_unit_stays_off_and_comes_back,
    an_overridden_vendor_unit_runs_on_as_the_vendors,
    a_host_unit_that_an_edit_broke_runs_again,
    renaming_a_unit_leaves_its_service_running,
    a_unit_deleted_while_the_node_was_off_is_taken_back,
    disable_enable_and_reset_stop_and_start_the_service,
];

fn a_broken_unit_takes_its_files_and_its_failed_state_along(systemd: Systemd) {
    let node = Image::new(systemd).boot();
    node.put(
        "broken",
        &defines(
            "broken.service",
            "[Service]\nType=oneshot\nExecStart=/bin/false\n",
        ),
    );
    node.put("bad", &defines("bad.service", "[Service]\n"));
    node.try_apply()
        .expect("broken", "Failed", "")
        .expect("bad", "Failed", "");
    node.delete("broken");
    node.delete("bad");
    node.apply();
    assert!(!node.exists("/etc/systemd/system/broken.service"));
    assert_eq!(
        node.sh("systemctl list-units --all --no-legend 'broken*' 'bad*' 'bootunit-*-*'"),
        ""
    );
}

fn a_service_stops_while_its_files_are_still_there(systemd: Systemd) {
    let node = Image::new(systemd).boot();
    let mut spec = defines(
        "app.service",
        &format!("{DAEMON}ExecStop=/bin/sh /etc/app/stop\n"),
    );
    spec["unit"]["config"] = json!({"/etc/app/stop": "sleep 0.3; cat /etc/app/word >>/run/noted", "/etc/app/word": "stopped\n"});
    node.put("app", &spec);
    node.apply();
    node.delete("app");
    node.apply();
    assert_eq!(node.log(), ["stopped"]);
    assert!(!node.exists("/etc/app"));
}

fn one_drop_in_goes_and_the_others_stay(systemd: Systemd) {
    let node = Image::new(systemd).enabled("host.service", DAEMON).boot();
    let dir = "/etc/systemd/system/host.service.d";
    for name in ["a", "b"] {
        let file = json!({"path": format!("{dir}/{name}.conf"), "content": format!("[Service]\nEnvironment={name}=1\n")});
        node.put(name, &json!({"files": [file], "restart": ["host.service"]}));
    }
    node.apply();
    node.write(
        &format!("{dir}/theirs.conf"),
        "[Service]\nEnvironment=theirs=1\n",
    );
    for (gone, left) in [("a", "b=1 theirs=1"), ("b", "theirs=1")] {
        let before = node.run_id("host.service");
        node.delete(gone);
        node.apply();
        assert_eq!(node.property("host.service", "Environment"), left);
        assert_ne!(node.run_id("host.service"), before);
    }
}

fn a_masked_vendor_unit_stays_off_and_comes_back(systemd: Systemd) {
    let vendor = format!("[Unit]\nAfter=bootunit-replay.service\n{DAEMON}");
    let mut node = Image::new(systemd)
        .enabled("vendor.service", &vendor)
        .boot();
    for reboot in [false, true] {
        node.put(
            "off",
            &json!({"unit": {"path": "/lib/systemd/system/vendor.service", "mask": true}}),
        );
        node.apply();
        if reboot {
            node.0.reboot();
            node.status().expect("off", "Applied", "");
        }
        assert_eq!(node.state("vendor.service"), "inactive");
        assert!(!node.succeeds("systemctl start vendor"));
        node.delete("off");
        node.apply();
        assert_eq!(node.state("vendor.service"), "active");
    }
}

fn an_overridden_vendor_unit_runs_on_as_the_vendors(systemd: Systemd) {
    let node = Image::new(systemd)
        .file("/etc/vendor", "vendor")
        .file("/etc/ours", "ours");
    let node = node.enabled("app.service", &reader("/etc/vendor")).boot();
    node.put("app", &defines("app.service", &reader("/etc/ours")));
    node.apply();
    node.delete("app");
    node.apply();
    assert_eq!(node.log(), ["vendor", "ours", "vendor"]);
}

fn a_host_unit_that_an_edit_broke_runs_again(systemd: Systemd) {
    let picky = format!("{DAEMON}ExecStartPre=/bin/grep -q good /etc/app.conf\n");
    let node = Image::new(systemd)
        .file("/etc/app.conf", "good")
        .enabled("containerd.service", &picky)
        .boot();
    node.put(
        "app",
        &configures("containerd.service", "/etc/app.conf", "bad"),
    );
    node.try_apply()
        .expect("app", "RolledBack", "containerd.service failed");
    assert_eq!(node.state("containerd.service"), "active");
    let run = node.run_id("containerd.service");
    node.delete("app");
    node.apply();
    assert_eq!(node.state("containerd.service"), "active");
    assert_eq!(node.run_id("containerd.service"), run);
}

fn renaming_a_unit_leaves_its_service_running(systemd: Systemd) {
    let node = Image::new(systemd).boot();
    node.put("old", &defines("app.service", DAEMON));
    node.apply();
    let run = node.run_id("app.service");
    node.delete("old");
    node.put("new", &defines("app.service", DAEMON));
    node.apply();
    assert_eq!(
        (node.state("app.service"), node.run_id("app.service")),
        ("active".to_owned(), run)
    );
}

fn a_unit_deleted_while_the_node_was_off_is_taken_back(systemd: Systemd) {
    let mut node = Image::new(systemd)
        .with(|image| image.persistent_etc())
        .file("/etc/app.conf", "original")
        .boot();
    let mut spec = defines("app.service", DAEMON);
    spec["files"] = json!([
        {"path": "/etc/app.conf", "content": "ours"},
        {"path": "/etc/systemd/system/multi-user.target.wants/app.service", "symlink": "../app.service"},
    ]);
    node.put("app", &spec);
    node.apply();
    node.0.reboot();
    assert_eq!(node.state("app.service"), "active");
    node.delete("app");
    node.0.reboot();
    assert_eq!(
        [node.state("app.service"), node.read("/etc/app.conf")],
        ["inactive", "original"]
    );
}

fn disable_enable_and_reset_stop_and_start_the_service(systemd: Systemd) {
    let mut node = Image::new(systemd)
        .unit("app", &defines("app.service", DAEMON))
        .boot();
    node.sh("bootunit disable app");
    assert_eq!(node.state("app.service"), "inactive");
    node.0.reboot();
    node.status().expect("app", "Disabled", "");
    node.sh("bootunit enable app");
    assert_eq!(node.state("app.service"), "active");
    node.sh("bootunit reset");
    assert_eq!(node.state("app.service"), "inactive");
    assert_eq!(
        node.sh(
            "find /var/lib/bootunit /etc/systemd/system/app.service -type f 2>/dev/null || true"
        ),
        ""
    );

    for (cmdline, replay) in [
        ("bootunit.disable=app", "active"),
        ("bootunit.off", "inactive"),
    ] {
        node.set_cmdline(cmdline);
        node.0.reboot();
        assert_eq!(
            [
                node.state("app.service"),
                node.state("bootunit-replay.service")
            ],
            ["inactive", replay]
        );
    }
}
