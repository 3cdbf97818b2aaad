//! What holds for every example, and the one that only a cluster can run.

use std::fs;
use std::process::Command;

use lab::{ControlPlane, Run, wait_for_some};
use serde_json::json;

use crate::node::{Image, Node, example, image};

const EXAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples");

fn files() -> Vec<String> {
    let mut find = Command::new("find");
    let found = find.args([EXAMPLES, "-name", "*.yaml", "-printf", "%P\n"]);
    found.run().ok().lines().map(str::to_owned).collect()
}

#[test]
fn every_example_is_listed_and_passes_both_check_and_the_api_server() {
    let plane = ControlPlane::start();
    plane.install();
    let readme = fs::read_to_string(format!("{EXAMPLES}/README.md")).unwrap();
    assert!(!files().is_empty());
    for file in files() {
        assert!(
            readme.contains(&format!("]({file})")),
            "{file} is not listed"
        );
        let path = format!("{EXAMPLES}/{file}");
        plane
            .bootunit()
            .args(["check", "--strict", &path])
            .run()
            .ok();
        plane.kubectl(&["apply", "-f", &path]).ok();
    }
    let units = plane.get(&["units"]);
    let count = |file: &str| {
        example(file.trim_end_matches(".yaml"))
            .matches("\nkind: Unit\n")
            .count()
    };
    let written: usize = files().iter().map(|file| count(file)).sum();
    assert_eq!(units["items"].as_array().unwrap().len(), written);
}

#[test]
fn the_binfmt_job_is_copied_for_the_node_and_is_itself_never_run() {
    let plane = ControlPlane::start();
    let config = plane.install();
    plane.create("/api/v1/nodes", &json!({"metadata": {"name": "node-1"}}));
    plane.apply(&example("binfmt-job"));
    plane
        .bootunit()
        .args(["allow-job", "kube-system/binfmt"])
        .env("KUBECONFIG", plane.kubeconfig())
        .run()
        .ok();
    let node = image()
        .network(&plane)
        .stand_in("kubelet", "true")
        .enable("kubelet")
        .bake(&["--node-config", config.to_str().unwrap()])
        .boot();

    let jobs = "/apis/batch/v1/namespaces/kube-system/jobs";
    let copy = wait_for_some("the node's copy", || {
        let list = plane.fetch(jobs)?;
        let mut jobs = list["items"].as_array()?.iter();
        jobs.find(|job| job["metadata"]["name"] != "binfmt")
            .cloned()
    });
    let pod = &copy["spec"]["template"]["spec"];
    assert_ne!(copy["spec"]["suspend"], true);
    assert_eq!(pod["containers"][0]["securityContext"]["privileged"], true);
    assert!(pod["affinity"].to_string().contains("\"node-1\""), "{pod}");
    assert_eq!(
        plane.fetch(&format!("{jobs}/binfmt")).unwrap()["spec"]["suspend"],
        true
    );
    node.wait_for_phase("binfmt", "Pending");
    assert_eq!(node.starts("kubelet"), 1);
}
