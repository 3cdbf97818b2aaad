//! The examples that expect of a node what minikube's ISO lacks.

use lab::{Certificate, Shell, Workstation, project, quote, wait_for_some};

pub fn each_works_or_says_why_not(node: &Workstation) {
    let lacking = "for name in nft getent useradd update-ca-certificates; do command -v $name; done
                   grep Include /etc/ssh/sshd_config";
    assert_eq!(node.run(lacking).stdout, "");
    sshd_is_hardened(node);
    a_corporate_ca_is_trusted(node);
    for (example, unit, reason) in [
        ("firewall", "firewall", "cannot run /usr/sbin/nft"),
        (
            "binfmt",
            "binfmt-aarch64",
            "cannot run /usr/bin/qemu-aarch64-static",
        ),
    ] {
        let said = node.terminal(&apply_and_wait(example, unit));
        assert!(said.status == 1 && said.stderr.contains(reason), "{said}");
    }
}

fn apply_and_wait(example: &str, unit: &str) -> String {
    let text = quote(&project::example(example));
    format!("echo {text} | kubectl apply -f -; bootunit wait {unit}")
}

/// Judged by what the running server offers a client.
fn sshd_is_hardened(node: &Workstation) {
    let takes_passwords = || {
        let ssh = "ssh -F /dev/null -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null -o BatchMode=yes";
        let port = "$(grep -Po '\"SSHPort\": \\K[0-9]+' .minikube/machines/minikube/config.json)";
        let said = node.terminal(&format!("{ssh} -p {port} docker@127.0.0.1 true"));
        assert!(
            said.stderr.contains("Permission denied (publickey"),
            "{said}"
        );
        said.stderr.contains(",password")
    };
    assert!(takes_passwords());
    node.terminal(&apply_and_wait("sshd", "sshd")).ok();
    assert!(!takes_passwords());
}

/// Judged by whether containerd's own client gets past the handshake.
fn a_corporate_ca_is_trusted(node: &Workstation) {
    let network = node.network();
    let authority = Certificate::authority(&network.fresh_path("ca"));
    let pair = authority.issue_server(&network.fresh_path("registry"), "IP:10.0.2.2");
    let mut openssl = network.command("openssl");
    // It sends each line back reversed. As a web server, it would never answer a HEAD.
    openssl.args(["s_server", "-rev", "-accept", "127.0.0.1:0"]);
    openssl
        .arg("-cert")
        .arg(&pair.cert)
        .arg("-key")
        .arg(&pair.key);
    let server = network.spawn(&mut openssl);
    let port = wait_for_some("the server's port", || {
        let said = server.stdout();
        let (port, _) = said.split_once("ACCEPT 127.0.0.1:")?.1.split_once('\n')?;
        Some(port.to_owned())
    });
    let pull = || {
        node.run(&format!("ctr images pull 10.0.2.2:{port}/a:1"))
            .stderr
    };
    assert!(pull().contains("unknown authority"));

    let ca = quote(&authority.cert.to_string_lossy());
    let create =
        format!("kubectl -n bootunit-system create configmap corporate-ca --from-file=ca.crt={ca}");
    let apply = apply_and_wait("corporate-ca", "corporate-ca");
    node.terminal(&format!("{create}; {apply}")).ok();
    let said = pull();
    assert!(said.contains("malformed HTTP"), "{said}");
}
