//! The examples that prepare a node for kubelet.

use lab::{Sandbox, Shell, wait_for};

use crate::mock::Mock;
use crate::node::{Image, Node, example, image};

#[test]
fn kubelet_gets_the_nodes_cgroup_driver_and_a_resolv_conf_that_pods_can_use() {
    let kubeadm = "[Service]\nEnvironment=KUBELET_CONFIG_ARGS=--config=/c KUBELET_EXTRA_ARGS=--v=2\n\
                   ExecStart=\nExecStart=/usr/bin/kubelet $KUBELET_CONFIG_ARGS $KUBELET_EXTRA_ARGS\n";
    let node = image()
        .stand_in("kubelet", "echo \"$@\"")
        .enable("kubelet")
        .file(
            "/usr/lib/systemd/system/kubelet.service.d/10-kubeadm.conf",
            kubeadm,
        )
        .file("/etc/resolv.conf", "nameserver 127.0.0.53\n")
        .file(
            "/usr/lib/tmpfiles.d/upstream.conf",
            "f /run/systemd/resolve/resolv.conf - - - - nameserver 192.0.2.53\n",
        )
        .unit(&example("kubelet/flags"))
        .bake(&[])
        .boot();
    assert_eq!(
        node.saw("kubelet", 1),
        "--config=/c --cgroup-driver=systemd --resolv-conf=/run/systemd/resolve/resolv.conf --v=2"
    );
    node.remove();
    assert_eq!(node.saw("kubelet", 2), "--config=/c --v=2");
}

#[test]
fn iptables_runs_the_backend_that_node_env_names() {
    let node = image()
        .script("/usr/sbin/xtables-nft-multi", "echo nft \"$@\"")
        .script("/usr/sbin/xtables-legacy-multi", "echo legacy \"$@\"")
        .script("/usr/sbin/iptables", "echo default \"$@\"")
        .stand_in("kubelet", "iptables -S")
        .enable("kubelet")
        .unit(&example("kubelet/iptables-mode"))
        .bake(&[])
        .boot();
    let mode = node.fact("BOOTUNIT_IPTABLES_MODE");
    assert_eq!(node.saw("kubelet", 1), format!("{mode} iptables -S"));

    node.sh("systemctl stop bootunit-watch");
    for mode in ["legacy", "nft"] {
        node.write(
            "/run/bootunit/node.env",
            format!("BOOTUNIT_IPTABLES_MODE={mode}\n"),
        );
        assert_eq!(
            node.sh("ip6tables-save -t nat"),
            format!("{mode} ip6tables-save -t nat")
        );
    }
    assert_eq!(
        node.sh("rm /run/bootunit/node.env; iptables -S"),
        "default -S"
    );
    node.remove();
    assert_eq!(node.sh("command -v iptables"), "/usr/sbin/iptables");
}

#[test]
fn cgroup_v1_is_applied_and_does_nothing_on_cgroup_v2() {
    let node = image().unit(&example("kubelet/cgroup-v1")).bake(&[]).boot();
    assert_eq!(node.fact("BOOTUNIT_CGROUP_VERSION"), "2");
    node.wait_for_phase("cgroup-v1", "Applied");
    assert_eq!(node.sh("find /sys/fs/cgroup -name kubepods"), "");
}

#[test]
fn the_cni_directories_are_labelled_only_where_selinux_is_on() {
    let with_chcon = || {
        image()
            .script("/usr/local/bin/chcon", "echo \"$@\" >/run/chcon")
            .stand_in(
                "kubelet",
                "ls -d /etc/cni /opt/cni >/dev/null && cat /run/chcon",
            )
            .enable("kubelet")
            .unit(&example("kubelet/selinux-labels"))
            .bake(&[])
    };
    let off = with_chcon().boot();
    off.wait_for_phase("selinux-labels", "Applied");
    assert!(!off.exists("/run/chcon"));

    // No kernel of the lab has a policy, so this stands in for the condition being met.
    let met = "/usr/lib/systemd/system/selinux-labels.service.d/on.conf";
    let on = with_chcon()
        .file(met, "[Unit]\nConditionSecurity=\n")
        .boot();
    assert_eq!(
        on.saw("kubelet", 1),
        "-R -t container_file_t /etc/cni /opt/cni"
    );
}

#[test]
fn kubelets_first_call_waits_for_a_slow_cri_dockerd() {
    let network = Sandbox::new();
    let runtime = Mock::start(&network, |_| Some("docker".into()));
    let slow = format!(
        "mkfifo /run/go; read -r _ </run/go; systemd-notify --ready\n\
         exec /usr/lib/systemd/systemd-socket-proxyd {}",
        runtime.address
    );
    let node = image()
        .network(&network)
        .script("/usr/local/bin/cri-dockerd", &slow)
        .stand_in("docker", "true")
        .stand_in(
            "kubelet",
            "curl -sS --unix-socket /run/cri-dockerd.sock http://cri/",
        )
        .enable("kubelet")
        .unit(&example("kubelet/cri-dockerd"))
        .bake(&[])
        .start();

    wait_for("kubelet's call to start cri-dockerd", || {
        node.exists("/run/go")
    });
    assert_eq!((node.starts("docker"), node.starts("kubelet")), (1, 0));
    node.sh("echo >/run/go");
    assert_eq!(node.saw("kubelet", 1), "docker");
    node.wait_for_phase("cri-dockerd", "Applied");

    node.remove();
    wait_for("cri-dockerd to stop", || {
        node.property("cri-docker", "MainPID") == "0"
    });
}
