//! A stand-in for minikube's ISO, with enough in it for the real `minikube start`.

use std::path::PathBuf;

use serde_json::json;

use crate::script::sh;
use crate::vm::base;
use crate::vm::{Arch, Image, Iso};
use crate::{cache, files, home, program, programs};

/// Debian 13 has the glibc of minikube's ISO.
const SUITE: &str = "trixie";

/// Debian's root has these, and minikube's ISO doesn't.
const LACKING: &str = "nft getent useradd update-ca-certificates";

const PACKAGES: &str = "openssh-server openssl ca-certificates iptables e2fsprogs diffutils debianutils mawk \
    libseccomp2 libnss-mymachines libnss-myhostname libnss-resolve libnss-systemd";

/// For the IDE disk, the power button, and the runtimes' firewall rules.
const MODULES: &str = "sd_mod button evdev nf_tables nft_compat nft_chain_nat nf_nat \
    nf_conntrack nf_conntrack_netlink xt_conntrack xt_addrtype xt_MASQUERADE xt_nat xt_comment \
    xt_mark xt_tcpudp xt_set ip_set xfrm_user";

/// As in the ISO, the bundle of CAs is a plain file that no program rebuilds.
const ROOT: &str = r#"cp -a "$1/." .; for name in $2; do rm -f usr/{bin,sbin}/$name; done
    mkdir -p etc/ssl/certs; cat usr/share/ca-certificates/*/*.crt >etc/ssl/certs/ca-certificates.crt"#;

const PROGRAMS: &str = r#"mkdir -p disk/runtimes; echo "v$2" >disk/version; cp "$3" "$4" "$5" disk
    for name in containerd containerd-shim-runc-v2 ctr runc docker dockerd docker-proxy; do
        find "$1/usr" -type f -name $name -perm -100 -exec cp {} disk/runtimes \;
    done
    mkfs.erofs --all-root programs.erofs disk; rm -r disk"#;

/// The disk with the runtimes and Kubernetes' programs.
pub(super) fn programs_disk() -> PathBuf {
    let [kubeadm, kubelet, kubectl] = ["kubeadm", "kubelet", "kubectl"].map(program);
    let recipe = format!("{} {PROGRAMS}", kubelet.display());
    let dir = cache::cached("minikube-programs", &recipe, |dir| {
        let debian = base::unpacked_from(SUITE, Arch::X86_64, "containerd docker.io docker-cli");
        let version = programs::KUBERNETES;
        sh(
            dir,
            PROGRAMS,
            &[&debian, &version, &kubeadm, &kubelet, &kubectl],
        );
    });
    dir.join("programs.erofs")
}

impl Iso {
    /// The stand-in, with nothing of bootunit in it.
    pub fn for_minikube() -> Self {
        let kernel = base::kernel_with(Arch::X86_64, MODULES);
        let debian = base::root_of(SUITE, Arch::X86_64, PACKAGES, &kernel);
        let recipe = format!("{} {LACKING} {ROOT}", debian.display());
        let root = cache::cached("minikube-root", &recipe, |dir| {
            sh(dir, ROOT, &[&debian, &LACKING]);
        });
        let image = Image::new(Arch::X86_64, "minikube")
            .layer("minikube-iso")
            .file(
                "/usr/lib/lab/images.json",
                json!({"images": [{"repoTags": home::images()}]}).to_string(),
            )
            .enable("minikube-automount.service")
            .enable("sshd.service")
            .enable("systemd-resolved.service");
        let users =
            "docker:x:0:0::/home/docker:/bin/bash\nsshd:x:104:65534::/run/sshd:/usr/sbin/nologin\n";
        for (file, lines) in [("etc/passwd", users), ("etc/group", "docker:x:1000:\n")] {
            let file = image.tree().join(file);
            files::write(&file, files::read(&file) + lines);
        }
        // `minikube stop` presses the power button, which logind listens to. No package's script
        // has run to choose the alternatives.
        let script = "rm etc/systemd/system/systemd-logind.service; mkdir -p usr/sbin etc/cni/net.d
            for name in ip{,6}tables{,-save,-restore}; do ln -s xtables-nft-multi usr/sbin/$name; done
            ln -s which.debianutils usr/bin/which; ln -s mawk usr/bin/awk
            ln -s ../run/systemd/resolve/resolv.conf etc/resolv.conf";
        sh(&image.tree(), script, &[]);
        Self {
            path: image.stock(&root),
            image,
        }
    }
}
