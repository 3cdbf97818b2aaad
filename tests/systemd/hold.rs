//! `hold`, and what `status` says at night.

use crate::node::{DAEMON, Image, defines, reader};
use lab::{Shell, Systemd, Web, sha256, wait_for};
use serde_json::{Value, json};

on_each_systemd![
    a_held_unit_gets_no_edit_repair_or_restart_until_enable_or_a_reboot,
    a_hold_keeps_a_rejection_and_an_original_and_other_units_off_its_service,
    status_names_a_stopped_watcher_and_shows_only_this_failures_lines,
    a_proxy_that_a_unit_gives_the_watcher_is_in_effect_at_once,
    downloads_that_end_together_find_no_disk_frozen,
];

fn app(word: &str) -> Value {
    let mut spec = defines("app.service", &reader("/etc/app"));
    let shared = json!({"path": "/etc/shared", "strategy": "Append", "content": "app\n"});
    spec["files"] = json!([{"path": "/etc/app", "content": word}, shared]);
    spec["minReadySeconds"] = 0.into();
    spec
}

fn a_held_unit_gets_no_edit_repair_or_restart_until_enable_or_a_reboot(systemd: Systemd) {
    let mut node = Image::watched(systemd).unit("app", &app("one")).boot();
    let wrong = node.run("bootunit hold ap");
    assert!(
        wrong.status == 1 && wrong.stderr.contains("this node has no Unit ap"),
        "{wrong}"
    );
    node.sh("bootunit hold app; echo hand >/etc/app; echo hand >/etc/shared");
    node.put("app", &app("two"));
    let line = json!({"path": "/etc/shared", "strategy": "Append", "content": "other\n"});
    node.put("other", &json!({"files": [line]}));
    node.try_apply()
        .expect("app", "Pending", "it is held")
        .expect("other", "Pending", "it shares a file or a service with app");
    node.sh("systemctl kill -s KILL app.service");
    node.wait_for_phase("app", "Failed");
    node.delete("app");
    node.sh("systemctl reload bootunit-watch");
    node.try_apply().expect("app", "Failed", "it is held");
    assert_eq!(node.sh("cat /etc/app /etc/shared"), "hand\nhand");
    assert_eq!(node.log(), ["one"]);

    node.put("app", &app("two"));
    node.sh("bootunit enable app");
    node.wait_for_phase("other", "Applied");
    assert_eq!(node.sh("cat /etc/shared"), "hand\napp\nother");
    assert_eq!(node.log(), ["one", "two"]);

    node.sh("bootunit hold app");
    node.0.reboot();
    node.status().expect("app", "Applied", "");
}

fn a_hold_keeps_a_rejection_and_an_original_and_other_units_off_its_service(systemd: Systemd) {
    let node = Image::new(systemd)
        .short_probation()
        .file("/etc/app", "original")
        .boot();
    node.put("app", &app("one"));
    node.apply_until_settled("app");
    let mut bad = app("two");
    bad["unit"]["definition"] = format!("{DAEMON}ExecStartPre=/bin/false\n").into();
    node.put("app", &bad);
    node.try_apply().expect("app", "RolledBack", "");
    let starts = node.log().len();

    node.run("bootunit hold app; echo hand >/etc/app");
    let files = json!([{"path": "/etc/other", "content": "x"}]);
    node.put(
        "other",
        &json!({"files": files, "restart": ["app.service"]}),
    );
    node.try_apply()
        .expect("app", "RolledBack", "it is held")
        .expect("other", "Pending", "a service with app");
    assert_eq!(node.log().len(), starts);
    node.delete("other");
    for _ in 0..5 {
        node.run("bootunit hold app; echo hand >/etc/app; bootunit enable app");
        node.try_apply()
            .expect("app", "RolledBack", "the last good revision is back");
        assert_eq!(node.read("/etc/app"), "one");
        node.sh("systemctl reset-failed");
    }
    node.delete("app");
    node.apply();
    assert_eq!(node.read("/etc/app"), "original");
}

fn status_names_a_stopped_watcher_and_shows_only_this_failures_lines(systemd: Systemd) {
    let service = |script: &str| {
        let mut spec = defines(
            "app.service",
            &format!("{DAEMON}ExecStartPre=/bin/sh -c '{script}'\n"),
        );
        spec["minReadySeconds"] = 0.into();
        spec
    };
    let node = Image::watched(systemd)
        .short_probation()
        .unit("app", &service("true"))
        .boot();
    assert!(
        !node
            .run("bootunit status")
            .stderr
            .contains("is not running")
    );
    node.sh("systemctl stop bootunit-watch");
    node.apply_until_settled("app");
    node.put("app", &service("echo an old complaint; false"));
    node.try_apply().expect("app", "RolledBack", "");
    node.put("app", &service("true"));
    node.apply();

    node.sh("systemctl kill -s KILL app.service");
    wait_for("its end", || node.state("app.service") == "failed");
    let status = node.run("bootunit status");
    assert!(
        status
            .stderr
            .contains("bootunit-watch.service is not running"),
        "{status}"
    );
    assert!(
        status.stdout.contains("KILL") && !status.stdout.contains("complaint"),
        "{status}"
    );
}

fn a_proxy_that_a_unit_gives_the_watcher_is_in_effect_at_once(systemd: Systemd) {
    let network = lab::Sandbox::new();
    let web = Web::serving(network.enter(Web::listener), b"tool".to_vec());
    let proxy = network.enter(|| {
        let listener = Web::listener();
        Web::tunnel(listener, &web.address)
    });
    let node = Image::watched(systemd)
        .with(|it| it.network(&network))
        .boot();
    let tool =
        json!({"path": "/etc/tool", "url": "http://127.0.0.1:1/tool", "sha256": sha256(b"tool")});
    node.put("tool", &json!({"files": [tool]}));
    node.wait_for_phase("tool", "Failed");
    let setting = format!(
        "[Service]\nEnvironment=http_proxy=http://{}\n",
        proxy.address
    );
    let path = "/etc/systemd/system/bootunit-watch.service.d/proxy.conf";
    node.put(
        "proxy",
        &json!({"files": [{"path": path, "content": setting}]}),
    );
    node.wait_for_phase("tool", "Applied");
    assert_eq!(proxy.requests(), ["127.0.0.1:1"]);
}

fn downloads_that_end_together_find_no_disk_frozen(systemd: Systemd) {
    let network = lab::Sandbox::new();
    let all = std::sync::Barrier::new(16);
    let web = Web::start(network.enter(Web::listener), move |target, stream| {
        all.wait();
        Web::send(stream, "200 OK", target.as_bytes())
    });
    let node = Image::watched(systemd)
        .with(|it| it.network(&network))
        .boot();
    let names = Vec::from_iter((0..16).map(|number| format!("tool-{number}")));
    for name in &names {
        let path = format!("/etc/{name}");
        let file = json!({"path": path, "url": web.url(&path), "sha256": sha256(path.as_bytes())});
        node.put(name, &json!({"files": [file]}));
    }
    for name in &names {
        node.wait_for_phase(name, "Applied");
    }
    assert_eq!(web.requests().len(), names.len());
}
