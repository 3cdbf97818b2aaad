//! A Unit that masks a service of the host's, or gives it a socket.

use crate::node::{DAEMON, Image, defines};
use lab::{ContainerBuilder, Shell, Systemd, wait_for};
use serde_json::json;

on_each_systemd![
    a_mask_of_an_alias_masks_the_true_unit,
    a_running_service_gets_a_new_socket_and_outlasts_it,
    a_socket_for_each_connection_restarts_no_service,
];

fn a_mask_of_an_alias_masks_the_true_unit(systemd: Systemd) {
    let mut node = Image::new(systemd)
        .with(ContainerBuilder::persistent_etc)
        .enabled(
            "ssh.service",
            &format!("{DAEMON}ExecStop=/bin/sleep 1\n[Install]\nAlias=sshd.service"),
        )
        .boot();
    node.sh("systemctl enable ssh");
    let mask = json!({"unit": {"path": "/etc/systemd/system/sshd.service", "mask": true}});
    node.put("no-ssh", &mask);
    node.apply();
    assert_eq!(node.state("ssh.service"), "inactive");
    node.0.reboot();
    node.apply();
    assert_eq!(node.property("ssh.service", "LoadState"), "masked");
    assert_eq!(node.state("ssh.service"), "inactive");

    node.delete("no-ssh");
    node.apply();
    assert_eq!(node.property("sshd.service", "Id"), "ssh.service");
    assert_eq!(node.state("ssh.service"), "active");
}

fn a_running_service_gets_a_new_socket_and_outlasts_it(systemd: Systemd) {
    let notes = "[Service]\nExecStart=/bin/sh -c \
                 'echo sockets: $$LISTEN_FDS >>/run/noted; exec sleep infinity'";
    let node = Image::new(systemd).enabled("host.service", notes).boot();
    wait_for("the service", || node.log() == ["sockets:"]);
    let socket = "[Socket]\nListenStream=/run/front.sock\nService=host.service\n";
    node.put("front", &defines("front.socket", socket));
    node.apply();
    wait_for("the socket", || node.log() == ["sockets:", "sockets: 1"]);

    node.delete("front");
    node.apply();
    assert_eq!(node.state("front.socket"), "inactive");
    assert_eq!(node.state("host.service"), "active");
}

fn a_socket_for_each_connection_restarts_no_service(systemd: Systemd) {
    let node = Image::new(systemd)
        .enabled("host.service", DAEMON)
        .file("/usr/lib/systemd/system/host@.service", DAEMON)
        .boot();
    let run = node.run_id("host.service");
    let socket = "[Socket]\nListenStream=/run/host.sock\nAccept=yes\n";
    node.put("socket", &defines("host.socket", socket));
    node.apply();
    assert_eq!(node.run_id("host.service"), run);
}
