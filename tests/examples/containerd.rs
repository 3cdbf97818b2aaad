//! The examples for containerd, as the real containerd reads them, and downloads over real TLS.

use std::process::Command;
use std::{fs, path::Path};

use lab::{Certificate, Run, Sandbox, Web, project, wait_for_some};
use toml_edit::DocumentMut;

const CRUN: &str = "https://files.example.invalid/crun-linux-amd64";
const CRI: &str = "io.containerd.grpc.v1.cri";

fn bootunit(sandbox: &Sandbox) -> Command {
    let mut command = sandbox.command(lab::binary());
    command
        .args(["apply", "--deadline=90s", "--root"])
        .arg(sandbox.dir());
    command
}

fn runtime(url: &str) -> String {
    project::extra_runtime(url, b"crun")
}

#[test]
fn containerd_reads_the_mirror_and_the_runtime_in_both_versions_of_its_config() {
    let containerd = lab::containerd();
    let minikubes = include_str!("../../qemu/guest/minikube-iso/etc/containerd/config.toml");
    let defaults = Command::new(&containerd)
        .args(["config", "default"])
        .run()
        .ok()
        + "\n";
    for (version, own) in [(2, minikubes), (3, &defaults)] {
        let own = own.replace("/etc/containerd/certs.d", "/elsewhere");
        let sandbox = Sandbox::new();
        let web = Web::serving(sandbox.enter(Web::listener), b"crun".into());
        let config = sandbox.dir().join("etc/containerd/config.toml");
        let units = sandbox.dir().join("etc/bootunit/units.d");
        lab::write(&config, &own);
        let mirror = project::example("containerd-mirror");
        for (plugin, unit) in [("images", mirror), ("runtime", runtime(&web.url("/")))] {
            // The edit that the example's header asks for.
            let third = unit.replace("version = 2", "version = 3");
            let third = third.replace(CRI, &format!("io.containerd.cri.v1.{plugin}"));
            lab::write(
                units.join(format!("{plugin}.yaml")),
                if version == 3 { third } else { unit },
            );
        }
        bootunit(&sandbox).run().ok();

        // It prints what it has understood, as version 3.
        let dump = || {
            let mut dump = sandbox.command(&containerd);
            let output = dump
                .arg("--config")
                .arg(&config)
                .args(["config", "dump"])
                .run();
            assert!(!output.stderr.contains("Ignoring unknown"), "{output}");
            output.ok().parse::<DocumentMut>().unwrap()["plugins"].clone()
        };
        let plugins = dump();
        let registry = &plugins["io.containerd.cri.v1.images"]["registry"];
        assert_eq!(
            registry["config_path"].as_str(),
            Some("/etc/containerd/certs.d")
        );
        let runtimes = &plugins["io.containerd.cri.v1.runtime"]["containerd"]["runtimes"];
        assert_eq!(
            runtimes["crun"]["options"]["BinaryName"].as_str(),
            Some("/usr/local/bin/crun-for-containerd")
        );
        assert_eq!(
            runtimes["runc"]["runtime_type"].as_str(),
            Some("io.containerd.runc.v2")
        );

        let edit = |text: &str| {
            text.replace("disable_apparmor = true", "disable_apparmor = false")
                .replace("oom_score = 0", "oom_score = 1")
        };
        lab::write(&config, edit(&fs::read_to_string(&config).unwrap()));
        fs::remove_dir_all(units).unwrap();
        bootunit(&sandbox).run().ok();
        assert_ne!(edit(&own), own);
        assert_eq!(fs::read_to_string(&config).unwrap(), edit(&own));
    }
}

#[test]
fn https_trusts_the_nodes_bundle_alone_and_goes_through_the_proxy() {
    let sandbox = Sandbox::new();
    let authority = |name| Certificate::authority(&sandbox.fresh_path(name));
    let ours = authority("ours");
    let other = authority("other");
    let pair = ours.issue_server(&sandbox.fresh_path("server"), "DNS:files.example.invalid");
    lab::write(sandbox.dir().join("crun-linux-amd64"), "crun");
    let mut openssl = sandbox.command("openssl");
    openssl
        .args(["s_server", "-WWW", "-accept", "127.0.0.1:0", "-cert"])
        .arg(&pair.cert);
    let server = sandbox.spawn(
        openssl
            .arg("-key")
            .arg(&pair.key)
            .current_dir(sandbox.dir()),
    );
    let address = wait_for_some("the server's port", || {
        Some(
            server
                .stdout()
                .split_once("ACCEPT ")?
                .1
                .split_once('\n')?
                .0
                .to_owned(),
        )
    });
    // Its threads start inside the sandbox's network, and stay there.
    let proxy = sandbox.enter(|| Web::tunnel(Web::listener(), &address));
    lab::write(
        sandbox.dir().join("etc/bootunit/units.d/a.yaml"),
        runtime(CRUN),
    );
    let apply = |bundle: &Path| {
        let mut command = bootunit(&sandbox);
        command
            .env_clear()
            .env("SSL_CERT_FILE", bundle)
            .env("https_proxy", proxy.url(""))
            .run()
    };

    let refused = apply(&other.cert);
    assert!(
        refused.status == 1 && refused.stdout.contains("certificate"),
        "{refused}"
    );
    apply(&ours.cert).ok();
    assert_eq!(
        fs::read(sandbox.dir().join("usr/local/bin/crun")).unwrap(),
        b"crun"
    );
    assert_eq!(proxy.requests(), ["files.example.invalid:443"; 2]);
}
