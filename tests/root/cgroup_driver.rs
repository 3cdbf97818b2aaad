//! `BOOTUNIT_CGROUP_DRIVER` in `node.env`: the driver of the runtime that kubelet uses.

use serde_json::json;

use crate::root::*;

const CONTAINERD: &str = "/etc/containerd/config.toml";
const DOCKER: &str = "/etc/docker/daemon.json";
const KUBELET: &str = "/var/lib/kubelet/config.yaml";
const CRI_V2: &str = "io.containerd.grpc.v1.cri";
const CRI_V3: &str = "io.containerd.cri.v1.runtime";

/// A node with cgroup v2 and these files.
fn node(files: &[(&str, &str)]) -> Root {
    let root = Root::new();
    root.write("/sys/fs/cgroup/cgroup.controllers", "cpu\n");
    for (path, content) in files {
        root.write(path, content);
    }
    root
}

fn driver(root: &Root) -> String {
    root.apply();
    let env = root.read("/run/bootunit/node.env");
    let mut lines = env.lines();
    let value = lines.find_map(|line| line.strip_prefix("BOOTUNIT_CGROUP_DRIVER="));
    value.unwrap().to_owned()
}

fn runtime_option(plugin: &str, runtime: &str, on: bool) -> String {
    format!("[plugins.'{plugin}'.containerd.runtimes.{runtime}.options]\nSystemdCgroup = {on}\n")
}

fn docker_option(driver: &str) -> String {
    json!({"exec-opts": [format!("native.cgroupdriver={driver}")]}).to_string()
}

fn crio_option(driver: &str) -> String {
    format!("[crio.runtime]\ncgroup_manager = '{driver}'\n")
}

fn service(root: &Root, name: &str, lines: &str) {
    let path = format!("/usr/lib/systemd/system/{name}.service");
    root.write(&path, format!("[Service]\n{lines}\n"));
}

/// All three runtimes are installed, as on minikube, and only `odd_one` is set to cgroupfs.
fn with_all_runtimes(odd_one: &str) -> Root {
    let driver = |name| {
        if name == odd_one {
            "cgroupfs"
        } else {
            "systemd"
        }
    };
    let containerd = runtime_option(CRI_V2, "runc", odd_one != "containerd");
    let root = node(&[
        (CONTAINERD, &format!("version = 2\n{containerd}")),
        (DOCKER, &docker_option(driver("docker"))),
        (
            "/etc/crio/crio.conf.d/02-crio.conf",
            &crio_option(driver("crio")),
        ),
    ]);
    for name in ["containerd", "docker", "crio"] {
        service(&root, name, &format!("ExecStart=/usr/bin/{name}"));
    }
    root
}

#[test]
fn containerds_config_is_read_as_containerd_reads_it() {
    let on = |plugin| runtime_option(plugin, "runc", true);
    let default =
        |name| format!("[plugins.'{CRI_V2}'.containerd]\ndefault_runtime_name = '{name}'\n");
    let kata = format!(
        "[plugins.'{CRI_V2}'.containerd.runtimes.kata]\nruntime_type = 'io.containerd.kata.v2'\n"
    );
    let crun = runtime_option(CRI_V2, "crun", true);
    let runc_off = runtime_option(CRI_V2, "runc", false);
    for (version, tables, expected) in [
        // As in Debian's package.
        (
            2,
            format!("[plugins.'{CRI_V2}'.cni]\nbin_dir = '/usr/lib/cni'"),
            "cgroupfs",
        ),
        (1, on("cri"), "systemd"),
        (2, on(CRI_V2), "systemd"),
        (2, on(CRI_V2).replace("Systemd", "systemd"), "systemd"),
        (3, on(CRI_V3), "systemd"),
        (3, on(CRI_V2), "cgroupfs"),
        (2, format!("{crun}{runc_off}"), "cgroupfs"),
        (2, format!("{}{runc_off}{crun}", default("crun")), "systemd"),
        (
            2,
            format!("{}{kata}{}", default("kata"), on(CRI_V2)),
            "systemd",
        ),
        (2, "[no TOML".to_owned(), "cgroupfs"),
    ] {
        let config = format!("version = {version}\n{tables}");
        assert_eq!(
            driver(&node(&[(CONTAINERD, &config)])),
            expected,
            "{config}"
        );
    }
}

#[test]
fn containerds_last_import_wins_and_a_circle_of_them_ends() {
    let option = |on| runtime_option(CRI_V3, "runc", on);
    let root = node(&[
        (
            CONTAINERD,
            &format!(
                "version = 3\nimports = ['conf.d/*.toml']\n{}",
                option(false)
            ),
        ),
        (
            "/etc/containerd/conf.d/1.toml",
            &format!(
                "version = 3\nimports = ['../config.toml']\n{}",
                option(true)
            ),
        ),
        (
            "/etc/containerd/conf.d/2.toml",
            &format!("version = 3\n[plugins.'{CRI_V3}'.cni]\n"),
        ),
        ("/etc/containerd/conf.d/3.toml.off", &option(false)),
    ]);
    assert_eq!(driver(&root), "systemd");
    root.write(
        "/etc/containerd/conf.d/2.toml",
        "imports = ['/opt/last.toml']",
    );
    root.write("/opt/last.toml", option(false));
    assert_eq!(driver(&root), "cgroupfs");
}

/// Under `--root` there is no containerd to ask.
#[test]
fn an_import_replaces_the_whole_table_as_in_containerd_1() {
    let option = runtime_option(CRI_V2, "runc", true);
    let root = node(&[(
        CONTAINERD,
        &format!("version = 2\nimports = ['more.toml']\n{option}"),
    )]);
    root.write("/etc/containerd/more.toml", "oom_score = 1");
    assert_eq!(driver(&root), "systemd");
    root.write(
        "/etc/containerd/more.toml",
        format!("[plugins.'{CRI_V2}']\nenable_cdi = true"),
    );
    assert_eq!(driver(&root), "cgroupfs");
}

#[test]
fn crios_drop_ins_override_its_config_and_its_flag_overrides_them() {
    let root = node(&[("/etc/crio/crio.conf", "")]);
    root.remove("/sys/fs/cgroup/cgroup.controllers");
    assert_eq!(driver(&root), "systemd");
    for (file, manager) in [
        ("crio.conf", "cgroupfs"),
        ("crio.conf.d/10-a.conf", "systemd"),
        ("crio.conf.d/20-b/any-name", "cgroupfs"),
    ] {
        root.write(&format!("/etc/crio/{file}"), crio_option(manager));
        assert_eq!(driver(&root), manager, "{file}");
    }
    service(
        &root,
        "crio",
        "ExecStart=/usr/bin/crio --cgroup-manager systemd",
    );
    assert_eq!(driver(&root), "systemd");
}

#[test]
fn dockers_default_follows_the_cgroup_version_and_its_flag_counts() {
    let root = node(&[(DOCKER, "{}")]);
    assert_eq!(driver(&root), "systemd");
    root.remove("/sys/fs/cgroup/cgroup.controllers");
    assert_eq!(driver(&root), "cgroupfs");
    service(
        &root,
        "docker",
        "ExecStart=/usr/bin/dockerd \\\n  --exec-opt native.cgroupdriver=systemd",
    );
    assert_eq!(driver(&root), "systemd");
}

#[test]
fn a_leftover_config_of_another_runtime_does_not_count() {
    let root = node(&[(DOCKER, &docker_option("systemd"))]);
    service(&root, "containerd", "ExecStart=/usr/bin/containerd");
    assert_eq!(driver(&root), "cgroupfs");

    service(&root, "crio", "ExecStart=/usr/bin/crio");
    root.write(CONTAINERD, "version = 2");
    root.link("/etc/systemd/system/containerd.service", "/dev/null");
    assert_eq!(driver(&root), "systemd");
}

#[test]
fn kubelets_socket_chooses_among_the_runtimes() {
    for (runtime, socket) in [
        ("containerd", "unix:///run/containerd/containerd.sock"),
        ("crio", "unix:///var/run/crio/crio.sock"),
        ("docker", "unix:///var/run/cri-dockerd.sock"),
    ] {
        let root = with_all_runtimes(runtime);
        root.write(KUBELET, format!("containerRuntimeEndpoint: {socket}"));
        assert_eq!(driver(&root), "cgroupfs", "{runtime}");
    }
}

#[test]
fn kubelets_flag_overrides_its_config_as_kubeadm_passes_it() {
    let root = with_all_runtimes("crio");
    root.write(
        KUBELET,
        "containerRuntimeEndpoint: unix:///run/containerd/containerd.sock",
    );
    service(&root, "kubelet", "ExecStart=/usr/bin/kubelet");
    root.write(
        "/usr/lib/systemd/system/kubelet.service.d/10-kubeadm.conf",
        "[Service]\nEnvironmentFile=-/var/lib/kubelet/kubeadm-flags.env\n\
         ExecStart=\nExecStart=/usr/bin/kubelet $KUBELET_KUBEADM_ARGS $KUBELET_EXTRA_ARGS\n",
    );
    assert_eq!(driver(&root), "systemd");
    root.write(
        "/var/lib/kubelet/kubeadm-flags.env",
        "KUBELET_KUBEADM_ARGS=\"--v=2 --container-runtime-endpoint=unix:///run/crio/crio.sock\"\n",
    );
    assert_eq!(driver(&root), "cgroupfs");
}

#[test]
fn a_runtimes_service_may_name_another_config() {
    let config = format!("version = 2\n{}", runtime_option(CRI_V2, "runc", true));
    let root = node(&[("/usr/share/containerd/config.toml", &config)]);
    service(
        &root,
        "containerd",
        "Environment=\"DIR=/usr/share/containerd\"\nExecStart=/usr/bin/containerd --config ${DIR}/config.toml",
    );
    assert_eq!(driver(&root), "systemd");
}
