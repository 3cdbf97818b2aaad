//! Labels, under Debian's own policy.

use lab::{Sandbox, Shell, Vm};

use crate::lone_node;

const UNIT: &str = r#"
apiVersion: core.systemd.warmmetal.tech/v1
kind: Unit
metadata: {name: labels}
spec:
  files:
    - {path: /etc/hosts.deny, content: ""}
    - {path: /etc/ssh/ssh_host_ed25519_key, content: ""}
    - {path: /etc/cron.d/ours, content: ""}
    - {path: /etc/cups, directory: true}
    - {path: /etc/localtime, symlink: /nowhere}
    - {path: /etc/hosts, content: "127.0.0.1 localhost\n"}
    - {path: /usr/sbin/sshd, content: ""}
"#;

#[test]
#[ignore = "slow: run by `tests/run slow`"]
fn a_new_file_gets_the_policys_label_and_a_replaced_one_keeps_its_own() {
    let mut node = Vm::new(lone_node().selinux().bake(&[]), &Sandbox::new());
    node.firmware.direct = Some("security=selinux");
    node.power_on();
    node.sh("restorecon -RF /etc /usr/sbin; chcon -t shadow_t /etc/hosts");
    // An overlay has to keep its directory's label.
    node.sh("mount --bind /usr/sbin /usr/sbin; mount -o remount,bind,ro /usr/sbin");
    node.write("/run/labels.yaml", UNIT);
    node.sh("bootunit apply -f /run/labels.yaml");

    let label = |path: &str| node.sh(&format!("stat -c %C {path} | cut -d: -f3"));
    for (path, wanted) in [
        ("/etc/hosts.deny", "net_conf_t"),
        ("/etc/ssh/ssh_host_ed25519_key", "sshd_key_t"),
        ("/etc/cron.d", "system_cron_spool_t"),
        ("/etc/cups", "cupsd_etc_t"),
        ("/etc/hosts", "shadow_t"),
        ("/usr/sbin", "bin_t"),
        ("/usr/sbin/sshd", "sshd_exec_t"),
    ] {
        assert_eq!(label(path), wanted, "{path}");
    }
    let wrong = node.sh("restorecon -nvRF /etc /usr/sbin | cut -d' ' -f3");
    assert_eq!(wrong, "/etc/hosts");

    node.sh("bootunit reset");
    assert_eq!(label("/etc/hosts"), "shadow_t");
}
