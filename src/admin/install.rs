//! `bootunit install`: the manifests, a token, and the files that a node needs.

use super::manifests::{self, ADMISSION, RBAC};
use super::{NodeConfig, Progress, await_server, jobs, probe, refusal, soon};
use crate::kube::{Client, Kind, paths};
use crate::unit::{API_VERSION, JobRef, Manifest, NAMESPACE, check_object_name};
use anyhow::{Context, Result, bail};
use serde_json::{Value, json};
use std::{collections::BTreeSet, time::Duration};

const HELM_RELEASE: &str = "meta.helm.sh/release-name";

const OLD_CONTROLLER: &str =
    "/apis/apps/v1/namespaces/kube-systemd-system/daemonsets/kube-systemd-controller-manager";

/// Installs or upgrades, and returns what to tell the user. A `ttl` of zero never ends.
/// With no `config` to write, it makes no token.
pub fn install(
    client: &Client,
    config: Option<NodeConfig>,
    ttl: Option<Duration>,
) -> Result<String> {
    check_cluster(client)?;
    config.iter().try_for_each(NodeConfig::make_directory)?;
    let role = manifests::node_role(client)?.unwrap_or_default();
    let mut summary = match role["metadata"]["annotations"][HELM_RELEASE].as_str() {
        // Once a field has a second manager, Helm refuses to change it.
        Some(release) => format!(
            "left the manifests to the Helm release {release}; `helm upgrade` updates them\n"
        ),
        None => apply_manifests(client)?,
    };
    for job in adopt_units(client)? {
        match jobs::find(client, &job)? {
            Some(_) => summary += &jobs::allow_job(client, &job)?,
            None => log::warn!(
                "a Unit names the Job {job}, which does not exist; create it, then run `bootunit allow-job {job}`"
            ),
        }
    }
    summary += &match config {
        Some(config) => config.write(client, ttl)?,
        None => "next: `kubectl apply -f FILE` with a Unit, and then `bootunit wait NAME`\n".into(),
    };
    if client.get::<Value>(OLD_CONTROLLER, soon()).is_ok() {
        log::warn!(
            "kube-systemd's controller still applies the same Units; once the nodes run bootunit, remove it \
             with `kubectl delete namespace kube-systemd-system` (its install.yaml would delete the Units too)"
        );
    }
    Ok(summary)
}

/// Makes or renews the token and writes the nodes' files, for a cluster that has its manifests
/// from elsewhere. Returns what to tell the user.
pub fn install_token(client: &Client, config: NodeConfig, ttl: Option<Duration>) -> Result<String> {
    // Whoever may make tokens need not be allowed to read RBAC.
    if let Ok(None) = manifests::node_role(client) {
        log::warn!("the token has no rights until the manifests are installed");
    }
    config.make_directory()?;
    config.write(client, ttl)
}

fn apply_manifests(client: &Client) -> Result<String> {
    let all = manifests::all()?.into_iter();
    let (rights, rest): (Vec<_>, Vec<_>) = all.partition(|object| object["apiVersion"] == RBAC);
    for object in &rest {
        manifests::apply(client, object)?;
    }
    await_policies(client)?;
    for object in &rights {
        manifests::apply(client, object)?;
    }
    Ok(format!("installed in {}\n", client.server()))
}

/// Fails before anything is changed if the installation could not be finished.
fn check_cluster(client: &Client) -> Result<()> {
    let policies = manifests::collection(ADMISSION, "ValidatingAdmissionPolicy", None);
    match probe(client, &policies) {
        Err(error) if error.kind == Kind::NoResource => bail!(
            "{} has no ValidatingAdmissionPolicy, which confines the nodes; bootunit needs Kubernetes 1.30 or later",
            client.server()
        ),
        other => other.context("cannot install")?,
    };
    let terminating = format!("the namespace {NAMESPACE} is still being deleted");
    await_server(|| {
        if manifests::is_terminating(client)? {
            Ok(Progress::Waiting(terminating.clone()))
        } else {
            Ok(Progress::Done(()))
        }
    })
}

/// RBAC takes effect at once and a policy within a second, so the rights have to wait. The server
/// loads policies in order: when the last one refuses a typo, the CRDs and all the others hold.
fn await_policies(client: &Client) -> Result<()> {
    let typo = json!({
        "apiVersion": API_VERSION, "kind": "Unit", "metadata": {"generateName": "probe-"},
        "spec": {"kernelModules": ["probe"], "noSuchField": true},
    });
    let unenforced =
        "the API server does not enforce the policies; enable its ValidatingAdmissionPolicy plugin";
    await_server(|| {
        if let Err(error) = probe(client, paths::REPORTS) {
            return Ok(Progress::Waiting(error.to_string()));
        }
        Ok(match refusal(client, paths::UNITS, &typo) {
            Some(why) if why.contains("bootunit-unit-fields") => Progress::Done(()),
            other => Progress::Waiting(other.unwrap_or(unenforced.into())),
        })
    })
}

/// Looks over the Units that are there already, and returns the Jobs that they name.
fn adopt_units(client: &Client) -> Result<BTreeSet<JobRef>> {
    let mut jobs = BTreeSet::new();
    for unit in client.list::<Value>(paths::UNITS, soon())?.items {
        clear_foreign_error(client, &unit)?;
        let unit = Manifest::from_object(unit)?;
        match unit.spec.parse() {
            Ok(spec) => jobs.extend(spec.job.clone()),
            Err(error) => log::warn!("Unit {} will fail on the nodes: {error:#}", unit.name),
        }
    }
    Ok(jobs)
}

/// A node clears only an error that starts with a node's name, so kube-systemd's would stay for good.
fn clear_foreign_error(client: &Client, unit: &Value) -> Result<()> {
    let Some(error) = unit["status"]["error"].as_str() else {
        return Ok(());
    };
    let (reporter, _) = error.split_once(": ").unwrap_or_default();
    let report = paths::object(paths::REPORTS, reporter);
    if check_object_name(reporter).is_ok() && client.find::<Value>(&report, soon())?.is_some() {
        return Ok(());
    }
    let version = &unit["metadata"]["resourceVersion"];
    let patch = json!({"metadata": {"resourceVersion": version}, "status": {"error": null}});
    let status = paths::object(paths::UNITS, manifests::name(unit)) + "/status";
    // An older server refuses any write to a Unit whose spec breaks the CRD's rules.
    let harmless = [Kind::Conflict, Kind::NotFound, Kind::Invalid];
    match client.merge_patch(&status, &patch, soon()) {
        Err(error) if harmless.contains(&error.kind) => Ok(()),
        other => Ok(other.map(drop)?),
    }
}
