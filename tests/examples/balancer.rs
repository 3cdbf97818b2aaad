//! A node that is cut off behind a TCP balancer, which still accepts its connections.

use std::net::TcpListener;

use lab::{ControlPlane, Shell};

use crate::cut_off::{await_good, hosts, node_of, put};
use crate::node::Node;

#[test]
fn a_balancer_that_accepts_and_closes_is_no_answer() {
    let plane = ControlPlane::start();
    let listener = plane.enter(|| TcpListener::bind(("127.0.0.9", plane.port())).unwrap());
    let (accepted, connections) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        for stream in listener.incoming() {
            drop(stream);
            let _ = accepted.send(());
        }
    });
    let node = node_of(&plane, "3s").boot();
    put(&plane, "hosts", hosts("127.0.0.1"));
    await_good(&node, "hosts");

    put(&plane, "hosts", hosts("127.0.0.9"));
    node.wait_for_phase("hosts", "RolledBack");
    assert!(node.read("/etc/hosts").starts_with("127.0.0.1 "));
    assert!(connections.try_recv().is_ok());
}
