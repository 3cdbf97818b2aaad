//! What a token and a node's certificate may do, apart from Jobs.

use serde_json::{Value, json};

use crate::support::*;

const LEASES: &str = "/apis/bootunit.dev/v1alpha1/namespaces/bootunit-system/unitleases";

fn both(node: &str) -> [Caller; 2] {
    let (plane, config) = installed();
    let certificate = Caller::Node(plane.node_certificate(node));
    [Caller::token(config), certificate]
}

#[test]
fn nodes_read_units_and_cannot_write_them() {
    let (plane, _) = installed();
    let spec = team_spec("rights", "a");
    plane.create(UNITS, &unit("rights", spec.clone()));
    let path = format!("{UNITS}/rights");
    let edit = json!({"spec": team_spec("rights", "b"), "metadata": {"labels": {"a": "b"}}});
    for caller in both("rights") {
        caller.get(plane, UNITS).passes();
        caller.get(plane, &path).passes();
        let new = unit("rights-2", spec.clone());
        caller.send(plane, "POST", UNITS, &new).is_forbidden();
        caller.send(plane, "PATCH", &path, &edit).is_forbidden();
        caller.delete(plane, &path).is_forbidden();
        let status = format!("{path}/status");
        caller.send(plane, "PATCH", &status, &edit).passes();
    }
    let after = plane.fetch(&path).unwrap();
    assert_eq!(after["spec"], spec, "the status route changed the spec");
    assert_eq!(after["metadata"]["labels"], Value::Null);
}

#[test]
fn nodes_read_only_the_secrets_of_bootunit_system_and_write_none() {
    let (plane, _) = installed();
    let object = |name| json!({"metadata": {"name": name}});
    for kind in ["secrets", "configmaps"] {
        let ours = format!("/api/v1/namespaces/bootunit-system/{kind}");
        let theirs = format!("/api/v1/namespaces/default/{kind}");
        plane.create(&ours, &object("rights"));
        plane.create(&theirs, &object("rights"));
        let our = format!("{ours}/rights");
        let their = format!("{theirs}/rights");
        for caller in both("secrets") {
            caller.get(plane, &ours).passes();
            caller.get(plane, &our).passes();
            caller.get(plane, &theirs).is_forbidden();
            caller.get(plane, &their).is_forbidden();
            caller.get(plane, &format!("/api/v1/{kind}")).is_forbidden();
            caller.get(plane, TOKENS).is_forbidden();
            caller
                .send(plane, "POST", &ours, &object("new"))
                .is_forbidden();
            caller.send(plane, "PATCH", &our, &json!({})).is_forbidden();
            caller.delete(plane, &our).is_forbidden();
        }
    }
}

#[test]
fn nodes_read_nodes_and_cannot_relabel_another() {
    let (plane, _) = installed();
    add_node(plane, "neighbour", "neighbours");
    let path = format!("{NODES}/neighbour");
    let edit = json!({"metadata": {"labels": {"team": "mine"}}});
    for caller in both("curious") {
        caller.get(plane, &path).passes();
        caller.send(plane, "PATCH", &path, &edit).is_forbidden();
    }
}

#[test]
fn nodes_cannot_start_pods() {
    let (plane, _) = installed();
    let pod =
        json!({"metadata": {"name": "mine"}, "spec": job("mine")["spec"]["template"]["spec"]});
    for caller in both("pods") {
        for namespace in ["kube-system", "bootunit-system"] {
            let pods = format!("/api/v1/namespaces/{namespace}/pods");
            caller.send(plane, "POST", &pods, &pod).is_forbidden();
            let jobs = format!("/apis/batch/v1/namespaces/{namespace}/jobs");
            caller
                .send(plane, "POST", &jobs, &job("mine"))
                .is_forbidden();
        }
    }
}

#[test]
fn a_token_of_another_group_gets_nothing() {
    let (plane, _) = installed();
    let stranger = Caller::Token(plane.bootstrap_token("system:bootstrappers:others"));
    for path in [UNITS, REPORTS, SECRETS, NODES] {
        stranger.get(plane, path).is_forbidden();
    }
}

#[test]
fn a_kubeadm_join_token_has_the_same_rights_under_the_same_policies() {
    let (plane, _) = installed();
    let joiner = Caller::Token(plane.kubeadm(&["token", "create"]).ok());
    joiner.await_access(plane, UNITS);
    let mut body = report("joiner", json!([]));
    body["metadata"]["finalizers"] = json!(["example.invalid/stay"]);
    joiner
        .send(plane, "POST", REPORTS, &body)
        .is_denied("finalizers");
}

#[test]
fn a_certificate_writes_only_its_own_reports() {
    let (plane, _) = installed();
    let [token, own] = both("rep");
    let post = |caller: &Caller, body: &Value| caller.send(plane, "POST", REPORTS, body);
    post(&token, &report("rep-other", json!([]))).passes();
    for name in ["rep", "rep.user-1000"] {
        post(&own, &report(name, json!([]))).passes();
    }
    for name in ["rep2", "rep.example", "rep.user-x", "rep.user-1.x", "x.rep"] {
        post(&own, &report(name, json!([]))).is_denied("only its own UnitReport");
    }
    let mine = format!("{REPORTS}/rep");
    let other = format!("{REPORTS}/rep-other");
    let edit = |path: &str, change: Value| own.send(plane, "PATCH", path, &change);
    edit(&mine, json!({"status": {"applied": 1}})).passes();
    edit(&other, json!({"status": {"applied": 1}})).is_denied("only its own UnitReport");
    edit(&mine, json!({"status": {"node": "rep-other"}})).is_denied("in its own name");
    let owned_by = |name| {
        let owner = json!({"apiVersion": "v1", "kind": "Node", "name": name, "uid": "u"});
        json!({"metadata": {"ownerReferences": [owner]}})
    };
    edit(&mine, owned_by("rep")).passes();
    edit(&mine, owned_by("rep-other")).is_denied("owned only by its Node");
    let undeletable = json!({"metadata": {"finalizers": ["example.invalid/stay"]}});
    token
        .send(plane, "PATCH", &other, &undeletable)
        .is_denied("finalizers");
    own.delete(plane, &other)
        .is_denied("only its own UnitReport");
    own.delete(plane, &mine).passes();
}

#[test]
fn a_certificate_blames_others_only_while_it_counts() {
    let (plane, _) = installed();
    plane.create(UNITS, &unit("blame", team_spec("blame", "a")));
    let [token, own] = both("blame");
    let path = format!("{UNITS}/blame/status");
    let set =
        |caller: &Caller, status| caller.send(plane, "PATCH", &path, &json!({"status": status}));
    set(&own, json!({"error": "blame2: broken"})).is_denied("only in its own name");
    set(&own, json!({"error": "blame: broken"})).passes();
    set(&own, json!({"error": "blame.user-1000: broken"})).passes();
    set(&token, json!({"error": "blame2: broken"})).passes();
    set(&own, json!({"execTimestamp": "2030-01-01T00:00:00Z"})).passes();
    set(&own, json!({"error": null})).passes();
    let blame_as = |node: &str| json!({"error": "blame2: broken", "counter": {"node": node}});
    set(&own, blame_as("blame2")).is_denied("only in its own name");
    set(&own, blame_as("blame")).passes();
}

#[test]
fn a_certificate_holds_leases_only_for_itself() {
    let (plane, _) = installed();
    let [token, own] = both("turn");
    let lease = |name: &str, holder: &str, revision: &str| {
        json!({
            "apiVersion": "bootunit.dev/v1alpha1", "kind": "UnitLease",
            "metadata": {"name": name, "annotations": {"bootunit.dev/revision": revision}},
            "spec": {"holderIdentity": holder},
        })
    };
    let post = |caller: &Caller, body| caller.send(plane, "POST", LEASES, &body);
    post(&own, lease("turn-0", "turn", "r1")).passes();
    post(&own, lease("turn-1", "other", "r1")).is_denied("only in its own name");
    post(&token, lease("turn-1", "other", "r1")).passes();

    let held = format!("{LEASES}/turn-1");
    let take = |revision| own.send(plane, "PATCH", &held, &lease("turn-1", "turn", revision));
    own.delete(plane, &held).is_denied("another node holds");
    take("r1").is_denied("another node holds");
    take("r2").passes();
    own.delete(plane, &held).passes();

    let kubernetes_own = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases";
    for caller in [&token, &own] {
        let body = json!({"metadata": {"name": "kube-scheduler"}});
        caller
            .send(plane, "POST", kubernetes_own, &body)
            .is_forbidden();
    }
}

#[test]
fn a_token_records_events_only_on_units_and_writes_no_node() {
    let (plane, _) = installed();
    add_node(plane, "marks", "marks");
    add_node(plane, "marks-2", "marks");
    let [token, own] = both("marks");
    let events = "/api/v1/namespaces/default/events";
    let event = |version: &str, kind: &str| {
        let about = json!({"apiVersion": version, "kind": kind, "name": "marks"});
        json!({"metadata": {"generateName": "marks-"}, "involvedObject": about, "reason": "Failed"})
    };
    let on_unit = event("core.systemd.warmmetal.tech/v1", "Unit");
    token.send(plane, "POST", events, &on_unit).passes();
    own.send(plane, "POST", events, &on_unit).passes();
    token
        .send(plane, "POST", events, &event("v1", "Node"))
        .is_denied("only on Units");
    own.send(plane, "POST", events, &event("v1", "Node"))
        .passes();
    token.get(plane, events).is_forbidden();
    let elsewhere = events.replace("default", "kube-system");
    token
        .send(plane, "POST", &elsewhere, &on_unit)
        .is_forbidden();

    let label = json!({"metadata": {"labels": {"unit.bootunit.dev/a": "ready"}}});
    let condition =
        json!({"status": {"conditions": [{"type": "BootUnitsReady", "status": "True"}]}});
    for (part, change) in [("", &label), ("/status", &condition)] {
        let [its, others] = ["marks", "marks-2"].map(|name| format!("{NODES}/{name}{part}"));
        own.send(plane, "PATCH", &its, change).passes();
        own.send(plane, "PATCH", &others, change).is_forbidden();
        token.send(plane, "PATCH", &its, change).is_forbidden();
    }
}
