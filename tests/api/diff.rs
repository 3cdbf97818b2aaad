//! `bootunit diff`.

use lab::{ControlPlane, Output, Run};
use serde_json::{Value, json};

use crate::team::{NODES, Team, assert_mentions, file, unit};
use crate::values::{CONFIG_MAPS, SECRETS};

fn diff_as(team: &Team, kubeconfig: &std::path::Path, units: &[Value], args: &[&str]) -> Output {
    let mut command = team.plane.bootunit();
    command
        .env("KUBECONFIG", kubeconfig)
        .args(["diff", "-f", "-"])
        .args(args);
    command.run_with(json!(units).to_string().as_bytes())
}

fn diff(team: &Team, units: &[Value]) -> Output {
    diff_as(team, &team.plane.kubeconfig(), units, &[])
}

fn cluster<'a>(plane: &'a ControlPlane) -> Team<'a> {
    let team = Team::alone(plane, "n");
    for number in 1..=12 {
        let zone = if number <= 2 { "a" } else { "b" };
        let metadata = json!({"name": format!("n{number}"), "labels": {"zone": zone}});
        plane.create(NODES, &json!({"metadata": metadata}));
    }
    team
}

#[test]
fn it_says_what_would_change_on_which_nodes_and_changes_nothing() {
    let plane = &ControlPlane::start();
    let team = cluster(plane);
    let in_zone = |zone| json!({"matchLabels": {"zone": zone}});
    let flags = |pods: u32, more: Value| {
        let mut spec = file("/etc/kubelet.conf", &format!("a = 1\npods = {pods}\n"));
        spec["restart"] = json!(["kubelet.service"]);
        spec.as_object_mut()
            .unwrap()
            .extend(more.as_object().cloned().unwrap());
        unit("flags", spec)
    };
    plane.apply(&flags(1, json!({})).to_string());
    let mut line = unit(
        "line",
        json!({"files": [{"path": "/etc/hosts", "strategy": "Append", "content": "a\n"}]}),
    );
    let mut reader = line.clone();
    reader["metadata"]["name"] = "reader".into();
    reader["spec"]["restart"] = json!(["dnsmasq.service"]);
    plane.apply(&reader.to_string());
    let before = plane.get(&["units"])["items"].clone();

    let same = diff(&team, &[flags(1, json!({"paused": null}))]);
    assert_eq!((same.status, &*same.stdout), (0, ""), "{same}");
    let edit = diff(&team, &[flags(2, json!({}))]);
    assert_eq!(
        (edit.status, &*edit.stdout),
        (
            1,
            "Unit flags differs in files\n  selects 12 nodes\n  change /etc/kubelet.conf on 12 nodes\n  \
            restart-if-running kubelet.service on 12 nodes\n  reaches 1 node first, and then 2 at a time\n\n\
            --- /etc/kubelet.conf\tfile 0644 0:0\n+++ /etc/kubelet.conf\tfile 0644 0:0\n\
            @@ -1,2 +1,2 @@\n a = 1\n-pods = 1\n+pods = 2\n"
        ),
        "{edit}"
    );
    line["spec"]["files"][0]["content"] = "$(NODE_NAME) $(IP)\n".into();
    line["spec"]["vars"] = json!({"IP": {"addressOf": "eth1"}});
    for (units, words) in [
        (
            vec![flags(1, json!({"nodeLabelSelector": in_zone("b")}))],
            &[
                "loses n1, n2",
                "remove /etc/kubelet.conf on 2 nodes",
                "kubelet.service on 2 nodes",
            ][..],
        ),
        (
            vec![flags(
                2,
                json!({"rollout": {"only": in_zone("a"), "maxParallel": "100%"}}),
            )],
            &[
                "is held back from n3, n4, n5 and 7 more",
                "kubelet.service on 2 nodes",
                "all of them at once",
            ],
        ),
        (
            vec![flags(1, json!({"minReadySeconds": 5}))],
            &["differs in minReadySeconds", "changes no file or service"],
        ),
        (
            vec![unit("rival", file("/etc/kubelet.conf", "x"))],
            &[
                "Unit rival is new",
                "would fail on n1, n2, n3 and 9 more",
                "the older Unit flags",
            ],
        ),
        (
            vec![unit("flags", file("/etc/hosts", "x"))],
            &["Unit reader would fail"],
        ),
        (
            vec![line],
            &[
                "restart-if-running dnsmasq.service on 12 nodes",
                "+n1 <address of eth1>",
                "only a node knows the rest of /etc/hosts",
                "have 9 more",
            ],
        ),
    ] {
        let output = diff(&team, &units);
        assert_eq!(output.status, 1, "{output}");
        assert_mentions(&output.stdout, words);
    }
    let invalid = diff(
        &team,
        &[flags(
            1,
            json!({"rollout": {"only": {"matchLabels": {"a b": "c"}}}}),
        )],
    );
    assert_eq!(invalid.status, 2);
    assert_mentions(
        &invalid.stderr,
        &["spec.rollout.only", "\"a b\" is no valid label key"],
    );
    assert_eq!(plane.get(&["units"])["items"], before);
}

#[test]
fn a_secret_is_never_shown_and_a_viewer_needs_no_values() {
    let plane = &ControlPlane::start();
    let team = cluster(plane);
    plane.create(
        SECRETS,
        &json!({"metadata": {"name": "s"}, "stringData": {"a": "hunter2", "b": "hunter3"}}),
    );
    plane.create(
        CONFIG_MAPS,
        &json!({"metadata": {"name": "c"}, "data": {"k": "{\"shown\": 1}"}}),
    );
    let spec = |key: &str| {
        let merged = json!({"path": "/etc/b", "strategy": "MergeJson", "configMapKeyRef": {"name": "c", "key": "k"}});
        let secret = json!({"path": "/etc/a", "secretKeyRef": {"name": "s", "key": key}});
        unit("values", json!({"files": [secret, merged]}))
    };
    let new = diff(&team, &[spec("a")]);
    assert_mentions(&new.stdout, &["it holds a Secret's value", "\"shown\": 1"]);
    plane.apply(&spec("a").to_string());
    let missing = diff(&team, &[spec("none")]);
    assert_mentions(
        &missing.stdout,
        &["key none of Secret bootunit-system/s is missing"],
    );

    plane
        .kubectl(&[
            "create",
            "clusterrolebinding",
            "ci",
            "--clusterrole=bootunit-viewer",
            "--user=ci",
        ])
        .ok();
    let kubeconfig = plane.fresh_path("ci");
    let certificate = plane.client_certificate("ci", &[]);
    lab::write(
        &kubeconfig,
        plane.ca().kubeconfig(&plane.url(), Some(&certificate)),
    );
    let viewed = lab::wait_for_some("the viewer's rights", || {
        Some(diff_as(&team, &kubeconfig, &[spec("b")], &["-o", "json"])).filter(|it| it.status == 1)
    });
    let unit = &viewed.json()["units"][0];
    assert_eq!(unit["changes"].as_array().unwrap().len(), 1, "{viewed}");
    assert_eq!(unit["changes"][0]["target"], "/etc/a");
    assert_eq!(unit["changes"][0]["nodes"][11], "n12");
    assert_mentions(
        &unit["unknown"].to_string(),
        &["Secret s was not read", "bootunit-value-viewer"],
    );
    let all = format!("{new}{missing}{viewed}{}", diff(&team, &[spec("b")]));
    assert!(!all.contains("hunter"), "{all}");
}
