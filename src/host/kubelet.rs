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

/// The node's paths at which kubelet looks for its client certificate, kubeconfig and config file.
pub fn files(layout: &Layout) -> BTreeSet<PathBuf> {
    let kubelet = Kubelet::of(layout);
    let mut paths = BTreeSet::from([kubelet.config(), kubelet.kubeconfig()]);
    paths.extend(kubelet.certificates());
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

    fn files_with(service: &str) -> BTreeSet<PathBuf> {
        let root = tempfile::tempdir().unwrap();
        let layout = Layout::new(Some(root.path()), false).unwrap();
        lab::write(
            layout.inside("/etc/systemd/system/kubelet.service"),
            service,
        );
        files(&layout)
    }

    #[test]
    fn with_no_flag_the_files_are_kubeadms() {
        let files = files_with("[Service]\nExecStart=/bin/kubelet\n");
        let certificate = "/var/lib/kubelet/pki/kubelet-client-current.pem";
        for path in [CONFIG, KUBECONFIG, certificate] {
            assert!(files.contains(Path::new(path)), "{path}");
        }
    }

    #[test]
    fn flags_name_other_files() {
        let service = "[Service]\nEnvironment=\"ARGS=--kubeconfig=/k/access --cert-dir=k\"\n\
            ExecStart=/bin/kubelet $ARGS --config /k/config --bootstrap-kubeconfig=/k/first\n";
        let named = ["/k/config", "/k/access", "/k/kubelet-client-current.pem"];
        assert_eq!(files_with(service), named.map(PathBuf::from).into());
    }
}
