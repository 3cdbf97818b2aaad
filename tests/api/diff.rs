//! `bootunit diff`.

use lab::{ControlPlane, Output, Run};
use serde_json::{Value, json};

use crate::node::Node;
use crate::team::{NODES, Team, assert_mentions, entry, file, unit};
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
                "+n1 <address-of-eth1>",
                "only a node knows the rest of /etc/hosts",
                "have 9 more",
            ],
        ),
    ] {
        let output = diff(&team, &units);
        assert_eq!(output.status, 1, "{output}");
        assert_mentions(&output.stdout, words);
    }
    let fstab =
        json!({"path": "/etc/fstab", "strategy": "Append", "content": "$(IP):/x /mnt/n nfs ro\n"});
    let job = json!({"name": "setup"});
    let nfs = unit(
        "nfs",
        json!({"vars": {"IP": {"addressOf": "eth1"}}, "files": [fstab], "job": job}),
    );
    assert_mentions(
        &diff(&team, &[nfs]).stdout,
        &[
            "start mnt-n.mount on 12 nodes",
            "run Job default/setup on 12 nodes",
        ],
    );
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

#[test]
fn a_secret_or_a_config_map_among_the_files_is_compared_too() {
    let plane = &ControlPlane::start();
    let team = cluster(plane);
    let metadata = json!({"name": "v", "namespace": "bootunit-system"});
    let secret = |word: &str| {
        let line = format!("//nas/a /mnt/{word} cifs ro\n");
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"k": line, "m": word}})
    };
    let config = |word: &str| json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"k": word}});
    let files = json!([
        {"path": "/etc/fstab", "strategy": "Append", "secretKeyRef": {"name": "v", "key": "k"}},
        {"path": "/etc/modules-load.d/a.conf", "secretKeyRef": {"name": "v", "key": "m"}},
        {"path": "/etc/c", "configMapKeyRef": {"name": "v", "key": "k"}},
    ]);
    let spec = json!({"files": files, "restart": ["kubelet.service"]});
    let first = [secret("hunter2"), config("one\n"), unit("values", spec)];
    let new = diff(&team, &first);
    assert!(
        new.stdout.contains("+one") && !new.stdout.contains("missing"),
        "{new}"
    );
    first.iter().for_each(|it| plane.apply(&it.to_string()));
    assert_eq!(diff(&team, &first).ok(), "");

    let restart = "restart-if-running kubelet.service on 12 nodes";
    let rotated = diff(&team, &[secret("hunter3")]);
    assert_eq!(rotated.status, 1);
    assert_mentions(
        &rotated.stdout,
        &[
            "Unit values differs in Secret v",
            "change /etc/fstab",
            restart,
        ],
    );
    assert!(
        !format!("{new}{rotated}").contains("hunter"),
        "{new}{rotated}"
    );
    assert_mentions(
        &diff(&team, &[config("two\n")]).stdout,
        &["differs in ConfigMap v", "-one\n+two", restart],
    );
}

#[test]
fn a_unit_that_gets_a_path_from_another_is_shown_too() {
    let plane = &ControlPlane::start();
    let team = cluster(plane);
    plane.apply(&unit("a", file("/etc/x", "a")).to_string());
    let files = json!([{"path": "/etc/x", "content": "b"}, {"path": "/etc/y", "content": "b"}]);
    plane.apply(&unit("b", json!({"files": files})).to_string());
    let moved = diff(&team, &[unit("a", file("/etc/z", "a"))]);
    assert_mentions(
        &moved.stdout,
        &["Unit b no longer fails", "create /etc/y on 12 nodes"],
    );
}

#[test]
fn it_goes_by_the_reports_for_a_node_that_is_held_disabled_or_a_former_canary() {
    let plane = ControlPlane::start();
    let team = Team::alone(&plane, "kept");
    let nodes = [1, 2, 3, 4].map(|number| team.node(number));
    let [held, disabled, canary, plain] = &nodes;
    team.patch(
        &format!("{NODES}/{}", canary.name),
        json!({"metadata": {"labels": {"ring": "canary"}}}),
    );
    team.say("one");
    let _watches = nodes.each_ref().map(Node::watch);
    lab::wait_for("the copy", || {
        team.get(&team.unit_path())["status"]["lastGoodSpec"].is_object()
    });
    team.admin(&["wait", "kept"]).ok();
    held.command(&["hold", "kept"]).run().ok();
    disabled.command(&["disable", "kept"]).run().ok();
    let mut staged = file("/etc/motd", "two");
    staged["rollout"] = json!({"only": {"matchLabels": {"ring": "canary"}}});
    team.put(staged);
    canary.await_motd("two");
    let mut paused = file("/etc/motd", "three");
    paused["paused"] = true.into();
    team.put(paused);
    for node in &nodes {
        lab::wait_for("its report", || {
            entry(&node.report()["status"], "kept")["generation"] == 3 || node.name == held.name
        });
    }
    lab::wait_for("the hold", || {
        entry(&held.report()["status"], "kept")["held"] == true
    });

    let kubeconfig = plane.kubeconfig();
    let found = diff_as(
        &team,
        &kubeconfig,
        &[unit("kept", file("/etc/motd", "four"))],
        &["-o", "json"],
    )
    .json();
    let found = &found["units"][0];
    assert_eq!(
        found["heldBack"],
        json!([held.name, disabled.name]),
        "{found}"
    );
    assert_eq!(found["diverged"], json!([canary.name]));
    assert_eq!(found["changes"][0]["nodes"], json!([plain.name]));
    assert_mentions(&found["changes"].to_string(), &["-one", "+four"]);
}
