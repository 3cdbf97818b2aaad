//! An `httpGet` probe gives the verdict that it would in a Pod.

use crate::node::*;
use lab::{Run, Systemd, Web, wait_for_some};
use serde_json::{Value, json};

/// Lays a new Unit with this probe. An empty `cause` says that it has to pass.
#[track_caller]
fn assert_verdict(node: &Node, get: Value, cause: &str) {
    let name = format!("probed-{}", fastrand::u32(..));
    let probe =
        json!({"httpGet": get, "timeoutSeconds": 30, "successThreshold": 1, "failureThreshold": 1});
    let file = json!({"path": format!("/etc/{name}"), "content": ""});
    node.put(&name, &json!({"files": [file], "startupProbe": probe}));
    let report = node.try_apply();
    let unit = report.unit(&name);
    assert_eq!(unit["good"], cause.is_empty(), "{unit}");
    assert!(unit["message"].to_string().contains(cause), "{unit}");
    node.delete(&name);
}

fn port_of(address: &str) -> u16 {
    address.rsplit_once(':').unwrap().1.parse().unwrap()
}

#[test]
fn redirects_are_followed_on_the_same_host_alone() {
    let node = Image::new(Systemd::V257).boot();
    let listen = || node.sandbox().enter(Web::listener);
    let other = Web::start(listen(), |_, stream| Web::send(stream, "503 X", b""));
    let other_port = port_of(&other.address);
    let web = Web::start(listen(), move |target, stream| {
        let status = match target {
            "/to-ok" => "301 X\r\nLocation: ok".to_owned(),
            "/to-sick" => "302 X\r\nLocation: /sick".to_owned(),
            "/to-port" => format!("307 X\r\nLocation: http://127.0.0.1:{other_port}/port"),
            "/to-host" => format!("302 X\r\nLocation: http://localhost:{other_port}/host"),
            "/loop" => "308 X\r\nLocation: /loop".to_owned(),
            "/unchanged" => "304 X\r\nLocation: /sick".to_owned(),
            "/ok" => "200 X".to_owned(),
            _ => "500 X".to_owned(),
        };
        Web::send(stream, &status, b"")
    });
    for (path, cause) in [
        ("/to-ok", ""),
        ("/to-sick", "answered with status 500"),
        ("/to-port", "answered with status 503"),
        ("/to-host", ""),
        ("/unchanged", ""),
        ("/loop", "still redirecting after 10 requests"),
    ] {
        assert_verdict(
            &node,
            json!({"port": port_of(&web.address), "path": path}),
            cause,
        );
    }
    assert_eq!(other.requests(), ["/port"]);
}

#[test]
fn https_takes_any_certificate() {
    let node = Image::new(Systemd::V257).boot();
    let sandbox = node.sandbox();
    let openssl = |line: &str| {
        let mut command = sandbox.command("openssl");
        command.current_dir(sandbox.dir()).args(line.split(' '));
        command
    };
    for (key, protocol) in [
        ("rsa:2048", "-tls1_2"),
        ("rsa:2048", "-tls1_3"),
        ("ec -pkeyopt ec_paramgen_curve:P-521", "-tls1_3"),
    ] {
        let request = format!("req -new -newkey {key} -noenc -subj /CN=other -keyout key -out csr");
        openssl(&request).run().ok();
        // With no extension, OpenSSL before 3.2 makes a certificate of version 1.
        openssl("x509 -req -in csr -key key -out crt").run().ok();
        let serve = format!("s_server -www {protocol} -accept 127.0.0.1:0 -cert crt -key key");
        let server = sandbox.spawn(&mut openssl(&serve));
        let port = wait_for_some("the server's port", || {
            let said = server.stdout();
            Some(port_of(said.split_once("ACCEPT ")?.1.split_once('\n')?.0))
        });
        assert_verdict(&node, json!({"port": port, "scheme": "HTTPS"}), "");
    }
}
