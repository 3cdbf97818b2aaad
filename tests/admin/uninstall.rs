//! `uninstall`: the nodes restored, and the cluster as it was.

use lab::{ControlPlane, Run, wait_for};
use serde_json::json;

use crate::jobs::copy;
use crate::support::*;

const JOBS: &str = "/apis/batch/v1/namespaces/default/jobs";

/// The objects of every kind that bootunit makes, but for the cluster's own.
fn inventory(plane: &ControlPlane) -> Vec<String> {
    let kinds = "namespaces,crds,validatingadmissionpolicies,validatingadmissionpolicybindings,\
                 clusterroles,clusterrolebindings,roles,rolebindings,secrets,jobs";
    let names = plane.kubectl(&["get", kinds, "-A", "-o", "name"]).ok();
    names.lines().map(str::to_owned).collect()
}

#[test]
fn uninstall_restores_the_nodes_and_leaves_the_cluster_clean() {
    let plane = &ControlPlane::start().with_controllers();
    plane.create(JOBS, &job("setup"));
    plane.bootstrap_token("system:bootstrappers:others");
    let before = inventory(plane);

    let config = plane.install();
    admin(plane, &["allow-job", "default/setup"]).ok();
    let mut spec = team_spec("all", "ours");
    spec["job"] = json!({"name": "setup"});
    plane.create(UNITS, &unit("all", spec));
    let new = json!({"files": [{"path": "/opt/new/file", "content": ""}]});
    plane.create(UNITS, &unit("new", new));
    let nodes = ["n1", "n2"].map(|name| {
        let root = plane.fresh_path(name);
        lab::write(root.join("etc/all"), "theirs");
        add_node(plane, name, "all");
        (watch(plane, &config, &root, name), root)
    });
    says(
        &admin(plane, &["wait", "new", "--timeout", "2m"]),
        0,
        &["2 nodes"],
    );
    wait_for("a copy for each node", || {
        plane.fetch(JOBS).unwrap()["items"]
            .as_array()
            .unwrap()
            .len()
            == 3
    });
    assert!(
        nodes
            .iter()
            .all(|(_, root)| read(root.join("etc/all")) == "ours")
    );

    says(&admin(plane, &["uninstall"]), 0, &["deleted 2 Units"]);
    for (_, root) in &nodes {
        assert_eq!(read(root.join("etc/all")), "theirs");
        assert!(!root.join("opt").exists());
    }
    wait_for("the namespace to go", || {
        plane.fetch("/api/v1/namespaces/bootunit-system").is_none()
    });
    assert_eq!(inventory(plane), before);
    says(&admin(plane, &["uninstall"]), 0, &["deleted 0 Units"]);
}

#[test]
fn jobs_work_again_after_uninstall_and_install() {
    let plane = &ControlPlane::start().with_controllers();
    let script = |mut job: serde_json::Value, text: &str| {
        job["spec"]["template"]["spec"]["containers"][0]["args"] = json!([text]);
        job
    };
    // The API server's cache of Jobs stops at the first uninstall: it lacks b, and has an old a.
    for (name, text) in [("a", "1"), ("b", "2"), ("a", "\"$x\" '\\' \n\t\u{1} é")] {
        let token = Caller::token(&plane.install());
        plane.create(JOBS, &script(job(name), text));
        admin(plane, &["allow-job", &format!("default/{name}")]).ok();
        token.await_access(plane, JOBS);
        let post = |text| token.send(plane, "POST", JOBS, &script(copy(name, "n1"), text));
        post("other").is_denied("faithful");
        post(text).passes();
        admin(plane, &["uninstall"]).ok();
        plane.request(
            "DELETE",
            &format!("{JOBS}/{name}?propagationPolicy=Background"),
            None,
        );
    }
    assert!(!inventory(plane).concat().contains("bootunit"));
}

#[test]
fn uninstall_keeps_the_way_open_for_a_node_that_is_down() {
    let plane = &ControlPlane::start().with_controllers();
    let config = plane.install();
    plane.create(UNITS, &unit("a", team_spec("a", "ours")));
    let pass = |name| {
        node_command(plane, &config, &plane.dir().join(name), name)
            .arg("apply")
            .run()
            .ok()
    };
    for name in ["late", "lost"] {
        add_node(plane, name, "a");
        pass(name);
    }
    says(
        &admin(plane, &["uninstall", "--timeout", "1s"]),
        1,
        &["late; lost", "--force"],
    );
    pass("late");
    assert!(!plane.dir().join("late/etc/a").exists());

    let forced = admin(plane, &["uninstall", "--timeout", "0", "--force"]);
    says(&forced, 0, &["their files: lost", "bootunit reset"]);
    assert_eq!(plane.fetch(UNITS), None);
}
