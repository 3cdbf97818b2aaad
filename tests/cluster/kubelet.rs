//! The examples for kubelet, on minikube's own node and on a worker that runs it as kubeadm does.

use lab::{BUSYBOX, Cluster, ClusterNode, Registry, Shell, project, wait_for};
use serde_json::{Value, json};

use crate::user::{
    BAKE, SHORT_PROBATION, User, WORKER, assert_fails, pod_of, status, undoings, unit,
};

#[test]
fn each_example_for_kubelet_is_seen_in_the_real_one_or_fails_with_its_reason() {
    let cluster = Cluster::new();
    // These two matter before kubelet's first start.
    for name in ["cgroup-v1", "iptables-mode"] {
        let text = project::example(&format!("kubelet/{name}"));
        lab::write(cluster.home().join(format!("baked/{name}.yaml")), text);
    }
    cluster.step(&format!(
        "{BAKE} --units baked; {SHORT_PROBATION}; minikube start; bootunit install --no-token"
    ));
    cluster.add_older_worker();
    let worker = cluster.node(WORKER);
    assert_each_hierarchy_has_kubepods(&worker);
    // From here on, only the example keeps kubelet's rules with kube-proxy's.
    worker.sh("update-alternatives --set iptables /usr/sbin/iptables-nft
               iptables-legacy -t mangle -X KUBE-KUBELET-CANARY");

    log_in_and_raise_max_pods(&cluster);
    let has_canary =
        |mode| worker.succeeds(&format!("iptables-{mode} -t mangle -S KUBE-KUBELET-CANARY"));
    assert!(has_canary("legacy") && !has_canary("nft"));

    lose_the_pods_network(&cluster);

    run_kubelet_as_kubeadm_does(&worker);
    give_flags_and_an_address(&cluster);
    reset_the_worker_in_a_probation(&cluster);
}

/// The config of the running kubelet.
fn configz(cluster: &Cluster, node: &str) -> Value {
    let said = cluster.terminal(&format!(
        "kubectl get --raw /api/v1/nodes/{node}/proxy/configz"
    ));
    let mut config: Value = serde_json::from_str(&said.stdout).unwrap_or_default();
    config["kubeletconfig"].take()
}

fn assert_each_hierarchy_has_kubepods(node: &ClusterNode) {
    assert_eq!(node.property("cgroup-v1.service", "ActiveState"), "active");
    node.sh("for root in $(findmnt -lno TARGET -t cgroup); do test -d $root/kubepods; done");
}

fn log_in_and_raise_max_pods(cluster: &Cluster) {
    let registry = Registry::start(cluster, &[]);
    let server = format!("{}:{}", Cluster::HOST, registry.private_port);
    let pod = pod_of(&format!("{server}/library/busybox:1"), "Always");
    cluster.trust(&registry);
    cluster.step("bootunit wait corporate-ca");
    let refusal = cluster
        .start_pod(&cluster.node(WORKER), pod.clone())
        .unwrap_err();
    assert!(refusal.contains("no basic auth credentials"), "{refusal}");

    cluster.step(&format!(
        "kubectl -n bootunit-system create secret docker-registry registry-login \
         --docker-server={server} --docker-username=me --docker-password=hunter2"
    ));
    cluster.apply(&project::example("kubelet/registry-login"));
    cluster.step("bootunit wait registry-login");
    // Its restart of kubelet also spares the test the minutes for which kubelet keeps its logins.
    let max_pods = project::edited("kubelet/max-pods", "Seconds: 30", "Seconds: 5");
    cluster.apply(&max_pods);
    cluster.step("bootunit wait kubelet-max-pods");
    for node in cluster.nodes() {
        assert_eq!(configz(cluster, node.name())["maxPods"], 200);
        assert_eq!(undoings(&node), "");
        assert_eq!(cluster.start_pod(&node, pod.clone()), Ok(()));
        assert_eq!(
            node.sh("stat -c '%a %U' /var/lib/kubelet/config.json"),
            "600 root"
        );
        let leaks = "{ journalctl; bootunit status; } | grep -c hunter2";
        assert_eq!(node.run(leaks).stdout, "0\n");
    }

    let nodes = cluster.nodes();
    let run_of = |node: &ClusterNode| node.property("kubelet.service", "InvocationID");
    let runs = Vec::from_iter(nodes.iter().map(run_of));
    cluster.apply(&max_pods.replace("maxPods: 200", "maxPods: -1"));
    assert_fails(cluster, "kubelet-max-pods", &["RolledBack", "maxPods"]);
    wait_for("the other node to stay out", || {
        let messages = nodes
            .iter()
            .map(|it| status(it, "kubelet-max-pods")["message"].to_string());
        String::from_iter(messages).contains("has halted")
    });
    let is_untouched = |(node, run): &(&ClusterNode, &String)| run_of(node) == **run;
    assert_eq!(nodes.iter().zip(&runs).filter(is_untouched).count(), 1);
    for node in cluster.nodes() {
        wait_for("the good setting", || {
            configz(cluster, node.name())["maxPods"] == 200
        });
    }
}

fn on_the_worker(name: &str, mut spec: Value) -> String {
    spec["nodeLabelSelector"] = json!({"matchLabels": {"kubernetes.io/hostname": WORKER}});
    unit(name, spec)
}

/// kubelet and containerd stay up, and only the Node shows that something is wrong.
fn lose_the_pods_network(cluster: &Cluster) {
    let worker = cluster.node(WORKER);
    let run = worker.property("kubelet.service", "InvocationID");
    let typo = "[plugins.\"io.containerd.grpc.v1.cri\".cni]\nconf_dir = \"/etc/cni/typo\"\n";
    let file =
        json!({"path": "/etc/containerd/config.toml", "strategy": "MergeToml", "content": typo});
    let spec = json!({"files": [file], "restart": ["containerd.service"]});
    cluster.apply(&on_the_worker("cni", spec));
    for words in ["undone for now", "twice the Node was NotReady"] {
        wait_for(words, || undoings(&worker).contains(words));
    }
    assert_fails(cluster, "cni", &["RolledBack", "the Node was NotReady"]);
    assert_eq!(cluster.start_pod(&worker, pod_of(BUSYBOX, "Never")), Ok(()));
    assert_eq!(worker.property("kubelet.service", "InvocationID"), run);
    cluster.step("kubectl delete unit cni");
}

/// With kubeadm's default for the cgroup driver, which is not the one that this containerd uses.
fn run_kubelet_as_kubeadm_does(node: &ClusterNode) {
    node.write(
        "/etc/systemd/system/kubelet.service.d/10-kubeadm.conf",
        "[Service]\n\
         Environment=KUBELET_KUBECONFIG_ARGS=--kubeconfig=/etc/kubernetes/kubelet.conf\n\
         Environment=KUBELET_CONFIG_ARGS=--config=/var/lib/kubelet/config.yaml\n\
         EnvironmentFile=-/var/lib/kubelet/kubeadm-flags.env\n\
         EnvironmentFile=-/etc/default/kubelet\n\
         ExecStart=\n\
         ExecStart=/usr/bin/kubelet $KUBELET_KUBECONFIG_ARGS $KUBELET_CONFIG_ARGS $KUBELET_KUBEADM_ARGS $KUBELET_EXTRA_ARGS\n",
    );
    node.sh(
        "ln -s /var/lib/minikube/binaries/*/kubelet /usr/bin; systemctl daemon-reload
             sed -i 's/^cgroupDriver: .*/cgroupDriver: systemd/' /var/lib/kubelet/config.yaml",
    );
}

fn give_flags_and_an_address(cluster: &Cluster) {
    let first = cluster.node("minikube");
    let worker = cluster.node(WORKER);
    first.sh("ip address add 192.0.2.2/24 dev eth0");
    worker.sh("ip address add 192.0.2.3/24 dev eth0");
    let run = first.property("kubelet.service", "InvocationID");

    cluster.apply(&project::example("kubelet/flags"));
    assert_fails(
        cluster,
        "kubelet-flags",
        &["On minikube it said", "doesn't have kubeadm's"],
    );
    wait_for("kubelet's new flags", || {
        worker.succeeds("pgrep -f -- '^/usr/bin/kubelet.*--cgroup-driver'")
    });
    assert_eq!(cluster.start_pod(&worker, pod_of(BUSYBOX, "Never")), Ok(()));
    let config = configz(cluster, WORKER);
    assert_eq!(config["cgroupDriver"], "cgroupfs");
    assert_eq!(config["resolvConf"], "/etc/resolv.conf");
    worker.sh("grep -qx 'cgroupDriver: systemd' /var/lib/kubelet/config.yaml");

    cluster.apply(&project::example("kubelet/node-ip"));
    assert_fails(
        cluster,
        "kubelet-node-ip",
        &["On minikube it said", "doesn't read /etc/default/kubelet"],
    );
    wait_for("the Node's new address", || {
        let node = cluster.get(&format!("node {WORKER}"));
        node["status"]["addresses"][0]["address"] == "192.0.2.3"
    });
    assert_eq!(first.property("kubelet.service", "InvocationID"), run);
}

fn reset_the_worker_in_a_probation(cluster: &Cluster) {
    let worker = cluster.node(WORKER);
    let file = json!({"path": "/etc/harmless", "content": ""});
    let spec = json!({"files": [file], "restart": ["kubelet.service"], "minReadySeconds": 5});
    cluster.apply(&on_the_worker("harmless", spec));
    cluster.step("bootunit wait harmless");
    let before = undoings(&worker);

    worker.sh("/var/lib/minikube/binaries/*/kubeadm reset --force; systemctl start kubelet");
    assert!(!worker.exists("/etc/kubernetes/kubelet.conf"));
    assert!(
        worker
            .read("/var/lib/minikube/bootunit/cache")
            .contains("Probation")
    );
    // At 600 ms each, these outlast `confirmTimeout`.
    wait_for("kubelet to keep failing", || {
        let restarts = worker.property("kubelet.service", "NRestarts");
        restarts.parse::<u32>().unwrap() > 50
    });
    assert_eq!(undoings(&worker), before);
    assert_ne!(status(&worker, "harmless")["phase"], "RolledBack");
    assert!(worker.exists("/etc/harmless"));
}
