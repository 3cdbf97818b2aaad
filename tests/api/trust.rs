//! How a node comes to trust its server, and how it gets there.

use std::io::{self, BufReader, Write};
use std::net::TcpStream;
use std::sync::{Arc, Mutex};
use std::{fs, thread};

use lab::{Certificate, Run};
use serde_json::json;

use crate::node::{Node, TOKEN};
use crate::tap::{Fault, Tap, listen, read_request};
use crate::team::{Team, assert_mentions, text};

#[track_caller]
fn assert_lays_nothing(node: &Node, words: &[&str]) {
    let status = node.apply().json();
    assert_ne!(status["source"], "api");
    assert_eq!(node.read("/etc/motd"), None);
    assert_mentions(&text(&status["sourceError"]), words);
}

#[test]
fn the_address_token_and_pin_that_kubeadm_prints_are_enough() {
    let team = Team::new("kubeadm");
    let node = team.node(1);
    let printed = team
        .plane
        .kubeadm(&["token", "create", "--print-join-command"])
        .ok();
    let [
        "kubeadm",
        "join",
        server,
        "--token",
        token,
        "--discovery-token-ca-cert-hash",
        pin,
    ] = printed.split_whitespace().collect::<Vec<_>>()[..]
    else {
        panic!("{printed}");
    };
    node.configure(json!({"server": null, "caFile": null}));
    node.write(TOKEN, format!("{token}\n"));
    team.say("joined");
    node.command(&["apply", "--server", server, "--ca-cert-hash", pin])
        .run()
        .ok();
    assert_eq!(node.motd(), "joined");

    node.reboot();
    node.command(&[
        "apply",
        "--offline",
        "--server",
        server,
        "--ca-cert-hash",
        pin,
    ])
    .run()
    .ok();
    assert_eq!(node.motd(), "joined");
}

#[test]
fn a_wrong_ca_or_pin_lays_nothing_and_is_sent_no_token() {
    let team = Team::new("untrusted");
    let node = team.node(1);
    let tap = Tap::before(&node);
    let other = Certificate::authority(&team.plane.fresh_path("other"));
    team.say("never");

    node.configure(json!({"caCertHash": other.pin()}));
    assert_lays_nothing(&node, &["does not match the pin"]);
    node.configure(json!({"caFile": null}));
    assert_lays_nothing(&node, &["does not match the pin", &team.plane.ca().pin()]);
    node.write("/etc/other.crt", fs::read(&other.cert).unwrap());
    node.configure(json!({"caFile": "/etc/other.crt", "caCertHash": null}));
    assert_lays_nothing(&node, &["not signed by the configured CA"]);
    node.write("/etc/other.crt", "no certificate");
    assert_lays_nothing(&node, &["other.crt", "PEM"]);

    let requests = tap.requests(|_| true);
    assert!(!requests.is_empty());
    for request in requests {
        assert!(
            request.path.ends_with("/cluster-info") && !request.headers.contains("authorization"),
            "{request:?}"
        );
    }
}

#[test]
fn only_the_pinned_certificate_of_a_bundle_is_trusted() {
    let team = Team::new("bundle");
    let node = team.node(1);
    let tap = Tap::before(&node);
    let pinned = Certificate::authority(&team.plane.fresh_path("pinned"));
    let bundle = Certificate {
        cert: team.plane.fresh_path("bundle"),
        key: pinned.key.clone(),
    };
    lab::write(
        &bundle.cert,
        [&pinned.cert, &team.plane.ca_file()]
            .map(|it| fs::read(it).unwrap())
            .concat(),
    );
    let info = json!({"data": {"kubeconfig": bundle.kubeconfig(&tap.url, None)}}).to_string();
    tap.script(move |request| {
        request
            .path
            .ends_with("/cluster-info")
            .then(|| Fault::Reply("200 OK", info.clone()))
    });
    team.say("trusted");

    node.configure(json!({"caFile": null, "caCertHash": pinned.pin()}));
    assert_lays_nothing(&node, &["not signed by the configured CA"]);
    node.configure(json!({"caCertHash": team.plane.ca().pin()}));
    node.pull();
    assert_eq!(node.motd(), "trusted");
}

#[test]
fn a_name_is_resolved_and_must_be_in_the_certificate() {
    let team = Team::new("names");
    let node = team.node(1);
    team.say("named");
    let only_for_the_address = Tap::new(team.plane);
    node.configure(json!({"server": only_for_the_address.url.replace("127.0.0.1", "localhost")}));
    assert_lays_nothing(&node, &["not an address in the server's certificate"]);
    node.configure(json!({"server": team.plane.url().replace("127.0.0.1", "localhost")}));
    node.pull();
}

#[test]
fn a_proxy_is_used_only_if_it_is_a_setting() {
    let team = Team::new("proxy");
    let node = team.node(1);
    team.say("reached");
    let asked = Arc::new(Mutex::new(Vec::new()));
    let server = team.plane.port();
    let record = asked.clone();
    let port = listen(team.plane, move |mut node| {
        record
            .lock()
            .unwrap()
            .push(read_request(&mut BufReader::new(&node))?.0.path);
        let mut server = TcpStream::connect(("127.0.0.1", server))?;
        node.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
        let mut from = node.try_clone()?;
        let mut to = server.try_clone()?;
        thread::spawn(move || io::copy(&mut from, &mut to));
        io::copy(&mut server, &mut node).map(drop)
    });
    let proxy = format!("http://127.0.0.1:{port}");

    let mut apply = node.command(&["apply"]);
    apply
        .envs(["HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "ALL_PROXY"].map(|name| (name, &proxy)));
    apply
        .env_remove("NO_PROXY")
        .env_remove("no_proxy")
        .run()
        .ok();
    assert_eq!(node.motd(), "reached");
    assert!(asked.lock().unwrap().is_empty());

    node.configure(json!({"proxy": proxy}));
    node.pull();
    assert_eq!(asked.lock().unwrap()[0], format!("127.0.0.1:{server}"));
}
