//! `bootunit uninstall`: the Units first, and the rest once the nodes have restored their files.

use super::confinement::{BINDING, POLICY, SOURCE};
use super::manifests::{self, ADMISSION, RBAC};
use super::{Progress, poll, some_of, soon, token, wait::is_transient};
use crate::kube::meta::{NODE_CONDITION, UNIT_LABEL};
use crate::kube::{Client, Kind, Node, items, paths, report::UnitReport};
use crate::unit::{Manifest, MaxParallel, NAMESPACE, OnChange, Spec, Turns, counted};
use anyhow::{Context, Result, bail};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Map, Value, json};
use std::time::Duration;

/// Deleting a namespace is the controller manager's work, and takes it at least five seconds.
const SWEEP: Duration = Duration::from_secs(20);

/// A line for each Unit, which says what deleting it does to the nodes' services.
pub fn consequences(client: &Client) -> Result<String> {
    let reports = list::<UnitReport>(client, paths::REPORTS)?;
    let mut text = String::new();
    for unit in list::<Value>(client, paths::UNITS)? {
        let unit = Manifest::from_object(unit)?;
        let has_it = |it: &&UnitReport| it.status.units.iter().any(|entry| entry.uid == unit.uid);
        let count = reports.iter().filter(has_it).count();
        let nodes = counted(count, "node");
        let what = match unit.spec.parse() {
            Ok(spec) => effect_of_removing(&spec),
            Err(_) => "takes back whichever earlier revision is in effect".to_owned(),
        };
        text += &format!("deleting Unit {}, on {nodes}, {what}\n", unit.name);
    }
    Ok(text)
}

fn effect_of_removing(spec: &Spec) -> String {
    let has_files = !spec.files.is_empty();
    let restarts = spec.restart.iter().filter(|_| has_files);
    let mut effects = Vec::from_iter(restarts.map(|name| format!("restarts {name}")));
    if let Some(unit) = &spec.unit {
        let verb = match unit.on_change {
            _ if unit.mask => Some("unmasks"),
            _ if unit.defined => Some("stops"),
            OnChange::Restart if has_files => Some("restarts"),
            OnChange::Reload if has_files => Some("reloads"),
            _ => None,
        };
        effects.extend(verb.map(|verb| format!("{verb} {}", unit.name)));
    }
    let turns = Turns::of(spec.max_parallel, spec.is_vital());
    let pace = match turns.map(|turns| turns.max_parallel) {
        _ if effects.is_empty() => return "restarts nothing".to_owned(),
        None => "on all at once".to_owned(),
        Some(None) => "a tenth at a time".to_owned(),
        Some(Some(MaxParallel::Nodes(count))) => format!("{count} at a time"),
        Some(Some(MaxParallel::Percent(share))) => format!("{share}% at a time"),
    };
    format!("{}, {pace}", effects.join(" and "))
}

/// Returns what to tell the user. With `force`, nodes that don't restore in time are left as they are.
pub fn uninstall(client: &Client, timeout: Duration, force: bool) -> Result<String> {
    let mut deleted = 0;
    let restored = poll(timeout, || {
        let look = delete_units(client).inspect(|count| deleted += count);
        match look.and_then(|_| restoration(client)) {
            Err(error) if deleted > 0 && is_transient(&error) => {
                Ok(Progress::Waiting(format!("{error:#}")))
            }
            other => other,
        }
    })?;
    // A node that loses its rights or the CRD keeps what it has laid, for good.
    match restored {
        Progress::Done(()) => {}
        Progress::Waiting(why) if force => log::warn!("{why}; run `bootunit reset` there"),
        Progress::Waiting(why) => bail!(
            "{why}. The rest is still installed, so that they can: run this again once they are up \
             or have had their turn, \
             or with --force to leave them as they are"
        ),
    }
    remove_the_rest(client)?;
    unmark_nodes(client)?;
    let server = client.server();
    Ok(format!(
        "deleted {deleted} Units, and removed bootunit from {server}\n"
    ))
}

fn delete_units(client: &Client) -> Result<usize> {
    let mut count = 0;
    for unit in list::<Value>(client, paths::UNITS)? {
        if unit["metadata"].get("deletionTimestamp").is_none() {
            let path = paths::object(paths::UNITS, manifests::name(&unit));
            count += usize::from(delete(client, &path)?);
        }
    }
    Ok(count)
}

/// A node's report lists a Unit until that node has restored its files.
fn restoration(client: &Client) -> Result<Progress<()>> {
    let mut reports = list::<UnitReport>(client, paths::REPORTS)?;
    reports.retain(|report| report.status.units.iter().any(|unit| !unit.uid.is_empty()));
    if reports.is_empty() {
        return Ok(Progress::Done(()));
    }
    let behind = Vec::from_iter(reports.into_iter().map(|report| report.metadata.name));
    let behind = some_of(&behind);
    let why = format!("these nodes have not restored their files: {behind}");
    Ok(Progress::Waiting(why))
}

/// Rights go before the policies that confine them.
fn remove_the_rest(client: &Client) -> Result<()> {
    for (version, kind) in [
        (RBAC, "RoleBinding"),
        (RBAC, "Role"),
        ("batch/v1", "Job"),
        (ADMISSION, BINDING),
        (ADMISSION, POLICY),
    ] {
        let all = manifests::collection(version, kind, None);
        let labelled = paths::with_query(&all, &[("labelSelector", SOURCE)]);
        let objects = match version {
            // Kubernetes 1.30 leaves `items` out of these lists when they are empty.
            ADMISSION => items(&client.get::<Value>(&labelled, soon())?["items"]).to_vec(),
            _ => list(client, &labelled)?,
        };
        for object in objects {
            let home =
                manifests::collection(version, kind, object["metadata"]["namespace"].as_str());
            delete(client, &paths::object(&home, manifests::name(&object)))?;
        }
    }
    let selector = [("fieldSelector", "type=bootstrap.kubernetes.io/token")];
    for secret in list::<Value>(client, &paths::with_query(token::SECRETS, &selector))? {
        if token::Secret::deserialize(&secret)?.is_ours() {
            let path = paths::object(token::SECRETS, manifests::name(&secret));
            delete(client, &path)?;
        }
    }
    let mut going = Vec::new();
    for object in manifests::all()?.iter().rev() {
        let path = manifests::path(object)?;
        if object["kind"] == "Namespace" && manifests::is_terminating(client)? {
            continue;
        }
        delete(client, &path)?;
        going.push((manifests::describe(object), path));
    }
    let swept = poll(SWEEP, || {
        going.retain(|(_, path)| !matches!(client.find::<Value>(path, soon()), Ok(None)));
        let first = going.first().map(|(what, _)| what.clone());
        Ok(first.map_or(Progress::Done(()), Progress::Waiting))
    })?;
    if let Progress::Waiting(what) = swept {
        log::warn!(
            "the cluster is still deleting the {what}; until {NAMESPACE} is gone, `install` has to wait"
        );
    }
    Ok(())
}

/// It comes last, because a node that still follows the cluster would put its condition back.
fn unmark_nodes(client: &Client) -> Result<()> {
    for node in list::<Node>(client, paths::NODES)? {
        let path = paths::object(paths::NODES, &node.metadata.name);
        let ours = node
            .metadata
            .labels
            .keys()
            .filter(|it| it.starts_with(UNIT_LABEL));
        let labels = Map::from_iter(ours.map(|key| (key.clone(), Value::Null)));
        if !labels.is_empty() {
            client.strategic_patch(&path, &json!({"metadata": {"labels": labels}}), soon())?;
        }
        if node.condition(NODE_CONDITION).is_some() {
            let conditions = json!([{"type": NODE_CONDITION, "$patch": "delete"}]);
            let patch = json!({"status": {"conditions": conditions}});
            client.strategic_patch(&(path + "/status"), &patch, soon())?;
        }
    }
    Ok(())
}

/// An earlier run may have got as far as the CRDs.
fn list<T: DeserializeOwned>(client: &Client, path: &str) -> Result<Vec<T>> {
    match client.list(path, soon()) {
        Err(error) if error.kind == Kind::NoResource => Ok(Vec::new()),
        other => Ok(other?.items),
    }
}

fn delete(client: &Client, path: &str) -> Result<bool> {
    let deleted = client.delete(path, soon());
    deleted.with_context(|| format!("cannot delete {path}"))
}
