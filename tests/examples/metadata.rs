//! The metadata example, against a mock on the container's own loopback.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use lab::{ContainerBuilder, Sandbox, Shell};

use crate::mock::Mock;
use crate::node::{Image, Node, edited, example, image};

const OPTED_IN: &str = "nodeLabels: {bootunit.dev/cloud-metadata: \"true\"}\n";

fn answer(request: &str) -> Option<String> {
    match request.split(' ').nth(1)? {
        "/latest/meta-data/hostname" => Some("ip-10-0-0-7.internal".into()),
        "/latest/meta-data/placement/availability-zone" => Some("north-1a\n".into()),
        _ => None,
    }
}

fn unit_for(service: &Mock) -> String {
    let url = format!("METADATA_URL=http://{}/\n", service.address);
    edited("cloud-metadata", "METADATA_URL=\n", &url)
}

fn node_with(network: &Sandbox, unit: &str, config: &str) -> ContainerBuilder {
    image()
        .network(network)
        .stand_in("kubelet", "hostname; cat /etc/kubernetes/cloud.conf")
        .enable("kubelet")
        .file("/etc/bootunit/config.yaml", config)
        .unit(unit)
        .bake(&[])
}

#[test]
fn kubelet_starts_with_the_services_hostname_and_cloud_config() {
    let network = Sandbox::new();
    let service = Mock::start(&network, answer);
    let unit = unit_for(&service).replace("METADATA_HEADER=\n", "METADATA_HEADER=Metadata: true\n");
    let node = node_with(&network, &unit, OPTED_IN).boot();
    assert_eq!(
        node.saw("kubelet", 1),
        "ip-10-0-0-7.internal\n[Global]\nZone=north-1a"
    );
    assert!(
        service
            .requests()
            .iter()
            .all(|head| head.contains("\nMetadata: true"))
    );
    node.wait_for_phase("cloud-metadata", "Applied");
}

#[test]
fn a_node_that_has_not_opted_in_asks_nothing() {
    let network = Sandbox::new();
    let service = Mock::start(&network, answer);
    let node = node_with(&network, &unit_for(&service), "").boot();
    assert!(node.saw("kubelet", 1).starts_with("node-1\n"));
    assert!(service.requests().is_empty());
    assert!(node.status("cloud-metadata").is_null());
}

#[test]
fn with_no_address_set_it_fails_and_says_so() {
    let network = Sandbox::new();
    let node = node_with(&network, &example("cloud-metadata"), OPTED_IN).start();
    node.wait_for_phase("cloud-metadata", "Failed");
    let journal = node.journal("cloud-metadata");
    assert!(journal.contains("METADATA_URL: set it"), "{journal}");
}

#[test]
fn kubelet_is_held_until_the_service_answers_with_a_name() {
    let network = Sandbox::new();
    let ready = Arc::new(AtomicBool::new(false));
    let is_ready = Arc::clone(&ready);
    let service = Mock::start(&network, move |request| {
        if is_ready.load(Ordering::SeqCst) {
            answer(request)
        } else {
            Some("<html>Please sign in</html>".into())
        }
    });
    let node = node_with(&network, &unit_for(&service), OPTED_IN).start();
    node.wait_for_phase("cloud-metadata", "Failed");
    assert_eq!(
        (node.starts("kubelet"), node.sh("hostname")),
        (0, "node-1".into())
    );

    ready.store(true, Ordering::SeqCst);
    assert!(node.saw("kubelet", 1).starts_with("ip-10-0-0-7.internal\n"));
}
