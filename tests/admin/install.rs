//! `install`: the node's config, the token, repeats, and the ways in.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use lab::{ControlPlane, Output, Run, wait_for};
use serde_json::{Value, json};

use crate::jobs::copy;
use crate::support::*;

pub fn install(plane: &ControlPlane, out: &Path, args: &[&str]) -> Output {
    admin_command(plane, &["install"])
        .arg("--out")
        .arg(out)
        .args(args)
        .run()
}

fn secret_path(out: &Path) -> String {
    format!("{TOKENS}/bootstrap-token-{}", &read(out.join("token"))[..6])
}

/// How long the cluster says that the token in `out` has left.
pub fn life(plane: &ControlPlane, out: &Path) -> Option<Duration> {
    let secret = format!("secret/bootstrap-token-{}", &read(out.join("token"))[..6]);
    let template = "go-template={{.data.expiration | base64decode}}";
    let text = plane
        .kubectl(&["get", "-n", "kube-system", &secret, "-o", template])
        .ok();
    let end = (!text.is_empty()).then(|| humantime::parse_rfc3339(&text).unwrap())?;
    Some(end.duration_since(SystemTime::now()).unwrap_or_default())
}

fn hours(span: Option<Duration>) -> u64 {
    (span.unwrap().as_secs() + 1800) / 3600
}

#[test]
fn install_writes_the_nodes_files_and_no_kubeconfig() {
    let (plane, _) = installed();
    let out = plane.fresh_path("out");
    let kubeconfig = read(plane.kubeconfig());
    let output = install(plane, &out, &["--server", "192.0.2.7:8443"]);
    says(&output, 0, &["https://192.0.2.7:8443"]);

    let mut names: Vec<_> = fs::read_dir(&out)
        .unwrap()
        .map(|entry| entry.unwrap().file_name())
        .collect();
    names.sort();
    assert_eq!(names, ["ca.crt", "config.yaml", "install.json", "token"]);
    let config = "server: https://192.0.2.7:8443\ncaFile: ca.crt\ntokenFile: token\n";
    assert_eq!(read(out.join("config.yaml")), config);
    assert_eq!(read(out.join("ca.crt")), read(plane.ca_file()));
    assert_eq!(
        fs::metadata(out.join("token"))
            .unwrap()
            .permissions()
            .mode()
            & 0o777,
        0o600
    );
    assert_eq!(read(plane.kubeconfig()), kubeconfig);
    assert!(
        !output.to_string().contains(&read(out.join("token"))[7..23]),
        "{output}"
    );
    assert_eq!(hours(life(plane, &out)), 24);
    Caller::token(&out).await_access(plane, UNITS);
}

#[test]
fn a_repeat_keeps_the_token_and_the_users_settings() {
    let (plane, _) = installed();
    let out = plane.fresh_path("out");
    install(
        plane,
        &out,
        &["--server", "https://nodes.example:6443", "--token-ttl", "0"],
    )
    .ok();
    let token = read(out.join("token"));
    let config =
        read(out.join("config.yaml")) + "# slow disks\ndeadline: 30s\nnodeLabels: {disk: ssd}\n";
    lab::write(out.join("config.yaml"), &config);
    let crd = || plane.get(&["crd", "unitreports.bootunit.dev"])["metadata"]["generation"].clone();
    let generation = crd();

    install(plane, &out, &[]).ok();
    assert_eq!(read(out.join("config.yaml")), config);
    assert_eq!(
        life(plane, &out),
        None,
        "a plain repeat shortened the token's life"
    );
    assert_eq!(crd(), generation);

    install(
        plane,
        &out,
        &["--server", "https://new.example", "--token-ttl", "2h"],
    )
    .ok();
    let config = read(out.join("config.yaml"));
    assert!(
        config.contains("https://new.example\n")
            && config.contains("30s")
            && config.contains("ssd"),
        "{config}"
    );
    assert_eq!(hours(life(plane, &out)), 2);
    install(plane, &out, &[]).ok();
    assert_eq!(hours(life(plane, &out)), 24);
    assert_eq!(read(out.join("token")), token);
}

#[test]
fn a_repeat_follows_the_kubeconfigs_server_unless_the_user_chose_one() {
    let plane = &ControlPlane::start();
    let [followed, released, flagged, edited] =
        ["a", "b", "c", "d"].map(|name| plane.fresh_path(name));
    let first = plane.url();
    for out in [&followed, &released, &edited] {
        install(plane, out, &[]).ok();
    }
    install(plane, &flagged, &["--server", &first]).ok();
    fs::remove_file(released.join("install.json")).unwrap();
    let config = read(edited.join("config.yaml")).replace(&first, "https://nodes.example");
    lab::write(edited.join("config.yaml"), config);

    // As after `minikube delete`, which keeps the CA.
    plane.resume_on(7443);
    for (out, server) in [
        (&followed, &*plane.url()),
        (&released, &*plane.url()),
        (&flagged, &*first),
        (&edited, "https://nodes.example"),
    ] {
        for _ in 0..2 {
            install(plane, out, &[]).ok();
            let config = read(out.join("config.yaml"));
            assert!(
                config.starts_with(&format!("server: {server}\n")),
                "{config}"
            );
        }
    }
}

#[test]
fn an_expired_or_revoked_token_is_replaced_and_stays_dead() {
    let (plane, _) = installed();
    let out = plane.fresh_path("out");
    install(plane, &out, &[]).ok();
    let expire = json!({"stringData": {"expiration": "2020-01-01T00:00:00Z"}});
    for (method, body) in [("PATCH", Some(&expire)), ("DELETE", None)] {
        let old = Caller::token(&out);
        assert_eq!(plane.request(method, &secret_path(&out), body).0, 200);
        install(plane, &out, &[]).ok();
        Caller::token(&out).await_access(plane, UNITS);
        wait_for("the old token's refusal", || {
            old.get(plane, UNITS).status == 401
        });
    }
}

#[test]
fn bad_arguments_and_foreign_files_are_refused() {
    let (plane, _) = installed();
    let out = plane.fresh_path("out");
    says(
        &install(plane, &out, &["--token-ttl", "soon"]),
        2,
        &["no span of time"],
    );
    says(
        &install(plane, &out, &["--token-ttl", "9000y"]),
        2,
        &["100 years"],
    );
    says(
        &install(plane, &out, &["--server", "http://a.example"]),
        2,
        &["https://"],
    );
    says(
        &install(plane, &out, &["--token-file", "t"]),
        2,
        &["--kubeconfig"],
    );
    assert!(!out.exists());
    lab::write(out.join("config.yaml"), "theme: dark\n");
    says(
        &install(plane, &out, &[]),
        2,
        &["will not replace", "theme"],
    );
    assert_eq!(read(out.join("config.yaml")), "theme: dark\n");
}

#[test]
fn install_without_the_rights_says_which_it_lacks() {
    let (plane, _) = installed();
    let file = plane.fresh_path("kubeconfig");
    let out = plane.fresh_path("out");
    let visitor = plane.client_certificate("visitor", &[]);
    lab::write(&file, plane.ca().kubeconfig(&plane.url(), Some(&visitor)));
    says(
        &install(plane, &out, &["--kubeconfig", file.to_str().unwrap()]),
        1,
        &["403", "visitor"],
    );
    assert!(!out.exists());
}

/// A CRD of the shape that kube-systemd installs.
fn kube_systemds_crd() -> Value {
    let text = json!({"type": "string"});
    let object = |properties: Value| json!({"type": "object", "properties": properties});
    let config = json!({"type": "object", "additionalProperties": text});
    let spec = object(json!({
        "job": object(json!({
            "apiVersion": text, "fieldPath": text, "kind": text, "name": text,
            "namespace": text, "resourceVersion": text, "uid": text,
        })),
        "unit": object(json!({"config": config, "definition": text, "path": text})),
    }));
    let status =
        object(json!({"error": text, "execTimestamp": {"type": "string", "format": "date-time"}}));
    json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": "units.core.systemd.warmmetal.tech"},
        "spec": {
            "group": "core.systemd.warmmetal.tech", "scope": "Cluster",
            "names": {"kind": "Unit", "listKind": "UnitList", "plural": "units", "singular": "unit"},
            "versions": [{
                "name": "v1", "served": true, "storage": true, "subresources": {"status": {}},
                "additionalPrinterColumns": [{"name": "ExecAGE", "type": "date", "jsonPath": ".status.execTimestamp"}],
                "schema": {"openAPIV3Schema": object(json!({"spec": spec, "status": status}))},
            }],
        },
    })
}

#[test]
fn install_over_kube_systemd_keeps_its_objects_and_allows_their_jobs() {
    let plane = &ControlPlane::start();
    plane.apply(&kube_systemds_crd().to_string());
    wait_for("the old CRD", || plane.fetch(UNITS).is_some());
    let jobs = "/apis/batch/v1/namespaces/default/jobs";
    plane.create(jobs, &job("binfmt"));
    let with_job =
        |name| json!({"unit": {}, "job": {"kind": "Job", "namespace": "default", "name": name}});
    let ntp = json!({"job": {}, "unit": {
        "path": "/lib/systemd/system/systemd-timesyncd.service",
        "config": {"/etc/systemd/timesyncd.conf": "[Time]\n"},
    }});
    let specs = [
        ("binfmt", with_job("binfmt")),
        ("jobless", with_job("gone")),
        ("misplaced", json!({"unit": {"path": "/opt/a.service"}})),
        ("ntp", ntp),
    ];
    let before = specs.map(|(name, spec)| plane.create(UNITS, &unit(name, spec)));
    let status = json!({"status": {"execTimestamp": "2021-06-05T14:23:43Z", "error": "start: exit status 1"}});
    for name in ["misplaced", "ntp"] {
        patch(plane, &format!("{UNITS}/{name}/status"), status.clone());
    }

    let out = plane.fresh_path("out");
    let words = [
        "copies of the Job default/binfmt",
        "allow-job default/gone",
        "misplaced will fail",
    ];
    says(&install(plane, &out, &[]), 0, &words);

    let after = plane.fetch(UNITS).unwrap()["items"]
        .as_array()
        .unwrap()
        .clone();
    let identity = |unit: &Value| {
        json!([
            unit["metadata"]["uid"],
            unit["metadata"]["generation"],
            unit["spec"]
        ])
    };
    assert_eq!(
        after.iter().map(identity).collect::<Vec<_>>(),
        before.each_ref().map(identity)
    );
    assert_eq!(
        after[3]["status"],
        json!({"execTimestamp": "2021-06-05T14:23:43Z", "observedGeneration": -1, "rollout": {}})
    );
    let token = Caller::token(&out);
    token.await_access(plane, jobs);
    token
        .send(plane, "POST", jobs, &copy("binfmt", "n1"))
        .passes();
    let edited = patch(
        plane,
        &format!("{UNITS}/ntp"),
        json!({"spec": {"required": true}}),
    );
    assert_eq!(edited["spec"]["required"], true);
}

/// What `install` or kustomize put in the cluster, without what differs between any two.
fn manifests(plane: &ControlPlane) -> Vec<Value> {
    let kinds = "namespaces,crds,validatingadmissionpolicies,validatingadmissionpolicybindings,\
                 clusterroles,clusterrolebindings,roles,rolebindings";
    let selector = "app.kubernetes.io/part-of=bootunit,!bootunit.dev/source-job";
    let list = plane.get(&[kinds, "-A", "-l", selector]);
    let essence = |item: &Value| {
        let name = &item["metadata"]["name"];
        json!([
            item["kind"],
            name,
            item["spec"],
            item["rules"],
            item["roleRef"],
            item["subjects"]
        ])
    };
    list["items"]
        .as_array()
        .unwrap()
        .iter()
        .map(essence)
        .collect()
}

#[test]
fn kustomize_installs_the_same_manifests_and_nodes_need_no_token() {
    let plane = &ControlPlane::start();
    plane.create("/apis/batch/v1/namespaces/default/jobs", &job("early"));
    says(
        &admin(plane, &["allow-job", "default/early"]),
        1,
        &["`bootunit install` first"],
    );
    says(
        &admin(plane, &["status", "--cluster"]),
        1,
        &["bootunit install"],
    );

    plane
        .kubectl(&["apply", "-k", repository("deploy").to_str().unwrap()])
        .ok();
    let by_kustomize = manifests(plane);
    assert_eq!(by_kustomize.len(), 25);
    assert_eq!(by_kustomize, manifests(installed().0));
    Caller::Node(plane.node_certificate("n1")).await_access(plane, UNITS);

    plane.install();
    assert_eq!(manifests(plane), by_kustomize);
}
