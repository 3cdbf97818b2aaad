//! Mount units, and the files on them.

use crate::node::{Image, defines, oneshot};
use lab::{Shell, Systemd};
use serde_json::{Value, json};

on_each_systemd![
    new_options_remount_and_a_new_source_mounts_anew,
    files_below_a_mount_are_on_it,
    an_fstab_line_is_mounted,
];

fn tmpfs(what: &str, size: &str) -> Value {
    let definition =
        format!("[Mount]\nWhat={what}\nWhere=/mnt/data\nType=tmpfs\nOptions=size={size}\n");
    defines("mnt-data.mount", &definition)
}

fn new_options_remount_and_a_new_source_mounts_anew(systemd: Systemd) {
    let node = Image::new(systemd).boot();
    let mounted = || node.sh("findmnt -nro SOURCE,SIZE /mnt/data");
    node.put("data", &tmpfs("one", "1m"));
    node.apply();
    node.write("/mnt/data/precious", "");
    node.put("data", &tmpfs("one", "2m"));
    node.apply();
    assert_eq!(
        (&*mounted(), node.exists("/mnt/data/precious")),
        ("one 2M", true)
    );
    node.put("data", &tmpfs("two", "2m"));
    node.apply();
    assert_eq!(mounted(), "two 2M");
}

fn files_below_a_mount_are_on_it(systemd: Systemd) {
    let node = Image::new(systemd).boot();
    let file = |name: &str| json!([{"path": format!("/mnt/data/{name}"), "content": name}]);
    node.put("early", &json!({"files": file("early")}));
    node.apply();

    let mut data = tmpfs("tmpfs", "1m");
    data["files"] = file("own");
    node.put("data", &data);
    let mut app = defines("app.service", &oneshot("$$(cat /mnt/data/app)", ""));
    app["files"] = file("app");
    node.put("app", &app);
    let output = node.apply().output;
    assert!(!output.stderr.contains("repaired"), "{output}");
    assert_eq!(
        node.sh("mountpoint -q /mnt/data && echo $(ls /mnt/data)"),
        "app early own"
    );
    assert_eq!(node.log(), ["app"]);

    ["data", "app", "early"]
        .into_iter()
        .for_each(|name| node.delete(name));
    node.apply();
    assert_eq!(
        node.sh("! mountpoint -q /mnt/data && find /mnt -type f"),
        ""
    );
}

fn an_fstab_line_is_mounted(systemd: Systemd) {
    let node = Image::new(systemd).boot();
    let line = json!({"path": "/etc/fstab", "strategy": "Append", "content": "tmpfs /mnt/data tmpfs size=1m 0 0\n"});
    node.put(
        "data",
        &json!({"unit": {"path": "/etc/systemd/system/mnt-data.mount"}, "files": [line]}),
    );
    node.apply();
    assert!(node.succeeds("mountpoint /mnt/data"));
}
