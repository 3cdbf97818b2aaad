//! Nothing but the current spec can be put into `status.lastGoodSpec`, on the oldest and the newest server.

use lab::ControlPlane;
use serde_json::{Value, json};

use crate::support::*;

const REFUSAL: &str = "only to the current spec";

/// A spec with every field. Some can't be given together, so there are several files and variables.
fn full_spec() -> Value {
    let key = json!({"name": "a", "key": "b"});
    json!({
        "unit": {"path": "/etc/systemd/system/a.service", "definition": "d", "config": {"/a": "b"}, "onChange": "None", "mask": false},
        "job": {"kind": "Job", "namespace": "a", "name": "b", "apiVersion": "v", "fieldPath": "f", "resourceVersion": "1", "uid": "u"},
        "files": [
            {"path": "/b", "content": "c", "strategy": "Append", "mode": 420, "owner": "root", "group": 1},
            {"path": "/c", "contentBase64": "YQ=="}, {"path": "/d", "secretKeyRef": key}, {"path": "/e", "configMapKeyRef": key},
            {"path": "/f", "url": "https://a.invalid/", "sha256": "0".repeat(64)},
            {"path": "/g", "symlink": "/b"}, {"path": "/h", "directory": true},
            {"path": "/i", "absent": true}, {"path": "/j", "content": "{}", "strategy": "MergeJson", "lists": "Add"},
        ],
        "restart": ["b.service"], "kernelModules": ["m"], "sysctl": {"a.b": 1}, "sysfs": {"/sys/a": "b"},
        "vars": {"A": {"label": "a", "default": "b"}, "B": {"configMapKeyRef": key}, "C": {"addressOf": "eth0"}},
        "nodeLabelSelector": {"matchLabels": {"a": "b"}, "matchExpressions": [{"key": "a", "operator": "In", "values": ["b"]}]},
        "required": true, "rollout": {"maxParallel": 1}, "validate": ["true"], "minReadySeconds": 1,
        "startupProbe": {
            "httpGet": {"port": 1, "path": "/", "scheme": "HTTP", "httpHeaders": [{"name": "a", "value": "b"}]},
            "initialDelaySeconds": 1, "periodSeconds": 1, "timeoutSeconds": 1, "successThreshold": 1, "failureThreshold": 1,
        },
        "reportLogs": true, "paused": false, "labelNode": true, "scope": "System",
    })
}

/// Each value that differs from `value` in one place: a scalar is changed, or a member is dropped,
/// doubled or renamed.
fn forgeries(value: &Value) -> Vec<Value> {
    let mut all = Vec::new();
    let mut with = |change: &dyn Fn(&mut Value)| {
        all.push(value.clone());
        change(all.last_mut().unwrap());
    };
    match value {
        Value::Object(fields) => {
            for (key, inner) in fields {
                with(&|it| drop(it.as_object_mut().unwrap().remove(key)));
                with(&|it| it["other"] = it.as_object_mut().unwrap().remove(key).unwrap());
                forgeries(inner)
                    .iter()
                    .for_each(|new| with(&|it| it[key] = new.clone()));
            }
        }
        Value::Array(items) => {
            with(&|it| it.as_array_mut().unwrap().push(items[0].clone()));
            for (index, inner) in items.iter().enumerate() {
                forgeries(inner)
                    .iter()
                    .for_each(|new| with(&|it| it[index] = new.clone()));
            }
        }
        Value::Bool(flag) => with(&|it| *it = json!(!flag)),
        Value::Number(number) => with(&|it| *it = json!(number.as_i64().unwrap() + 1)),
        text => with(&|it| *it = json!(text.as_str().unwrap().to_owned() + "x")),
    }
    all
}

/// Specs with as many keys as [`small_spec`] at each level, but other ones.
fn look_alikes() -> Vec<Value> {
    let rollout = json!({"maxParallel": 1});
    let file = json!({"path": "/a", "content": "b"});
    let unit = json!({"path": "/etc/systemd/system/a.service", "definition": "d"});
    vec![
        json!({"unit": unit, "validate": ["sh"]}),
        json!({"unit": unit, "rollout": rollout}),
        json!({"files": [file], "validate": ["sh"]}),
        json!({"files": [{"path": "/a", "symlink": "b"}], "rollout": rollout}),
        json!({"files": [{"owner": 0, "contentBase64": "Yg=="}], "rollout": rollout}),
        json!({"unknown": [file], "unheard": rollout}),
        json!({}),
    ]
}

fn small_spec() -> Value {
    json!({"files": [{"path": "/a", "content": "b"}], "rollout": {"maxParallel": 1}})
}

fn only_the_current_spec_is_taken(plane: &ControlPlane, config: &std::path::Path) {
    let callers = [
        Caller::token(config),
        Caller::Node(plane.node_certificate("forger")),
    ];
    let set = |caller: &Caller, name: &str, spec: &Value| {
        let path = format!("{UNITS}/{name}");
        let mut object = plane.fetch(&path).unwrap();
        object["status"]["lastGoodSpec"] = spec.clone();
        caller.send(plane, "PUT", &(path + "/status"), &object)
    };
    let stored =
        |name| plane.fetch(&format!("{UNITS}/{name}")).unwrap()["status"]["lastGoodSpec"].clone();
    callers[0].await_access(plane, UNITS);

    let mut smuggled = unit("forged-full", full_spec());
    smuggled["status"] = json!({"lastGoodSpec": small_spec()});
    plane.create(UNITS, &smuggled);
    assert_eq!(stored("forged-full"), Value::Null);
    set(&callers[0], "forged-full", &full_spec()).passes();
    // Each differs both from the spec and from the copy that is there.
    for (forgery, caller) in forgeries(&full_spec()).iter().zip(callers.iter().cycle()) {
        set(caller, "forged-full", forgery).is_denied(REFUSAL);
    }
    assert_eq!(stored("forged-full"), full_spec());

    let path = format!("{UNITS}/forged");
    plane.create(UNITS, &unit("forged", small_spec()));
    for caller in &callers {
        for copy in [Value::Null, small_spec()] {
            set(caller, "forged", &copy).passes();
            for forgery in look_alikes() {
                set(caller, "forged", &forgery).is_denied(REFUSAL);
            }
        }
    }
    let paused = patch(
        plane,
        &path,
        json!({"spec": {"paused": true, "required": true}}),
    );
    for caller in &callers {
        set(caller, "forged", &paused["spec"]).is_denied(REFUSAL);
        // The status route would drop this spec, and must not compare with it first.
        let both =
            json!({"spec": {"paused": null}, "status": {"lastGoodSpec": {"required": true}}});
        caller
            .send(plane, "PATCH", &format!("{path}/status"), &both)
            .is_denied(REFUSAL);
        set(caller, "forged", &small_spec()).passes();
    }
    assert_eq!(stored("forged"), small_spec());

    // Whatever a node claims of the rollout, a spec that has only been paused is no last good one.
    let claims = json!({"passed": true, "proven": true, "vanished": ["a"], "overdue": ["b"], "failures": [{"node": "c"}]});
    for caller in &callers {
        let status = format!("{path}/status");
        let claim = json!({"status": {"rollout": claims}});
        caller.send(plane, "PATCH", &status, &claim).passes();
        let both = json!({"status": {"rollout": claims, "lastGoodSpec": paused["spec"]}});
        caller
            .send(plane, "PATCH", &status, &both)
            .is_denied(REFUSAL);
    }

    let mut share = small_spec();
    share["rollout"]["maxParallel"] = json!("10%");
    plane.create(UNITS, &unit("forged-share", share.clone()));
    set(&callers[1], "forged-share", &small_spec()).is_denied(REFUSAL);
    set(&callers[1], "forged-share", &share).passes();
}

#[test]
fn the_newest_server_takes_only_the_current_spec() {
    let plane = ControlPlane::start();
    only_the_current_spec_is_taken(&plane, &plane.install());
}

#[test]
fn the_oldest_server_takes_only_the_current_spec() {
    let plane = ControlPlane::start_oldest();
    assert_eq!(plane.fetch("/version").unwrap()["minor"], "30");
    only_the_current_spec_is_taken(&plane, &plane.install());
}

#[test]
fn the_copy_has_the_specs_whole_schema_and_keeps_no_unknown_field() {
    fn shape(schema: &Value) -> Value {
        let mut bare = schema.as_object().unwrap().clone();
        bare.retain(|key, value| match key.as_str() {
            "items" | "additionalProperties" => {
                *value = shape(value);
                true
            }
            "properties" => {
                value
                    .as_object_mut()
                    .unwrap()
                    .values_mut()
                    .for_each(|it| *it = shape(it));
                true
            }
            other => ["type", "x-kubernetes-int-or-string"].contains(&other),
        });
        bare.into()
    }
    let crd = installed()
        .0
        .get(&["crd", "units.core.systemd.warmmetal.tech"]);
    let fields = &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"];
    let copy = &fields["status"]["properties"]["lastGoodSpec"]["properties"];
    assert_eq!(*copy, shape(&fields["spec"])["properties"]);
}
