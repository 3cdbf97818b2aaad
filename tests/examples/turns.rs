//! A Unit that restarts kubelet, on several nodes: paused, failing, and deleted.

use lab::{ControlPlane, Shell, wait_for};
use serde_json::json;

use crate::cut_off::put;
use crate::node::{Image, Node, image};

#[test]
fn a_unit_that_restarts_kubelet_is_previewed_explains_its_failure_and_is_deleted_in_turns() {
    let plane = ControlPlane::start().with_controllers();
    let config = plane.install();
    let nodes = ["n1", "n2", "n3"].map(|name| {
        plane.create("/api/v1/nodes", &json!({"metadata": {"name": name}}));
        let image = image()
            .network(&plane)
            .hostname(name)
            .stand_in("kubelet", "true");
        image
            .file(
                "/usr/lib/bootunit/config.d/lab.yaml",
                "confirmTimeout: 5s\n",
            )
            .enable("kubelet")
            .bake(&["--node-config", config.to_str().unwrap()])
            .boot()
    });
    let secret = json!({"metadata": {"name": "s"}, "stringData": {"k": "password hunter2\n"}});
    plane.create("/api/v1/namespaces/bootunit-system/secrets", &secret);
    let mut spec = json!({
        "files": [{"path": "/etc/kubelet.conf", "secretKeyRef": {"name": "s", "key": "k"}}],
        "restart": ["kubelet.service"], "minReadySeconds": 2, "rollout": {"maxParallel": 1},
        "paused": true,
    });
    let says = |args: &[&str], words: &str| {
        wait_for(words, || {
            let output = plane.as_admin(args);
            assert!(!output.to_string().contains("hunter2"), "{output}");
            (output.stdout + &output.stderr).contains(words)
        });
    };
    put(&plane, "flags", spec.clone());
    let preview =
        "  create /etc/kubelet.conf on 3 nodes\n  restart-if-running kubelet.service on 3 nodes\n";
    says(&["status", "--cluster"], preview);
    assert!(nodes.iter().all(|node| !node.exists("/etc/kubelet.conf")));
    spec["paused"] = false.into();
    put(&plane, "flags", spec.clone());
    plane.as_admin(&["wait", "flags"]).ok();

    let mut bad = spec.clone();
    bad["validate"] = json!([
        "sh",
        "-c",
        "echo no such $(cut -d' ' -f2 /etc/kubelet.conf); false"
    ]);
    for (report_logs, words) in [(true, "  no such ***"), (false, "the rollout has halted")] {
        bad["reportLogs"] = report_logs.into();
        put(&plane, "flags", bad.clone());
        says(&["status", "--cluster"], words);
        let waited = plane.as_admin(&["wait", "flags"]);
        assert_eq!(
            waited.stderr.contains("no such ***"),
            report_logs,
            "{waited}"
        );
    }
    wait_for("an Event of the rollback", || {
        plane.get(&["events", "--field-selector=reason=RolledBack"])["items"] != json!([])
    });
    put(&plane, "flags", spec);
    plane.as_admin(&["wait", "flags"]).ok();
    assert!(nodes.iter().all(|node| node.starts("kubelet") == 2));

    // The node that waits its turn is still broken, which is not the mended edit's failure.
    let service = |command: &str| {
        let definition = format!("[Service]\nExecStart={command}\n");
        json!({"unit": {"path": "/etc/systemd/system/app.service", "definition": definition}, "minReadySeconds": 3})
    };
    put(&plane, "mended", service("/bin/false"));
    nodes
        .iter()
        .for_each(|node| node.wait_for_phase("mended", "Failed"));
    let mut mended = service("/bin/sleep infinity");
    mended["rollout"] = json!({"maxParallel": 1});
    put(&plane, "mended", mended);
    plane.as_admin(&["wait", "mended"]).ok();

    let warning = "deleting Unit flags, on 3 nodes, restarts kubelet.service, 1 at a time\n";
    assert!(
        plane
            .as_admin(&["uninstall", "--dry-run"])
            .ok()
            .starts_with(warning)
    );
    plane.kubectl(&["delete", "unit", "flags"]).ok();
    wait_for("every kubelet", || {
        nodes.iter().all(|node| node.starts("kubelet") == 3)
    });
    // The containers share the host's monotonic clock.
    let mut restarts = nodes.each_ref().map(|node| {
        node.property("kubelet.service", "ExecMainStartTimestampMonotonic")
            .parse::<u64>()
            .unwrap()
    });
    restarts.sort();
    assert!(
        restarts
            .windows(2)
            .all(|pair| pair[1] - pair[0] >= 2_000_000),
        "{restarts:?}"
    );
    wait_for("the Leases to be returned", || {
        plane.get(&["unitleases", "-n", "bootunit-system"])["items"] == json!([])
    });
    assert!(nodes.iter().all(|node| node.status("flags").is_null()));
}
