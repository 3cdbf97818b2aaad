//! Finds or fetches etcd, Kubernetes' programs, minikube, Helm and containerd.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use crate::{Run, cache, debian, host};

pub(crate) const KUBERNETES: &str = "1.34.3";
/// The oldest that bootunit supports.
const OLDEST_KUBERNETES: &str = "1.30.3";
const HELM: &str = "4.2.0";
const ETCD: &str = "3.6.5";
const MINIKUBE: &str = "1.38.1";
/// The image of the network plugin that this version of minikube deploys.
pub(crate) const KINDNET: &str = "kindnetd:v20260213-ea8e5717";

/// The path of `etcd`, `kubectl`, `kubeadm`, `kubelet` or a `kube-*` server.
///
/// It comes from `KUBEBUILDER_ASSETS` or `PATH`, else from conda-forge if there is a
/// `micromamba`, else from the official release.
pub fn program(name: &str) -> PathBuf {
    if let Some(path) = installed(name) {
        path
    } else if host::which("micromamba").is_some() {
        conda_forge().join("bin").join(name)
    } else {
        release(name).join(name)
    }
}

/// The path of the oldest `kube-apiserver`, from the same sources as minikube.
pub(crate) fn oldest_api_server() -> PathBuf {
    if host::which("micromamba").is_some() {
        let package = format!("kubernetes-server={OLDEST_KUBERNETES}");
        return conda("oldest-kubernetes", &package).join("bin/kube-apiserver");
    }
    let releases = format!("https://dl.k8s.io/release/v{OLDEST_KUBERNETES}");
    let url = format!("{releases}/bin/linux/amd64/kube-apiserver");
    executable("kube-apiserver", &url).join("kube-apiserver")
}

/// The path of Helm 4, from the same sources as minikube.
pub fn helm() -> PathBuf {
    if host::which("micromamba").is_some() {
        return conda("helm", &format!("kubernetes-helm={HELM}")).join("bin/helm");
    }
    let url = format!("https://get.helm.sh/helm-v{HELM}-linux-amd64.tar.gz");
    unpacked("helm", &url, &format!("{url}.sha256sum")).join("helm")
}

/// The path of Lua's type checker, from `PATH` or else from conda-forge.
pub fn lua_language_server() -> PathBuf {
    let name = "lua-language-server";
    host::which(name).unwrap_or_else(|| conda(name, &format!("{name}=3.17")).join("bin").join(name))
}

/// The path of minikube: from conda-forge if there is a `micromamba`, else the official release.
pub(crate) fn minikube() -> PathBuf {
    if host::which("micromamba").is_some() {
        return conda("minikube", &format!("minikube={MINIKUBE}")).join("bin/minikube");
    }
    let releases = "https://github.com/kubernetes/minikube/releases/download";
    let url = format!("{releases}/v{MINIKUBE}/minikube-linux-amd64");
    executable("minikube", &url).join("minikube")
}

/// The path of containerd 2, which reads versions 2 and 3 of its config. Never start its daemon here.
pub fn containerd() -> PathBuf {
    debian::unpacked("forky", "containerd").join("usr/bin/containerd")
}

/// The path of `promtool` or `prometheus-node-exporter`.
pub fn monitoring(name: &str) -> PathBuf {
    let root = debian::unpacked("bookworm", "prometheus prometheus-node-exporter");
    root.join("usr/bin").join(name)
}

fn installed(name: &str) -> Option<PathBuf> {
    // A kubectl on its own may be of any version, so one counts only beside its server.
    let anchor = if name == "etcd" {
        name
    } else {
        "kube-apiserver"
    };
    let assets = env::var_os("KUBEBUILDER_ASSETS").map(PathBuf::from);
    let dirs = assets.into_iter().chain(host::search_path());
    dirs.filter(|dir| dir.join(anchor).is_file())
        .map(|dir| dir.join(name))
        .find(|path| path.is_file())
}

fn conda_forge() -> PathBuf {
    let kubernetes = ["server", "node", "client"].map(|p| format!("kubernetes-{p}={KUBERNETES}"));
    conda("kubernetes", &format!("etcd {}", kubernetes.join(" ")))
}

/// An environment with conda-forge's `packages`.
pub(crate) fn conda(name: &str, packages: &str) -> PathBuf {
    cache::cached(name, packages, |dir| {
        // micromamba refuses a directory that it didn't make.
        fs::remove_dir(dir).ok();
        Command::new("micromamba")
            .args(["create", "-yq", "--override-channels", "-c", "conda-forge"])
            .arg("-p")
            .arg(dir)
            .args(packages.split(' '))
            .run()
            .ok();
    })
}

fn release(name: &str) -> PathBuf {
    let arch = match env::consts::ARCH {
        "aarch64" => "arm64",
        _ => "amd64",
    };
    if name == "etcd" {
        let base = format!("https://github.com/etcd-io/etcd/releases/download/v{ETCD}");
        let url = format!("{base}/etcd-v{ETCD}-linux-{arch}.tar.gz");
        return unpacked(name, &url, &format!("{base}/SHA256SUMS"));
    }
    let url = format!("https://dl.k8s.io/release/v{KUBERNETES}/bin/linux/{arch}/{name}");
    executable(name, &url)
}

/// A directory with what is in the top directory of the archive at `url`.
fn unpacked(name: &str, url: &str, checksums: &str) -> PathBuf {
    cache::cached(name, url, |dir| {
        download(url, checksums, &dir.join("archive"));
        let unpack = ["--strip-components=1", "-xf", "archive"];
        Command::new("tar").args(unpack).current_dir(dir).run().ok();
    })
}

/// A directory with the program at `url`.
fn executable(name: &str, url: &str) -> PathBuf {
    cache::cached(name, url, |dir| {
        download(url, &format!("{url}.sha256"), &dir.join(name));
        Command::new("chmod")
            .arg("+x")
            .arg(dir.join(name))
            .run()
            .ok();
    })
}

fn download(url: &str, checksums: &str, to: &Path) {
    host::need(host::API);
    let curl = ["-fsSL", "--retry", "3"];
    let published = Command::new("curl").args(curl).arg(checksums).run().ok();
    let mut fetch = Command::new("curl");
    fetch.args(curl).arg(url).arg("-o").arg(to).run().ok();
    let line = Command::new("sha256sum").arg(to).run().ok();
    let digest = &line[..64];
    assert!(
        published.split_whitespace().any(|word| word == digest),
        "{url} has the SHA-256 {digest}, which {checksums} doesn't list"
    );
}
