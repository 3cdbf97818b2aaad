//! `doctor`: each cause is named with its fix, and nothing else is blamed.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use lab::{Certificate, Container, ControlPlane, Output, Run, Sandbox, Shell, Systemd, wait_for};
use serde_json::{Value, json};

use crate::support::*;

const KUBELET: &str = "[Service]\nExecStart=/bin/sleep infinity\n";

/// A tree with a copy of `config`, for a node of the tree's name.
fn tree(sandbox: &Sandbox, config: &Path) -> PathBuf {
    let root = sandbox.fresh_path("patient");
    for name in ["config.yaml", "ca.crt", "token"] {
        lab::write(
            root.join("etc/bootunit").join(name),
            read(config.join(name)),
        );
    }
    lab::write(root.join("etc/hostname"), name(&root));
    root
}

fn name(root: &Path) -> &str {
    root.file_name().unwrap().to_str().unwrap()
}

fn doctor(sandbox: &Sandbox, root: &Path, args: &[&str]) -> Output {
    let mut command = sandbox.command(lab::binary());
    command
        .arg("--root")
        .arg(root)
        .args(["doctor", "-o", "json", "--deadline", "60s"]);
    command.args(args).run()
}

fn findings(output: &Output, result: &str) -> Vec<Value> {
    let all = output.json()["checks"].as_array().unwrap().clone();
    all.into_iter()
        .filter(|finding| finding["result"] == result)
        .collect()
}

/// Asserts that exactly one check failed, for this cause and with this fix.
#[track_caller]
fn blames(output: &Output, check: &str, cause: &str, fix: &str) {
    let failed = findings(output, "failed");
    assert_eq!((output.status, failed.len()), (1, 1), "{output}");
    let has = |key: &str, words| failed[0][key].as_str().unwrap().contains(words);
    assert!(
        failed[0]["check"] == check && has("message", cause) && has("fix", fix),
        "{output}"
    );
}

#[test]
fn a_healthy_node_passes_every_check_and_is_left_alone() {
    let (plane, config) = installed();
    let root = tree(plane, config);
    add_node(plane, name(&root), "healthy");
    plane
        .bootunit()
        .args(["bake", "--dir"])
        .arg(&root)
        .run()
        .ok();
    let listing = || {
        Command::new("find")
            .arg(&root)
            .args(["-printf", "%p %T@\n"])
            .run()
            .ok()
    };
    let before = listing();
    let output = doctor(plane, &root, &[]);
    let passed: Vec<_> = findings(&output, "ok")
        .iter()
        .map(|it| it["check"].clone())
        .collect();
    let all = [
        "config",
        "server",
        "CA",
        "clock",
        "credential",
        "CRDs",
        "rights",
        "name",
        "state",
        "ordering",
    ];
    assert_eq!((output.status, json!(passed)), (0, json!(all)), "{output}");
    assert_eq!(listing(), before);
}

#[test]
fn no_config_is_named_unless_there_are_local_units() {
    let sandbox = &Sandbox::new();
    let root = sandbox.dir();
    blames(
        &doctor(sandbox, root, &[]),
        "config",
        "no config",
        "bootunit install",
    );
    let text = sandbox
        .command(lab::binary())
        .arg("--root")
        .arg(root)
        .arg("doctor")
        .run();
    says(&text, 1, &["FAILED   config", "fix: run `bootunit install"]);

    let file = root.join("etc/bootunit/units.d/a.json");
    lab::write(&file, unit("a", team_spec("a", "")).to_string());
    doctor(sandbox, root, &[]).ok();
    lab::write(&file, unit("a", json!({"file": []})).to_string());
    blames(
        &doctor(sandbox, root, &[]),
        "local Units",
        "a.json",
        "bootunit check",
    );
    lab::write(root.join("etc/bootunit/config.yaml"), "sever: a");
    says(&doctor(sandbox, root, &[]), 2, &["config.yaml", "sever"]);
}

/// A certificate for 127.0.0.1 from the cluster's CA, valid in `year` alone.
fn certificate_for(plane: &ControlPlane, year: u32) -> Certificate {
    let dir = plane.fresh_path("dated");
    let server = plane
        .ca()
        .issue_server(&plane.fresh_path("server"), "IP:127.0.0.1");
    let settings = "[ca]\ndefault_ca=own\n[own]\ndatabase=index\nrand_serial=yes\nnew_certs_dir=.\n\
        default_md=sha256\npolicy=any\nx509_extensions=names\n[any]\ncommonName=supplied\n\
        [names]\nsubjectAltName=IP:127.0.0.1\n";
    lab::write(dir.join("ca.cnf"), settings);
    lab::write(dir.join("index"), "");
    let openssl = |args: &str| {
        let mut command = Command::new("openssl");
        command.current_dir(&dir).args(args.split(' '));
        command
    };
    openssl("req -config /dev/null -new -subj /CN=dated -out csr -key")
        .arg(&server.key)
        .run()
        .ok();
    let dates = format!("-startdate {year}0101000000Z -enddate {year}1231000000Z");
    let mut sign = openssl(&format!(
        "ca -batch -notext -config ca.cnf -in csr {dates} -out"
    ));
    sign.arg(&server.cert)
        .arg("-cert")
        .arg(&plane.ca().cert)
        .arg("-keyfile")
        .arg(&plane.ca().key);
    sign.run().ok();
    server
}

#[test]
fn a_clock_that_is_ahead_or_behind_is_named() {
    let (plane, config) = installed();
    let root = tree(plane, config);
    for year in [2020, 2120] {
        let Certificate { cert, key } = certificate_for(plane, year);
        let mut command = plane.command("openssl");
        command.args(["s_server", "-www", "-accept", "127.0.0.1:0", "-cert"]);
        let server = plane.spawn(command.arg(cert).arg("-key").arg(key));
        let address = lab::wait_for_some("its port", || {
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
        blames(
            &doctor(plane, &root, &["--server", &address]),
            "clock",
            &year.to_string(),
            "set the clock",
        );
    }
}

#[test]
fn a_wrong_ca_pin_or_address_is_named() {
    let (plane, config) = installed();
    let root = tree(plane, config);
    let other = Certificate::authority(&plane.fresh_path("other"));
    let by_file = doctor(plane, &root, &["--ca-file", other.cert.to_str().unwrap()]);
    blames(&by_file, "CA", "not signed by", "ca.crt");
    blames(
        &doctor(plane, &root, &["--ca-cert-hash", &other.pin()]),
        "CA",
        "sha256:",
        "ca.crt",
    );
    blames(
        &doctor(plane, &root, &["--server", "127.0.0.1:1"]),
        "server",
        "refused",
        "`server`",
    );
    fs::remove_file(root.join("etc/bootunit/ca.crt")).unwrap();
    blames(
        &doctor(plane, &root, &[]),
        "config",
        "ca.crt",
        "bootunit install",
    );
}

#[test]
fn an_expired_token_is_named_and_matters_only_without_a_certificate() {
    let (plane, config) = installed();
    let root = tree(plane, config);
    let token = plane.bootstrap_token(GROUP);
    lab::write(root.join("etc/bootunit/token"), &token);
    let expire = json!({"stringData": {"expiration": "2020-01-01T00:00:00Z"}});
    patch(
        plane,
        &format!("{TOKENS}/bootstrap-token-{}", &token[..6]),
        expire,
    );
    let caller = Caller::Token(token.clone());
    wait_for("the token's expiry", || {
        caller.get(plane, UNITS).status == 401
    });
    let output = doctor(plane, &root, &[]);
    blames(&output, "credential", "expired", "bootunit install");
    assert!(!output.to_string().contains(&token[7..]));

    let pem = plane.node_certificate(name(&root)).pem();
    lab::write(
        root.join("var/lib/kubelet/pki/kubelet-client-current.pem"),
        pem,
    );
    let output = doctor(plane, &root, &[]);
    assert_eq!(
        (output.status, &findings(&output, "warning")[0]["check"]),
        (0, &json!("credential")),
        "{output}"
    );
}

#[test]
fn missing_rights_and_a_job_that_is_not_allowed_are_named() {
    let (plane, config) = installed();
    let root = tree(plane, config);
    add_node(plane, name(&root), "unallowed");
    let mut spec = team_spec("unallowed", "");
    spec["job"] = json!({"name": "unallowed"});
    plane.create(UNITS, &unit("unallowed", spec));
    blames(
        &doctor(plane, &root, &[]),
        "rights",
        "Job",
        "allow-job default/unallowed",
    );

    lab::write(
        root.join("etc/bootunit/token"),
        plane.bootstrap_token("system:bootstrappers:others"),
    );
    blames(
        &doctor(plane, &root, &[]),
        "rights",
        "get/list/watch units",
        GROUP,
    );
}

#[test]
fn a_missing_crd_is_named_though_the_rights_are_missing_too() {
    let plane = &ControlPlane::start();
    let root = plane.fresh_path("patient");
    lab::write(
        root.join("etc/bootunit/token"),
        plane.bootstrap_token(GROUP),
    );
    let output = doctor(
        plane,
        &root,
        &[
            "--server",
            &plane.url(),
            "--ca-cert-hash",
            &plane.ca().pin(),
        ],
    );
    blames(
        &output,
        "CRDs",
        "units.core.systemd.warmmetal.tech",
        "bootunit install",
    );
}

#[test]
fn a_name_that_is_not_the_nodes_own_is_named() {
    let (plane, config) = installed();
    let root = tree(plane, config);
    blames(
        &doctor(plane, &root, &["--node-name", "localhost"]),
        "name",
        "localhost",
        "nodeName",
    );
    lab::write(root.join("etc/machine-id"), "ours");
    let twin = json!({"metadata": {"name": name(&root)}, "status": {"nodeInfo": {"systemUUID": "theirs"}}});
    plane.create(NODES, &twin);
    blames(&doctor(plane, &root, &[]), "name", "two hosts", "rename");
}

#[test]
fn a_tree_whose_kubelet_does_not_wait_is_named() {
    let (plane, config) = installed();
    let root = tree(plane, config);
    let bake = |args: &[&str]| {
        plane
            .bootunit()
            .args(["bake", "--dir"])
            .arg(&root)
            .args(args)
            .run()
            .ok()
    };
    bake(&[]);
    lab::write(root.join("etc/systemd/system/k3s.service"), KUBELET);
    blames(
        &doctor(plane, &root, &[]),
        "ordering",
        "k3s.service is not ordered after",
        "--before k3s.service",
    );
    bake(&["--before", "k3s.service"]);
    doctor(plane, &root, &[]).ok();
}

#[test]
fn state_that_will_not_persist_and_ordering_are_judged_by_the_real_system() {
    let local = unit("a", json!({"files": [{"path": "/etc/a", "content": ""}]})).to_string();
    let node = Container::builder(Systemd::V252)
        .file("/etc/systemd/system/kubelet.service", KUBELET)
        .file("/etc/bootunit/units.d/a.json", &local)
        .bake(&[])
        .boot();
    let doctor = |args: &str| node.run(&format!("bootunit doctor -o json --deadline 60s {args}"));
    says(
        &doctor(""),
        0,
        &["kubelet.service starts after bootunit.service"],
    );
    blames(
        &doctor("--state-dir /tmp/state"),
        "state",
        "will not persist",
        "stateDir",
    );
    node.sh("mkdir /mnt/ro; mount -t tmpfs -o ro none /mnt/ro");
    blames(
        &doctor("--state-dir /mnt/ro/state"),
        "state",
        "Read-only",
        "stateDir",
    );

    node.sh("systemctl mask bootunit.service");
    blames(
        &doctor(""),
        "ordering",
        "masked: bootunit.service",
        "unmask",
    );
    node.sh("systemctl unmask bootunit.service; rm -r /usr/lib/systemd/system/kubelet.service.d; systemctl daemon-reload");
    blames(
        &doctor(""),
        "ordering",
        "kubelet.service is not ordered after",
        "bootunit bake",
    );
}
