//! `wait`: done only when the current revision is good on every selected node.
//!
//! Each node here is an `apply --root` that reports once, so a report is old for as long as a test likes.

use lab::{Output, Run};
use serde_json::{Value, json};

use crate::support::*;

/// Runs one pass on the node `name`, which reports.
pub fn pass(name: &str) -> Output {
    let (plane, config) = installed();
    node_command(plane, config, &plane.dir().join(name), name)
        .arg("apply")
        .run()
}

/// One look, without waiting.
fn look(name: &str) -> Output {
    admin(installed().0, &["wait", name, "--timeout", "0"])
}

fn edit(name: &str, spec: Value) {
    patch(
        installed().0,
        &format!("{UNITS}/{name}"),
        json!({"spec": spec}),
    );
}

/// A Unit and a node, both called `name`, with the Unit applied.
fn applied(name: &str, spec: Value) {
    let (plane, _) = installed();
    add_node(plane, name, name);
    plane.create(UNITS, &unit(name, spec));
    pass(name).ok();
    says(&look(name), 0, &["is good on 1 node"]);
}

pub fn broken_spec(team: &str) -> Value {
    let mut spec = team_spec(team, "no JSON");
    spec["files"][0]["strategy"] = json!("MergeJson");
    spec
}

#[test]
fn wait_never_takes_an_old_generation_for_done() {
    applied("edited", team_spec("edited", "1"));
    edit("edited", team_spec("edited", "2"));
    says(&look("edited"), 1, &["timed out", "edited: Pending"]);
    pass("edited").ok();
    says(&look("edited"), 0, &["generation 2"]);
}

#[test]
fn wait_never_takes_a_deleted_unit_of_the_same_name_for_done() {
    let (plane, _) = installed();
    applied("reborn", team_spec("reborn", "1"));
    plane.request("DELETE", &format!("{UNITS}/reborn"), None);
    says(&look("reborn"), 1, &["there is no Unit reborn"]);
    plane.create(UNITS, &unit("reborn", team_spec("reborn", "1")));
    says(&look("reborn"), 1, &["timed out"]);
    pass("reborn").ok();
    look("unit/reborn").ok();
}

#[test]
fn wait_never_takes_an_old_secret_or_config_map_for_done() {
    let (plane, _) = installed();
    let maps = "/api/v1/namespaces/bootunit-system/configmaps";
    let object =
        |field: &str, value| json!({"metadata": {"name": "values"}, field: {field: value}});
    plane.create(SECRETS, &object("data", "YQ=="));
    let mut map = object("data", "YQ==");
    map["binaryData"] = json!({"binaryData": "/w=="});
    plane.create(maps, &map);
    let mut spec = team_spec("values", "");
    spec["files"] = json!([
        {"path": "/a", "secretKeyRef": {"name": "values", "key": "data"}},
        {"path": "/b", "configMapKeyRef": {"name": "values", "key": "data"}},
        {"path": "/c", "configMapKeyRef": {"name": "values", "key": "binaryData"}},
    ]);
    applied("values", spec);
    for (collection, field) in [(SECRETS, "data"), (maps, "data"), (maps, "binaryData")] {
        patch(
            plane,
            &format!("{collection}/values"),
            object(field, "Yg=="),
        );
        says(&look("values"), 1, &["timed out"]);
        pass("values").ok();
        says(&look("values"), 0, &["generation 1"]);
    }
}

#[test]
fn wait_never_takes_another_boot_for_done() {
    let (plane, _) = installed();
    applied("rebooted", team_spec("rebooted", "1"));
    let set_boot = |id: &Value| {
        patch(
            plane,
            &format!("{NODES}/rebooted/status"),
            json!({"status": {"nodeInfo": {"bootID": id}}}),
        );
    };
    set_boot(&plane.fetch(&format!("{REPORTS}/rebooted")).unwrap()["status"]["bootId"]);
    look("rebooted").ok();
    set_boot(&json!("later"));
    says(&look("rebooted"), 1, &["another boot"]);
}

#[test]
fn wait_fails_with_the_current_revision_and_not_with_an_old_one() {
    let (plane, _) = installed();
    applied("failing", team_spec("failing", "1"));
    edit("failing", broken_spec("failing"));
    assert_eq!(pass("failing").status, 1);
    says(
        &admin(plane, &["wait", "failing"]),
        1,
        &["failed on failing", "JSON"],
    );
    edit("failing", team_spec("failing", "3"));
    says(&look("failing"), 1, &["timed out"]);
}

#[test]
fn wait_waits_for_every_selected_node_and_no_other() {
    let (plane, _) = installed();
    plane.create(UNITS, &unit("crew", team_spec("crew", "1")));
    says(&look("crew"), 1, &["selects no node"]);
    for (node, team) in [("crew-1", "crew"), ("crew-2", "crew"), ("crew-3", "others")] {
        add_node(plane, node, team);
    }
    pass("crew-1").ok();
    let mut waiting = plane.spawn(&mut admin_command(plane, &["wait", "crew"]));
    lab::wait_for("its first look", || {
        waiting.stderr().contains("good on 1 of 2 nodes; crew-2")
    });
    waiting.assert_running();
    pass("crew-2").ok();
    says(&waiting.wait(), 0, &["good on 2 nodes"]);
}

#[test]
fn applied_is_not_yet_good_and_disabled_is_passed_over() {
    let (plane, _) = installed();
    applied("proving", team_spec("proving", "1"));
    add_node(plane, "proving-2", "proving");
    let mut units = plane.fetch(&format!("{REPORTS}/proving")).unwrap()["status"]["units"].clone();
    units[0]["good"] = json!(false);
    plane.create(REPORTS, &report("proving-2", units.clone()));
    says(
        &look("proving"),
        1,
        &["proving-2: Applied, and has yet to prove good"],
    );
    units[0]["phase"] = json!("Disabled");
    patch(
        plane,
        &format!("{REPORTS}/proving-2"),
        json!({"status": {"units": units}}),
    );
    says(
        &look("proving"),
        0,
        &["good on 1 node", "proving-2: Disabled"],
    );
}

#[test]
fn a_user_unit_waits_for_user_instances_and_not_for_nodes() {
    let (plane, config) = installed();
    applied("rootless", team_spec("rootless", "1"));
    let mut spec = team_spec("rootless", "1");
    spec["scope"] = json!("User");
    spec["files"][0]["path"] = json!("/home/a/file");
    plane.create(UNITS, &unit("rootless-user", spec));
    says(&look("rootless-user"), 1, &["selects no node"]);
    let mut command = node_command(plane, config, &plane.dir().join("rootless"), "rootless");
    command
        .env("HOME", "/home/a")
        .env("XDG_RUNTIME_DIR", "/run/user/0");
    command.args(["--user", "apply"]).run().ok();
    says(&look("rootless-user"), 0, &["good on 1 node"]);
    says(&look("rootless"), 0, &["good on 1 node"]);
}

#[test]
fn wait_counts_a_node_that_has_not_joined_and_rides_out_a_restart_of_the_server() {
    let plane = &lab::ControlPlane::start();
    let config = plane.install();
    let pass = |name| {
        node_command(plane, &config, &plane.dir().join(name), name)
            .arg("apply")
            .run()
            .ok()
    };
    plane.create("/api/v1/nodes", &json!({"metadata": {"name": "early"}}));
    pass("early");
    plane.create(
        UNITS,
        &unit("all", json!({"files": [{"path": "/a", "content": ""}]})),
    );
    pass("late");
    let mut waiting = plane.spawn(&mut admin_command(plane, &["wait", "all"]));
    lab::wait_for("its first look", || {
        waiting.stderr().contains("good on 1 of 2 nodes; early")
    });
    plane.stop();
    lab::wait_for("it to notice", || waiting.stderr().contains("refused"));
    plane.resume();
    pass("early");
    says(&waiting.wait(), 0, &["good on 2 nodes"]);
}

#[test]
fn wait_takes_several_units_by_name_label_or_file_and_groups_nodes_by_cause() {
    let (plane, _) = installed();
    let file = plane.fresh_path("units.yaml");
    let units = ["many-a", "many-b"].map(|name| {
        let mut unit = unit(name, team_spec("many", "1"));
        unit["metadata"]["labels"] = json!({"app": "many"});
        plane.create(UNITS, &unit);
        unit.to_string()
    });
    lab::write(&file, units.join("\n---\n"));
    let nodes = [1, 2, 3, 10, 11].map(|number| format!("many-{number}"));
    nodes
        .iter()
        .for_each(|name| drop(add_node(plane, name, "many")));
    pass("many-1").ok();
    let file = file.to_str().unwrap();
    let ways = [
        &["many-a", "unit/many-b"][..],
        &["-l", "app=many"],
        &["-f", file],
    ];
    let look = |way: &[&str]| admin(plane, &[&["wait", "--timeout=0"], way].concat());
    let progress = "good on 1 of 5 nodes; many-2, many-3, many-10 and 1 more: Pending: no report";
    let [a, b] = ["a", "b"].map(|it| format!("waiting for Unit many-{it}: {progress}"));
    ways.iter()
        .for_each(|way| says(&look(way), 1, &[&a, &b, "timed out"]));
    nodes.iter().for_each(|name| drop(pass(name).ok()));
    let [a, b] = ["a", "b"].map(|it| format!("many-{it}, generation 1, is good on 5 nodes"));
    ways.iter().for_each(|way| says(&look(way), 0, &[&a, &b]));

    says(
        &look(&["-l", "app=none"]),
        1,
        &["no Unit with the labels app=none"],
    );
    says(&look(&["many-a", "many-c"]), 1, &["no Unit many-c"]);
    says(&look(&["-f", "/dev/null"]), 2, &["/dev/null"]);
    says(&look(&["--all", "many-a"]), 2, &["cannot be used with"]);
    says(&look(&[]), 2, &["required"]);
}

#[test]
fn wait_rides_out_a_refusal_from_a_server_that_has_answered_it() {
    let plane = &lab::ControlPlane::start();
    let config = plane.install();
    let spec = json!({"files": [{"path": "/a", "content": ""}]});
    plane.create(UNITS, &unit("all", spec));
    let rights = "clusterrolebinding viewer --clusterrole=bootunit-viewer --user=viewer";
    let grant = || {
        let args = Vec::from_iter(["create"].into_iter().chain(rights.split(' ')));
        plane.kubectl(&args).ok();
    };
    grant();
    let viewer = plane
        .ca()
        .issue_client(&plane.fresh_path("viewer"), "viewer", &[]);
    let kubeconfig = plane.fresh_path("kubeconfig");
    lab::write(
        &kubeconfig,
        plane.ca().kubeconfig(&plane.url(), Some(&viewer)),
    );
    let as_viewer = |args: &[&str]| {
        let mut command = admin_command(plane, args);
        command.env("KUBECONFIG", &kubeconfig);
        command
    };
    lab::wait_for("the right to look", || {
        let said = as_viewer(&["wait", "all", "--timeout", "0"]).run();
        said.stderr.contains("selects no node")
    });

    let mut waiting = plane.spawn(&mut as_viewer(&["wait", "all"]));
    lab::wait_for("its first look", || {
        waiting.stderr().contains("selects no node")
    });
    // A server that has just started has no roles either.
    plane
        .kubectl(&["delete", "clusterrolebinding", "viewer"])
        .ok();
    lab::wait_for("it to be refused", || {
        waiting.stderr().contains("waiting: ")
    });
    grant();
    let mut node = node_command(plane, &config, &plane.dir().join("one"), "one");
    node.arg("apply").run().ok();
    says(&waiting.wait(), 0, &["good on 1 node"]);
}
