//! A root that can't be written.

use crate::node::{DAEMON, Image, defines, oneshot};
use lab::{Shell, Systemd};
use serde_json::json;

on_each_systemd![
    an_overlay_takes_our_files_and_no_one_elses,
    what_no_overlay_can_take_fails_by_name,
    an_overlay_keeps_its_mounts_flags_and_label,
];

const UNITS: &str = "/run/bootunit/units.d";

fn an_overlay_takes_our_files_and_no_one_elses(systemd: Systemd) {
    let image = Image::new(systemd)
        .with(|image| image.read_only())
        .file("/etc/app.conf", "original")
        .file("/etc/sub/keep", "");
    let node = image
        .enabled("guarded.service", &format!("{DAEMON}ProtectSystem=full\n"))
        .boot();
    node.sh("mount -t tmpfs sub /etc/sub; echo below >/etc/sub/file");
    let mode = "stat -c %a:%u /etc";
    let mounts = "cut -d' ' -f5 /proc/self/mountinfo | sort";
    let before = (node.sh(mode), node.sh(mounts));

    let mut spec = defines(
        "app.service",
        &oneshot("$(cat /etc/app.conf /usr/share/app/data /etc/sub/ours)", ""),
    );
    spec["unit"]["config"] =
        json!({"/etc/app.conf": "a\n", "/usr/share/app/data": "b\n", "/etc/sub/ours": "c\n"});
    node.put_in(UNITS, "app", &spec);
    node.apply();
    assert_eq!(node.log(), ["a b c"]);
    assert_eq!(
        [node.sh(mode), node.sh("cat /etc/sub/file")],
        [&before.0, "below"]
    );
    let guarded = format!(
        "nsenter -m -t {}",
        node.property("guarded.service", "MainPID")
    );
    for who in ["", &guarded] {
        assert!(
            node.run(&format!("{who} touch /etc/theirs"))
                .stderr
                .contains("Read-only")
        );
    }
    assert_eq!(node.sh(&format!("{guarded} cat /etc/app.conf")), "a");

    let covered = node.sh(mounts);
    spec["unit"]["config"]["/etc/app.conf"] = json!("d\n");
    node.put_in(UNITS, "app", &spec);
    node.apply();
    assert_eq!(
        (node.log().pop().unwrap(), node.sh(mounts)),
        ("d b c".to_owned(), covered)
    );

    node.sh(&format!("rm {UNITS}/app.json"));
    node.apply();
    assert!(node.read("/etc/app.conf") == "original" && !node.exists("/usr/share/app"));
    node.sh("bootunit reset");
    assert_eq!((node.sh(mode), node.sh(mounts)), before);
}

fn what_no_overlay_can_take_fails_by_name(systemd: Systemd) {
    let node = Image::new(systemd)
        .with(|image| image.read_only())
        .file("/etc/bound", "")
        .boot();
    node.sh("echo theirs >/run/bound; mount --bind /run/bound /etc/bound");
    for (name, path) in [
        ("top", "/data/x"),
        ("bound", "/etc/bound"),
        ("fine", "/etc/fine"),
    ] {
        let files =
            [path, &format!("/etc/{name}.also")].map(|path| json!({"path": path, "content": "x"}));
        node.put_in(UNITS, name, &json!({"files": files}));
    }
    node.try_apply()
        .expect("top", "Failed", "/ is read-only")
        .expect("bound", "Failed", "mount point")
        .expect("fine", "Applied", "");
    assert_eq!(
        node.sh("ls /etc/*.also; cat /etc/bound"),
        "/etc/fine.also\ntheirs"
    );
}

fn an_overlay_keeps_its_mounts_flags_and_label(systemd: Systemd) {
    let node = Image::new(systemd).boot();
    node.sh("mount -t tmpfs -o noexec,nosuid,nodev tmpfs /srv; echo theirs >/srv/old");
    let label = "system_u:object_r:usr_t:s0";
    let srv = node.0.path("/srv");
    xattr::set(&srv, "security.selinux", label.as_bytes()).unwrap();
    node.sh("mount -o remount,ro /srv");
    let files = json!([{"path": "/srv/a", "content": "x"}, {"path": "/srv/old", "absent": true}]);
    node.put("a", &json!({"files": files}));
    node.apply();
    assert_eq!(node.sh("ls /srv"), "a");
    let options = node.sh("findmnt -no VFS-OPTIONS /srv | tail -1");
    assert!(options.starts_with("ro,nosuid,nodev,noexec"), "{options}");
    let found = xattr::get(&srv, "security.selinux").unwrap();
    assert_eq!(found.as_deref(), Some(label.as_bytes()));
    node.delete("a");
    node.apply();
    assert_eq!(node.sh("cat /srv/*"), "theirs");
}

#[test]
fn a_directory_that_sysext_has_merged_gets_no_overlay() {
    let node = Image::new(Systemd::V257).boot();
    node.sh(
        "dir=/run/extensions/x/usr/lib/extension-release.d; mkdir -p $dir
             echo ID=_any >$dir/extension-release.x; systemd-sysext merge",
    );
    node.put_in(
        UNITS,
        "a",
        &json!({"files": [{"path": "/usr/share/a", "content": "x"}]}),
    );
    node.try_apply()
        .expect("a", "Failed", "systemd-sysext has merged it");
    node.sh("systemd-sysext refresh; systemd-sysext unmerge; test ! -e /usr/.systemd-sysext");
}
