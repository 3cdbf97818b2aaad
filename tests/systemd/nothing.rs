//! Units that do nothing on a node, and have to say so.

use crate::node::{DAEMON, Image, configures};
use lab::Systemd;
use serde_json::json;

on_each_systemd![the_message_says_why_nothing_was_done];

fn the_message_says_why_nothing_was_done(systemd: Systemd) {
    let image = Image::new(systemd).file("/usr/lib/systemd/system/docker.service", DAEMON);
    let node = image.boot();
    let file = |path: &str, content: &str| json!({"files": [{"path": path, "content": content}]});
    let restarting = |names: &[&str]| {
        let mut spec = file("/etc/app.conf", "");
        spec["restart"] = json!(names);
        spec
    };
    let wanted = format!("{DAEMON}[Install]\nWantedBy=multi-user.target\n");
    for (spec, words) in [
        (
            restarting(&["dokcer.service", "docker.service"]),
            "dokcer.service was not restarted, since this node has no such unit",
        ),
        (restarting(&["docker.service"]), ""),
        (
            configures("docker.service", "/etc/docker/daemon.json", "{}"),
            "docker.service is not running, and bootunit never starts",
        ),
        (
            file("/etc/hostname", "other\n"),
            "/etc/hostname has no effect yet",
        ),
        (
            file("/etc/systemd/journald.conf.d/a.conf", ""),
            "until systemd-journald.service restarts",
        ),
        (
            file("/etc/systemd/system/a.service", &wanted),
            "a.service is not started, because [Install] is not used",
        ),
    ] {
        node.put("a", &spec);
        let report = node.apply();
        report.expect("a", "Applied", words);
        assert_eq!(report.unit("a")["message"] == "", words.is_empty());
    }
}
