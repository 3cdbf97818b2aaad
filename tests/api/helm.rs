//! The real Helm, with bootunit's chart and with a chart of Units.

use lab::{ControlPlane, Run};
use serde_json::{Value, json};

use crate::team::{Team, UNITS, assert_mentions, file, unit};

const DEPLOY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy");
const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/chart");

/// The objects in `yaml`, in their order, with Lists unpacked and without Helm's own annotation.
fn objects(plane: &ControlPlane, yaml: &str) -> Vec<Value> {
    let convert = [
        "annotate",
        "--local",
        "-f",
        "-",
        "-o",
        "json",
        "helm.sh/resource-policy-",
    ];
    let json = plane
        .kubectl_command()
        .args(convert)
        .run_with(yaml.as_bytes())
        .ok();
    let objects = serde_json::Deserializer::from_str(&json).into_iter::<Value>();
    let bare = |object: serde_json::Result<Value>| {
        let mut object = object.unwrap();
        // Where Helm's was the only one, an empty map may be left.
        let annotations = &mut object["metadata"]["annotations"];
        if *annotations == json!({}) {
            annotations.take();
        }
        object
    };
    objects.map(bare).collect()
}

/// Asserts that `yaml` has what `deploy/` has, and no right before the last policy.
#[track_caller]
pub fn assert_is_deploy(plane: &ControlPlane, yaml: &str) {
    let found = objects(plane, yaml);
    assert_eq!(
        found,
        objects(plane, &plane.kubectl(&["kustomize", DEPLOY]).ok())
    );
    let is = |group: &'static str| move |it: &Value| it["apiVersion"].to_string().contains(group);
    let last_policy = found.iter().rposition(is("admissionregistration")).unwrap();
    assert!(last_policy < found.iter().position(is("rbac")).unwrap());
}

#[test]
fn the_crds_and_the_namespace_are_guarded_against_a_prune() {
    let plane = ControlPlane::shared();
    for rendered in [
        plane.kubectl(&["kustomize", DEPLOY]),
        plane.helm(&["template", CHART]),
    ] {
        let mut guarded = objects(plane, &rendered.ok());
        guarded.retain(|it| it["kind"] == "Namespace" || it["kind"] == "CustomResourceDefinition");
        assert_eq!(guarded.len(), 4);
        for object in guarded {
            let annotations = &object["metadata"]["annotations"];
            let argo = &annotations["argocd.argoproj.io/sync-options"];
            assert_eq!(argo, "Delete=false,Prune=false");
            assert_eq!(annotations["kustomize.toolkit.fluxcd.io/prune"], "disabled");
        }
    }
}

#[test]
fn the_chart_is_deploy_survives_install_and_leaves_the_units_behind() {
    let plane = &ControlPlane::start();
    assert_is_deploy(plane, &plane.helm(&["template", CHART]).ok());
    let version = env!("CARGO_PKG_VERSION");
    let described = plane.helm(&["show", "chart", CHART]).ok();
    assert_mentions(
        &described,
        &[
            &format!("\nversion: {version}"),
            &format!("appVersion: {version}"),
        ],
    );
    let exposed = plane.helm(&["template", CHART, "-n", "bootunit-system"]);
    assert_mentions(&exposed.stderr, &["every node can read"]);

    plane
        .helm(&["install", "ours", CHART, "-n", "kube-system"])
        .ok();
    let team = Team::alone(plane, "charted");
    let again = team.admin(&["install", "--no-token"]).ok();
    assert_mentions(&again, &["Helm release ours"]);
    let node = team.synced_node();

    // A later version changes a rule and a description.
    let later = plane.fresh_path("chart");
    plane
        .command("cp")
        .args(["-r", CHART])
        .arg(&later)
        .run()
        .ok();
    let edit =
        "s/verbs: .create.$/verbs: [create, get]/; s/Ready, Reconciling or Stalled/Its type/";
    let files = ["rbac", "crd-unit"].map(|name| later.join(format!("manifests/{name}.yaml")));
    plane
        .command("sed")
        .args(["-i", edit])
        .args(files)
        .run()
        .ok();
    plane
        .helm(&[
            "upgrade",
            "ours",
            later.to_str().unwrap(),
            "-n",
            "kube-system",
        ])
        .ok();
    assert_eq!(
        plane.get(&["role", "bootunit-events"])["rules"][0]["verbs"],
        json!(["create", "get"])
    );

    plane.helm(&["uninstall", "ours", "-n", "kube-system"]).ok();
    assert_eq!(team.items(UNITS).len(), 1);
    let ours = ["-A", "-l", "app.kubernetes.io/part-of=bootunit"];
    let count = |kinds| {
        plane.get(&[&[kinds], &ours[..]].concat())["items"]
            .as_array()
            .unwrap()
            .len()
    };
    assert_eq!(count("clusterrolebindings,rolebindings"), 0);
    assert_eq!(count("namespaces,crds"), 4);
    plane.get(&["validatingadmissionpolicybinding", "bootunit-jobs"]);

    assert_mentions(
        &team.admin(&["install", "--no-token"]).ok(),
        &["installed in"],
    );
    let adopt = ["--take-ownership", "--force-conflicts", "-n", "kube-system"];
    plane
        .helm(&[&["install", "ours", CHART], &adopt[..]].concat())
        .ok();
    node.pull();
}

#[test]
fn helm_waits_for_a_good_unit_and_fails_on_one_that_fails_on_any_node() {
    let plane = &ControlPlane::start();
    let team = Team::alone(plane, "helmed");
    let nodes = [1, 2].map(|number| team.node(number));
    nodes[1].write("/etc/taken", "");
    let chart = plane.fresh_path("chart");
    lab::write(
        chart.join("Chart.yaml"),
        "apiVersion: v2\nname: units\nversion: 1.0.0\n",
    );
    let deploy = |verb, path, timeout| {
        let unit = unit(team.name, file(path, "laid"));
        lab::write(chart.join("templates/unit.yaml"), unit.to_string());
        plane.helm(&[verb, "units", chart.to_str().unwrap(), "--wait", timeout])
    };

    // No node is running.
    assert!(!deploy("install", "/etc/motd", "--timeout=2s").success());
    plane.helm(&["uninstall", "units"]).ok();

    let _watches = nodes.each_ref().map(|node| node.watch());
    deploy("install", "/etc/motd", "--timeout=2m").ok();
    assert_eq!(nodes.each_ref().map(|node| node.motd()), ["laid"; 2]);
    let failed = deploy("upgrade", "/etc/taken/x", "--timeout=15s");
    assert!(!failed.success(), "{failed}");
    assert_mentions(&failed.stderr, &["helmed", "failed on helmed-2"]);
}
