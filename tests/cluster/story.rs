//! A new user's first day, from the quick start to the removal.

use lab::{BUSYBOX, Cluster, ClusterNode, Registry, Shell, project, wait_for};
use serde_json::{Value, json};

use crate::user::{BAKE, User, WORKER, assert_fails, hosts_entry, pod_of, status, undoings, unit};

const INOTIFY: &str = "/proc/sys/fs/inotify/max_user_instances";

#[test]
fn a_new_user_goes_from_the_quick_start_to_two_nodes_a_restart_and_the_removal() {
    let cluster = Cluster::new();
    follow_the_quick_start(&cluster);
    follow_the_first_guide(&cluster);
    cluster.add_older_worker();
    cluster.step("bootunit wait motd");
    for node in cluster.nodes() {
        assert_eq!(node.read("/etc/motd"), "Managed by bootunit\n");
        assert_the_hosts_kernel_is_out_of_reach(&node);
    }
    pull_through_the_readmes_mirror(&cluster);
    run_a_job_on_each_node(&cluster);
    learn_why_a_job_does_not_run(&cluster);
    hold_a_pod_until_a_node_has_a_unit(&cluster);
    stop_upgrade_and_start(&cluster);
    delete_a_busy_node(&cluster);
    follow_the_removal(&cluster);
}

#[track_caller]
fn assert_no_warning(log: &str) {
    let loud = |line: &&str| line.starts_with("warning: ") || line.starts_with("error: ");
    assert_eq!(log.lines().filter(loud).collect::<Vec<_>>(), [""; 0]);
}

fn follow_the_quick_start(cluster: &Cluster) {
    let said = cluster.step(&project::block("README.md", "## Quick start", "sh"));
    assert_no_warning(&said.stderr);
    for next in [
        "next: `minikube start`",
        "next: `kubectl apply",
        "is good on 1 node",
    ] {
        assert!(said.stdout.contains(next), "{said}");
    }
    let node = cluster.node("minikube");
    assert_eq!(node.read("/etc/motd"), "Managed by bootunit\n");
    assert_no_warning(&node.journal("bootunit*"));
    assert_eq!(cluster.terminal("ls").ok(), "");
}

fn follow_the_first_guide(cluster: &Cluster) {
    let node = cluster.node("minikube");
    let mut blocks = project::blocks("docs/guides/first-unit.md", "# Your first Unit", "sh");
    let deletion = blocks.pop().unwrap();
    let said = cluster.step(&blocks.concat()).stdout;
    let is_ready = |line: &str| {
        line.split_whitespace()
            .take(3)
            .eq(["inotify", "1/1", "Ready"])
    };
    assert!(
        said.lines().any(is_ready) && said.contains("4096"),
        "{said}"
    );

    let status = node.run("bootunit status");
    let words = "change the machine that runs it";
    assert!(
        status
            .stderr
            .starts_with("warning: Unit inotify, generation 1: "),
        "{status}"
    );
    assert!(
        status.stderr.contains(words) && status.stdout.contains(words),
        "{status}"
    );

    cluster.step(&deletion);
    wait_for("the node's own value", || {
        node.sh(&format!("cat {INOTIFY}")) == "128"
    });
    wait_for("the warning to go", || {
        node.run("bootunit status").stderr.is_empty()
    });
}

/// Each write is of the value that is there, so a broken guard would change nothing either.
fn assert_the_hosts_kernel_is_out_of_reach(node: &ClusterNode) {
    for path in [
        "/proc/sys/vm/swappiness",
        "/sys/kernel/mm/transparent_hugepage/khugepaged/defrag",
    ] {
        let write = node.run(&format!("value=$(cat {path}); echo $value >{path}"));
        assert!(write.stderr.contains("Read-only file system"), "{write}");
    }
    assert_eq!(node.sh("find /dev -type b"), "");
    let powers = node.sh("setpriv --dump | grep 'bounding set'");
    assert!(
        !powers.contains("sys_module") && !powers.contains("sys_time"),
        "{powers}"
    );
}

fn pull_through_the_readmes_mirror(cluster: &Cluster) {
    let registry = Registry::start(cluster, &["mirror.example"]);
    let hosts = "stat -c '%i %a' /etc/hosts; mountpoint /etc/hosts";
    let before = cluster.node(WORKER).sh(hosts);
    cluster.apply(&hosts_entry("mirror.example"));
    cluster.trust(&registry);
    cluster.apply(&project::block("README.md", "## A Unit", "yaml"));
    cluster.step("bootunit wait hosts corporate-ca registry-mirror");
    assert_eq!(cluster.node(WORKER).sh(hosts), before);

    for node in cluster.nodes() {
        assert_eq!(
            cluster.start_pod(&node, pod_of("busybox:1", "Always")),
            Ok(())
        );
        let address = node.sh("hostname -i");
        let is_pull = |line: &str| {
            line.starts_with(&address) && line.contains("/library/busybox/manifests/1?ns=")
        };
        wait_for("the mirror's log", || {
            registry.requests().lines().any(is_pull)
        });
    }
}

fn job(name: &str, image: &str) -> String {
    let mut pod = pod_of(image, "Never");
    pod["restartPolicy"] = "Never".into();
    pod["containers"][0]["command"] = json!(["sh", "-c", "sleep 3; echo ran >>/runs/log"]);
    pod["containers"][0]["volumeMounts"] = json!([{"name": "runs", "mountPath": "/runs"}]);
    pod["volumes"] = json!([{"name": "runs", "hostPath": {"path": "/var/lib/runs"}}]);
    let spec = json!({"suspend": true, "template": {"spec": pod}});
    let job =
        json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": spec});
    format!("{job}\n{}", unit(name, json!({"job": {"name": name}})))
}

#[track_caller]
fn assert_runs_of_the_job(cluster: &Cluster, count: usize) {
    for node in cluster.nodes() {
        assert_eq!(node.read("/var/lib/runs/log"), "ran\n".repeat(count));
    }
}

fn run_a_job_on_each_node(cluster: &Cluster) {
    cluster.apply(&job("setup", BUSYBOX));
    // A user is slower than a script, so the nodes have been refused by now.
    wait_for("the advice to allow the Job", || {
        let status = cluster.terminal("bootunit status --cluster");
        status.stdout.contains("allow-job")
    });
    cluster.step("bootunit allow-job default/setup; bootunit wait setup");
    assert_runs_of_the_job(cluster, 1);
}

fn learn_why_a_job_does_not_run(cluster: &Cluster) {
    cluster.apply(&job("stuck", "lab.invalid/missing:1"));
    cluster.step("bootunit allow-job default/stuck");
    wait_for("a command that names the cause", || {
        let said = cluster.terminal("bootunit wait stuck --timeout 0").stderr;
        let advice = said.split('`').find(|it| it.starts_with("kubectl "));
        advice.is_some_and(|it| cluster.terminal(it).stdout.contains("ErrImageNeverPull"))
    });
    cluster.step("kubectl delete unit/stuck job/stuck");
}

fn hold_a_pod_until_a_node_has_a_unit(cluster: &Cluster) {
    let mut pod = pod_of(BUSYBOX, "Never");
    pod["nodeSelector"] = json!({"unit.bootunit.dev/driver": "ready"});
    pod["volumes"] =
        json!([{"name": "driver", "hostPath": {"path": "/etc/driver", "type": "File"}}]);
    pod["containers"][0]["volumeMounts"] = json!([{"name": "driver", "mountPath": "/driver"}]);
    let pod = cluster.create_pod(pod);
    wait_for("the scheduler to hold the Pod", || {
        cluster.get(&pod)["status"]["conditions"][0]["reason"] == "Unschedulable"
    });
    let spec = json!({
        "nodeLabelSelector": {"matchLabels": {"kubernetes.io/hostname": WORKER}},
        "files": [{"path": "/etc/driver", "content": "installed"}],
        "labelNode": true,
    });
    cluster.apply(&unit("driver", spec));
    assert_eq!(cluster.await_pod(&pod), Ok(()));
    assert_eq!(cluster.get(&pod)["spec"]["nodeName"], WORKER);
    let seen = cluster.step(&format!("kubectl exec {pod} -- cat /driver"));
    assert_eq!(seen.stdout, "installed");
}

/// The node's root outlives a stop, so this sets what doesn't. At each start, containerd and
/// kubelet note what they find.
fn witness() -> Value {
    let note = "[Service]\nExecStartPre=sh -c 'cat /run/greeting /run/hello.seen \
                /proc/sys/net/ipv4/tcp_fin_timeout 2>&1 | xargs >>/run/%N.saw'\n";
    let hello = "[Service]\nType=oneshot\nRemainAfterExit=yes\nExecStart=cp /run/greeting /run/hello.seen\n";
    json!({
        "files": [
            {"path": "/run/greeting", "content": "hello\n"},
            {"path": "/etc/systemd/system/containerd.service.d/note.conf", "content": note},
            {"path": "/etc/systemd/system/kubelet.service.d/note.conf", "content": note},
        ],
        "unit": {"path": "/etc/systemd/system/hello.service", "definition": hello},
        "sysctl": {"net.ipv4.tcp_fin_timeout": "47"},
    })
}

/// A baked Unit whose removal restarts the services that start bootunit.
fn baked(name: &str) -> String {
    let file = json!({"path": format!("/etc/{name}"), "content": name});
    let restart = ["containerd.service", "kubelet.service"];
    unit(name, json!({"files": [file], "restart": restart}))
}

fn reject_one_edit_and_begin_the_trial_of_another(cluster: &Cluster) {
    let fails = "[Service]\nExecStartPre=sh -c 'touch /var/lib/tried; false'\n";
    let file = json!({"path": "/etc/systemd/system/kubelet.service.d/bad.conf", "content": fails});
    let spec = json!({"files": [file], "restart": ["kubelet.service"]});
    cluster.apply(&unit("bad", spec));
    assert_fails(cluster, "bad", &["RolledBack", "kubelet.service"]);
    wait_for("the halt", || {
        phases(cluster, "bad") == ["Pending", "RolledBack"]
    });
    for node in cluster.nodes() {
        wait_for("kubelet", || node.succeeds("pgrep -x kubelet"));
        let has_tried = node.succeeds("rm /var/lib/tried");
        assert_eq!(has_tried, status(&node, "bad")["phase"] == "RolledBack");
    }

    let passes = json!({"command": ["test", "-e", "/var/lib/passes"]});
    let spec = json!({
        "files": [{"path": "/etc/harmless", "content": ""}],
        "restart": ["containerd.service", "kubelet.service"],
        "startupProbe": {"exec": passes, "periodSeconds": 1, "failureThreshold": 1000},
        "rollout": {"maxParallel": "100%"},
    });
    cluster.apply(&unit("harmless", spec));
    for node in cluster.nodes() {
        wait_for("the trial", || {
            status(&node, "harmless")["message"] == "its startup probe has yet to pass"
        });
    }
}

fn find_one_still_rejected_and_end_the_others_trial(cluster: &Cluster) {
    for node in cluster.nodes() {
        node.sh("touch /var/lib/passes");
    }
    cluster.step("bootunit wait harmless");
    assert_eq!(phases(cluster, "bad"), ["Pending", "RolledBack"]);
    for node in cluster.nodes() {
        assert!(!node.exists("/var/lib/tried"));
        let undoings = undoings(&node);
        let is_of_bad = |line: &str| line.contains("Unit bad, generation 1: ");
        assert!(undoings.lines().all(is_of_bad), "{undoings}");
    }
    cluster.step("kubectl delete unit bad");
}

fn stop_upgrade_and_start(cluster: &Cluster) {
    cluster.apply(&unit("witness", witness()));
    for name in ["kept", "dropped"] {
        lab::write(cluster.home().join(format!("{name}.yaml")), baked(name));
    }
    cluster.step("bootunit wait witness");
    reject_one_edit_and_begin_the_trial_of_another(cluster);
    cluster.step(&format!(
        "minikube stop; {BAKE} --units kept.yaml dropped.yaml"
    ));
    cluster.step("minikube start; bootunit wait setup");
    assert_runs_of_the_job(cluster, 2);
    find_one_still_rejected_and_end_the_others_trial(cluster);
    cluster.step("bootunit wait --all");
    for node in cluster.nodes() {
        for service in ["containerd", "kubelet"] {
            let saw = node.read(&format!("/run/{service}.saw"));
            assert!(
                saw.lines().all(|it| it == "hello hello 47"),
                "{service}: {saw}"
            );
        }
        assert_eq!(node.sh("cat /etc/kept /etc/dropped"), "keptdropped");
        // Docker writes this file anew at each start, and minikube adds to it.
        node.sh("getent hosts mirror.example control-plane.minikube.internal");
        let start = node.property("init.scope", "ActiveEnterTimestamp");
        let journal = node.sh(&format!(
            "journalctl -o cat -u 'bootunit*' --since '{start}'"
        ));
        assert!(!journal.contains("bootunit install"), "{journal}");
    }

    let newer = [
        std::fs::read(lab::binary()).unwrap(),
        b"a later build".into(),
    ];
    lab::write(cluster.home().join("newer"), newer.concat());
    cluster.step(&format!(
        "{BAKE} --units kept.yaml --binary newer; minikube start"
    ));
    for node in cluster.nodes() {
        let tails = "tail -qc 13 /usr/bin/bootunit /proc/$(systemctl show --value -p MainPID bootunit-watch)/exe";
        assert_eq!(node.sh(tails), "a later build".repeat(2));
        assert_eq!(node.sh("ls /usr/lib/bootunit/bootunit-* | wc -l"), "1");
        assert!(node.exists("/etc/kept") && !node.exists("/etc/dropped"));
    }
}

/// The Units restart kubelet, and minikube fails if that comes before the Node is there.
fn assert_the_join_was_left_alone(node: &ClusterNode) {
    let journal = node.journal("kubelet.service");
    let (before, _) = journal.split_once("Successfully registered node").unwrap();
    let (_, joining) = before.split_once("will bootstrap in background").unwrap();
    assert!(!joining.contains("Stopping kubelet"), "{joining}");
}

/// Its runtime stops after its Node has gone, so it has news to report.
fn delete_a_busy_node(cluster: &Cluster) {
    cluster.step("minikube node add; bootunit wait registry-mirror");
    assert_the_join_was_left_alone(&cluster.node("minikube-m03"));
    cluster.step("minikube node delete m03; kubectl wait --for=delete unitreport/minikube-m03");
    let said = cluster.step("bootunit wait registry-mirror").stdout;
    assert!(said.contains("is good on 2 nodes"), "{said}");
}

fn follow_the_removal(cluster: &Cluster) {
    let removal = project::block("docs/minikube.md", "To take bootunit out", "sh");
    let said = cluster.step(&removal).stdout;
    let (_, for_each_node) = removal.split_once("\nfor ").unwrap();
    assert!(said.contains(for_each_node), "{said}");
    assert_eq!(cluster.terminal("ls -A .minikube/files").ok(), "");

    for node in cluster.nodes() {
        node.sh("systemctl restart containerd kubelet");
        let ours = "find /etc /usr /opt -ipath '*bootunit*'; find /var/lib/minikube -path '*bootunit*' -type f -size +0
            systemctl list-units --all --no-legend 'bootunit*' 'hello*'; systemctl --failed --no-legend
            ls -d /etc/{kept,driver,containerd/certs.d/*} /etc/systemd/system/{hello.service,*/note.conf} 2>/dev/null
            grep -l 'Managed by bootunit\\|mirror.example' /etc/motd /etc/hosts; true";
        assert_eq!(node.run(ours).ok(), "", "on {}", node.name());
        node.sh("getent hosts control-plane.minikube.internal");
        assert_eq!(node.sh("sysctl -n net.ipv4.tcp_fin_timeout"), "60");
        assert_eq!(cluster.start_pod(&node, pod_of(BUSYBOX, "Never")), Ok(()));
    }
}

/// The Unit's phase on each node, sorted.
fn phases(cluster: &Cluster, name: &str) -> Vec<String> {
    let mut phases = Vec::new();
    for node in cluster.nodes() {
        phases.extend(status(&node, name)["phase"].as_str().map(str::to_owned));
    }
    phases.sort();
    phases
}
