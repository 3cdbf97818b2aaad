//! Finds the container runtime that kubelet uses, from files alone.

use super::command_line::CommandLine;
use super::kubelet::Kubelet;
use crate::config::Layout;
use crate::unit::UnitName;
use std::path::{Path, PathBuf};

pub(super) const CONTAINERD_CONFIG: &str = "/etc/containerd/config.toml";
pub(super) const DOCKER_CONFIG: &str = "/etc/docker/daemon.json";
pub(super) const CRIO_CONFIG: &str = "/etc/crio/crio.conf";
pub(super) const CRIO_DROP_INS: &str = "/etc/crio/crio.conf.d";

#[derive(Clone, Debug, PartialEq)]
pub struct Runtime {
    /// These have to be active before it is asked, since a request might start them.
    pub services: Vec<UnitName>,
    /// What to open to reach its CRI.
    pub socket: PathBuf,
}

#[derive(Clone, Copy)]
pub(super) enum Kind {
    Containerd,
    Crio,
    Docker,
}

/// `None` while kubelet has yet to be set up, and for a runtime whose service we don't know.
pub fn in_use(layout: &Layout) -> Option<Runtime> {
    let kubelet = Kubelet::of(layout);
    let socket = match kubelet.runtime_endpoint() {
        Some(endpoint) => socket_at(&endpoint)?,
        None if kubelet.is_set_up() => Kind::guess(layout)?.usual_socket().into(),
        None => return None,
    };
    let service = Kind::behind(&socket)?.service();
    Some(Runtime {
        services: vec![UnitName::try_from(service.to_owned()).ok()?],
        socket: layout.inside(socket),
    })
}

/// kubelet takes a bare path too.
fn socket_at(endpoint: &str) -> Option<PathBuf> {
    let path = Path::new(endpoint.strip_prefix("unix://").unwrap_or(endpoint));
    path.is_absolute().then(|| path.to_owned())
}

impl Kind {
    /// The one that kubelet uses, or is likely to once it is set up.
    pub fn expected(layout: &Layout) -> Option<Self> {
        let endpoint = Kubelet::of(layout).runtime_endpoint();
        let named = endpoint.and_then(|it| Self::behind(Path::new(&it)));
        named.or_else(|| Self::guess(layout))
    }

    fn behind(socket: &Path) -> Option<Self> {
        match socket.file_name()?.to_str()? {
            "containerd.sock" => Some(Self::Containerd),
            "crio.sock" => Some(Self::Crio),
            "cri-dockerd.sock" | "cri-docker.sock" => Some(Self::Docker),
            _ => None,
        }
    }

    /// cri-dockerd's own service doesn't count, since its socket starts it at the first request.
    fn service(self) -> &'static str {
        match self {
            Self::Containerd => "containerd.service",
            Self::Crio => "crio.service",
            Self::Docker => "docker.service",
        }
    }

    fn usual_socket(self) -> &'static str {
        match self {
            Self::Containerd => "/run/containerd/containerd.sock",
            Self::Crio => "/run/crio/crio.sock",
            Self::Docker => "/run/cri-dockerd.sock",
        }
    }

    fn usual_configs(self) -> &'static [&'static str] {
        match self {
            Self::Containerd => &[CONTAINERD_CONFIG],
            Self::Crio => &[CRIO_CONFIG, CRIO_DROP_INS],
            Self::Docker => &[DOCKER_CONFIG],
        }
    }

    fn guess(layout: &Layout) -> Option<Self> {
        Self::running(layout).or_else(|| Self::installed(layout))
    }

    /// containerd comes last, since it also runs beneath Docker.
    fn running(layout: &Layout) -> Option<Self> {
        // systemd keeps a link here for each service that is up.
        let links = layout.inside("/run/systemd/units");
        let is_up = |kind: Self| {
            let link = links.join(format!("invocation:{}", kind.service()));
            link.is_symlink()
        };
        if is_up(Self::Crio) {
            Some(Self::Crio)
        } else if is_up(Self::Docker) && layout.inside(Self::Docker.usual_socket()).exists() {
            // Docker serves no kubelet by itself, and cri-dockerd starts only at kubelet's first call.
            Some(Self::Docker)
        } else {
            is_up(Self::Containerd).then_some(Self::Containerd)
        }
    }

    /// containerd comes first, since a kubelet that names no socket uses it. A config counts only where
    /// no runtime has a service, since it may have outlived its package.
    fn installed(layout: &Layout) -> Option<Self> {
        let kinds = [Self::Containerd, Self::Crio, Self::Docker];
        let has_service = |kind: &Self| CommandLine::of(layout, kind.service()).program().is_some();
        let has_config = |kind: &Self| {
            let mut paths = kind.usual_configs().iter();
            paths.any(|path| layout.inside(path).exists())
        };
        let found = kinds.into_iter().find(has_service);
        found.or_else(|| kinds.into_iter().find(has_config))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KUBELET: &str = "/etc/systemd/system/kubelet.service";
    const CONFIG: &str = "/var/lib/kubelet/config.yaml";
    const CONTAINERD: (&str, &str) = (
        "/usr/lib/systemd/system/containerd.service",
        "ExecStart=/bin/containerd",
    );

    /// The services and the socket of a node with these files.
    fn found(files: &[(&str, &str)]) -> Option<String> {
        let root = tempfile::tempdir().unwrap();
        let layout = Layout::new(Some(root.path()), false).unwrap();
        for (path, text) in files {
            lab::write(layout.inside(path), text);
        }
        let Runtime { services, socket } = in_use(&layout)?;
        let services = Vec::from_iter(services.iter().map(UnitName::as_str)).join(" ");
        let socket = socket.strip_prefix(layout.inside("/")).unwrap();
        Some(format!("{services} /{}", socket.display()))
    }

    #[test]
    fn kubelets_endpoint_gives_the_socket_and_the_service() {
        for (endpoint, runtime) in [
            (
                "unix:///a/containerd.sock",
                Some("containerd.service /a/containerd.sock"),
            ),
            ("/a/crio.sock", Some("crio.service /a/crio.sock")),
            (
                "unix:///a/cri-dockerd.sock",
                Some("docker.service /a/cri-dockerd.sock"),
            ),
            ("unix:///a/other.sock", None),
            ("tcp://127.0.0.1:1/containerd.sock", None),
        ] {
            let config = format!("containerRuntimeEndpoint: {endpoint}");
            assert_eq!(found(&[CONTAINERD, (CONFIG, &config)]).as_deref(), runtime);
        }
    }

    #[test]
    fn a_flag_wins_over_a_drop_in_and_that_over_the_config() {
        let with = |flags: &str| {
            found(&[
                (KUBELET, &format!("ExecStart=/bin/kubelet {flags}")),
                (CONFIG, "containerRuntimeEndpoint: /config/crio.sock"),
                ("/d/1.conf", "containerRuntimeEndpoint: /first/crio.sock"),
                ("/d/2.conf", "containerRuntimeEndpoint: /last/crio.sock"),
                ("/d/3.conf", "maxPods: 1"),
            ])
        };
        assert_eq!(with("").unwrap(), "crio.service /config/crio.sock");
        assert_eq!(
            with("--config-dir=/d").unwrap(),
            "crio.service /last/crio.sock"
        );
        let both = with("--config-dir=/d --container-runtime-endpoint=/flag/crio.sock");
        assert_eq!(both.unwrap(), "crio.service /flag/crio.sock");
    }

    #[test]
    fn a_runtime_is_guessed_only_for_a_kubelet_that_is_set_up() {
        let kubelet = (KUBELET, "ExecStart=/bin/kubelet --config=/k.yaml");
        assert_eq!(found(&[CONTAINERD]), None);
        assert_eq!(found(&[CONTAINERD, kubelet]), None);
        assert_eq!(
            found(&[CONTAINERD, kubelet, ("/k.yaml", "maxPods: 1")]).unwrap(),
            "containerd.service /run/containerd/containerd.sock"
        );
    }
}
