//! Lines of `/etc/fstab`.

use crate::node::{DAEMON, Image, Node, defines, oneshot};
use lab::{Shell, Systemd};
use serde_json::{Value, json};

on_each_systemd![
    #[everywhere]
    a_line_is_mounted_before_its_files_and_service_and_follows_each_edit,
    a_mistyped_line_is_taken_back_at_once_and_the_node_boots,
    a_whole_file_unmounts_nothing_of_the_hosts,
    #[everywhere]
    no_line_of_ours_ends_a_boot_in_emergency_mode,
    a_filesystem_that_is_not_ours_or_is_busy_stays_and_that_is_said,
    a_new_source_is_mounted_between_the_stop_of_the_service_and_its_directories,
    a_mount_point_may_be_on_a_read_only_root_or_behind_a_link,
];

fn line(text: &str) -> Value {
    json!({"files": [{"path": "/etc/fstab", "strategy": "Append", "content": text}]})
}

fn mounted(node: &Node, point: &str) -> String {
    let found = node.run(&format!("findmnt -nro SOURCE,SIZE {point}"));
    found.stdout.trim().to_owned()
}

#[track_caller]
fn assert_is_well(node: &Node) {
    assert_eq!(node.state("local-fs.target"), "active");
    assert_eq!(node.state("emergency.target"), "inactive");
}

fn a_line_is_mounted_before_its_files_and_service_and_follows_each_edit(systemd: Systemd) {
    let spec = |text| {
        let mut spec = defines(
            "app.service",
            &oneshot("$$(findmnt -nro TARGET -T /var/a-b/own)", ""),
        );
        let own = json!({"path": "/var/a-b/own", "content": ""});
        spec["files"] = json!([line(text)["files"][0], own]);
        spec
    };
    for image in [
        Image::new(systemd),
        Image::new(systemd).with(|it| it.persistent_etc()),
    ] {
        let mut node = image
            .unit("a", &spec("one /var/a-b tmpfs size=1m 0 0\n"))
            .boot();
        assert_eq!(node.log(), ["/var/a-b"]);
        node.0.reboot();
        assert_eq!(node.log(), ["/var/a-b"]);
        node.write("/var/a-b/precious", "");

        node.put("a", &spec("one /var/a-b tmpfs size=2m 0 0\n"));
        node.apply();
        assert_eq!(mounted(&node, "/var/a-b"), "one 2M");
        assert!(node.exists("/var/a-b/precious"));
        node.put("a", &spec("two /var/a-b tmpfs size=2m 0 0\n"));
        node.apply();
        assert_eq!(mounted(&node, "/var/a-b"), "two 2M");
        assert!(node.exists("/var/a-b/own"));

        node.delete("a");
        node.apply();
        assert_eq!(mounted(&node, "/var/a-b"), "");
        assert_is_well(&node);
    }
}

fn a_mistyped_line_is_taken_back_at_once_and_the_node_boots(systemd: Systemd) {
    let image = Image::new(systemd).with(|it| it.persistent_etc());
    let hosts = "host /var/host tmpfs size=1m 0 0\n";
    let mut node = image.file("/etc/fstab", hosts).kubelet().boot();
    let good = "tmpfs /var/data tmpfs size=1m 0 0\n";
    for before in ["", good] {
        if !before.is_empty() {
            node.put("a", &line(before));
            node.apply();
        }
        for (text, phase, cause) in [
            (
                "tmpfs /var/data tmfps size=1m 0 0",
                "RolledBack",
                "var-data.mount",
            ),
            (
                "tmpfs /var/data tmpfs szie=1m 0 0",
                "RolledBack",
                "var-data.mount",
            ),
            (";x /var/data ext4 defaults", "RolledBack", "var-data.mount"),
            (
                "tmpfs /var/lib tmpfs size=9m",
                "Failed",
                "would hide bootunit's own",
            ),
            ("tmpfs /var/data", "Failed", "line 1: it has no type"),
            (
                "tmpfs /var/host tmpfs ro",
                "Failed",
                "another line for /var/host",
            ),
        ] {
            node.put("a", &line(text));
            node.try_apply().expect("a", phase, cause);
            assert_eq!(node.read("/etc/fstab"), format!("{hosts}{before}"));
            assert_eq!(
                mounted(&node, "/var/data").is_empty(),
                before.is_empty(),
                "{text}"
            );
            assert_is_well(&node);
        }
    }
    node.0.reboot();
    assert_eq!(node.state("kubelet.service"), "active");
    assert_eq!(mounted(&node, "/var/data"), "tmpfs 1M");
}

fn a_whole_file_unmounts_nothing_of_the_hosts(systemd: Systemd) {
    let image = Image::new(systemd).file("/etc/fstab", "host /var/host tmpfs size=1m 0 0\n");
    let node = image.boot();
    let content =
        "ours /var/ours tmpfs size=1m\nlater /var/later tmpfs noauto\nshm /dev/shm tmpfs ro\n";
    node.put(
        "a",
        &json!({"files": [{"path": "/etc/fstab", "content": content}]}),
    );
    node.apply()
        .expect("a", "Applied", "/dev/shm was left as it is");
    let all = || ["/var/host", "/var/ours", "/var/later"].map(|it| mounted(&node, it));
    assert_eq!(all(), ["host 1M", "ours 1M", ""]);
    node.delete("a");
    node.apply();
    assert_eq!(all(), ["host 1M", "", ""]);
}

fn no_line_of_ours_ends_a_boot_in_emergency_mode(systemd: Systemd) {
    let image = Image::new(systemd).with(|it| it.persistent_etc());
    let mut node = image.kubelet().boot();
    // This one's line is never tried, and the other's works only until the reboot.
    let mut untried = line("x /var/x tmfps size=1m 0 0\n");
    let account = json!({"path": "/etc/sysusers.d/a.conf", "content": "user a"});
    untried["files"] = json!([untried["files"][0], account]);
    node.put("untried", &untried);
    node.write(
        "/sbin/mount.brief",
        "#!/bin/sh\nrm /run/once && mount -t tmpfs brief \"$2\"\n",
    );
    node.sh("chmod +x /sbin/mount.brief; touch /run/once");
    node.put("later", &line("x /var/later brief defaults\n"));
    node.put("good", &line("one /var/good tmpfs size=1m\n"));
    node.put("rival", &line("two /var/good tmpfs size=1m\n"));
    node.try_apply()
        .expect("untried", "Failed", "line 1")
        .expect("later", "Applied", "")
        .expect("good", "Applied", "")
        .expect("rival", "Failed", "another line for /var/good");

    node.0.reboot();
    assert_is_well(&node);
    assert_eq!(node.state("kubelet.service"), "active");
    node.assert_before("var-good.mount", "local-fs.target");
    node.status()
        .expect("later", "RolledBack", "var-later.mount");
}

fn a_filesystem_that_is_not_ours_or_is_busy_stays_and_that_is_said(systemd: Systemd) {
    let node = Image::new(systemd).boot();
    node.sh("mkdir /var/h; mount -t tmpfs -o size=1m hand /var/h");
    for source in ["one", "two"] {
        node.put("a", &line(&format!("{source} /var/h tmpfs size=2m\n")));
        node.apply()
            .expect("a", "Applied", "var-h.mount was mounted already");
    }
    node.put("a", &line("one /var/a tmpfs size=1m\n"));
    node.apply();
    assert_eq!(mounted(&node, "/var/h"), "hand 2M");
    node.put(
        "a",
        &line("one /var/a tmpfs noauto\none /var/b tmpfs size=1m\n"),
    );
    node.apply();
    assert_eq!(mounted(&node, "/var/a"), "");

    node.sh("systemd-run -p Type=exec /bin/sh -c 'cd /var/b; touch in; exec sleep infinity'");
    lab::wait_for("its user", || node.exists("/var/b/in"));
    node.delete("a");
    let output = node.try_apply().output;
    assert!(
        output.status == 1 && output.stderr.contains("/var/b is busy"),
        "{output}"
    );
    node.apply();
}

fn a_new_source_is_mounted_between_the_stop_of_the_service_and_its_directories(systemd: Systemd) {
    let node = Image::new(systemd).boot();
    let directory = json!({"path": "/etc/tmpfiles.d/a.conf", "content": "d /var/u/logs"});
    let service = format!("{DAEMON}StandardOutput=append:/var/u/logs/log\nExecStop=/bin/sleep 1\n");
    for source in ["one", "two"] {
        let mut spec = defines("app.service", &service);
        spec["files"] = json!([
            line(&format!("{source} /var/u tmpfs size=1m\n"))["files"][0],
            directory
        ]);
        node.put("a", &spec);
        node.apply();
        assert_eq!(mounted(&node, "/var/u"), format!("{source} 1M"));
        assert!(node.exists("/var/u/logs/log"));
    }
    let mut spec = defines("var-v.mount", "[Mount]\nWhat=v\nWhere=/var/v\nType=tmpfs\n");
    spec["files"] = json!([{"path": "/etc/tmpfiles.d/b.conf", "content": "d /var/v/logs"}]);
    node.put("b", &spec);
    node.apply();
    assert!(node.succeeds("mountpoint /var/v && ls /var/v/logs"));
}

fn a_mount_point_may_be_on_a_read_only_root_or_behind_a_link(systemd: Systemd) {
    let node = Image::new(systemd).with(|it| it.read_only()).boot();
    node.sh("mkdir /var/real; ln -s real /var/link");
    let lines = line("one /srv/new/a tmpfs size=1m\ntwo /var/link/b tmpfs size=1m\n");
    node.put_in("/run/bootunit/units.d", "a", &lines);
    node.apply();
    assert_eq!(
        ["/srv/new/a", "/var/real/b"].map(|it| mounted(&node, it)),
        ["one 1M", "two 1M"]
    );
}
