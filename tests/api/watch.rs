//! `watch` against a healthy server, and one that comes and goes.

use lab::{ControlPlane, Signal, wait_for};
use serde_json::json;

use crate::tap::{Request, Tap};
use crate::team::{NODES, Team, entry, text};

#[test]
fn edits_and_deletions_arrive_without_a_new_list() {
    let team = Team::new("live");
    let node = team.node(1);
    let tap = Tap::before(&node);
    node.write("/etc/motd", "original");
    let mut watch = node.watch();
    for content in ["one", "two", "three"] {
        team.say(content);
        node.await_motd(content);
    }
    team.delete(&team.unit_path());
    node.await_motd("original");
    wait_for("the report to drop it", || {
        entry(&node.report()["status"], "live").is_null()
    });
    assert_eq!(tap.count(Request::lists_units), 1);

    watch.signal(Signal::SIGTERM);
    watch.wait().ok();
}

#[test]
fn the_nodes_labels_are_followed_and_outlast_it() {
    let team = Team::new("labels");
    let node = team.node(1);
    let label = |disk| {
        team.patch(
            &format!("{NODES}/labels-1"),
            json!({"metadata": {"labels": {"disk": disk}}}),
        )
    };
    let on_ssd = |content| {
        let selector = json!({"matchLabels": {"team": "labels", "disk": "ssd"}});
        team.put(json!({"files": [{"path": "/etc/motd", "content": content}], "nodeLabelSelector": selector}))
    };
    on_ssd("fast");
    let _watch = node.watch();
    for (disk, motd) in [("ssd", "fast"), ("hdd", ""), ("ssd", "fast")] {
        label(disk);
        node.await_motd(motd);
    }

    let owner = team.get(&format!("{NODES}/labels-1"))["metadata"]["uid"].take();
    team.delete(&format!("{NODES}/labels-1"));
    let generation = on_ssd("still fast")["metadata"]["generation"].take();
    node.await_motd("still fast");
    // No garbage collector runs here. It would take the report only while that names its owner.
    wait_for("a report of the edit", || {
        node.report()["status"]["units"][0]["generation"] == generation
    });
    assert_eq!(
        node.report()["metadata"]["ownerReferences"][0]["uid"],
        owner
    );
}

#[test]
fn nothing_is_written_at_rest_even_for_a_failing_unit_or_after_a_restart() {
    let plane = ControlPlane::start();
    let team = Team::alone(&plane, "rest");
    let node = team.node(1);
    let tap = Tap::before(&node);
    node.configure(json!({"deadline": "1s"}));
    team.spoil();
    team.put_named(
        "rest-well",
        json!({"files": [{"path": "/etc/well", "content": "x"}], "rollout": {"maxParallel": 1}}),
    );
    let watch = node.watch();
    node.await_phase("Failed");
    wait_for("both statuses", || {
        let well = team.get(&format!("{}-well", team.unit_path()));
        !team.error().is_empty() && well["status"]["execTimestamp"].is_string()
    });
    team.await_count("0/1", "Stalled");
    tap.await_more(1, Request::watches_units);

    let writes = tap.count(Request::writes);
    tap.await_more(1, Request::watches_units);
    drop(watch);
    let _watch = node.watch();
    tap.await_more(2, Request::watches_units);
    assert_eq!(
        tap.count(Request::writes),
        writes,
        "{:#?}",
        tap.requests(Request::writes)
    );
}

#[test]
fn a_server_that_restarts_on_another_port_is_found_by_either_setting() {
    let plane = ControlPlane::start();
    let team = Team::alone(&plane, "moving");
    let nodes = [team.node(1), team.node(2)];
    let [by_config, by_kubeconfig] = &nodes;
    by_kubeconfig.configure(json!({"server": null, "kubeconfig": "/etc/kubelet.conf"}));
    let point_at_server = || {
        by_config.configure(json!({"server": plane.url()}));
        by_kubeconfig.write(
            "/etc/kubelet.conf",
            plane
                .ca()
                .kubeconfig(&plane.url(), Some(&plane.node_certificate("moving-2"))),
        );
    };
    point_at_server();
    team.say("before");
    let _watches = nodes.each_ref().map(|node| node.watch());
    nodes.iter().for_each(|node| node.await_motd("before"));

    plane.stop();
    for node in &nodes {
        wait_for("the cause", || {
            text(&node.status()["sourceError"]).contains("refused")
        });
        assert_eq!(node.motd(), "before");
    }
    plane.resume_on(plane.port() + 1);
    point_at_server();
    team.say("after");
    for node in &nodes {
        node.await_phase("Applied");
        assert_eq!(node.motd(), "after");
    }
}
