//! `allow-job`: a node creates only faithful copies of an allowed Job, and deletes only its own.

use lab::{ControlPlane, wait_for};
use serde_json::{Value, json};

use crate::support::*;

const TERMS: &str = "/spec/template/spec/affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution/nodeSelectorTerms";

/// Makes a namespace with `source` in it, allows that Job, and returns the path of its Jobs.
fn allowed(plane: &ControlPlane, namespace: &str, source: &Value) -> String {
    plane.create(
        "/api/v1/namespaces",
        &json!({"metadata": {"name": namespace}}),
    );
    let jobs = format!("/apis/batch/v1/namespaces/{namespace}/jobs");
    plane.create(&jobs, source);
    let name = source["metadata"]["name"].as_str().unwrap();
    admin(plane, &["allow-job", &format!("{namespace}/{name}")]).ok();
    jobs
}

fn callers(plane: &ControlPlane, jobs: &str) -> [Caller; 2] {
    let callers = [
        Caller::Token(plane.bootstrap_token(GROUP)),
        Caller::Node(plane.node_certificate("n1")),
    ];
    callers[0].await_access(plane, jobs);
    callers
}

fn affinity(terms: Value) -> Value {
    json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}})
}

fn pin(node: &str) -> Value {
    json!([{"key": "metadata.name", "operator": "In", "values": [node]}])
}

/// What `node` sends to run `job(source)`.
pub fn copy(source: &str, node: &str) -> Value {
    let mut copy = job(source);
    copy["metadata"] = json!({
        "name": format!("{source}-{node}"),
        "labels": {"bootunit.dev/source-job": source, "bootunit.dev/node": node, "bootunit.dev/unit": "u"},
        "ownerReferences": [{"apiVersion": "core.systemd.warmmetal.tech/v1", "kind": "Unit", "name": "u", "uid": "u"}],
    });
    copy["spec"]["suspend"] = Value::Null;
    copy["spec"]["template"]["spec"]["affinity"] = affinity(json!([{"matchFields": pin(node)}]));
    copy
}

fn with(mut object: Value, pointer: &str, value: Value) -> Value {
    let (parent, key) = pointer.rsplit_once('/').unwrap();
    object.pointer_mut(parent).unwrap()[key] = value;
    object
}

#[test]
fn only_a_faithful_copy_is_admitted() {
    let (plane, _) = installed();
    let jobs = allowed(plane, "faithful", &job("setup"));
    let dry = format!("{jobs}?dryRun=All");
    let side = json!([{"name": "side", "image": "example.invalid/other"}]);
    let apart = json!({"requiredDuringSchedulingIgnoredDuringExecution": [{"topologyKey": "a"}]});
    let changes = [
        (
            "/spec/template/spec/containers/0/image",
            json!("example.invalid/other"),
        ),
        ("/spec/template/spec/containers/0/args", Value::Null),
        (
            "/spec/template/spec/containers/0/securityContext",
            json!({"privileged": true}),
        ),
        ("/spec/template/spec/initContainers", side),
        ("/spec/template/spec/serviceAccountName", json!("admin")),
        ("/spec/template/spec/hostPID", json!(true)),
        (
            "/spec/template/spec/volumes",
            json!([{"name": "s", "secret": {"secretName": "s"}}]),
        ),
        (
            "/spec/template/spec/tolerations",
            json!([{"operator": "Exists"}]),
        ),
        ("/spec/template/spec/affinity/podAntiAffinity", apart),
        ("/spec/template/metadata/labels/app", json!("frontend")),
        ("/spec/template/metadata/labels", json!({})),
        (
            "/spec/template/metadata/annotations",
            json!({"inject": "true"}),
        ),
        ("/spec/parallelism", json!(500)),
    ];
    for caller in callers(plane, &jobs) {
        let post = |body: &Value| caller.send(plane, "POST", &dry, body);
        post(&copy("setup", "n1")).passes();
        for (pointer, value) in &changes {
            post(&with(copy("setup", "n1"), pointer, value.clone())).is_denied("faithful");
        }
        let selector = json!({"matchLabels": {"app": "setup"}});
        let adopting = with(copy("setup", "n1"), "/spec/selector", selector);
        post(&with(adopting, "/spec/manualSelector", json!(true))).is_denied("its selector");
    }
}

#[test]
fn a_copy_names_an_allowed_source_and_is_pinned_and_owned() {
    let (plane, _) = installed();
    let jobs = allowed(plane, "named", &job("setup"));
    plane.create(&jobs, &job("backup"));
    let dry = format!("{jobs}?dryRun=All");
    let callers = callers(plane, &jobs);
    for caller in &callers {
        let post = |body: Value| caller.send(plane, "POST", &dry, &body);
        let changed = |pointer, value| post(with(copy("setup", "n1"), pointer, value));
        post(copy("setup", "n1")).passes();
        post(job("mine")).is_denied("allow-job");
        post(copy("backup", "n1")).is_denied("allow-job");
        changed("/metadata/ownerReferences", json!([])).passes();
        changed("/metadata/ownerReferences/0/kind", json!("CronJob")).is_denied("owned only");
        changed("/metadata/finalizers", json!(["example.invalid/stay"])).is_denied("finalizers");
        changed("/spec/template/spec/affinity", Value::Null).is_denied("pinned");
        changed("/spec/template/spec/nodeName", json!("n2")).is_denied("pinned");
        let anywhere = json!({"matchExpressions": [{"key": "a", "operator": "DoesNotExist"}]});
        changed(TERMS, json!([{"matchFields": pin("n1")}, anywhere])).is_denied("pinned");
    }
    let [token, own] = callers;
    token
        .send(plane, "POST", &dry, &copy("setup", "n2"))
        .passes();
    own.send(plane, "POST", &dry, &copy("setup", "n2"))
        .is_denied("pinned");
}

#[test]
fn a_copy_keeps_its_sources_node_affinity() {
    let (plane, _) = installed();
    let ssd = json!([{"key": "disk", "operator": "In", "values": ["ssd"]}]);
    let only_ssd = affinity(json!([{"matchExpressions": ssd}]));
    let source = with(job("setup"), "/spec/template/spec/affinity", only_ssd);
    let jobs = allowed(plane, "affine", &source);
    let dry = format!("{jobs}?dryRun=All");
    let kept = json!([{"matchExpressions": ssd, "matchFields": pin("n1")}]);
    for caller in callers(plane, &jobs) {
        let post = |body: Value| caller.send(plane, "POST", &dry, &body);
        post(with(copy("setup", "n1"), TERMS, kept.clone())).passes();
        post(copy("setup", "n1")).is_denied("node affinity");
    }
}

#[test]
fn a_node_deletes_only_its_own_copies_and_edits_none() {
    let (plane, _) = installed();
    let jobs = allowed(plane, "deleting", &job("setup"));
    plane.create(&jobs, &job("backup"));
    let [token, own] = callers(plane, &jobs);
    let path = |name| format!("{jobs}/{name}");
    for node in ["n1", "n2"] {
        token
            .send(plane, "POST", &jobs, &copy("setup", node))
            .passes();
    }
    for caller in [&token, &own] {
        caller
            .delete(plane, &path("setup"))
            .is_denied("only a copy");
        caller
            .delete(plane, &path("backup"))
            .is_denied("only a copy");
        caller.delete(plane, &jobs).is_forbidden();
        let edit = json!({"spec": {"parallelism": 500}});
        caller
            .send(plane, "PATCH", &path("setup-n1"), &edit)
            .is_forbidden();
    }
    own.delete(plane, &path("setup-n2")).is_denied("pinned");
    own.delete(plane, &path("setup-n1")).passes();
    token.delete(plane, &path("setup-n2")).passes();
}

#[test]
fn no_copy_is_admitted_once_its_source_is_gone() {
    let (plane, _) = installed();
    let jobs = allowed(plane, "orphaned", &job("setup"));
    let [token, _] = callers(plane, &jobs);
    let post = || {
        token.send(
            plane,
            "POST",
            &format!("{jobs}?dryRun=All"),
            &copy("setup", "n1"),
        )
    };
    post().passes();
    plane.request(
        "DELETE",
        &format!("{jobs}/setup?propagationPolicy=Background"),
        None,
    );
    wait_for("the refusal", || post().status == 422);
}

#[test]
fn allow_job_is_repeatable_and_refuses_what_is_no_job() {
    let (plane, _) = installed();
    allowed(plane, "repeated", &job("setup"));
    says(
        &admin(plane, &["allow-job", "repeated/setup"]),
        0,
        &["repeated/setup"],
    );
    says(
        &admin(plane, &["allow-job", "repeated/setpu"]),
        1,
        &["no Job repeated/setpu"],
    );
    for bad in ["setup", "a/b/c", "/setup", "a/", "a/b?watch=1", "../b"] {
        says(&admin(plane, &["allow-job", bad]), 2, &["NAMESPACE/NAME"]);
    }
}

#[test]
fn copies_follow_a_source_that_is_replaced() {
    let (plane, _) = installed();
    let jobs = allowed(plane, "replaced", &job("setup"));
    let [token, _] = callers(plane, &jobs);
    let newer = |job| {
        with(
            job,
            "/spec/template/spec/containers/0/args",
            json!(["newer"]),
        )
    };
    plane.request(
        "DELETE",
        &format!("{jobs}/setup?propagationPolicy=Background"),
        None,
    );
    plane.create(&jobs, &newer(job("setup")));
    let post = |body| token.send(plane, "POST", &format!("{jobs}?dryRun=All"), &body);
    wait_for("the new source", || {
        post(newer(copy("setup", "n1"))).status == 201
    });
    post(copy("setup", "n1")).is_denied("faithful");
}
