//! A Secret that only one node may read.

use std::os::unix::fs::MetadataExt;

use lab::{Run, wait_for};
use serde_json::{Value, json};

use crate::node::Node;
use crate::team::{Team, assert_mentions, text, unit};

fn grant(team: &Team, node: &Node, value: &str) {
    let name = format!("host-{}", node.name);
    let user = format!("--user=system:node:{}", node.name);
    for words in [
        &[
            "secret",
            "generic",
            &name,
            &format!("--from-literal=private={value}"),
        ][..],
        &[
            "role",
            &name,
            "--verb=get",
            "--resource=secrets",
            "--resource-name",
            &name,
        ],
        &["rolebinding", &name, "--role", &name, &user],
    ] {
        team.plane
            .kubectl(&[&["-n", team.name, "create"], words].concat())
            .ok();
    }
}

fn spec(team: &Team, name: &str) -> Value {
    let secret = json!({"namespace": team.name, "name": name, "key": "private"});
    json!({
        "vars": {"KEY": {"secretKeyRef": secret}},
        "files": [
            {"path": "/etc/motd", "content": "key = $(KEY)\n"},
            {"path": "/etc/merged.json", "strategy": "MergeJson", "content": "{\"k\": \"$(KEY)\"}"},
            {"path": "/etc/name", "content": "$(NODE_NAME)"},
        ],
    })
}

#[test]
fn each_node_gets_its_own_and_no_other_credential_or_output_has_it() {
    let team = Team::new("node-keys");
    team.plane.kubectl(&["create", "namespace", team.name]).ok();
    let [one, two] = [1, 2].map(|number| team.node(number));
    grant(&team, &one, "hunter-one");
    grant(&team, &two, "hunter-two");
    let mut edit = spec(&team, "host-$(NODE_NAME)");
    team.put(edit.clone());
    let mut said = String::new();

    // With only bootunit's token, not even a default stands in.
    team.put(json!({"vars": {"KEY": {"default": "none"}}}));
    let failed = one.apply();
    assert_mentions(&failed.stderr, &["$(KEY)", "takes kubelet's certificate"]);
    let path = "/api/v1/namespaces/node-keys/secrets/host-node-keys-1";
    let kubeconfig = team.plane.fresh_path("kubeconfig");
    lab::write(
        &kubeconfig,
        team.plane
            .ca()
            .token_kubeconfig(&team.plane.url(), team.token().trim()),
    );
    let with_token = team.plane.kubectl(&[
        "--kubeconfig",
        kubeconfig.to_str().unwrap(),
        "get",
        "--raw",
        path,
    ]);
    assert_mentions(&with_token.stderr, &["Forbidden"]);
    team.put(json!({"vars": {"KEY": {"default": null}}}));

    for (node, value) in [(&one, "hunter-one"), (&two, "hunter-two")] {
        node.give_certificate(&team.plane.node_certificate(&node.name));
        node.configure(json!({"deadline": "1s"}));
        said += &node
            .command(&["apply", "--dry-run", "--deadline=60s"])
            .run()
            .to_string();
        said += &node
            .command(&["apply", "--deadline=60s"])
            .env("BOOTUNIT_LOG", "debug")
            .run()
            .to_string();
        assert_eq!(node.motd(), format!("key = {value}\n"), "{said}");
        let mode = |path| node.path(path).metadata().unwrap().mode() & 0o777;
        assert_eq!(
            ["/etc/motd", "/etc/merged.json", "/etc/name"].map(mode),
            [0o600, 0o600, 0o644]
        );
    }
    team.admin(&["wait", team.name]).ok();
    let revisions = [&one, &two].map(|it| it.await_phase("Applied")["revision"].clone());
    assert_eq!(revisions[0], revisions[1]);
    one.reboot();
    one.command(&["apply", "--offline", "--deadline=60s"])
        .run()
        .ok();
    assert_eq!(one.motd(), "key = hunter-one\n");

    let mut watch = one.watch();
    team.patch(path, json!({"stringData": {"private": "hunter-new"}}));
    one.await_motd("key = hunter-new\n");
    team.put(spec(&team, "host-node-keys-1"));
    let failed = two.command(&["apply", "--deadline=60s"]).run();
    assert_mentions(&failed.stderr, &["no Role lets this node get it"]);
    assert_eq!(two.motd(), "key = hunter-two\n");
    wait_for("the report", || {
        text(&two.report()["status"]["message"]).contains("no Role")
    });

    edit["nodeLabelSelector"] = json!({"matchLabels": {"team": team.name}});
    let mut diff = team.plane.bootunit();
    diff.env("KUBECONFIG", team.plane.kubeconfig())
        .args(["diff", "-f", "-"]);
    let diff = diff.run_with(unit(team.name, edit).to_string().as_bytes());
    assert_mentions(
        &diff.stdout,
        &["only a node can read key private", "not shown"],
    );
    watch.assert_running();
    said += &format!("{failed}{diff}{}{}", watch.stderr(), one.status());
    said += &one.read("/run/bootunit/boot").unwrap();
    said += &team
        .plane
        .kubectl(&["get", "units,unitreports,events", "-o", "json"])
        .ok();
    assert!(!said.contains("hunter-"), "{said}");
}
