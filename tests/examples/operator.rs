//! The operator's day, on nodes with a real systemd: a canary, an alert, and a node's own Secret.

use std::collections::BTreeSet;
use std::process::Command;

use lab::{Container, ControlPlane, Output, Run, Shell, project, wait_for, wait_for_some};
use serde_json::{Value, json};

use crate::cut_off::put;
use crate::node::{Image, Node, example, image};

const GUIDE: &str = "docs/guides/alerting.md";

fn node(plane: &ControlPlane, name: &str, ring: &str) -> lab::ContainerBuilder {
    let metadata = json!({"name": name, "labels": {"ring": ring}});
    plane.create("/api/v1/nodes", &json!({"metadata": metadata}));
    let image = image().network(plane).hostname(name);
    image.file(
        "/usr/lib/bootunit/config.d/lab.yaml",
        "confirmTimeout: 3s\n",
    )
}

/// Runs a script with the administrator's `bootunit` and `kubectl`.
fn as_operator(plane: &ControlPlane, script: &str) -> Output {
    let [bootunit, kubectl] =
        [lab::binary(), lab::program("kubectl")].map(|it| it.display().to_string());
    let programs =
        format!("bootunit() {{ {bootunit} \"$@\"; }}; kubectl() {{ {kubectl} \"$@\"; }}");
    let mut shell = plane.command("bash");
    shell
        .env("KUBECONFIG", plane.kubeconfig())
        .current_dir(plane.dir());
    shell.args(["-ec", &format!("{programs}\n{script}")]).run()
}

#[test]
fn diff_foretells_each_restart_and_each_node_has_one_from_the_canary_to_all() {
    let plane = ControlPlane::start();
    let config = plane.install();
    let names = ["n1", "n2", "n3"];
    let nodes = [("n1", "canary"), ("n2", "zone"), ("n3", "rest")].map(|(name, ring)| {
        let image = ["kubelet", "dns"]
            .iter()
            .fold(node(&plane, name, ring), |image, service| {
                image.stand_in(service, "true").enable(service)
            });
        image
            .bake(&["--node-config", config.to_str().unwrap()])
            .boot()
    });
    let line = |text: &str| json!({"path": "/etc/shared", "strategy": "Append", "content": text});
    let in_zone = json!({"matchLabels": {"ring": "zone"}});
    let dns = json!({"files": [line("dns\n")], "restart": ["dns.service"], "nodeLabelSelector": in_zone, "minReadySeconds": 1});
    put(&plane, "dns", dns);
    plane.as_admin(&["wait", "dns"]).ok();
    let starts = || {
        nodes
            .each_ref()
            .map(|it| ["kubelet", "dns"].map(|service| it.starts(service)))
    };
    let step = |text: &str, rings: &[&str]| {
        let mut spec =
            json!({"files": [line(text)], "restart": ["kubelet.service"], "minReadySeconds": 1});
        if !rings.is_empty() {
            let rule = json!({"key": "ring", "operator": "In", "values": rings});
            spec["rollout"] = json!({"only": {"matchExpressions": [rule]}});
        }
        let unit = json!({"apiVersion": "core.systemd.warmmetal.tech/v1", "kind": "Unit", "metadata": {"name": "flags"}, "spec": spec});
        lab::write(plane.dir().join("flags.json"), unit.to_string());
        let diff = as_operator(&plane, "bootunit diff -f flags.json -o json").json();
        let mut foretold = BTreeSet::new();
        for change in diff["units"][0]["changes"].as_array().unwrap() {
            let nodes = change["nodes"].as_array().unwrap().iter();
            let restarts = nodes.filter(|_| change["action"] == "restart-if-running");
            foretold.extend(restarts.map(|it| {
                format!(
                    "{} {}",
                    it.as_str().unwrap(),
                    change["target"].as_str().unwrap()
                )
            }));
        }
        let before = starts();
        as_operator(
            &plane,
            "kubectl apply -f flags.json; bootunit wait --staged flags",
        )
        .ok();
        let mut happened = Vec::new();
        for ((name, before), after) in names.iter().zip(before).zip(starts()) {
            for (at, service) in ["kubelet", "dns"].iter().enumerate() {
                happened.extend(vec![
                    format!("{name} {service}.service");
                    after[at] - before[at]
                ]);
            }
        }
        happened.sort();
        assert_eq!(Vec::from_iter(foretold), happened);
        happened.join(", ")
    };
    step("one\n", &[]);
    wait_for("the proof", || {
        plane.get(&["unit", "flags"])["status"]["lastGoodSpec"].is_object()
    });
    assert_eq!(step("two\n", &["canary"]), "n1 kubelet.service");
    assert_eq!(
        step("two\n", &["canary", "zone"]),
        "n2 dns.service, n2 kubelet.service"
    );
    assert_eq!(step("two\n", &[]), "n3 kubelet.service");
}

fn scrape(node: &Container) -> String {
    node.run("curl -s http://127.0.0.1:9100/metrics | grep ^bootunit_")
        .stdout
}

#[test]
fn an_alert_leads_to_the_node_the_unit_the_file_and_the_services_own_words() {
    let plane = ControlPlane::start();
    let config = plane.install();
    let exporter = std::fs::read(lab::monitoring("prometheus-node-exporter")).unwrap();
    let mut node = node(&plane, "n1", "all")
        .file("/usr/bin/node_exporter", exporter)
        .bake(&["--node-config", config.to_str().unwrap()])
        .boot();
    let flag = project::block(GUIDE, "## Alert", "text");
    let alone =
        "--collector.disable-defaults --collector.textfile --web.listen-address=127.0.0.1:9100";
    node.sh(&format!(
        "chmod +x /usr/bin/node_exporter; systemd-run -p User=nobody node_exporter {alone} {flag}"
    ));
    let scraped = |line: &str| wait_for(line, || scrape(&node).contains(line));
    let mirror = |port: &str| {
        let service = "[Service]\nExecStartPre=/bin/sh -c '. /etc/mirror.conf; test $$port -gt 0 -a ! -e /run/busy || \
                       { echo cannot listen on port $$port; exit 1; }'\nExecStart=/bin/sleep infinity\n";
        let unit = json!({"path": "/etc/systemd/system/mirror.service", "definition": service, "config": {"/etc/mirror.conf": format!("port={port}\n")}});
        put(
            &plane,
            "mirror",
            json!({"unit": unit, "minReadySeconds": 1}),
        );
    };
    mirror("5000");
    scraped(r#"bootunit_unit_phase{phase="Applied",unit="mirror"} 1"#);
    plane.as_admin(&["wait", "mirror"]).ok();
    mirror("0");
    scraped(r#"bootunit_unit_phase{phase="RolledBack",unit="mirror"} 1"#);
    scraped(r#"bootunit_rollbacks_total{unit="mirror"} 1"#);
    mirror("5000");
    plane.as_admin(&["wait", "mirror"]).ok();
    node.sh("echo port=1 >/etc/mirror.conf");
    scraped(r#"bootunit_repairs_total{unit="mirror"} 1"#);
    let contact = scrape(&node).lines().find_map(|it| {
        it.strip_prefix("bootunit_last_contact_timestamp_seconds ")?
            .parse::<f64>()
            .ok()
    });
    let now: f64 = node.sh("date +%s").parse().unwrap();
    assert!(now - contact.unwrap() <= 60.0);

    let needs_attention = |words: &str| {
        wait_for(words, || {
            plane
                .as_admin(&["status", "--cluster"])
                .stdout
                .contains(words)
        });
    };
    plane.as_admin(&["wait", "mirror"]).ok();
    node.sh("systemctl stop mirror");
    needs_attention("mirror.service has stopped");
    node.sh("systemctl start mirror");
    wait_for("its start", || node.status("mirror")["message"] == "");
    node.sh("touch /run/busy; systemctl kill -s KILL mirror");
    scraped(r#"bootunit_unit_phase{phase="Failed",unit="mirror"} 1"#);

    let [find, on_node, hold, enable] = project::blocks(GUIDE, "## From an alert", "sh")
        .try_into()
        .unwrap();
    wait_for("the report", || {
        as_operator(&plane, &find)
            .stdout
            .contains("n1    mirror  Failed")
    });
    let said = wait_for_some("a retry's words", || {
        Some(node.run(&on_node).stdout).filter(|it| it.contains("cannot listen on port 5000"))
    });
    assert!(said.contains("/etc/mirror.conf  mirror  Replace"), "{said}");
    node.sh("rm /run/busy");
    node.run(&hold);
    wait_for("its recovery", || {
        node.status("mirror")["phase"] == "Pending"
    });
    node.sh("bootunit apply; grep 5001 /etc/mirror.conf; systemctl is-active mirror");
    node.sh(&enable);
    assert_eq!(node.read("/etc/mirror.conf"), "port=5000\n");

    node.sh("systemctl stop bootunit-watch");
    needs_attention("bootunit-watch was stopped there");
    node.sh("systemctl start bootunit-watch");
    let is_stopped = || plane.get(&["unitreport", "n1"])["status"]["watchStopped"] != Value::Null;
    wait_for("the report", || !is_stopped());
    node.shut_down();
    assert!(!is_stopped());
}

#[test]
fn promtool_passes_the_tests_of_the_alert_rules() {
    let mut promtool = Command::new(lab::monitoring("promtool"));
    let tested = promtool
        .args(["test", "rules", "deploy/prometheus/rules-test.yaml"])
        .run();
    assert!(
        tested.success() && tested.stdout.contains("SUCCESS"),
        "{tested}"
    );
}

#[test]
fn a_nodes_ssh_host_key_outlives_a_reboot_with_no_api_server() {
    let plane = ControlPlane::start();
    let config = plane.install();
    let unit = example("ssh-host-keys");
    let steps = String::from_iter(
        unit.lines()
            .filter_map(|it| Some(format!("{}\n", it.strip_prefix("#   ")?))),
    );
    as_operator(
        &plane,
        &format!("kubectl create namespace node-keys\n{steps}"),
    )
    .ok();
    let certificate = plane.node_certificate("n1").pem();
    let mut node = node(&plane, "n1", "all")
        .packages(&["openssh-server"])
        .file("/usr/share/kubelet.pem", certificate)
        .bake(&["--node-config", config.to_str().unwrap()])
        .boot();
    plane.apply(&unit);
    node.wait_for_phase("ssh-host-keys", "Failed");
    node.sh("install -D /usr/share/kubelet.pem /var/lib/kubelet/pki/kubelet-client-current.pem");
    as_operator(&plane, "kubectl label node n1 kubelet=up").ok();
    node.wait_for_phase("ssh-host-keys", "Applied");

    let public = as_operator(&plane, "cut -d' ' -f2 n1.pub").ok();
    let offered = |node: &Container| {
        node.sh("ssh-keyscan 127.0.0.1 2>/dev/null | grep -v '^#' | cut -d' ' -f3")
    };
    assert_eq!(offered(&node), public);
    plane.stop();
    node.reboot();
    node.wait_for_phase("ssh-host-keys", "Applied");
    assert_eq!(offered(&node), public);
}
