//! The tarball from which minikube gives each new node its images and Kubernetes' programs.

use std::path::PathBuf;

use super::engine::{Engine, IMAGE};
use super::node_image;
use crate::script::sh;
use crate::{BUSYBOX, Run, cache, debian, home, program, programs};

const IMAGES: &str = include_str!("images.sh");
const KUBEADM: &str = include_str!("kubeadm.sh");
const KINDNET: &str = include_str!("kindnet.sh");

const KUBERNETES: [&str; 7] = [
    "kubeadm",
    "kubelet",
    "kubectl",
    "kube-apiserver",
    "kube-controller-manager",
    "kube-scheduler",
    "kube-proxy",
];

/// The older containerd writes it, since the newer one reads both formats.
const PACK: &str = r#"/usr/lib/lab/guard; PATH=/usr/lib/lab/containerd-1.7/bin:$PATH
    containerd --config /dev/null 2>/dev/null & daemon=$!
    for image in /images/*.image; do ctr --connect-timeout 1m -n k8s.io images import --discard-unpacked-layers $image; done
    kill $daemon; wait $daemon
    mkdir -p /var/lib/minikube/binaries/v$1; cd /var/lib/minikube/binaries/v$1
    cp /images/kube{let,ctl} .; cp /images/kubeadm kubeadm.real; printf %s "$2" >kubeadm; chmod +x kubeadm
    tar -C /var -I lz4 -cf /out/preload lib/containerd lib/minikube"#;

/// A directory with an archive of each image, and the programs that a node runs itself.
fn images() -> PathBuf {
    let debian = debian::unpacked("bookworm", "busybox-static iptables");
    let etcd = node_image::from_testing().join("usr/bin/etcd");
    let mut names = home::images();
    names.push(format!("{}/{}", home::REPOSITORY, programs::KINDNET));
    // kubeadm's own name for it, which differs from minikube's.
    let flat = |name: &String| {
        Some(
            name.contains("/coredns:")
                .then_some(name)?
                .replace("/coredns/", "/"),
        )
    };
    names.extend(names.iter().find_map(flat));
    names.push(BUSYBOX.to_owned());
    let kubernetes = KUBERNETES.map(program);
    let recipe = format!("{debian:?} {etcd:?} {kubernetes:?} {names:?} {IMAGES} {KINDNET}");
    cache::cached("images", &recipe, |dir| {
        for program in &kubernetes {
            sh(dir, r#"cp "$1" ."#, &[program]);
        }
        let script = format!("set -- \"$@\" {}\n{IMAGES}", names.join(" "));
        sh(dir, &script, &[&debian, &etcd, &KINDNET]);
    })
}

/// The archive of [`BUSYBOX`], for `docker load`.
pub(super) fn busybox() -> PathBuf {
    images().join(BUSYBOX.replace(['/', ':'], "_") + ".image")
}

/// The tarball. If it is not cached, `engine` makes it.
pub(super) fn tarball(engine: &Engine) -> PathBuf {
    let images = images();
    let recipe = format!("{} {PACK} {KUBEADM}", images.display());
    let dir = cache::cached("preload", &recipe, |dir| {
        let mut docker = engine.docker();
        docker.args(["run", "--rm", "--privileged", "--network=none"]);
        docker.args(["--entrypoint=bash", "--volume=/var"]);
        for (from, to) in [(&*images, "/images"), (dir, "/out")] {
            docker.arg(format!("--volume={}:{to}", from.display()));
        }
        docker.args([IMAGE, "-ec", PACK, "lab", programs::KUBERNETES, KUBEADM]);
        docker.run().ok();
    });
    dir.join("preload")
}
