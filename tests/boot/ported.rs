//! Units that do what three public configs for Butane and cloud-init do. kubelet and the runtimes
//! are stand-ins.

use std::process::Command;

use lab::{EMULATED_DEADLINE, Image, Run, Sandbox, Shell, Vm, project};

const DAEMON: &str = "[Service]\nExecStart=/bin/sleep infinity\n";

/// No script of a package has run in a guest, so sshd and PAM have no config.
const SSHD: &str = "[Service]\nRuntimeDirectory=sshd\nExecStartPre=ssh-keygen -A\n\
    ExecStartPre=systemd-sysusers --inline 'u sshd'\n\
    ExecStart=/usr/sbin/sshd -D -f /dev/null -o UsePAM=yes\n";
const PAM: &str = "account required pam_unix.so\nsession required pam_unix.so\n\
    auth required pam_unix.so\n";

/// Boots with these files of `units/ported` and the example of a user. Returns how that logs in.
fn boot(image: Image, names: &[&str]) -> (Vm, &'static str) {
    let network = Sandbox::new();
    let key = network.fresh_path("key");
    let mut keygen = Command::new("ssh-keygen");
    keygen
        .args(["-q", "-t", "ed25519", "-N", "", "-f"])
        .arg(&key)
        .run()
        .ok();
    let read = |path| std::fs::read_to_string(path).unwrap();
    let public = read(key.with_extension("pub"));
    let user = project::edited("user", "ssh-ed25519 YOUR-KEY", public.trim());
    let mut image = image
        .packages("openssh-server sudo")
        .file("/usr/lib/systemd/system/lab-sshd.service", SSHD)
        .enable("lab-sshd.service")
        .file("/etc/pam.d/sshd", PAM)
        .file("/etc/pam.d/sudo", PAM)
        .file("/etc/pam.d/other", PAM)
        .file("/etc/resolv.conf", "nameserver 127.0.0.1\n")
        .file("/etc/bootunit/config.yaml", EMULATED_DEADLINE)
        .file("/etc/bootunit/units.d/user.yaml", user);
    for name in names {
        let text = read(format!("tests/boot/units/ported/{name}.yaml").into());
        image = image.file(&format!("/etc/bootunit/units.d/{name}.yaml"), text);
    }
    let node = Vm::boot(image.bake(&[]), &network);
    node.write("/run/key", read(key));
    node.sh("chmod 600 /run/key; bootunit apply");
    let ssh = "ssh -i /run/key -o StrictHostKeyChecking=no -o BatchMode=yes ops@127.0.0.1";
    (node, ssh)
}

fn with_daemons(names: &[&str]) -> Image {
    let add = |image: Image, name: &&str| {
        let image = image.file(&format!("/usr/lib/systemd/system/{name}.service"), DAEMON);
        image.enable(&format!("{name}.service"))
    };
    names
        .iter()
        .fold(Image::node().unmask("systemd-logind.service"), add)
}

fn assert_typhoons_host(node: &Vm, ssh: &str) {
    node.assert_before("has-dns.service", "kubelet.service");
    node.wait_for("kubelet", || {
        node.succeeds("grep KubeletConfiguration /run/kubelet-read")
    });
    assert_eq!(
        node.sh("cat /proc/sys/fs/inotify/max_user_watches"),
        "16000"
    );
    let login = "org.freedesktop.login1";
    let delay = format!(
        "busctl get-property {login} /org/freedesktop/login1 {login}.Manager InhibitDelayMaxUSec"
    );
    assert_eq!(node.sh(&delay), "t 45000000");
    assert_eq!(node.sh(&format!("{ssh} id -un")), "ops");
}

#[test]
#[ignore = "slow: run by `tests/run slow`"]
fn a_butane_config_for_fedora_coreos_has_its_counterpart() {
    let containerd =
        format!("{DAEMON}ExecStartPre=cp /etc/containerd/config.toml /run/containerd-read");
    let image = with_daemons(&["docker", "containerd", "kubelet"])
        .file("/usr/lib/systemd/system/containerd.service", containerd)
        .file(
            "/usr/lib/sysctl.d/host.conf",
            "net.ipv4.conf.*.rp_filter = 2\n",
        );
    let (node, ssh) = boot(image, &["typhoon", "coreos"]);
    assert_typhoons_host(&node, ssh);
    assert!(node.read("/run/kubelet-read").contains("kind: Config"));
    assert!(node.read("/run/containerd-read").contains("ported"));
    assert_eq!(node.property("docker.service", "ActiveState"), "inactive");
    assert_eq!(node.sh("sort -u /proc/sys/net/ipv4/conf/*/rp_filter"), "0");
    assert_eq!(node.sh("systemctl show -P DefaultBlockIOAccounting"), "yes");
    let link =
        "ip link add flannel.1 type dummy; udevadm settle; cat /sys/class/net/flannel.1/ifalias";
    assert_eq!(node.sh(link), "ported");
}

#[test]
#[ignore = "slow: run by `tests/run slow`"]
fn a_butane_config_for_flatcar_has_its_counterpart() {
    let image = with_daemons(&["docker", "locksmithd"]);
    let (node, ssh) = boot(image, &["typhoon", "flatcar", "hostname"]);
    assert_eq!(node.property("kubelet.service", "ActiveState"), "inactive");
    node.write("/etc/kubernetes/kubeconfig", "");
    node.wait_for("kubelet", || node.exists("/run/kubelet-read"));
    assert_typhoons_host(&node, ssh);
    assert_eq!(
        node.property("locksmithd.service", "ActiveState"),
        "inactive"
    );
    assert_eq!(
        node.sh("hostname; stat -c %a /etc/kubernetes"),
        "ported\n755"
    );
}

#[test]
#[ignore = "slow: run by `tests/run slow`"]
fn a_cloud_config_for_kubeadm_has_its_counterpart() {
    let (node, ssh) = boot(
        Image::node().stand_in_kubelet(),
        &["cloud-init", "hostname"],
    );
    assert_eq!(node.sh("hostname; hostname -i"), "ported\n127.0.1.1");
    assert_eq!(node.sh(&format!("{ssh} sudo id -un")), "root");
    for seen in [
        "br_netfilter",
        "overlay",
        "net.ipv4.ip_forward = 1",
        "net.bridge.bridge-nf-call-ip6tables = 1",
    ] {
        crate::assert_kubelet_saw(&node, seen);
    }
    assert!(node.exists("/var/lib/commands-done"));
}
