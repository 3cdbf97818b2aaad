//! The example for sshd, with the bad edits that its guards are for.

use lab::{Shell, wait_for};

use crate::node::{Node, edited, example, image};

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
    let first_run = run();
    let typo = edited("sshd", "MaxAuthTries", "MaxAuthTrys");
    put(&typo, "validate failed: sh exited with status 255");
    assert_eq!(run(), first_run);
    let logs = node.status("sshd")["logs"].to_string();
    assert!(
        logs.contains("Bad configuration option: MaxAuthTrys"),
        "{logs}"
    );

    // With no guard at all, sshd goes down, and is back at once.
    let (head, rest) = typo.split_once("  validate:").unwrap();
    let (_, tail) = rest.split_once("  startupProbe:").unwrap();
    put(&format!("{head}  startupProbe:{tail}"), "ssh.service ");
    assert_eq!(node.status("sshd")["phase"], "RolledBack");

    node.apply(&example("sshd"));
    wait_for("a good revision", || node.status("sshd")["good"] == true);
    put(
        &edited("sshd", "MaxAuthTries 3", "Port 2222"),
        "cannot connect to 127.0.0.1:22",
    );
    assert!(node.sh("sshd -T").contains("maxauthtries 3\n"));

    node.write(
        "/etc/ssh/sshd_config.d/00-theirs.conf",
        "PasswordAuthentication yes\n",
    );
    put(
        &edited("sshd", "MaxAuthTries 3", "MaxAuthTries 4"),
        "validate failed",
    );
    let logs = node.status("sshd")["logs"].to_string();
    assert!(logs.contains("sshd still takes passwords"), "{logs}");
}
