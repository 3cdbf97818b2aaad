//! The CRDs: what they refuse, and what `kubectl` shows of them.

use lab::Run;
use serde_json::{Value, json};

use crate::support::*;

const SERVICE: &str = "/etc/systemd/system/a.service";

/// The API server's verdict on `spec`, with its reason, and whether `bootunit check` passes it.
/// The request is not strict, so the server would prune a field that it does not know.
fn verdicts(spec: &Value) -> (u16, String, bool) {
    let (plane, _) = installed();
    let object = unit("verdict", spec.clone());
    let (status, reply) = plane.request("POST", &format!("{UNITS}?dryRun=All"), Some(&object));
    if status == 201 {
        assert_eq!(reply["spec"], *spec, "the server changed the spec");
    }
    let check = plane
        .bootunit()
        .args(["check", "-"])
        .run_with(object.to_string().as_bytes());
    (status, reply["message"].to_string(), check.success())
}

fn file(entry: Value) -> Value {
    json!({"files": [entry]})
}

fn at(path: &str) -> Value {
    file(json!({"path": path, "content": ""}))
}

/// A valid spec with one more field.
fn plus(key: &str, value: Value) -> Value {
    let mut spec = at("/etc/a");
    spec[key] = value;
    spec
}

fn selecting(expression: Value) -> Value {
    plus(
        "nodeLabelSelector",
        json!({"matchExpressions": [expression]}),
    )
}

#[track_caller]
fn both_refuse(cases: &[(Value, &str)]) {
    for (spec, reason) in cases {
        let (status, message, checked) = verdicts(spec);
        assert_eq!(status, 422, "{spec}");
        assert!(message.contains(reason), "{spec}: {message}");
        assert!(!checked, "`check` passes {spec}");
    }
}

#[test]
fn the_server_accepts_what_check_accepts() {
    let key = json!({"name": "a.b", "key": "A_b-c.pem"});
    let specs = [
        json!({"unit": {"path": SERVICE, "definition": "x", "config": {"/etc/a": ""}, "onChange": "Reload"}, "job": {}}),
        json!({"unit": {"path": "/lib/systemd/system/a@.service", "mask": true}}),
        json!({"unit": {"path": "/usr/local/lib/systemd/system/a\\x2db.mount"}}),
        json!({"unit": {"path": "/run/systemd/system/-.slice", "config": {"/device": "", "/etc/bootunit.conf": ""}}}),
        json!({"unit": {"path": "/home/a/.config/systemd/user/a.timer"}, "scope": "User"}),
        json!({"unit": {}, "job": {"kind": "Job", "namespace": "a", "name": "b", "apiVersion": "batch/v1", "uid": "u", "resourceVersion": "1", "fieldPath": ""}}),
        json!({"unit": {"path": ""}, "job": {"name": "b"}}),
        json!({"kernelModules": ["br_netfilter", "nf-nat"]}),
        json!({"sysctl": {"vm.swappiness": 0, "net/ipv4/conf/eth0.103/rp_filter": "2", "net.ipv4.conf.eth0/103.arp_ignore": "1"}}),
        at("/device/..a/b..c/.d"),
        at("/etc/bootunit.conf"),
        file(
            json!({"path": "/a", "contentBase64": "YWJj\nZA==\n", "mode": 420, "owner": 0, "group": "adm"}),
        ),
        file(json!({"path": "/a", "secretKeyRef": key, "mode": "0600", "strategy": "Append"})),
        file(
            json!({"path": "/a", "configMapKeyRef": key, "mode": "4755", "strategy": "MergeJson"}),
        ),
        file(json!({"path": "/a", "symlink": "../b", "directory": false})),
        file(json!({"path": "/a/", "directory": true, "mode": "01777"})),
        plus("restart", json!(["docker.service", "getty@tty1.service"])),
        plus("rollout", json!({"maxParallel": 2})),
        plus("rollout", json!({"maxParallel": "100%"})),
        plus("required", json!(true)),
        json!({"sysctl": {"net.ipv4.conf.*.rp_filter": 2, "-net.ipv4.conf.eth[01].rp_filter": ""}}),
        json!({"sysfs": {"/sys/block/*/queue/scheduler": "none", "-/sys/a.b/0000:00:1f.2": 1}}),
        file(json!({"path": "/a", "url": "http://a:1/b?c", "sha256": "aB".repeat(32)})),
        file(json!({"path": "/a", "content": "a = 1", "strategy": "MergeToml"})),
        file(json!({"path": "/a", "content": "a: 1", "strategy": "MergeYaml"})),
        file(json!({"path": "/a", "content": "a: [1]", "strategy": "MergeYaml", "lists": "Add"})),
        file(json!({"path": "/a", "absent": true})),
        file(json!({"path": "/a", "absent": false, "content": "", "mode": "0600"})),
        plus("vars", json!({})),
        json!({
            "vars": {
                "A": {"label": "a.io/b", "default": 1},
                "b_2": {"addressOf": "fd00::/8", "default": ""},
                "C": {"configMapKeyRef": {"name": "a", "key": "$(NODE_NAME).$(A)"}},
            },
            "files": [{"path": "/a", "secretKeyRef": {"name": "a", "key": "$(C)"}}],
        }),
        plus("validate", json!(["sshd", "-t"])),
        plus("minReadySeconds", json!(0)),
        plus("reportLogs", json!(true)),
        plus("paused", json!(false)),
        plus(
            "startupProbe",
            json!({"exec": {"command": ["true"]}, "initialDelaySeconds": 0, "periodSeconds": 1, "timeoutSeconds": 1, "failureThreshold": 1}),
        ),
        plus(
            "startupProbe",
            json!({"httpGet": {"port": 1, "path": "a?b=c", "scheme": "HTTPS", "httpHeaders": [{"name": "A", "value": "b"}]}}),
        ),
        plus("startupProbe", json!({"tcpSocket": {"port": 65535}})),
        plus(
            "startupProbe",
            json!({"tcpSocket": {"port": 1}, "successThreshold": 1}),
        ),
        plus(
            "nodeLabelSelector",
            json!({"matchLabels": {"kubernetes.io/arch": "amd64", "a": ""}}),
        ),
        selecting(json!({"key": "a", "operator": "NotIn", "values": ["b", ""]})),
        selecting(json!({"key": "a.io/b", "operator": "Exists"})),
    ];
    for spec in &specs {
        let (status, message, checked) = verdicts(spec);
        assert_eq!(status, 201, "{spec}: {message}");
        assert!(checked, "`check` refuses {spec}");
    }
}

#[test]
fn a_typo_anywhere_is_refused_and_not_pruned() {
    let key = json!({"name": "a", "key": "b", "namespace": "default"});
    both_refuse(&[
        (plus("nodeSelector", json!({"a": "b"})), "spec.nodeSelector"),
        (
            json!({"unit": {"path": SERVICE, "defintion": "x"}}),
            "spec.unit.defintion",
        ),
        (json!({"job": {"name": "a", "ns": "b"}}), "spec.job.ns"),
        (
            file(json!({"path": "/a", "content": "", "mod": "0600"})),
            "spec.files[].mod",
        ),
        (
            file(json!({"path": "/a", "secretKeyRef": key})),
            "secretKeyRef.namespace",
        ),
        (
            file(json!({"path": "/a", "configMapKeyRef": key})),
            "configMapKeyRef.namespace",
        ),
        (
            plus("nodeLabelSelector", json!({"disk": "ssd"})),
            "spec.nodeLabelSelector.disk",
        ),
        (
            selecting(json!({"key": "a", "operator": "Exists", "value": "b"})),
            "matchExpressions[].value",
        ),
        (
            plus("rollout", json!({"maxParallel": 1, "pause": true})),
            "spec.rollout.pause",
        ),
    ]);
}

#[test]
fn bad_paths_are_refused_by_both() {
    let paths = [
        ("etc/a", "absolute"),
        ("/etc/../a", "absolute"),
        ("/etc/./a", "absolute"),
        ("/etc/..", "absolute"),
        ("/", "outside"),
        ("/proc/sys/a", "outside"),
        ("/sys/a", "outside"),
        ("/dev", "outside"),
        ("/etc/bootunit/config.yaml", "own files"),
        ("/usr/bin/bootunit", "own files"),
    ];
    for (path, reason) in paths {
        let config = json!({"unit": {"path": SERVICE, "config": {path: ""}}});
        both_refuse(&[(at(path), reason), (config, reason)]);
    }
    let unit_at = |path| json!({"unit": {"path": path}});
    both_refuse(&[
        (unit_at("a.service"), "absolute"),
        (unit_at("/opt/a.service"), "unit directories"),
        (unit_at("/etc/systemd/user/a.service"), "unit directories"),
        (unit_at("/etc/systemd/system/a.conf"), "unit's name"),
        (unit_at("/etc/systemd/system/*.service"), "unit's name"),
        (unit_at("/etc/systemd/system/bootunit.service"), "own files"),
    ]);
}

#[test]
fn bad_values_are_refused_by_both() {
    let with = |key: &str, value: Value| file(json!({"path": "/a", "content": "", key: value}));
    both_refuse(&[
        (json!({}), "at least one"),
        (json!({"job": {}, "unit": {}, "files": []}), "at least one"),
        (plus("unit", json!({"config": {"/a": ""}})), "needs a path"),
        (
            json!({"unit": {"path": SERVICE, "mask": true, "definition": "x"}}),
            "masked",
        ),
        (
            json!({"unit": {"path": SERVICE, "onChange": "restart"}}),
            "onChange",
        ),
        (
            json!({"job": {"kind": "CronJob", "name": "a"}}),
            "must be Job",
        ),
        (plus("job", json!({"kind": "Job"})), "needs a name"),
        (file(json!({"path": "/a"})), "exactly one"),
        (with("symlink", json!("/b")), "exactly one"),
        (with("absent", json!(true)), "exactly one"),
        (with("lists", json!("Add")), "lists needs"),
        (
            file(json!({"path": "/a", "absent": true, "owner": 0})),
            "an absent file",
        ),
        (with("mode", json!("0999")), "mode"),
        (with("mode", json!(644)), "mode"),
        (with("strategy", json!("Merge")), "strategy"),
        (
            file(json!({"path": "/a", "contentBase64": "no!"})),
            "contentBase64",
        ),
        (
            file(json!({"path": "/a", "symlink": "/b", "mode": "0644"})),
            "no mode",
        ),
        (
            file(json!({"path": "/a", "directory": true, "strategy": "Append"})),
            "appended",
        ),
        (
            file(json!({"path": "/a", "secretKeyRef": {"name": "a/b", "key": "c"}})),
            "name",
        ),
        (plus("restart", json!(["docker"])), "restart"),
        (plus("kernelModules", json!(["-r"])), "kernelModules"),
        (plus("sysctl", json!({"net/../../a": "1"})), "sysctl's name"),
        (plus("sysctl", json!({"vm.a": true})), "sysctl"),
        (
            json!({"sysctl": {"vm.a": "1"}, "scope": "User"}),
            "need root",
        ),
        (plus("rollout", json!({"maxParallel": 0})), "maxParallel"),
        (plus("rollout", json!({"maxParallel": "0%"})), "maxParallel"),
        (plus("rollout", json!({"maxParallel": "2"})), "maxParallel"),
        (
            plus("nodeLabelSelector", json!({"matchLabels": {"a b": "c"}})),
            "label key",
        ),
        (
            selecting(json!({"key": "a", "operator": "In"})),
            "need values",
        ),
        (
            selecting(json!({"key": "a", "operator": "Gt", "values": ["1"]})),
            "operator",
        ),
    ]);
}

#[test]
fn bad_variables_downloads_and_sysfs_paths_are_refused_by_both() {
    let var = |var| plus("vars", json!({"A": var}));
    let url = "https://a/b";
    let sha256 = "0".repeat(64);
    let key = json!({"name": "a", "key": "b", "optional": true});
    both_refuse(&[
        (var(json!({})), "exactly one"),
        (var(json!({"label": "a", "addressOf": "b"})), "exactly one"),
        (var(json!({"label": "a", "defualt": "b"})), "vars[].defualt"),
        (
            var(json!({"configMapKeyRef": key})),
            "configMapKeyRef.optional",
        ),
        (var(json!({"label": "a b"})), "label"),
        (var(json!({"addressOf": "eth0/1"})), "addressOf"),
        (plus("vars", json!({"A-B": {"label": "a"}})), "each name"),
        (
            plus("vars", json!({"NODE_NAME": {"label": "a"}})),
            "each name",
        ),
        (file(json!({"path": "/a", "url": url})), "go together"),
        (
            file(json!({"path": "/a", "content": "", "sha256": sha256})),
            "go together",
        ),
        (
            file(json!({"path": "/a", "url": url, "sha256": "abc"})),
            "sha256",
        ),
        (
            file(json!({"path": "/a", "url": "file:///a", "sha256": sha256})),
            "url",
        ),
        (
            file(json!({"path": "/a", "url": url, "sha256": sha256, "strategy": "Append"})),
            "from a url",
        ),
        (json!({"sysfs": {"/proc/sys/a": "1"}}), "below /sys"),
        (json!({"sysfs": {"/sys/../etc/a": "1"}}), "below /sys"),
        (
            json!({"sysfs": {"/sys/a": "1"}, "scope": "User"}),
            "need root",
        ),
    ]);
}

#[test]
fn check_warns_of_the_sizes_that_the_server_and_kubectl_refuse() {
    let (plane, _) = installed();
    // A `<` takes six bytes there.
    for (content, is_stored, is_applied) in [
        ("a".repeat(255 << 10), true, true),
        ("a".repeat(257 << 10), true, false),
        ("<".repeat(50 << 10), true, false),
        ("a".repeat(1530 << 10), true, false),
        ("a".repeat(1540 << 10), false, false),
        ("<".repeat(260 << 10), false, false),
    ] {
        let mut spec = team_spec("sizes", "a");
        spec["files"] = json!([{"path": "/a", "content": content}]);
        let object = unit("sizes", spec);
        let path = plane.fresh_path("unit.json");
        lab::write(&path, object.to_string());
        let path = path.to_str().unwrap();
        let applied = plane.kubectl(&["apply", "--dry-run=server", "-f", path]);
        let created = plane.kubectl(&["create", "-f", path]);
        plane.kubectl(&["delete", "unit", "sizes"]);
        let said = plane.bootunit().args(["check", path]).run().stderr;
        let size = content.len();
        assert_eq!(
            (created.success(), applied.success()),
            (is_stored, is_applied),
            "{size}"
        );
        assert_eq!(
            said.contains("too big for the API server"),
            !is_stored,
            "{said}"
        );
        assert_eq!(said.contains("too big"), !is_applied, "{said}");
    }
}

#[test]
fn a_unit_with_a_thousand_files_is_within_the_servers_budget() {
    let entry = |n| json!({"path": format!("/etc/many/{n}"), "secretKeyRef": {"name": "a", "key": "b"}, "mode": "0600"});
    let (status, message, _) =
        verdicts(&json!({"files": (0..1024).map(entry).collect::<Vec<_>>()}));
    assert_eq!(status, 201, "{message}");
}

#[test]
fn kubectl_explain_describes_every_field() {
    fn check(schema: &Value, path: &str) {
        let schema = schema.get("items").unwrap_or(schema);
        for (name, field) in schema["properties"].as_object().into_iter().flatten() {
            assert!(
                field["description"].is_string(),
                "{path}.{name} has no description"
            );
            // Its fields are those of the spec.
            if name != "lastGoodSpec" {
                check(field, &format!("{path}.{name}"));
            }
        }
    }
    let (plane, _) = installed();
    let crd = plane.get(&["crd", "units.core.systemd.warmmetal.tech"]);
    let schema = &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"];
    check(&schema["spec"], "spec");
    check(&schema["status"], "status");
    let explain = |what| {
        lab::wait_for_some("the OpenAPI document", || {
            Some(plane.kubectl(&["explain", what])).filter(|out| out.success())
        })
    };
    says(
        &explain("unit.spec"),
        0,
        &["kernelModules", "nodeLabelSelector", "Makes kubelet wait"],
    );
    says(
        &explain("unit.spec.files.strategy"),
        0,
        &["MergeJson", "7386"],
    );
    says(&explain("unitreport.status.units"), 0, &["RolledBack"]);
}

#[test]
fn kubectl_get_has_useful_columns() {
    let (plane, _) = installed();
    let mut spec = team_spec("columns", "a");
    spec["unit"] = json!({"path": SERVICE});
    plane.create(UNITS, &unit("columns", spec));
    let mut one = report("columns", json!([]));
    one["status"] = json!({"node": "columns", "applied": 7, "pending": 8, "failed": 9, "version": "1.2.3", "message": "ntp: broken"});
    plane.create(REPORTS, &one);
    // Only now: an `install` in another test clears an error whose node has no report.
    patch(
        plane,
        &format!("{UNITS}/columns/status"),
        json!({"status": {"error": "columns: broken"}}),
    );

    let units = plane.kubectl(&["get", "unit", "columns"]);
    says(
        &units,
        0,
        &[
            "HOSTUNIT",
            "JOB",
            "APPLIED",
            "ERROR",
            SERVICE,
            "columns: broken",
        ],
    );
    let reports = plane.kubectl(&["get", "unitreport", "columns"]).ok();
    let words: Vec<_> = reports.split_whitespace().collect();
    assert_eq!(
        words[..7],
        [
            "NAME", "APPLIED", "PENDING", "FAILED", "VERSION", "AGE", "MESSAGE"
        ]
    );
    assert_eq!(words[7..12], ["columns", "7", "8", "9", "1.2.3"]);
    assert!(reports.ends_with("ntp: broken"), "{reports}");
}

#[test]
fn a_guard_that_could_not_work_is_refused() {
    let probe = |probe| plus("startupProbe", probe);
    both_refuse(&[
        (plus("validate", json!([])), "spec.validate"),
        (plus("validate", json!([""])), "needs a program"),
        (plus("validate", json!("sshd -t")), "spec.validate"),
        (plus("minReadySeconds", json!(-1)), "spec.minReadySeconds"),
        (probe(json!({})), "exactly one"),
        (
            probe(json!({"tcpSocket": {"port": 1}, "successThreshold": 2})),
            "successThreshold",
        ),
        (
            probe(json!({"tcpSocket": {"port": 1}, "httpGet": {"port": 1}})),
            "exactly one",
        ),
        (probe(json!({"tcpSocket": {"port": 0}})), "port"),
        (probe(json!({"tcpSocket": {"port": "ssh"}})), "port"),
        (
            probe(json!({"tcpSocket": {"port": 1, "host": "a"}})),
            "tcpSocket.host",
        ),
        (
            probe(json!({"httpGet": {"port": 1, "host": "a"}})),
            "httpGet.host",
        ),
        (
            probe(json!({"httpGet": {"port": 1, "path": "a b"}})),
            "path",
        ),
        (
            probe(json!({"exec": {"command": ["a"], "user": "b"}})),
            "exec.user",
        ),
        (
            probe(json!({"exec": {"command": ["a"]}, "periodSeconds": 0})),
            "periodSeconds",
        ),
        (
            probe(json!({"exec": {"command": ["a"]}, "period": 1})),
            "startupProbe.period",
        ),
    ]);
}
