//! `qemu/demo`: a node pulls its Units before kubelet, replays them with the API server down, and
//! undoes an edit that cuts it off.

use std::time::Instant;

use lab::{ControlPlane, Image, Shell, Vm, host};

fn main() {
    host::plain_failures("qemu/demo: FAILED");
    let start = Instant::now();
    let step = |what: &str| println!("\n[{:3} s] {what}", start.elapsed().as_secs());

    step("Starting etcd, the API server, the scheduler and the controller manager");
    let plane = ControlPlane::start().with_controllers();

    step("bootunit install; kubectl apply -f qemu/units/hello.yaml");
    let config = plane.install_for_guest();
    plane.apply(include_str!("../units/hello.yaml"));
    show(&plane.kubectl(&["get", "units"]).ok());

    step("bootunit bake: adding bootunit and its token to an ISO with kubelet and containerd");
    let image = Image::node().real_kubelet(&plane);
    let image = image.file(
        "/usr/lib/bootunit/config.d/demo.yaml",
        "confirmTimeout: 10s\n",
    );
    let iso = image.bake(&["--node-config", &config]);

    step("Booting it under QEMU (about a minute without KVM)");
    let mut node = Vm::boot(iso, &plane);
    check(&node, "api");
    node.wait_for("kubelet to report the Node ready", || {
        plane.node_is_ready("node-1")
    });
    show(&plane.kubectl(&["get", "nodes"]).ok());

    step(
        "Stopping the API server, and rebooting (kubelet waits 30 s: the guest's deadline is long, for emulation)",
    );
    plane.stop();
    node.reboot();
    check(&node, "cache");

    step("Starting the API server again; kubectl apply -f examples/firewall.yaml");
    plane.resume();
    plane.apply(FIREWALL);
    show(&plane.as_admin(&["wait", "firewall"]).ok());

    step(
        "Applying an edit of the firewall that drops all traffic (the node gives it 10 s, and then 20 s)",
    );
    plane.apply(&FIREWALL.replace("ct state established,related accept", "drop"));
    let waited = plane.as_admin(&["wait", "firewall"]);
    assert!(waited.stderr.contains("it cut this node off"), "{waited}");
    show(&plane.as_admin(&["status", "--cluster"]).stdout);
    let rules = node.sh("nft list ruleset");
    assert!(rules.contains("established"), "{rules}");

    step(
        "Passed: at both boots the Units were in effect before kubelet, and the node came back by itself",
    );
    if std::env::args().any(|argument| argument == "--shell") {
        node.write("/root/.kube/config", plane.guest_kubeconfig());
        show(HINTS);
        node.interact();
    }
}

const FIREWALL: &str = include_str!("../../examples/firewall.yaml");

const HINTS: &str = r#"You are root in the guest, with an administrator's kubeconfig. Try:
  bootunit status
  kubectl patch unit hello --type=merge -p '{"spec":{"unit":{"config":{"/etc/hello.conf":"greeting=hi\n"}}}}'
  cat /run/hello.seen
`exit` ends the demo."#;

/// Shows what the guest's own systemd and kernel report, and fails unless it is right.
fn check(node: &Vm, source: &str) {
    let expect = |what: &str, seen: String, right: &str| {
        assert!(seen == right, "{what} is `{seen}`, and should be `{right}`");
        show(&format!("ok  {what}: {seen}"));
    };
    show(&node.run("bootunit status").stdout);
    expect("the source of the Units", node.source(), source);
    for path in ["/etc/hello.conf", "/etc/systemd/system/hello.service"] {
        expect(
            &format!("the filesystem of {path}"),
            node.filesystem(path),
            "tmpfs",
        );
    }
    expect(
        "what hello.service read",
        node.sh("cat /run/hello.seen"),
        "greeting=hello",
    );
    expect(
        "vm.max_map_count",
        node.sh("sysctl -n vm.max_map_count"),
        "262144",
    );
    expect(
        "kubelet.service",
        node.property("kubelet", "ActiveState"),
        "active",
    );
    let (done, began) = node.assert_before("hello.service", "kubelet.service");
    show(&format!(
        "ok  hello.service finished at {done:.2?}; kubelet.service began at {began:.2?}"
    ));
}

fn show(text: &str) {
    text.lines().for_each(|line| println!("        {line}"));
}
