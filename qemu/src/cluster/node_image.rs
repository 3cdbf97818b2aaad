//! A stand-in for kicbase, the image of a node under minikube's docker driver.

use std::path::PathBuf;
use std::process::Command;

use crate::script::sh;
use crate::{Run, cache, debian, files};

const PACKAGES: &str = "systemd systemd-sysv dbus mount procps kmod openssh-server sudo conntrack \
    iptables iproute2 ethtool socat curl ca-certificates openssl lz4 jq runc crun";

/// Units that would change the host's kernel or clock, or take its terminals.
const MASKED: &str = "systemd-sysctl.service systemd-modules-load.service systemd-binfmt.service \
    proc-sys-fs-binfmt_misc.automount proc-sys-fs-binfmt_misc.mount systemd-logind.service \
    systemd-random-seed.service systemd-pstore.service systemd-journald-audit.socket \
    getty.target console-getty.service modprobe@.service kmod-static-nodes.service \
    sys-kernel-debug.mount sys-kernel-tracing.mount sys-kernel-config.mount \
    sys-fs-fuse-connections.mount dev-hugepages.mount timers.target";

const BUILD: &str = r#"cp -a "$1/." .; cp -r "$2/." .; chmod 440 etc/sudoers.d/docker
    for pair in "2 $3" "1.7 $4"; do
        to=usr/lib/lab/containerd-${pair%% *} from=${pair#* }; mkdir -p $to/bin
        cp "$from"/usr/bin/{containerd,containerd-shim-runc-v2,ctr} $to/bin
        cp "$from/etc/containerd/config.toml" $to/debian.toml
    done
    mkdir -p opt/cni/bin etc/cni/net.d usr/lib/modules; ln -s /opt/cni/bin usr/lib/cni
    cp "$3"/usr/lib/cni/{bridge,firewall,host-local,loopback,portmap,ptp} opt/cni/bin
    for unit in $5; do ln -sf /dev/null etc/systemd/system/$unit; done
    touch etc/default/locale; chmod -R a+rX etc/containerd etc/systemd opt usr/lib/lab usr/local
    chroot . sh -ec 'useradd -ms /bin/bash -p "*" docker; install -do docker /home/docker/.ssh
        for name in iptables ip6tables; do update-alternatives --set $name /usr/sbin/$name-legacy; done'"#;

/// Programs of Debian's testing suite, unpacked. They run on Debian 12.
pub(super) fn from_testing() -> PathBuf {
    let packages = "docker.io docker-cli containerd containernetworking-plugins etcd-server";
    debian::unpacked("forky", packages)
}

/// Debian 13's containerd, likewise.
pub(super) fn from_stable() -> PathBuf {
    debian::unpacked("trixie", "containerd")
}

/// The image's tree. It is shared: never write to it.
pub(super) fn root() -> PathBuf {
    let debian = debian::root("bookworm", &Vec::from_iter(PACKAGES.split(' ')));
    let layer = files::layer("kicbase");
    let testing = from_testing();
    let stable = from_stable();
    let mut listing = Command::new("sh");
    listing.args(["-c", "find . -type f -exec cksum {} + | sort"]);
    let checksums = listing.current_dir(&layer).run().ok();
    let sources = [&debian, &testing, &stable];
    let recipe = format!("{sources:?} {checksums} {MASKED} {BUILD}");
    cache::cached("kicbase", &recipe, |dir| {
        sh(dir, BUILD, &[&debian, &layer, &testing, &stable, &MASKED]);
    })
}
