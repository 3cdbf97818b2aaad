//! Lines of `/etc/fstab`.

use crate::node::{Image, Node, defines, oneshot};
use lab::{Shell, Systemd};
use serde_json::{Value, json};

on_each_systemd![
    #[everywhere]
    a_line_is_mounted_before_its_files_and_service_and_follows_each_edit,
    a_mistyped_line_is_taken_back_at_once_and_the_node_boots,
    a_whole_file_unmounts_nothing_of_the_hosts,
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
