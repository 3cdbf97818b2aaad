//! NTP, a corporate CA, a registry mirror and a proxy.

use std::net::UdpSocket;
use std::time::Duration;

use lab::{ControlPlane, Sandbox, Shell};
use serde_json::{Value, json};

use crate::mock::Mock;
use crate::node::{Image, Node, edited, example, image};

#[test]
fn ntp_makes_timesyncd_ask_the_given_server() {
    let network = Sandbox::new();
    let server = network.enter(|| UdpSocket::bind("127.0.0.1:123")).unwrap();
    // The clock is the host's: timesyncd gets no capability to set it, and no answer.
    let harmless = "[Unit]\nConditionVirtualization=\nConditionCapability=\n\
                    [Service]\nAmbientCapabilities=\nCapabilityBoundingSet=\n";
    let node = image()
        .network(&network)
        .file(
            "/usr/lib/systemd/system/systemd-timesyncd.service.d/test.conf",
            harmless,
        )
        .unit(&edited("ntp", "ntp.example.invalid", "127.0.0.1"))
        .bake(&[])
        .boot();

    server
        .set_read_timeout(Some(Duration::from_secs(120)))
        .unwrap();
    let mut packet = [0; 100];
    assert_eq!(
        server.recv(&mut packet).expect("a request for the time"),
        48
    );
    assert_eq!(packet[0] & 0b111, 3, "the mode of an NTP client");
    node.wait_for_phase("ntp", "Applied");
}

#[test]
fn a_corporate_ca_restarts_the_runtime_once_and_is_trusted_before_it_at_the_next_boot() {
    let plane = ControlPlane::start();
    let config = plane.install();
    // The lab's own authority stands in for the corporation's, and its server for a registry.
    let pull = format!("curl -so /dev/null {}/version; echo $?", plane.url());
    let trusted = "0";
    let untrusted = "60";
    let mut node = image()
        .network(&plane)
        .stand_in("containerd", &pull)
        .enable("containerd")
        .bake(&["--node-config", config.to_str().unwrap()])
        .boot();
    let bundle = node.read("/etc/ssl/certs/ca-certificates.crt");
    assert_eq!(node.saw("containerd", 1), untrusted);

    let from = format!("--from-file=ca.crt={}", plane.ca_file().display());
    plane
        .kubectl(&[
            "-n",
            "bootunit-system",
            "create",
            "configmap",
            "corporate-ca",
            &from,
        ])
        .ok();
    plane.apply(&example("corporate-ca"));
    node.wait_for_phase("corporate-ca", "Applied");
    assert_eq!(node.saw("containerd", 2), trusted);

    node.reboot();
    assert_eq!(node.saw("containerd", 1), trusted);

    plane.kubectl(&["delete", "unit", "corporate-ca"]).ok();
    assert_eq!(node.saw("containerd", 2), untrusted);
    assert!(node.read("/etc/ssl/certs/ca-certificates.crt") == bundle);
}

#[test]
fn a_registry_mirror_joins_dockers_own_settings_and_leaves_them_when_it_goes() {
    let own = json!({"exec-opts": ["native.cgroupdriver=systemd"]});
    let node = image()
        .file("/etc/docker/daemon.json", own.to_string())
        .stand_in("docker", "cat /etc/docker/daemon.json")
        .enable("docker")
        .bake(&[])
        .boot();
    let settings = |start| serde_json::from_str::<Value>(&node.saw("docker", start)).unwrap();

    node.apply(&example("docker-mirror"));
    let mut merged = own.clone();
    merged["registry-mirrors"] = json!(["https://mirror.example.invalid"]);
    assert_eq!(settings(2), merged);

    node.remove();
    assert_eq!(settings(3), own);
}

#[test]
fn each_runtime_pulls_through_the_proxy_from_its_first_start() {
    let network = Sandbox::new();
    let proxy = Mock::start(&network, |_| None);
    let mut image = image().network(&network);
    for runtime in ["containerd", "crio", "docker"] {
        let pull = format!("curl https://{runtime}.invalid/v2/; curl https://127.0.0.1:1/");
        image = image.stand_in(runtime, &pull).enable(runtime);
    }
    let node = image
        .unit(&edited(
            "proxy",
            "proxy.example.invalid:3128",
            &proxy.address,
        ))
        .bake(&[])
        .boot();

    let mut asked: Vec<_> = proxy.requests();
    asked
        .iter_mut()
        .for_each(|head| head.truncate(head.find(" HTTP/").unwrap()));
    asked.sort();
    assert_eq!(
        asked,
        ["containerd", "crio", "docker"].map(|runtime| format!("CONNECT {runtime}.invalid:443"))
    );
    node.wait_for_phase("proxy", "Applied");
}
