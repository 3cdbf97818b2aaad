//! What this machine is, read from its files.

use super::cgroup_driver::cgroup_driver;
use crate::config::{Layout, regular_file};
use crate::deadline::Deadline;
use crate::state::time::{Moment, Span};
use crate::unit::Labels;
use anyhow::{Context, Result};
use nix::time::{ClockId, clock_gettime};
use std::fs;
use std::io::ErrorKind;
use std::time::{Duration, SystemTime};

pub fn now() -> Moment {
    clock_gettime(ClockId::CLOCK_MONOTONIC).map_or(Moment::START, |time| {
        Moment::START + Span::from(Duration::from(time))
    })
}

/// Seconds since 1970.
pub fn wall_clock() -> u64 {
    let since = SystemTime::UNIX_EPOCH.elapsed();
    since.map_or(0, |since| since.as_secs())
}

fn read(layout: &Layout, path: &str) -> String {
    let bytes = regular_file::read(&layout.inside(path)).unwrap_or_default();
    let is_blank = |c: char| c.is_whitespace() || c == '\0';
    let text = String::from_utf8_lossy(&bytes);
    text.trim_matches(is_blank).to_owned()
}

/// In lower case. Under `--root`, the tree's own, if it has one.
pub fn hostname(layout: &Layout) -> String {
    let written = layout.root.as_ref().map(|_| read(layout, "/etc/hostname"));
    let written = written.filter(|name| !name.is_empty());
    let name = written.or_else(|| nix::unistd::gethostname().ok()?.into_string().ok());
    name.map_or_else(|| "localhost".to_owned(), |name| name.to_lowercase())
}

/// The kernel's boot id. Under `--root` it is a file in the tree's `/run`, made if `may_write`.
pub fn boot_id(layout: &Layout, may_write: bool) -> Result<String> {
    let path = match layout.root {
        Some(_) => layout.run_dir().join("boot-id"),
        None => "/proc/sys/kernel/random/boot_id".into(),
    };
    match regular_file::read(&path) {
        Ok(id) if !id.trim_ascii().is_empty() => {
            Ok(String::from_utf8_lossy(id.trim_ascii()).into_owned())
        }
        Err(error) if layout.root.is_none() => {
            Err(error).with_context(|| format!("cannot read {}", path.display()))
        }
        _ => {
            let id = format!("{:032x}", fastrand::u128(..));
            if may_write {
                // It may be a FIFO, which would wait for a reader.
                let _ = fs::remove_file(&path);
                fs::write(&path, format!("{id}\n"))
                    .with_context(|| format!("cannot write {}", path.display()))?;
            }
            Ok(id)
        }
    }
}

/// Whether this node is a container, and so shares the kernel of the machine that runs it.
pub fn is_container(layout: &Layout) -> bool {
    layout.root.is_none() && layout.inside("/run/systemd/container").exists()
}

/// In a container, when its PID 1 started. A restart changes that, and not the kernel's boot id.
pub fn container_start(layout: &Layout) -> Option<String> {
    // Under `--root`, the tree says so.
    let in_container = layout.inside("/run/systemd/container").exists();
    let stat = in_container.then(|| read(layout, "/proc/1/stat"))?;
    // The 22nd field. The second is the program's name, in parentheses, and may have spaces.
    let (_, rest) = stat.rsplit_once(") ")?;
    rest.split(' ').nth(19).map(str::to_owned)
}

/// What kubelet reports as the Node's `systemUUID`: the first of these that the machine has.
pub fn system_uuid(layout: &Layout) -> Option<String> {
    const PLACES: [&str; 4] = [
        "/sys/class/dmi/id/product_uuid",
        "/proc/device-tree/system-id",
        "/proc/device-tree/vm,uuid",
        "/etc/machine-id",
    ];
    let missing = |place: &&str| {
        fs::metadata(layout.inside(place)).is_err_and(|error| error.kind() == ErrorKind::NotFound)
    };
    let place = PLACES.into_iter().find(|place| !missing(place))?;
    Some(read(layout, place)).filter(|uuid| !uuid.is_empty())
}

/// The labels that kubelet will give the Node.
pub fn well_known_labels(node: &str) -> Labels {
    let arch = match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        "powerpc64" => "ppc64le",
        other => other,
    };
    let label = |(key, value): (_, &str)| (format!("kubernetes.io/{key}"), value.to_owned());
    Labels::from([("hostname", node), ("os", "linux"), ("arch", arch)].map(label))
}

/// Whether the API server runs only once this node's kubelet does: under kubeadm, minikube, k3s or RKE2.
pub fn hosts_api_server(layout: &Layout) -> bool {
    let signs = [
        "/etc/kubernetes/manifests/kube-apiserver.yaml",
        "/var/lib/minikube/certs/apiserver.crt",
        "/var/lib/rancher/k3s/server",
        "/var/lib/rancher/rke2/server",
    ];
    signs.iter().any(|sign| layout.inside(sign).exists())
}

/// The systemd service that this process belongs to.
pub fn own_service() -> Option<String> {
    let groups = fs::read_to_string("/proc/self/cgroup").ok()?;
    // The hierarchy that systemd doesn't use may be listed too, with this process at its root.
    let is_ours = |line: &&str| line.starts_with("0::") || line.contains(":name=systemd:");
    let ours = groups.lines().filter(is_ours);
    let mut parts = ours.flat_map(|line| line.rsplit('/'));
    Some(parts.find(|part| part.ends_with(".service"))?.to_owned())
}

/// The text of `node.env`.
pub fn node_env(layout: &Layout, node: &str, deadline: Deadline) -> String {
    let unified = layout.inside("/sys/fs/cgroup/cgroup.controllers").exists();
    let node = quoted(node);
    format!(
        "BOOTUNIT_NODE_NAME={node}\nBOOTUNIT_CGROUP_VERSION={}\nBOOTUNIT_CGROUP_DRIVER={}\n\
         BOOTUNIT_RESOLV_CONF={}\nBOOTUNIT_IPTABLES_MODE={}\n",
        if unified { 2 } else { 1 },
        cgroup_driver(layout, unified, deadline),
        resolv_conf(layout),
        iptables_mode(layout),
    )
}

/// `text` as a value that means the same to `EnvironmentFile=` and to a shell. A hostname can be anything.
fn quoted(text: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
    if text.chars().all(is_plain) {
        return text.to_owned();
    }
    let escaped = text.chars().flat_map(|c| match c {
        '"' | '\\' | '$' | '`' => vec!['\\', c],
        _ if c.is_control() => c.escape_default().collect(),
        _ => vec![c],
    });
    format!("\"{}\"", String::from_iter(escaped))
}

/// Pods can't reach a resolver on the node's loopback, so they need the one behind it.
fn resolv_conf(layout: &Layout) -> &'static str {
    let text = read(layout, "/etc/resolv.conf");
    let lines = text.lines().map(str::trim);
    let mut servers = lines.filter_map(|line| line.strip_prefix("nameserver").map(str::trim));
    let stub = servers.all(|server| server.starts_with("127.") || server == "::1");
    let upstream = [
        "/run/systemd/resolve/resolv.conf",
        "/run/NetworkManager/no-stub-resolv.conf",
    ];
    let is_usable = |path: &&str| stub && layout.inside(path).exists();
    let upstream = upstream.into_iter().find(is_usable);
    upstream.unwrap_or("/etc/resolv.conf")
}

/// Legacy where the kernel has legacy tables in use, or the node's own `iptables` is the legacy one.
fn iptables_mode(layout: &Layout) -> &'static str {
    let tables = ["/proc/net/ip_tables_names", "/proc/net/ip6_tables_names"];
    let in_use = tables.iter().any(|names| !read(layout, names).is_empty());
    let mut programs = ["/usr/sbin/iptables", "/sbin/iptables"].into_iter();
    let program = programs.find_map(|path| layout.inside(path).canonicalize().ok());
    let legacy = program.is_some_and(|path| {
        let name = path.file_name().unwrap_or_default();
        !name.to_string_lossy().contains("nft")
    });
    if in_use || legacy { "legacy" } else { "nft" }
}
