//! The examples for what Butane and cloud-init are mostly used for.

use lab::{ControlPlane, Sandbox, Shell, Web, sha256, wait_for};

use crate::node::{Image, Node, edited, example, image};

#[test]
fn a_user_logs_in_to_a_read_only_root_after_a_reboot_and_not_once_the_unit_has_gone() {
    let plane = ControlPlane::start();
    let config = plane.install();
    let image = image().packages(&["openssh-server"]).read_only();
    let mut node = image
        .network(&plane)
        .bake(&["--node-config", config.to_str().unwrap()])
        .boot();
    let key = node.sh("ssh-keygen -q -t ed25519 -N '' -f /var/key; cat /var/key.pub");
    let login = "ssh -i /var/key -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null \
                 -o BatchMode=yes ops@127.0.0.1 'echo $(id -u; stat -c %U . .ssh)'";
    assert!(!node.succeeds(login));

    plane.apply(&edited("user", "ssh-ed25519 YOUR-KEY", &key));
    node.wait_for_phase("user-ops", "Applied");
    assert_eq!(node.sh(login), "1500 ops ops");
    node.reboot();
    assert_eq!(node.sh(login), "1500 ops ops");
    for path in ["/etc/passwd", "/home/ops/new"] {
        let touched = node.run(&format!("touch {path}"));
        assert!(touched.stderr.contains("Read-only"), "{touched}");
    }

    plane.kubectl(&["delete", "unit", "user-ops"]).ok();
    wait_for("the Unit to go", || node.status("user-ops").is_null());
    assert!(node.run(login).stderr.contains("Permission denied"));
}

#[test]
fn the_mount_has_its_directory_and_goes_with_the_unit() {
    let node = image().unit(&example("mount")).bake(&[]).boot();
    let found = "findmnt -nro SIZE -T /var/scratch/builds; stat -c %a /var/scratch/builds";
    assert_eq!(node.sh(found), "64M\n1777");
    node.wait_for_phase("scratch", "Applied");
    node.remove();
    assert!(!node.succeeds("mountpoint /var/scratch || ls /var/scratch/builds"));
}

#[test]
fn the_nightly_timer_is_set_and_its_service_works() {
    let node = image().unit(&example("nightly")).bake(&[]).boot();
    let next = node.property("trim-journal.timer", "NextElapseUSecRealtime");
    assert!(next.contains(" 03:"), "{next}");
    node.sh("systemctl start trim-journal.service; bootunit apply");
    assert_eq!(node.status("nightly")["message"], "");
}

#[test]
fn the_script_runs_in_the_first_boot_only() {
    let mut node = image().unit(&example("run-once")).bake(&[]).boot();
    wait_for("its run", || node.exists("/var/lib/run-once/done-1"));
    node.reboot();
    node.wait_for_phase("run-once", "Applied");
    assert_eq!(node.sh("wc -l </var/lib/run-once/first-seen"), "1");
}

#[test]
fn a_node_downloads_the_program_of_its_own_architecture() {
    let network = Sandbox::new();
    let program = |name: &str| format!("#!/bin/sh\necho {name}\n").into_bytes();
    let web = Web::start(network.enter(Web::listener), move |path, stream| {
        Web::send(stream, "200 OK", &program(path))
    });
    let units = edited(
        "two-architectures",
        "https://files.example.invalid",
        &web.url(""),
    )
    .replace(&"0".repeat(64), &sha256(&program("/tool-linux-amd64")))
    .replace(&"1".repeat(64), &sha256(&program("/tool-linux-arm64")));
    let node = image().network(&network).unit(&units).bake(&[]).boot();
    node.wait_for_phase("tool-amd64", "Applied");
    assert_eq!(node.sh("tool"), "/tool-linux-amd64");

    node.write(
        "/etc/bootunit/config.yaml",
        "nodeLabels: {kubernetes.io/arch: arm64}",
    );
    node.wait_for_phase("tool-arm64", "Applied");
    assert_eq!(node.sh("tool"), "/tool-linux-arm64");
    assert_eq!(web.requests(), ["/tool-linux-amd64", "/tool-linux-arm64"]);
}
