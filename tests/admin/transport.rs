//! Servers that kubectl reaches, and that bootunit has to reach too or say why not.

use std::net::TcpListener;
use std::process::Command;

use lab::{ControlPlane, Output, Run, Sandbox, Web, wait_for_some};
use serde_json::json;

fn status(sandbox: &Sandbox, cluster: serde_json::Value, proxy: &str) -> Output {
    let kubeconfig = sandbox.fresh_path("kubeconfig");
    let config = json!({
        "clusters": [{"name": "c", "cluster": cluster}], "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "c"}}],
    });
    lab::write(&kubeconfig, config.to_string());
    let mut command = sandbox.command(lab::binary());
    command
        .env("KUBECONFIG", kubeconfig)
        .env("HTTPS_PROXY", proxy);
    command
        .env("no_proxy", "")
        .env("https_proxy", "")
        .env("NO_PROXY", "");
    command.args(["status", "--cluster"]).run()
}

#[test]
fn a_workstation_uses_https_proxy_but_not_for_itself() {
    let plane = ControlPlane::start();
    let server = format!("127.0.0.1:{}", plane.port());
    let proxy = plane.enter(|| Web::tunnel(Web::listener(), &server));
    for address in ["cluster.invalid:6443", &server] {
        let cluster = json!({
            "server": format!("https://{address}"), "tls-server-name": "127.0.0.1",
            "certificate-authority": plane.ca_file(),
        });
        let output = status(&plane, cluster, &proxy.url(""));
        assert!(output.stderr.contains("anonymous"), "{output}");
        assert_eq!(proxy.requests(), ["cluster.invalid:6443"]);
    }
}

#[test]
fn a_certificate_that_cannot_be_verified_is_not_called_another_clusters() {
    let sandbox = Sandbox::new();
    let make = |name: &str, options: &str| {
        let command = format!(
            "openssl req -config /dev/null -x509 -noenc -newkey ec -subj /CN={name} -out {name}.crt \
             -keyout {name}.key -addext subjectAltName=IP:127.0.0.1 {options}"
        );
        let mut shell = Command::new("sh");
        shell
            .args(["-c", &command])
            .current_dir(sandbox.dir())
            .run()
            .ok();
    };
    let [p256, p521] =
        ["prime256v1", "secp521r1"].map(|it| format!("-pkeyopt ec_paramgen_curve:{it}"));
    let issued = "-CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE";
    for (authority, server, words) in [
        (&p521, Some(format!("{p256} {issued}")), "no P-521"),
        (
            &p256,
            Some(format!("{p256} {issued} -sha512")),
            "no ECDSA with SHA-512",
        ),
        (&p256, Some(format!("{p521} {issued}")), "no P-521"),
        (&p256, None, "as a self-signed server does"),
    ] {
        make(
            "ca",
            &format!("{authority} -addext basicConstraints=critical,CA:TRUE"),
        );
        server.iter().for_each(|options| make("server", options));
        let name = if server.is_some() { "server" } else { "ca" };
        let address = sandbox
            .enter(|| TcpListener::bind("127.0.0.1:0")?.local_addr())
            .unwrap();
        let mut openssl = sandbox.command("openssl");
        openssl.args(["s_server", "-www", "-accept", &address.to_string()]);
        openssl.args([
            "-cert",
            &format!("{name}.crt"),
            "-key",
            &format!("{name}.key"),
        ]);
        let _server = sandbox.spawn(openssl.current_dir(sandbox.dir()));
        let cluster = json!({
            "server": format!("https://{address}"),
            "certificate-authority": sandbox.dir().join("ca.crt"),
        });
        let output = wait_for_some("the server", || {
            Some(status(&sandbox, cluster.clone(), "")).filter(|it| !it.stderr.contains("refused"))
        });
        assert!(output.stderr.contains(words), "{output}");
    }
}
