//! The examples for containerd, on versions 2 and 1.7, with minikube's config and with Debian's.

use std::net::TcpListener;

use lab::{BUSYBOX, Cluster, ClusterNode, Registry, Shell, Web, project, wait_for};
use serde_json::json;

use crate::user::{BAKE, SHORT_PROBATION, User, WORKER, assert_fails, hosts_entry, pod_of, status};

const CONFIG: &str = "/etc/containerd/config.toml";
const MIRROR: &str = "mirror.example.invalid";
const BEHIND_PROXY: &str = "behind-proxy.invalid";
/// The real crun, behind the lab's guard.
const CRUN: &[u8] = b"#!/bin/sh\nexec /usr/lib/lab/oci-runtime /usr/bin/crun \"$@\"\n";

#[test]
fn each_example_for_containerd_works_on_both_versions_with_both_stock_configs() {
    let cluster = Cluster::new();
    cluster.step(&format!(
        "{BAKE}; {SHORT_PROBATION}; minikube start; bootunit install --no-token"
    ));
    cluster.add_older_worker();
    let registry = Registry::start(&cluster, &[MIRROR, BEHIND_PROXY]);
    let web = Web::serving(listen(&cluster), CRUN.into());
    let runtime = project::extra_runtime(&web.url("/crun"), CRUN);
    cluster.apply(&hosts_entry(MIRROR));
    let class = json!({"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "crun"}, "handler": "crun"});
    cluster.apply(&class.to_string());

    trust_a_corporate_ca(&cluster, &registry);
    add_a_mirror_and_a_runtime(&cluster, &runtime);
    cluster.nodes().iter().for_each(take_debians_config);
    add_a_mirror_and_a_runtime(&cluster, &runtime);
    add_a_mirror_beside_an_old_table(&cluster);
    notice_an_import_that_hides_the_table(&cluster, &runtime);
    pull_through_a_proxy(&cluster);
}

fn listen(cluster: &Cluster) -> TcpListener {
    let bind = || TcpListener::bind((Cluster::HOST, 0)).unwrap();
    cluster.network().enter(bind)
}

fn trust_a_corporate_ca(cluster: &Cluster, registry: &Registry) {
    let pod = pod_of(&format!("{}/library/busybox:1", Cluster::HOST), "Always");
    let refusal = cluster
        .start_pod(&cluster.node(WORKER), pod.clone())
        .unwrap_err();
    assert!(refusal.contains("unknown authority"), "{refusal}");
    cluster.trust(registry);
    cluster.step("bootunit wait corporate-ca");
    for node in cluster.nodes() {
        assert_eq!(cluster.start_pod(&node, pod.clone()), Ok(()));
    }
}

/// Applies both, starts a Pod by each, and deletes both.
fn add_a_mirror_and_a_runtime(cluster: &Cluster, runtime: &str) {
    let nodes = cluster.nodes();
    let stock = Vec::from_iter(nodes.iter().map(|node| node.read(CONFIG)));
    cluster.apply(&project::example("containerd-mirror"));
    cluster.apply(runtime);
    cluster.step("bootunit wait containerd-mirror extra-runtime");
    for node in &nodes {
        assert_eq!(
            cluster.start_pod(node, pod_of("busybox:1", "Always")),
            Ok(())
        );
        let mut pod = pod_of(BUSYBOX, "Never");
        pod["runtimeClassName"] = "crun".into();
        assert_eq!(cluster.start_pod(node, pod), Ok(()));
        // Only crun keeps a file of this name, for the sandbox and for the container.
        assert_eq!(
            node.sh("ls /run/containerd/runc/k8s.io/*/status | wc -l"),
            "2"
        );
    }

    cluster.step("kubectl delete pods --all");
    for node in &nodes {
        wait_for("crun's containers to go", || {
            !node.succeeds("ls /run/containerd/runc/k8s.io/*/status")
        });
    }
    cluster.step("kubectl delete units containerd-mirror extra-runtime");
    for (node, stock) in nodes.iter().zip(stock) {
        wait_for("the Units to go", || {
            let status = node.run("bootunit status").stdout;
            !status.contains("containerd-mirror") && !status.contains("extra-runtime")
        });
        assert_eq!(node.read(CONFIG), stock);
        wait_for("containerd to forget crun", || {
            let runtimes = "crictl info | jq -r '.config.containerd.runtimes | keys[]'";
            node.run(runtimes).stdout == "runc\n"
        });
    }
}

/// It names no image for sandboxes, so the lab's gets the name that containerd has built in.
fn take_debians_config(node: &ClusterNode) {
    node.sh(&format!(
        r#"cp /usr/lib/lab/containerd-$CONTAINERD/debian.toml {CONFIG}
        name=$(containerd config dump | sed -nE "s/^ *sandbox(_image)? = .(.*).$/\2/p")
        ctr -n k8s.io images tag $(ctr -n k8s.io images ls -q | grep /pause:) $name
        systemctl restart containerd"#
    ));
    let driver = node
        .sh("bootunit apply >/dev/null; . /run/bootunit/node.env; echo $BOOTUNIT_CGROUP_DRIVER");
    let options = &node.cri_config()["containerd"]["runtimes"]["runc"]["options"];
    assert!(
        driver == "cgroupfs" && options["SystemdCgroup"] != true,
        "{driver}: {options}"
    );
}

/// containerd refuses `config_path` beside `mirrors`, and stays up with no CRI.
fn add_a_mirror_beside_an_old_table(cluster: &Cluster) {
    let nodes = cluster.nodes();
    let stock = Vec::from_iter(nodes.iter().map(|node| node.read(CONFIG)));
    let old = format!(
        "[plugins.\"io.containerd.grpc.v1.cri\".registry.mirrors.\"docker.io\"]\n\
         endpoint = [\"https://{MIRROR}\"]\n"
    );
    for (node, stock) in nodes.iter().zip(&stock) {
        node.write(CONFIG, format!("{stock}{old}"));
    }
    let run_of = |node: &ClusterNode| node.property("containerd.service", "InvocationID");
    let runs = Vec::from_iter(nodes.iter().map(run_of));

    let mirror = project::edited("containerd-mirror", "maxParallel: 2", "maxParallel: 1");
    cluster.apply(&mirror);
    // The first words are those of a verdict that has not waited for `confirmTimeout`.
    let words = ["does not serve the CRI", "`mirrors` cannot be set"];
    assert_fails(cluster, "containerd-mirror", &words);
    for node in &nodes {
        wait_for("the CRI", || node.succeeds("crictl version"));
        assert!(!node.read(CONFIG).contains("config_path"));
        assert_eq!(cluster.start_pod(node, pod_of(BUSYBOX, "Never")), Ok(()));
    }
    let is_untouched = |(node, run): &(&ClusterNode, &String)| run_of(node) == **run;
    assert_eq!(nodes.iter().zip(&runs).filter(is_untouched).count(), 1);

    cluster.step("kubectl delete unit containerd-mirror");
    for (node, stock) in nodes.iter().zip(stock) {
        wait_for("the Unit to go", || {
            status(node, "containerd-mirror").is_null()
        });
        node.write(CONFIG, stock);
    }
}

fn notice_an_import_that_hides_the_table(cluster: &Cluster, runtime: &str) {
    let worker = cluster.node(WORKER);
    let theirs = "version = 2\n[plugins.\"io.containerd.grpc.v1.cri\"]\nenable_cdi = true\n";
    for node in cluster.nodes() {
        node.write("/etc/containerd/conf.d/gpu.toml", theirs);
        node.sh(&format!(
            "sed -i '1a imports = [\"/etc/containerd/conf.d/*.toml\"]' {CONFIG}"
        ));
    }
    let run = worker.property("containerd.service", "InvocationID");
    cluster.apply(&project::example("containerd-mirror"));
    cluster.apply(runtime);
    for name in ["containerd-mirror", "extra-runtime"] {
        assert_fails(
            cluster,
            name,
            &[
                &format!("On {WORKER} it said"),
                "since an imported file has one",
            ],
        );
    }
    assert_eq!(worker.property("containerd.service", "InvocationID"), run);

    // containerd 2 merges the two tables.
    let node = cluster.node("minikube");
    wait_for("containerd 2 to have both Units", || {
        let good = "[.units[] | select(.good) | .name] | contains([\"containerd-mirror\", \"extra-runtime\"])";
        node.succeeds(&format!("bootunit status -o json | jq -e '{good}'"))
    });
    let mut pod = pod_of("busybox:1", "Always");
    pod["runtimeClassName"] = "crun".into();
    assert_eq!(cluster.start_pod(&node, pod), Ok(()));
    worker.sh("rm /etc/containerd/conf.d/gpu.toml");
}

fn pull_through_a_proxy(cluster: &Cluster) {
    // Its threads start inside the workstation's network, and stay there.
    let listener = listen(cluster);
    let proxy = cluster
        .network()
        .enter(|| Web::tunnel(listener, "127.0.0.1:443"));
    cluster.apply(&project::edited(
        "proxy",
        "proxy.example.invalid:3128",
        &proxy.address,
    ));
    cluster.step("bootunit wait proxy");
    // Only the proxy knows where this host is.
    let pod = pod_of(&format!("{BEHIND_PROXY}/library/busybox:1"), "Always");
    for node in cluster.nodes() {
        assert_eq!(cluster.start_pod(&node, pod.clone()), Ok(()));
    }
    assert!(proxy.requests().contains(&format!("{BEHIND_PROXY}:443")));
}
