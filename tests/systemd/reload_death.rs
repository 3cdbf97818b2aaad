//! A service that dies while it reloads. Since systemd 262 that job ends as cancelled, not as failed.

use crate::node::{DAEMON, Image, configures};
use lab::{Shell, Systemd, wait_for};
use serde_json::json;

on_each_systemd![
    #[everywhere]
    an_edit_is_rolled_back_if_the_runtime_dies_during_its_reload,
];

fn an_edit_is_rolled_back_if_the_runtime_dies_during_its_reload(systemd: Systemd) {
    // The reload is still under way when the main process dies.
    let runtime = format!(
        "{DAEMON}ExecReload=/bin/sh -c \
         'grep -q good /etc/runtime.conf || {{ kill -KILL $MAINPID; sleep 1; }}'\n"
    );
    let edit = |content| {
        let mut spec = configures("containerd.service", "/etc/runtime.conf", content);
        spec["unit"]["onChange"] = json!("Reload");
        spec
    };
    let node = Image::watched(systemd)
        .enabled("containerd.service", &runtime)
        .unit("runtime", &edit("good"))
        .boot();
    node.wait_until_good("runtime");

    node.put("runtime", &edit("bad"));
    node.wait_for_phase("runtime", "RolledBack").expect(
        "runtime",
        "RolledBack",
        "containerd.service",
    );
    wait_for("the runtime", || {
        node.state("containerd.service") == "active"
    });
    assert_eq!(node.read("/etc/runtime.conf"), "good");
}
