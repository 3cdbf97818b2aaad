//! The real `minikube start`, with the `qemu2` driver and a stand-in ISO. It is emulated, and so slow.

mod iso_examples;

use std::time::Instant;

use lab::{EMULATED_DEADLINE, Shell, Web, Workstation, project, quote};

const HELLO: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/qemu/units/hello.yaml");
const CRUN: &[u8] = b"#!/bin/sh\necho crun\n";
const BAKE: &str = "bootunit bake --minikube --dir ~/.minikube/files";

/// The only setting that the lab adds is a deadline which an emulated node can meet.
fn workstation(runtime: &str) -> Workstation {
    let station = Workstation::new(runtime);
    let config = station
        .home()
        .join(".minikube/files/etc/bootunit/config.yaml");
    lab::write(config, EMULATED_DEADLINE);
    station
}

/// Runs a script that has to succeed, and prints how long it took.
#[track_caller]
fn step(station: &Workstation, script: &str) -> lab::Output {
    let start = Instant::now();
    let output = station.terminal(script);
    assert!(output.success(), "{output}");
    let first = script.lines().next().unwrap();
    println!("{:4} s  {first}", start.elapsed().as_secs());
    output
}

#[track_caller]
fn assert_no_warning(log: &str) {
    let loud = |line: &&str| line.starts_with("warning: ") || line.starts_with("error: ");
    assert_eq!(log.lines().filter(loud).collect::<Vec<_>>(), [""; 0]);
}

#[track_caller]
fn assert_node_is_quiet(node: &Workstation) {
    let journal = node.journal("bootunit*");
    assert!(journal.contains("following the API server"), "{journal}");
    assert_no_warning(&journal);
}

#[track_caller]
fn assert_hello_came_first(node: &Workstation) {
    assert_eq!(
        node.sh("cat /run/hello.seen; sysctl -n vm.max_map_count"),
        "greeting=hello\n262144"
    );
    for later in ["containerd.service", "kubelet.service"] {
        let (done, began) = node.assert_before("hello.service", later);
        println!("        hello.service finished at {done:.1?}, and {later} began at {began:.1?}");
    }
}

/// Applies the README's Unit, a runtime by URL and a setting of kubelet's, and captures a fix by hand.
fn merge_real_configs(node: &Workstation, web: &Web) {
    let url = web.url("/crun").replace("127.0.0.1", "10.0.2.2");
    let runtime = project::extra_runtime(&url, CRUN);
    let mirror = project::block("README.md", "## A Unit", "yaml");
    let pods = project::example("kubelet/max-pods").replace("Seconds: 30", "Seconds: 5");
    lab::write(
        node.home().join("containerd.yaml"),
        mirror + "---\n" + &runtime,
    );
    lab::write(node.home().join("kubelet.yaml"), pods);
    node.sh("echo 'by hand' >/etc/fix");
    // In turn, since a kubelet that starts while containerd is down exits, and its edit is blamed.
    step(
        node,
        "for file in containerd.yaml kubelet.yaml; do kubectl apply -f $file; bootunit wait -f $file; done
         minikube ssh -- sudo bootunit capture fix /etc/fix | kubectl apply -f -
         bootunit wait fix",
    );

    // The README's `hosts.toml` as containerd reads it, with hosts of the test's own in both places.
    let mirror = Web::serving(node.network().enter(Web::listener), Vec::new());
    let url = mirror.url("").replace("127.0.0.1", "10.0.2.2");
    node.run(&format!(
        "mkdir -p /run/hosts/localhost; cd /run/hosts
         sed 's|https://mirror.example|{url}|' /etc/containerd/certs.d/docker.io/hosts.toml >localhost/hosts.toml
         ctr images pull --hosts-dir . localhost/a:1"
    ));
    assert!(mirror.requests()[0].starts_with("/v2/a/manifests/1"));
}

/// The cluster tier follows it too, but only here is the sysctl the kernel's.
fn follow_the_first_guide(node: &Workstation) {
    let blocks = project::blocks("docs/guides/first-unit.md", "# Your first Unit", "sh");
    let said = step(node, &blocks.concat()).stdout;
    assert!(said.contains("4096"), "{said}");
    node.wait_for("the node's own value", || {
        node.read("/proc/sys/fs/inotify/max_user_instances") == "128\n"
    });
}

#[track_caller]
fn assert_real_configs_are_live(node: &Workstation) {
    let pods = "kubectl get node minikube -o jsonpath={.status.capacity.pods}";
    node.wait_for("kubelet to report maxPods", || {
        node.terminal(pods).stdout == "200"
    });
    let run = node.property("containerd.service", "InvocationID");
    let started = node.sh(&format!(
        "journalctl -a _SYSTEMD_INVOCATION_ID={run} | grep 'Start cri plugin'"
    ));
    // Ours, and then one that minikube's `sed` has made.
    for setting in [
        "BinaryName:/usr/local/bin/crun",
        "ConfigPath:/etc/containerd/certs.d",
        "EnableUnprivilegedPorts:true",
    ] {
        assert!(started.contains(setting), "no {setting} in {started}");
    }
    assert_eq!(
        node.sh("/usr/local/bin/crun; cat /etc/fix"),
        "crun\nby hand"
    );
}

/// Bakes another build into minikube's files, starts the running node again, and finds that build at work.
fn upgrade(station: &Workstation, bake: &str, start: &str) {
    let mut newer = std::fs::read(lab::binary()).unwrap();
    newer.extend(b"a later build");
    lab::write(station.home().join("newer"), newer);
    let boot_id = station.sh("cat /proc/sys/kernel/random/boot_id");
    step(station, &format!("{bake} --binary newer; {start}"));
    assert_eq!(station.sh("cat /proc/sys/kernel/random/boot_id"), boot_id);
    let tails = "tail -qc 13 /usr/bin/bootunit /proc/$(systemctl show --value -p MainPID bootunit-watch)/exe";
    assert_eq!(station.sh(tails), "a later build".repeat(2));
}

#[test]
#[ignore = "slow: run by `tests/run slow`"]
fn the_quick_start_works_and_its_units_precede_the_runtime_and_kubelet_at_the_next_start() {
    let node = workstation("containerd");
    let quick_start = step(&node, &project::block("README.md", "## Quick start", "sh"));
    assert_no_warning(&quick_start.stderr);
    for next in [
        "next: `minikube start`",
        "next: `kubectl apply",
        "is good on 1 node",
    ] {
        assert!(quick_start.stdout.contains(next), "{quick_start}");
    }
    assert_eq!(node.read("/etc/motd"), "Managed by bootunit\n");
    assert_eq!(node.terminal("ls").ok(), "");

    let wait = "bootunit wait hello; bootunit wait map-count";
    step(&node, &format!("kubectl apply -f {}\n{wait}", quote(HELLO)));
    follow_the_first_guide(&node);
    let web = Web::serving(node.network().enter(Web::listener), CRUN.into());
    merge_real_configs(&node, &web);
    assert_real_configs_are_live(&node);
    assert_node_is_quiet(&node);

    step(&node, "minikube stop; minikube start");
    assert_eq!(node.read("/etc/motd"), "Managed by bootunit\n");
    assert_hello_came_first(&node);
    step(&node, wait);
    // kubelet has written its own conditions many times by now.
    let ready = "kubectl wait --timeout=3m --for=condition=Ready units --all
                 kubectl wait --timeout=3m --for=condition=BootUnitsReady node/minikube";
    step(&node, ready);
    assert_real_configs_are_live(&node);
    assert_eq!(web.requests(), ["/crun"]);
    assert_node_is_quiet(&node);
    // The name is in /etc/hosts, behind NSS modules that were built for another glibc.
    let doctor = node.sh("bootunit doctor --server https://control-plane.minikube.internal:8443");
    assert!(
        doctor.lines().all(|line| line.starts_with("ok ")),
        "{doctor}"
    );
    iso_examples::each_works_or_says_why_not(&node);
}

#[test]
#[ignore = "slow: run by `tests/run slow`"]
fn a_baked_iso_has_its_units_from_the_boot_and_is_upgraded_while_it_runs() {
    let node = workstation("containerd");
    let bake = format!(
        "bootunit bake --minikube --iso {} --out bootunit.iso --units {}",
        quote(&node.iso().to_string_lossy()),
        quote(HELLO)
    );
    let advice = step(&node, &bake).stdout;
    let start = advice.split('`').nth(1).unwrap();
    step(&node, &format!("{start}; bootunit install --no-token"));
    assert_hello_came_first(&node);

    let quick_start = project::block("README.md", "## Quick start", "sh");
    step(
        &node,
        &quick_start[quick_start.find("kubectl apply").unwrap()..],
    );
    assert_eq!(node.read("/etc/motd"), "Managed by bootunit\n");

    upgrade(&node, BAKE, "minikube start");
    let edit = r#"kubectl patch unit motd --type=merge -p '{"spec": {"files": [{"path": "/etc/motd", "content": "new"}]}}'"#;
    step(&node, &format!("{edit}; bootunit wait motd"));
    assert_eq!(node.read("/etc/motd"), "new");
    assert_node_is_quiet(&node);
}

#[test]
#[ignore = "slow: run by `tests/run slow`"]
fn docker_without_kubernetes_gets_its_mirror_at_each_start_and_never_fails() {
    let node = workstation("docker");
    lab::write(
        node.home().join("mirror.yaml"),
        project::example("docker-mirror"),
    );
    let assert_mirror_is_live = || {
        let mirrors = node.sh("docker info --format '{{.RegistryConfig.Mirrors}}'");
        assert_eq!(mirrors, "[https://mirror.example.invalid/]");
        assert!(
            node.read("/etc/docker/daemon.json")
                .contains("native.cgroupdriver")
        );
        let journal = node.journal("docker.service");
        assert!(
            !journal.contains("Failed to start") && !journal.contains("Failed with"),
            "{journal}"
        );
        node.wait_for("the Unit to be good", || {
            node.status()["units"][0]["good"] == true
        });
        assert_node_is_quiet(&node);
    };
    node.terminal("minikube config unset kubernetes-version")
        .ok();
    let bake = format!("{BAKE} --units mirror.yaml");
    let start = "minikube start --no-kubernetes";
    step(
        &node,
        &format!("{bake}; {start} --insecure-registry=registry.example:5000"),
    );
    assert_mirror_is_live();
    assert!(node.sh("docker info").contains("registry.example:5000"));

    step(&node, &format!("minikube stop; {start}"));
    assert_mirror_is_live();
    // minikube's own two, and none of ours.
    assert_eq!(
        node.journal("docker.service")
            .matches("Started docker")
            .count(),
        2
    );

    upgrade(&node, &bake, start);
    assert_mirror_is_live();
}
