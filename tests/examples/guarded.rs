//! The examples for sshd and kubelet, each with the bad edits that its guards are for.

use lab::{Shell, wait_for};

use crate::node::{Image, Node, edited, example, image};

#[test]
fn no_edit_of_sshd_locks_the_operator_out() {
    let node = image().packages(&["openssh-server"]).bake(&[]).boot();
    let listens = || {
        node.run("exec 3<>/dev/tcp/127.0.0.1/22 && read -r banner <&3")
            .success()
    };
    let run = || node.property("ssh.service", "InvocationID");
    let put = |text: &str, cause: &str| {
        node.put(text);
        wait_for(cause, || {
            node.status("sshd")["message"].to_string().contains(cause)
        });
        wait_for("sshd", listens);
    };
    let (first_run, typo) = (run(), edited("sshd", "MaxAuthTries", "MaxAuthTrys"));
    put(
        &typo,
        "validate failed: /usr/sbin/sshd exited with status 255",
    );
    assert_eq!(run(), first_run);
    let logs = node.status("sshd")["logs"].to_string();
    assert!(
        logs.contains("Bad configuration option: MaxAuthTrys"),
        "{logs}"
    );

    // With no guard at all, sshd goes down, and is back at once.
    put(&typo.replace("validate:", "#"), "ssh.service ");
    assert_eq!(node.status("sshd")["phase"], "RolledBack");

    node.apply(&example("sshd"));
    wait_for("a good revision", || node.status("sshd")["good"] == true);
    put(
        &edited("sshd", "MaxAuthTries 3", "Port 2222"),
        "cannot connect to 127.0.0.1:22",
    );
    assert!(node.sh("sshd -T").contains("maxauthtries 3\n"));
}

#[test]
fn the_kubelet_setting_works_beside_kubeadms_files_and_an_unhealthy_kubelet_goes_back() {
    let healthz = "[Service]\nStandardInput=socket\nExecStart=/usr/bin/healthz\n";
    let answer = "while read -r line && [ ${#line} -gt 1 ]; do :; done\n\
                  grep -q 'maxPods: 200' /run/kubelet.saw && status=200\n\
                  printf 'HTTP/1.1 %s X\\r\\ncontent-length: 0\\r\\n\\r\\n' ${status:-500}";
    let node = image()
        .stand_in("kubelet", "cat /var/lib/kubelet/config.yaml")
        .enable("kubelet")
        .file(
            "/var/lib/kubelet/config.yaml",
            "kind: KubeletConfiguration\n",
        )
        .file(
            "/etc/systemd/system/healthz.socket",
            "[Socket]\nListenStream=127.0.0.1:10248\nAccept=yes\n",
        )
        .file("/etc/systemd/system/healthz@.service", healthz)
        .script("/usr/bin/healthz", answer)
        .bake(&[])
        .boot();
    node.sh("systemctl start healthz.socket");
    let quick = edited(
        "kubelet/max-pods",
        "minReadySeconds: 30",
        "minReadySeconds: 0",
    );
    node.apply(&quick);
    let good = "kind: KubeletConfiguration\nmaxPods: 200";
    assert_eq!(node.saw("kubelet", 2), good);
    assert_eq!(node.status("kubelet-max-pods")["good"], true);

    node.put(
        &quick
            .replace(": 200", ": 0")
            .replace("Threshold: 60", "Threshold: 2"),
    );
    node.wait_for_phase("kubelet-max-pods", "RolledBack");
    assert_eq!(node.saw("kubelet", 4), good);
}
