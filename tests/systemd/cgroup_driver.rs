//! The cgroup driver in `node.env`, as kubelet finds it when it starts.

use crate::node::*;
use lab::{Shell, Systemd};
use serde_json::json;

const CRI: &str = "plugins.'io.containerd.grpc.v1.cri'";

on_each_systemd!(kubelet_gets_the_driver_of_the_runtime_that_runs_and_then_a_units);

fn with_kubelet(image: Image) -> Image {
    let kubelet = format!(
        "{DAEMON}EnvironmentFile=/run/bootunit/node.env\n\
         ExecStartPre=/bin/sh -c 'echo $BOOTUNIT_CGROUP_DRIVER >>/run/noted'\n"
    );
    image.file("/usr/lib/systemd/system/kubelet.service", &kubelet)
}

fn kubelet_gets_the_driver_of_the_runtime_that_runs_and_then_a_units(systemd: Systemd) {
    let daemon_json = |driver| json!({"exec-opts": [format!("native.cgroupdriver={driver}")]});
    let node = with_kubelet(Image::new(systemd))
        .enabled("containerd.service", DAEMON)
        .enabled("docker.service", DAEMON)
        .file("/usr/lib/systemd/system/cri-docker.service", DAEMON)
        .file(
            "/usr/lib/systemd/system/cri-docker.socket",
            "[Socket]\nListenStream=/run/cri-dockerd.sock\n",
        )
        .file(
            "/etc/docker/daemon.json",
            &daemon_json("systemd").to_string(),
        )
        .boot();
    node.sh("systemctl start kubelet");
    assert_eq!(node.log(), ["cgroupfs"]);
    node.sh("systemctl stop kubelet; systemctl start cri-docker.socket; systemctl start kubelet");
    assert_eq!(node.log(), ["cgroupfs", "systemd"]);

    let file =
        json!({"path": "/etc/docker/daemon.json", "content": daemon_json("cgroupfs").to_string()});
    let restart = ["docker.service", "kubelet.service"];
    node.put("driver", &json!({"files": [file], "restart": restart}));
    node.apply();
    assert_eq!(node.log(), ["cgroupfs", "systemd", "cgroupfs"]);
}

/// containerd 1 would drop the whole table for the import's, and so use cgroupfs.
#[test]
fn containerd_2_is_asked_where_its_version_decides() {
    let config = format!(
        "version = 2\nimports = ['more.toml']\n\
         [{CRI}.containerd.runtimes.runc]\nruntime_type = 'io.containerd.runc.v2'\n\
         options.SystemdCgroup = true\n"
    );
    let import = format!("version = 2\n[{CRI}]\nenable_cdi = true\n");
    let node = with_kubelet(Image::new(Systemd::V257))
        .with(|image| {
            image.prepare(|root| {
                std::fs::create_dir_all(root.join("opt")).unwrap();
                std::fs::copy(lab::containerd(), root.join("opt/containerd")).unwrap();
            })
        })
        .file(
            "/usr/lib/systemd/system/containerd.service",
            "[Service]\nExecStart=/opt/containerd\n",
        )
        .file("/etc/containerd/config.toml", &config)
        .file("/etc/containerd/more.toml", &import)
        .boot();
    node.sh("systemctl start kubelet");
    assert_eq!(node.log(), ["systemd"]);
}
