//! Finds the cgroup driver of the container runtime that kubelet uses, since the two have to agree.
//!
//! The answer is needed before the runtime starts, and before it restarts with a new config. So it
//! comes from the files that the runtime is about to read.

mod command_line;
mod containerd;
mod files;

use crate::config::Layout;
use crate::deadline::Deadline;
use crate::unit::yaml;
use command_line::CommandLine;
use std::path::{Path, PathBuf};

const DOCKER_CONFIG: &str = "/etc/docker/daemon.json";
const CRIO_CONFIG: &str = "/etc/crio/crio.conf";
const CRIO_DROP_INS: &str = "/etc/crio/crio.conf.d";

/// How deep CRI-O's drop-ins are looked for. Without a limit, a link to a parent would never end.
const MOST_LEVELS: u32 = 4;

#[derive(Clone, Copy)]
enum Runtime {
    Containerd,
    Crio,
    Docker,
}

/// `systemd` or `cgroupfs`. `unified` says that the node has cgroup v2.
pub fn cgroup_driver(layout: &Layout, unified: bool, deadline: Deadline) -> &'static str {
    let runtime = named_by_kubelet(layout)
        .or_else(|| running(layout))
        .or_else(|| installed(layout));
    let is_systemd = match runtime {
        Some(Runtime::Containerd) => containerd::uses_systemd(layout, deadline),
        Some(Runtime::Crio) => crio_uses_systemd(layout),
        Some(Runtime::Docker) => docker_uses_systemd(layout, unified),
        None => unified,
    };
    if is_systemd { "systemd" } else { "cgroupfs" }
}

/// By the socket in kubelet's flags, or else in its config.
fn named_by_kubelet(layout: &Layout) -> Option<Runtime> {
    let kubelet = CommandLine::of(layout, "kubelet.service");
    let flag = kubelet.value(&["container-runtime-endpoint"]);
    let configs = [
        kubelet
            .value(&["config"])
            .unwrap_or("/var/lib/kubelet/config.yaml"),
        "/var/lib/kubelet/instance-config.yaml",
    ];
    let configured = |path| {
        let config = yaml::parse(&files::read(layout, Path::new(path))?).ok()?;
        let endpoint = config.get("containerRuntimeEndpoint")?.as_str()?;
        (!endpoint.is_empty()).then(|| endpoint.to_owned())
    };
    let endpoint = flag.map(str::to_owned);
    match endpoint
        .or_else(|| configs.into_iter().find_map(configured))?
        .rsplit('/')
        .next()?
    {
        "containerd.sock" => Some(Runtime::Containerd),
        "crio.sock" => Some(Runtime::Crio),
        "cri-dockerd.sock" | "cri-docker.sock" => Some(Runtime::Docker),
        _ => None,
    }
}

/// containerd comes last, since it also runs beneath Docker.
fn running(layout: &Layout) -> Option<Runtime> {
    // systemd keeps a link here for each service that is up.
    let links = layout.inside("/run/systemd/units");
    let is_up = |unit: &str| links.join(format!("invocation:{unit}")).is_symlink();
    if is_up("crio.service") {
        Some(Runtime::Crio)
    } else if is_up("docker.service") && layout.inside("/run/cri-dockerd.sock").exists() {
        // Docker serves no kubelet by itself, and cri-dockerd starts only at kubelet's first call.
        Some(Runtime::Docker)
    } else {
        is_up("containerd.service").then_some(Runtime::Containerd)
    }
}

/// containerd comes first, since a kubelet that names no socket uses it. A config counts only where
/// no runtime has a service, since it may have outlived its package.
fn installed(layout: &Layout) -> Option<Runtime> {
    let runtimes: [(_, _, &[&str]); 3] = [
        (
            Runtime::Containerd,
            "containerd.service",
            &[containerd::CONFIG],
        ),
        (Runtime::Crio, "crio.service", &[CRIO_CONFIG, CRIO_DROP_INS]),
        (Runtime::Docker, "docker.service", &[DOCKER_CONFIG]),
    ];
    let has_service = |unit| CommandLine::of(layout, unit).program().is_some();
    let has_config = |paths: &[&str]| paths.iter().any(|path| layout.inside(path).exists());
    let found = runtimes.iter().find(|(_, unit, _)| has_service(unit));
    let found = found.or_else(|| runtimes.iter().find(|(.., paths)| has_config(paths)));
    found.map(|(runtime, ..)| *runtime)
}

/// Docker's default is systemd on cgroup v2 only.
fn docker_uses_systemd(layout: &Layout, unified: bool) -> bool {
    let dockerd = CommandLine::of(layout, "docker.service");
    let path = dockerd.value(&["config-file"]).unwrap_or(DOCKER_CONFIG);
    let config = files::json(layout, Path::new(path)).unwrap_or_default();
    let configured = config["exec-opts"].as_array().into_iter().flatten();
    let options = configured.filter_map(|option| option.as_str());
    let mut drivers = options
        .chain(dockerd.values(&["exec-opt"]))
        .filter_map(|option| {
            let (key, driver) = option.split_once('=')?;
            key.trim()
                .eq_ignore_ascii_case("native.cgroupdriver")
                .then_some(driver.trim())
        });
    drivers
        .next_back()
        .map_or(unified, |driver| driver == "systemd")
}

/// CRI-O's default is systemd. Its drop-ins override its config, and its flag overrides both.
fn crio_uses_systemd(layout: &Layout) -> bool {
    let crio = CommandLine::of(layout, "crio.service");
    let setting = |flags, variable| crio.value(flags).or_else(|| crio.variable(variable));
    if let Some(manager) = setting(&["cgroup-manager"], "CONTAINER_CGROUP_MANAGER") {
        return manager != "cgroupfs";
    }
    let config = setting(&["config", "c"], "CONTAINER_CONFIG").unwrap_or(CRIO_CONFIG);
    let drop_ins = setting(&["config-dir", "d"], "CONTAINER_CONFIG_DIR").unwrap_or(CRIO_DROP_INS);
    let mut paths = vec![PathBuf::from(config)];
    paths.extend(files_below(layout, Path::new(drop_ins), MOST_LEVELS));
    let is_systemd = paths.iter().rev().find_map(|path| {
        let config = files::toml(layout, path)?;
        let manager = config.get("crio")?.get("runtime")?.get("cgroup_manager")?;
        Some(manager.as_str()? != "cgroupfs")
    });
    is_systemd.unwrap_or(true)
}

/// In CRI-O's order. It takes a file of any name.
fn files_below(layout: &Layout, dir: &Path, levels: u32) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for path in files::list(layout, dir) {
        if !layout.inside(&path).is_dir() {
            found.push(path);
        } else if levels > 0 {
            found.extend(files_below(layout, &path, levels - 1));
        }
    }
    found
}
