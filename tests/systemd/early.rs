//! The files that systemd reads only early in a boot, as far as a container can show them.

use crate::node::{Image, defines, oneshot};
use lab::{Shell, Systemd};
use serde_json::{Value, json};

on_each_systemd![
    #[everywhere]
    accounts_and_directories_come_before_owners_and_services_on_any_root,
    a_file_is_read_once_for_each_content_and_the_hosts_are_not,
    a_line_that_the_program_refuses_undoes_the_edit,
    a_sysctl_file_is_set_and_taken_back,
];

fn files(entries: &[(&str, &str)]) -> Value {
    let file = |(path, content): &(&str, &str)| json!({"path": path, "content": content});
    json!({"files": Vec::from_iter(entries.iter().map(file))})
}

fn accounts_and_directories_come_before_owners_and_services_on_any_root(systemd: Systemd) {
    let mut spec = defines(
        "app.service",
        &oneshot("$$(stat -c %%U /srv/app /srv/app/sub/own)", ""),
    );
    spec["files"] = json!([
        {"path": "/etc/tmpfiles.d/app.conf", "content": "d /srv/app 0750 app app\r\n"},
        {"path": "/usr/lib/sysusers.d/app.conf", "content": "u app 1234\n"},
        {"path": "/srv/app/sub/own", "content": "x\n", "owner": "app", "strategy": "Append"},
    ]);
    let other = json!({"files": [{"path": "/etc/theirs", "content": "", "owner": "app"}]});
    for image in [
        Image::new(systemd),
        Image::new(systemd).with(|it| it.read_only()),
        Image::new(systemd).with(|it| it.persistent_etc()),
    ] {
        let mut node = image.unit("app", &spec).unit("another", &other).boot();
        for _ in 0..2 {
            node.status()
                .expect("app", "Applied", "")
                .expect("another", "Applied", "");
            assert_eq!(node.log(), ["app app"]);
            assert_eq!(node.sh("stat -c %u /etc/theirs /srv/app/sub"), "1234\n1234");
            node.0.reboot();
        }
    }
}

fn a_file_is_read_once_for_each_content_and_the_hosts_are_not(systemd: Systemd) {
    let image = Image::new(systemd).file("/etc/tmpfiles.d/host.conf", "d /run/hosts\n");
    let node = image.boot();
    node.sh("rmdir /run/hosts");
    let spec = |line, other| files(&[("/etc/tmpfiles.d/a.conf", line), ("/etc/other", other)]);
    node.put("a", &spec("d /run/one", "x"));
    node.apply();
    node.sh("rmdir /run/one");
    node.put("a", &spec("d /run/one", "y"));
    node.apply();
    assert!(!node.exists("/run/one") && !node.exists("/run/hosts"));

    node.put("a", &spec("d /run/two\nr /etc/issue", "y"));
    node.apply().expect("a", "Applied", "removed nothing");
    let ours = json!({"path": "/etc/tmpfiles.d/host.conf", "strategy": "Append", "content": "d /run/ours"});
    node.put("a", &json!({"files": [ours]}));
    node.apply();
    assert!(node.exists("/run/ours") && !node.exists("/run/hosts"));
    node.delete("a");
    node.apply();
    assert!(node.exists("/run/two") && node.exists("/etc/issue"));
}

fn a_line_that_the_program_refuses_undoes_the_edit(systemd: Systemd) {
    let node = Image::new(systemd).boot();
    let spec = |path, line| {
        let mut spec = defines("app.service", &oneshot("ran", ""));
        spec["files"] = files(&[(path, line)])["files"].take();
        spec
    };
    node.put(
        "a",
        &spec("/etc/udev/rules.d/a.rules", "KERNEL==\"x\", MODE=\"0600\""),
    );
    node.try_apply()
        .expect("a", "Failed", "this node has no udevadm");
    assert!(node.log().is_empty());

    node.put("a", &spec("/etc/tmpfiles.d/a.conf", "d /run/a"));
    node.apply();
    for (path, line, cause) in [
        (
            "/etc/tmpfiles.d/a.conf",
            "d /run/a 0755 no-one",
            "systemd-tmpfiles failed",
        ),
        (
            "/etc/sysusers.d/a.conf",
            "user a",
            "systemd-sysusers failed",
        ),
    ] {
        node.put("a", &spec(path, line));
        node.try_apply().expect("a", "RolledBack", cause);
        assert_eq!(node.sh("cat /etc/tmpfiles.d/a.conf"), "d /run/a");
    }
}

fn a_sysctl_file_is_set_and_taken_back(systemd: Systemd) {
    let node = Image::new(systemd).boot();
    // The container has its own, in its IPC namespace.
    let key = "/proc/sys/kernel/msgmni";
    node.sh(&format!(
        "mount --bind {key} {key}; mount -o remount,bind,rw {key}"
    ));
    let value = || node.sh(&format!("cat {key}"));
    let before = value();
    let spec = |text| files(&[("/etc/sysctl.d/a.conf", text)]);
    node.put(
        "a",
        &spec("\u{feff}; ours\r\nkernel.msgmni=1\r\n kernel.msgmni = 99 \r\nnet.no.such=1"),
    );
    node.apply().expect(
        "a",
        "Applied",
        "net/no/such was not set, since the kernel lacks it",
    );
    assert_eq!(value(), "99");
    node.put("a", &spec("kernel.msgmni = many"));
    node.try_apply()
        .expect("a", "RolledBack", "cannot set the sysctl");
    node.put("a", &spec("# ours\nkernel.msgmni 98"));
    node.try_apply()
        .expect("a", "Failed", "/etc/sysctl.d/a.conf: line 2");
    assert_eq!(value(), "99");
    node.delete("a");
    node.apply();
    assert_eq!(value(), before);
}
