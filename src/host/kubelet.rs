//! What kubelet is set up with, by its unit file and its config.

use super::command_line::CommandLine;
use super::configs;
use crate::config::Layout;
use crate::kube::KUBELET_CERTIFICATES;
use crate::unit::yaml;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

// Where kubeadm puts them, and so minikube.
const CONFIG: &str = "/var/lib/kubelet/config.yaml";
const INSTANCE_CONFIG: &str = "/var/lib/kubelet/instance-config.yaml";
const KUBECONFIG: &str = "/etc/kubernetes/kubelet.conf";

pub(super) struct Kubelet<'a> {
    layout: &'a Layout,
    command: CommandLine,
}

/// The node's paths of those of kubelet's client certificate, kubeconfig and config file that exist.
///
/// A path also leaves the set when a flag names another, so that alone doesn't say that it is gone.
pub fn files(layout: &Layout) -> BTreeSet<PathBuf> {
    let kubelet = Kubelet::of(layout);
    let mut paths = BTreeSet::from([kubelet.config(), kubelet.kubeconfig()]);
    paths.extend(kubelet.certificates());
    paths.retain(|path| layout.inside(path).is_file());
    paths
}

/// Whether its service names a config file that isn't there, as before the node has joined.
pub fn lacks_its_config(layout: &Layout) -> bool {
    let kubelet = Kubelet::of(layout);
    kubelet.command.program().is_some() && !kubelet.is_set_up()
}

impl<'a> Kubelet<'a> {
    pub fn of(layout: &'a Layout) -> Self {
        let command = CommandLine::of(layout, "kubelet.service");
        Self { layout, command }
    }

    /// Whether it has a service, and the config file that this names.
    pub fn is_set_up(&self) -> bool {
        let config = self.path("config");
        self.command.program().is_some() && config.is_none_or(|it| self.layout.inside(it).exists())
    }

    /// The runtime's address, if a flag or a config gives one.
    pub fn runtime_endpoint(&self) -> Option<String> {
        if let Some(flag) = self.command.value(&["container-runtime-endpoint"]) {
            return Some(flag.to_owned());
        }
        let mut strongest_first = self.drop_ins();
        strongest_first.reverse();
        strongest_first.extend([self.config(), INSTANCE_CONFIG.into()]);
        strongest_first.iter().find_map(|path| {
            let config = yaml::parse(&configs::read(self.layout, path)?).ok()?;
            let endpoint = config.get("containerRuntimeEndpoint")?.as_str()?;
            (!endpoint.is_empty()).then(|| endpoint.to_owned())
        })
    }

    fn config(&self) -> PathBuf {
        self.path("config").unwrap_or_else(|| CONFIG.into())
    }

    fn drop_ins(&self) -> Vec<PathBuf> {
        let pattern = self.path("config-dir").map(|dir| dir.join("*.conf"));
        pattern.map_or_else(Vec::new, |it| configs::matches(self.layout, &it))
    }

    fn kubeconfig(&self) -> PathBuf {
        self.path("kubeconfig").unwrap_or_else(|| KUBECONFIG.into())
    }

    fn certificates(&self) -> Vec<PathBuf> {
        match self.path("cert-dir") {
            Some(dir) => vec![dir.join("kubelet-client-current.pem")],
            None => KUBELET_CERTIFICATES.map(PathBuf::from).into(),
        }
    }

    /// systemd starts a service in `/`, so that is where a relative path begins.
    fn path(&self, flag: &str) -> Option<PathBuf> {
        let value = self.command.value(&[flag]).filter(|it| !it.is_empty())?;
        Some(Path::new("/").join(value))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CERTIFICATE: &str = "/var/lib/kubelet/pki/kubelet-client-current.pem";

    fn write(layout: &Layout, path: &str, text: &str) {
        lab::write(layout.inside(path), text);
    }

    fn paths<const N: usize>(paths: [&str; N]) -> BTreeSet<PathBuf> {
        paths.map(PathBuf::from).into()
    }

    #[test]
    fn kubeadms_files_count_while_they_exist() {
        let root = tempfile::tempdir().unwrap();
        let layout = Layout::new(Some(root.path()), false).unwrap();
        assert_eq!(files(&layout), paths([]));

        let rotated = "/var/lib/kubelet/pki/kubelet-client-2026.pem";
        for path in [CONFIG, KUBECONFIG, rotated] {
            write(&layout, path, "");
        }
        std::os::unix::fs::symlink(rotated, layout.inside(CERTIFICATE)).unwrap();
        assert_eq!(files(&layout), paths([CONFIG, KUBECONFIG, CERTIFICATE]));

        for path in [KUBECONFIG, rotated] {
            std::fs::remove_file(layout.inside(path)).unwrap();
        }
        assert_eq!(files(&layout), paths([CONFIG]));
    }

    #[test]
    fn flags_name_other_files() {
        let root = tempfile::tempdir().unwrap();
        let layout = Layout::new(Some(root.path()), false).unwrap();
        let named = ["/k/config", "/k/access", "/k/kubelet-client-current.pem"];
        for path in named.into_iter().chain([CONFIG, KUBECONFIG, CERTIFICATE]) {
            write(&layout, path, "");
        }
        let service = "[Service]\nEnvironment=\"ARGS=--kubeconfig=/k/access --cert-dir=k\"\n\
            ExecStart=/bin/kubelet $ARGS --config /k/config --bootstrap-kubeconfig=/k/first\n";
        write(&layout, "/etc/systemd/system/kubelet.service", service);
        assert_eq!(files(&layout), paths(named));
    }
}
