//! The token, kubelet's certificate and kubeconfigs.

use std::fs;

use lab::{Certificate, Process, Run, wait_for};
use serde_json::json;

use crate::node::{Node, TOKEN};
use crate::team::{GROUP, Team, assert_mentions, text};

const KUBECONFIG: &str = "/etc/kubernetes/kubelet.conf";

fn use_only_kubeconfig(node: &Node, kubeconfig: &str) {
    node.write(KUBECONFIG, kubeconfig);
    let _ = fs::remove_file(node.path(TOKEN));
    node.configure(
        json!({"kubeconfig": KUBECONFIG, "server": null, "caFile": null, "tokenFile": null}),
    );
}

/// A certificate for `node` whose only right is to read Units and Nodes.
fn certificate_that_cannot_report(team: &Team, node: &Node) -> Certificate {
    let role = team.name;
    let user = format!("system:node:{}", node.name);
    team.plane
        .kubectl(&[
            "create",
            "clusterrole",
            role,
            "--verb=list,watch",
            "--resource=units,nodes",
        ])
        .ok();
    team.plane
        .kubectl(&[
            "create",
            "clusterrolebinding",
            role,
            "--clusterrole",
            role,
            "--user",
            &user,
        ])
        .ok();
    team.plane.client_certificate(&user, &[])
}

#[test]
fn the_certificate_is_preferred_and_the_token_follows_a_401_or_a_403() {
    let team = Team::new("fallback");
    let node = team.node(1);
    let user = format!("system:node:{}", node.name);
    let foreign = Certificate::authority(&team.plane.fresh_path("foreign"));
    let unknown = foreign.issue_client(&team.plane.fresh_path("unknown"), &user, &["system:nodes"]);
    let mismatched = Certificate {
        key: foreign.key,
        ..team.plane.node_certificate(&node.name)
    };
    let powerless = team.plane.client_certificate(&user, &[]);
    for (name, certificate) in [
        ("401", &unknown),
        ("403", &powerless),
        ("mismatched", &mismatched),
    ] {
        node.give_certificate(certificate);
        team.say(name);
        node.pull();
        assert_eq!(node.motd(), name);
        node.await_phase("Applied");
    }

    team.say("cached");
    node.pull();
    node.give_certificate(&unknown);
    node.write(TOKEN, "abcdef.0123456789abcdef");
    node.assert_replays(&[]);
    let error = text(&node.apply().json()["sourceError"]);
    let [certificate, token] =
        ["kubelet's certificate", "token abcdef"].map(|name| error.find(name).unwrap());
    assert!(certificate < token, "{error}");
}

#[test]
fn a_running_watch_moves_to_the_certificate_and_follows_its_rotation() {
    let team = Team::new("rotation");
    let node = team.node(1);
    let token = team.plane.bootstrap_token(GROUP);
    node.write(TOKEN, &token);
    node.configure(json!({"deadline": "2s"}));
    team.say("token");
    let watch = node.watch();
    node.await_phase("Applied");

    node.give_certificate(&certificate_that_cannot_report(&team, &node));
    team.delete(&format!(
        "/api/v1/namespaces/kube-system/secrets/bootstrap-token-{}",
        &token[..6]
    ));
    let mut edits = 0..;
    wait_for("the first certificate to be in use", || {
        let content = edits.next().unwrap().to_string();
        team.say(&content);
        node.await_motd(&content);
        watch
            .stderr()
            .contains("User \"system:node:rotation-1\" cannot")
    });

    node.give_certificate(&team.plane.node_certificate(&node.name));
    team.say("rotated");
    node.await_phase("Applied");
    assert_eq!(node.motd(), "rotated");
}

#[test]
fn the_certificate_names_the_node() {
    let team = Team::new("certified");
    let node = team.node(1);
    node.configure(json!({"nodeName": null}));
    node.give_certificate(&team.plane.node_certificate("certified-1"));
    assert_eq!(node.pull()["node"], "certified-1");

    // A name set by hand wins, and the token then reports in it.
    node.configure(json!({"nodeName": "certified-2"}));
    assert_eq!(node.pull()["node"], "certified-2");
    assert_eq!(
        team.get(&node.report_path().replace("-1", "-2"))["status"]["node"],
        "certified-2"
    );
}

#[test]
fn kubeconfigs_are_read_as_people_have_them() {
    let team = Team::new("kubeconfig");
    let node = team.node(1);
    let url = team.plane.url();
    let own = team.plane.node_certificate(&node.name);
    node.write(
        "/etc/kubernetes/pki/ca.crt",
        fs::read(team.plane.ca_file()).unwrap(),
    );
    node.write("/var/lib/agent/client.pem", own.pem());
    node.write("/etc/kubernetes/token", team.token());
    let with_user = |user: &str| {
        format!(
            "clusters:\n- {{name: other, cluster: {{server: 'https://127.0.0.1:1'}}}}\n\
             - {{name: c, cluster: {{server: '{url}/', certificate-authority: pki/ca.crt}}}}\n\
             contexts:\n- {{name: first, context: {{cluster: other, user: u}}}}\n\
             - {{name: second, context: {{cluster: c, user: u}}}}\n\
             current-context: second\npreferences: {{}}\nusers:\n- {{name: u, user: {{{user}}}}}\n"
        )
    };
    let kubeconfigs = [
        team.plane.ca().kubeconfig(&url, Some(&own)),
        with_user(
            "client-certificate: /var/lib/agent/client.pem, client-key: ../../var/lib/agent/client.pem",
        ),
        with_user(&format!("token: {}", team.token().trim())).replace('\n', "\r\n"),
        with_user("tokenFile: token"),
    ];
    for (number, kubeconfig) in kubeconfigs.iter().enumerate() {
        use_only_kubeconfig(&node, kubeconfig);
        team.say(&number.to_string());
        node.pull();
        assert_eq!(node.motd(), number.to_string());
        assert_eq!(node.read(KUBECONFIG).as_ref(), Some(kubeconfig));
    }

    for (kubeconfig, words) in [
        (
            with_user("exec: {command: /bin/false}"),
            "runs no exec plugin",
        ),
        (
            with_user("tokenFile: token").replace(
                "certificate-authority: pki/ca.crt",
                "insecure-skip-tls-verify: true",
            ),
            "always verifies",
        ),
        (
            with_user("tokenFile: token").replace("https:", "http:"),
            "https://",
        ),
        (
            with_user("tokenFile: token")
                .replace("current-context: second", "current-context: third"),
            "no context \"third\"",
        ),
        ("clusters: [".to_owned(), "line"),
    ] {
        use_only_kubeconfig(&node, &kubeconfig);
        assert_mentions(&text(&node.apply().json()["sourceError"]), &[words]);
        assert_eq!(node.motd(), "3");
    }
}

#[test]
fn a_server_set_by_hand_wins_over_the_kubeconfigs() {
    let team = Team::new("by-hand");
    let node = team.node(1);
    let own = team.plane.node_certificate(&node.name);
    use_only_kubeconfig(
        &node,
        &team
            .plane
            .ca()
            .kubeconfig("https://127.0.0.1:1", Some(&own)),
    );
    node.configure(json!({"server": team.plane.url()}));
    node.pull();
}

/// Starts `watch`, and writes kubelet's kubeconfig once that is missed, as `kubeadm join` does.
fn watch_and_join(node: &Node) -> Process {
    use_only_kubeconfig(node, "");
    fs::remove_file(node.path(KUBECONFIG)).unwrap();
    node.team.say("late");
    let watch = node.watch();
    await_source_error(node, "kubelet.conf");
    let plane = node.team.plane;
    let own = plane.node_certificate(&node.name);
    node.write(KUBECONFIG, plane.ca().kubeconfig(&plane.url(), Some(&own)));
    watch
}

#[track_caller]
fn await_source_error(node: &Node, words: &str) {
    wait_for(words, || {
        text(&node.status()["sourceError"]).contains(words)
    });
}

#[test]
fn watch_waits_for_a_kubeconfig_that_is_yet_to_be_written() {
    let node = Team::new("late").node(1);
    let _watch = watch_and_join(&node);
    node.await_motd("late");
}

#[test]
fn a_joining_node_takes_no_unit_ahead_of_its_node() {
    let team = Team::new("joining");
    let node = team.unregistered(1);
    let _watch = watch_and_join(&node);
    await_source_error(&node, "kubelet has yet to register");
    assert_eq!(node.read("/etc/motd"), None);
    team.register(&node.name);
    node.await_motd("late");
}

#[test]
fn a_node_that_kubelet_never_registers_takes_its_units_all_the_same() {
    let node = Team::new("never").unregistered(1);
    let _watch = watch_and_join(&node);
    await_source_error(&node, "kubelet has yet to register");
    node.await_motd("late");
}

#[test]
fn the_token_can_be_a_systemd_credential() {
    let team = Team::new("credential");
    let node = team.node(1);
    node.configure(json!({"tokenFile": null}));
    fs::remove_file(node.path(TOKEN)).unwrap();
    assert_mentions(
        &text(&node.apply().json()["sourceError"]),
        &["no credential"],
    );
    node.write("/credentials/bootunit.token", team.token());
    let mut apply = node.command(&["apply", "-o", "json"]);
    assert_eq!(
        apply
            .env("CREDENTIALS_DIRECTORY", node.path("/credentials"))
            .run()
            .json()["source"],
        "api"
    );
}

#[test]
fn kubelets_certificate_takes_over_where_k3s_rke2_and_k0s_keep_it() {
    let team = Team::new("distributions");
    team.say("pulled");
    let rancher =
        |name| ["crt", "key"].map(|it| format!("rancher/{name}/agent/client-kubelet.{it}"));
    let k0s = [(); 2].map(|()| "k0s/kubelet/pki/kubelet-client-current.pem".to_owned());
    for (number, [cert, key]) in [rancher("k3s"), rancher("rke2"), k0s]
        .into_iter()
        .enumerate()
    {
        let node = team.node(number);
        let own = team.plane.node_certificate(&node.name);
        node.write(TOKEN, "abcdef.0123456789abcdef");
        node.configure(json!({"nodeName": null}));
        if cert == key {
            node.write(&format!("/var/lib/{cert}"), own.pem());
        } else {
            node.write(&format!("/var/lib/{cert}"), fs::read(own.cert).unwrap());
            node.write(&format!("/var/lib/{key}"), fs::read(own.key).unwrap());
        }
        assert_eq!(node.pull()["node"], *node.name);
        assert_eq!(node.motd(), "pulled");
        node.await_phase("Applied");
    }
}
