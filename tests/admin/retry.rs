//! `retry`: who may ask for one, and what `wait` makes of it.

use lab::ControlPlane;
use serde_json::{Value, json};

use crate::support::*;
use crate::wait::{broken_spec, pass};

const RETRY: &str = "bootunit.dev/retry";

fn mark(plane: &ControlPlane, name: &str) -> Value {
    let unit = plane.fetch(&format!("{UNITS}/{name}")).unwrap();
    unit["metadata"]["annotations"][RETRY].clone()
}

#[test]
fn each_retry_gives_a_new_mark_and_is_no_edit() {
    let (plane, _) = installed();
    let mut object = unit("again", team_spec("again", "a"));
    object["metadata"]["annotations"] = json!({"theirs": "stays"});
    plane.create(UNITS, &object);
    let next = ["will try it again;", "`bootunit wait again`"];
    says(&admin(plane, &["retry", "again"]), 0, &next);
    let first = mark(plane, "again");
    says(&admin(plane, &["retry", "unit/again"]), 0, &next);
    assert!(first.is_string() && mark(plane, "again") != first);

    let path = format!("{UNITS}/again");
    let metadata = plane.fetch(&path).unwrap()["metadata"].take();
    assert_eq!(metadata["generation"], 1);
    assert_eq!(metadata["annotations"]["theirs"], "stays");

    patch(plane, &path, json!({"spec": {"paused": true}}));
    says(&admin(plane, &["retry", "again"]), 0, &["no longer paused"]);
}

#[test]
fn retry_explains_itself_and_a_wrong_name() {
    let (plane, _) = installed();
    says(
        &admin(plane, &["retry", "agian"]),
        1,
        &["there is no Unit agian"],
    );
    says(&admin(plane, &["retry", "../nodes"]), 2, &["../nodes"]);
    says(&admin(plane, &["retry"]), 2, &["<NAME>"]);
    says(
        &admin(plane, &["retry", "--help"]),
        0,
        &["Example:", "--context"],
    );
    says(
        &admin(plane, &["completions", "bash"]),
        0,
        &["bootunit,retry)"],
    );
}

#[test]
fn wait_fails_only_on_a_failure_from_after_the_retry() {
    let (plane, _) = installed();
    let look = || admin(plane, &["wait", "retried", "--timeout", "0"]);
    add_node(plane, "retried", "retried");
    plane.create(UNITS, &unit("retried", broken_spec("retried")));
    pass("retried");
    for _ in 0..2 {
        says(&look(), 1, &["failed on retried"]);
        admin(plane, &["retry", "retried"]).ok();
        says(
            &look(),
            1,
            &["timed out", "has not reported since the retry"],
        );
        pass("retried");
    }
    says(&look(), 1, &["failed on retried"]);

    let mended = json!({"spec": team_spec("retried", "a")});
    patch(plane, &format!("{UNITS}/retried"), mended);
    pass("retried").ok();
    admin(plane, &["retry", "retried"]).ok();
    says(&look(), 0, &["is good on 1 node"]);
}

#[test]
fn no_node_can_set_change_or_remove_the_mark() {
    // On the shared one, other tests' nodes would write the status between a read and a PUT.
    let plane = &ControlPlane::start();
    let config = &plane.install();
    plane.create(UNITS, &unit("marked", team_spec("marked", "a")));
    let path = format!("{UNITS}/marked");
    let status = format!("{path}/status");
    let certificate = Caller::Node(plane.node_certificate("marked"));
    let callers = [Caller::token(config), certificate];
    let try_all = || {
        let before = mark(plane, "marked");
        for caller in &callers {
            caller.await_access(plane, UNITS);
            for value in [json!("forged"), Value::Null] {
                let change = json!({"metadata": {"annotations": {RETRY: value}}});
                caller.send(plane, "PATCH", &path, &change).is_forbidden();
                // The server takes only the status from these.
                caller.send(plane, "PATCH", &status, &change).passes();
                assert_eq!(mark(plane, "marked"), before);
            }
            for annotations in [json!({RETRY: "forged"}), json!({})] {
                let mut whole = plane.fetch(&path).unwrap();
                whole["metadata"]["annotations"] = annotations;
                whole["status"]["error"] = json!(format!("marked: {}", fastrand::u32(..)));
                caller.send(plane, "PUT", &path, &whole).is_forbidden();
                caller.send(plane, "PUT", &status, &whole).passes();
                assert_eq!(mark(plane, "marked"), before);
            }
        }
    };
    try_all();
    admin(plane, &["retry", "marked"]).ok();
    try_all();
}
