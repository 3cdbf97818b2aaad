//! `apply` against the API, and each way in which the API can fail it.

use std::io;
use std::time::{Duration, Instant};

use lab::{ControlPlane, Run, wait_for};
use serde_json::json;

use crate::node::TOKEN;
use crate::tap::{Request, Tap, listen};
use crate::team::{GROUP, Team, UNITS, assert_mentions, entry, file, text};

#[test]
fn a_unit_is_pulled_edited_and_taken_back() {
    let team = Team::new("pull");
    let node = team.node(1);
    node.write("/etc/motd", "original");
    team.say("one");
    let status = node.pull();
    assert_eq!(node.motd(), "one");
    assert_eq!(status["node"], "pull-1");
    assert_eq!(entry(&status, "pull")["phase"], "Applied");
    assert!(
        status["syncedAt"].is_string() && status["sourceError"].is_null(),
        "{status}"
    );

    team.say("two");
    node.pull();
    assert_eq!(node.motd(), "two");
    team.delete(&team.unit_path());
    node.pull();
    assert_eq!(node.motd(), "original");
}

#[test]
fn a_second_apply_writes_nothing_to_the_server_and_a_dry_run_never_does() {
    let team = Team::new("twice");
    let node = team.node(1);
    let tap = Tap::before(&node);
    team.say("one");
    assert_mentions(
        &node.command(&["apply", "--dry-run"]).run().ok(),
        &["/etc/motd"],
    );
    assert_eq!(tap.count(Request::writes), 0);
    node.pull();
    let writes = tap.count(Request::writes);
    assert_ne!(writes, 0);
    node.pull();
    assert_eq!(tap.requests(Request::writes).len(), writes);
}

#[test]
fn a_refused_connection_replays_the_cache() {
    let node = Team::new("refused").synced_node();
    node.configure(json!({"server": "https://127.0.0.1:1", "deadline": "2s"}));
    node.assert_replays(&["refused", "127.0.0.1:1"]);
}

#[test]
fn a_server_that_is_silent_or_only_trickles_is_left_at_the_deadline() {
    let team = Team::new("silent");
    let node = team.synced_node();
    let silent = listen(team.plane, |mut socket| {
        io::copy(&mut socket, &mut io::sink()).map(drop)
    });
    // The start of a handshake record that takes an hour to arrive.
    let trickling = listen(team.plane, |mut socket| {
        [0x16, 3, 3, 0x3f, 0xff, 2, 0, 0x3f, 0xfb]
            .into_iter()
            .chain([0; 16_000])
            .try_for_each(|byte| {
                std::thread::sleep(Duration::from_millis(200));
                io::Write::write_all(&mut socket, &[byte])
            })
    });
    let after_handshake = Tap::new(team.plane);
    after_handshake.script(|_| Some(crate::tap::Fault::Silence));
    for server in [
        format!("127.0.0.1:{silent}"),
        format!("127.0.0.1:{trickling}"),
        after_handshake.url,
    ] {
        node.configure(json!({"server": server, "deadline": "2s"}));
        let started = Instant::now();
        node.assert_replays(&["did not answer"]);
        assert!(
            started.elapsed() < Duration::from_secs(20),
            "{server} held the pass"
        );
    }
}

#[test]
fn an_expired_token_replays_the_cache_until_kubelets_certificate_takes_over() {
    let team = Team::new("expired");
    let node = team.synced_node();
    node.configure(json!({"deadline": "8s"}));
    let token = team.plane.bootstrap_token(GROUP);
    node.write(TOKEN, &token);
    let secret = format!(
        "/api/v1/namespaces/kube-system/secrets/bootstrap-token-{}",
        &token[..6]
    );
    team.patch(
        &secret,
        json!({"stringData": {"expiration": "2020-01-01T00:00:00Z"}}),
    );
    wait_for("the server to forget the token", || {
        node.apply().json()["source"] == "cache"
    });
    team.say("fresh");
    node.assert_replays(&["401", "expired", "bootunit install"]);
    assert!(!node.apply().to_string().contains(&token[7..]));

    node.give_certificate(&team.plane.node_certificate(&node.name));
    node.pull();
    assert_eq!(node.motd(), "fresh");
    node.await_phase("Applied");
}

#[test]
fn a_token_without_rights_or_a_damaged_token_file_replays_the_cache() {
    let team = Team::new("rights");
    let node = team.synced_node();
    node.write(
        TOKEN,
        team.plane.bootstrap_token("system:bootstrappers:other"),
    );
    node.assert_replays(&["403", "cannot list resource \"units\""]);
    node.write(TOKEN, "abcdef.012345");
    node.assert_replays(&["token file", "not a bootstrap token"]);
}

#[test]
fn a_missing_crd_removes_nothing() {
    let plane = ControlPlane::start();
    let team = Team::alone(&plane, "crd");
    let node = team.synced_node();
    plane
        .kubectl(&["delete", "crd", "units.core.systemd.warmmetal.tech"])
        .ok();
    wait_for("the API to go", || plane.fetch(UNITS).is_none());
    node.assert_replays(&["CRD", "bootunit install"]);
}

#[test]
fn a_token_that_can_only_read_units_still_applies_those_that_need_no_more() {
    let team = Team::new("reader");
    let kubectl = |line: &str| {
        team.plane
            .kubectl(&line.split(' ').collect::<Vec<_>>())
            .ok()
    };
    kubectl("create clusterrole reader --verb=list --resource=units");
    kubectl(
        "create clusterrolebinding reader --clusterrole=reader --group=system:bootstrappers:reader",
    );
    let node = team.unregistered(1);
    node.write(
        TOKEN,
        team.plane.bootstrap_token("system:bootstrappers:reader"),
    );
    team.say("read");
    node.pull();
    assert_eq!(node.motd(), "read");

    team.put_named(
        "reader-secret",
        json!({"files": [{"path": "/etc/s", "secretKeyRef": {"name": "s", "key": "k"}}]}),
    );
    team.put_named("reader-plain", file("/etc/plain", "laid"));
    let output = node.apply();
    assert_eq!(entry(&output.json(), "reader-secret")["phase"], "Failed");
    assert_eq!(
        text(&entry(&output.json(), "reader-plain")["phase"]),
        "Applied"
    );
    assert_mentions(
        &output.stderr,
        &["cannot list resource \"secrets\"", "cannot report"],
    );
}
