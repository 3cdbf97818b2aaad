//! Owners that a Unit's own service adds, addresses that come late, and downloads at boot.

use crate::node::*;
use lab::{Sandbox, Shell, Systemd, Web, sha256, wait_for};
use serde_json::json;

on_each_systemd!(
    a_unit_adds_a_user_and_gives_it_a_file,
    a_download_holds_kubelet_if_required_is_replayed_and_comes_back_in_a_rollback,
    an_address_is_remembered_for_the_boot_and_followed_afterwards,
);

fn a_unit_adds_a_user_and_gives_it_a_file(systemd: Systemd) {
    let spec = |user: &str, command: &str| {
        let definition = format!("[Service]\nType=oneshot\nExecStart={command} {user}\n");
        let mut spec = defines(&format!("add-{user}.service"), &definition);
        spec["files"] =
            json!([{"path": format!("/srv/{user}/key"), "content": "k", "owner": user}]);
        spec
    };
    let mut carol = json!({"required": true});
    carol["files"] = json!([
        {"path": "/etc/sysusers.d/carol.conf", "content": "u carol 1234\n"},
        {"path": "/srv/carol", "content": "k", "owner": "carol", "group": "carol"},
    ]);
    carol["unit"] = json!({"path": "/etc/systemd/system/users.service", "definition": "[Service]\nType=oneshot\nExecStart=systemd-sysusers\n"});
    let kubelet =
        format!("{DAEMON}ExecStartPre=/bin/sh -c 'stat -c %%u:%%g /srv/carol >/run/noted'\n");
    let node = Image::new(systemd)
        .unit("carol", &carol)
        .enabled("kubelet.service", &kubelet)
        .boot();
    assert_eq!(node.log(), ["1234:1234"]);

    node.put(
        "alice",
        &spec(
            "alice",
            "/bin/sh -c 'echo u $0 | systemd-sysusers - && install -d -o $0 /srv/$0'",
        ),
    );
    node.apply();
    assert_eq!(
        node.sh("stat -c %U /srv/alice /srv/alice/key"),
        "alice\nalice"
    );
    node.put("bob", &spec("bob", "/bin/echo"));
    node.try_apply()
        .expect("bob", "Failed", "owner bob: no such user");
    assert!(!node.exists("/srv/bob"));
}

fn a_download_holds_kubelet_if_required_is_replayed_and_comes_back_in_a_rollback(systemd: Systemd) {
    let script = |command: &str| format!("#!/bin/sh\n{command}\n{}", "#\n".repeat(1 << 20));
    let good = script("echo tool >>/run/noted");
    let bad = script("exit 1");
    let network = Sandbox::new();
    let webs =
        [&good, &bad].map(|it| Web::serving(network.enter(Web::listener), it.clone().into()));
    let spec = |web: &Web, body: &str| {
        let definition = "[Service]\nType=oneshot\nRemainAfterExit=yes\nExecStart=/etc/tool\n";
        let mut spec = defines("tool.service", definition);
        spec["files"] = json!([{"path": "/etc/tool", "url": web.url("/"), "sha256": sha256(body.as_bytes()), "mode": "0755"}]);
        spec["required"] = json!(true);
        spec
    };
    let image = Image::watched(systemd).with(|image| image.network(&network));
    let mut node = image.unit("tool", &spec(&webs[0], &good)).kubelet().boot();
    assert_eq!(node.log(), ["tool", "kubelet"]);
    node.wait_until_good("tool");

    node.put("tool", &spec(&webs[1], &bad));
    node.wait_for_phase("tool", "RolledBack");
    wait_for("the good one to run again", || node.log().len() == 3);
    node.0.reboot();
    assert_eq!(node.log()[..2], ["tool", "kubelet"]);
    assert_eq!(webs.each_ref().map(|web| web.requests().len()), [1, 1]);
}

fn an_address_is_remembered_for_the_boot_and_followed_afterwards(systemd: Systemd) {
    let network = Sandbox::new();
    let ip = |change: &str| {
        lab::Run::run(
            network
                .command("ip")
                .args(change.split(' '))
                .args(["dev", "lo"]),
        )
        .ok();
    };
    let spec = json!({
        "vars": {"IP": {"addressOf": "192.0.2.0/24", "default": "none"}},
        "files": [{"path": "/etc/ip", "content": "$(IP)"}],
        "restart": ["kubelet.service"],
    });
    ip("address add 192.0.2.1/32");
    let image = Image::watched(systemd).with(|image| image.network(&network));
    let mut node = image
        .unit("ip", &spec)
        .enabled("kubelet.service", &reader("/etc/ip"))
        .boot();
    assert_eq!(node.log(), ["192.0.2.1"]);

    node.0.shut_down();
    ip("address del 192.0.2.1/32");
    node.0.reboot();
    assert_eq!(node.log()[0], "192.0.2.1");
    wait_for("the default", || node.log().last().unwrap() == "none");
    ip("address add 192.0.2.2/32");
    wait_for("the new address", || node.log().len() == 3);
    assert_eq!(node.log(), ["192.0.2.1", "none", "192.0.2.2"]);
}
