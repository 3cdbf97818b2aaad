//! The way to the cluster, step by step: the server, its CA, the clock, the credentials and the CRDs.

use super::{Diagnosis, SET_THE_CLOCK, rights};
use crate::agent::identity::identify;
use crate::config::Settings;
use crate::deadline::Deadline;
use crate::host::{Host, facts};
use crate::kube::{self, Client, Error, Kind, Result, paths};
use crate::state::exchange::Identity;
use crate::store::node::NodeStore;
use crate::unit::Labels;
use serde::Deserialize;
use serde_json::Value;

pub fn check(diagnosis: &mut Diagnosis, settings: &Settings) {
    let deadline = Deadline::after(settings.deadline);
    if let Err(error) = follow(diagnosis, settings, deadline) {
        let (check, fix) = remedy(&error, settings);
        diagnosis.fail(check, error, fix);
    }
    for check in ["server", "CA", "credential", "CRDs", "rights"] {
        if !diagnosis.has(check) {
            diagnosis.skip(check, "not until the failure above is mended");
        }
    }
}

fn remedy(error: &Error, settings: &Settings) -> (&'static str, &'static str) {
    let hosted = facts::hosts_api_server(&settings.layout);
    let unwritten = settings.kubeconfig.iter().any(|file| !file.exists());
    match error.kind {
        Kind::Config if unwritten => (
            "config",
            "start or join the cluster, which writes the kubeconfig, or correct its path",
        ),
        Kind::Config => (
            "config",
            "`bootunit install --out DIR` writes a config, a CA and a token that belong together",
        ),
        Kind::Clock => ("clock", SET_THE_CLOCK),
        Kind::Untrusted => (
            "CA",
            "use the ca.crt that `bootunit install` writes for this cluster, and a server address that is in its certificate",
        ),
        Kind::Unreachable | Kind::Silent if hosted => (
            "server",
            "this node's own kubelet runs the API server: start kubelet",
        ),
        _ => (
            "server",
            "check that the API server is up, the `server` setting, and the network between",
        ),
    }
}

fn follow(diagnosis: &mut Diagnosis, settings: &Settings, deadline: Deadline) -> Result<()> {
    let client = Client::for_node(settings, deadline)?;
    let mut answers = Vec::new();
    for (name, alone) in client.each_credential() {
        // Anyone who is known may ask this, so a refusal is about the credential and not its rights.
        match alone.get::<Value>("/api", deadline) {
            Err(error) if error.kind == Kind::Unauthorized => answers.push(Err(error)),
            Err(error) if error.kind != Kind::Forbidden => return Err(error),
            _ => answers.push(Ok((name, alone))),
        }
    }
    diagnosis.ok("server", format!("{} answers", client.server()));
    diagnosis.ok("CA", "it signed the server's certificate");
    diagnosis.ok("clock", "it is within the life of the server's certificate");

    let covered = answers.iter().any(Result::is_ok);
    for answer in &answers {
        match answer {
            Ok((name, _)) => diagnosis.ok("credential", format!("{name} is accepted")),
            Err(error) if covered => diagnosis.warn("credential", error, "none while the other one works; a node that has no disk needs a token at each boot"),
            Err(error) => diagnosis.fail("credential", error, "run `bootunit install --out DIR` (--token-ttl sets its life), and give this node DIR/token"),
        }
    }
    let accepted: Vec<_> = answers.into_iter().flatten().collect();
    let served = covered && check_crds(diagnosis, &client, deadline)?;
    if served && rights::check(diagnosis, &accepted, deadline)? {
        let identity = identity(settings)?;
        let node = client.find(&paths::object(paths::NODES, &identity.name), deadline)?;
        let labels = check_name(diagnosis, identity, node);
        rights::check_jobs(diagnosis, &client, settings.layout.scope, &labels, deadline)?;
    }
    Ok(())
}

/// Asks discovery, since a request for the objects is a 403 where the rights are missing as well.
fn check_crds(diagnosis: &mut Diagnosis, client: &Client, deadline: Deadline) -> Result<bool> {
    let mut missing = Vec::new();
    for (group, version, plural) in [
        (rights::UNITS, "v1", "units"),
        (rights::OURS, "v1alpha1", "unitreports"),
        (rights::OURS, "v1alpha1", "unitleases"),
    ] {
        let served = match client.get::<Value>(&format!("/apis/{group}/{version}"), deadline) {
            Err(error) if matches!(error.kind, Kind::NoResource | Kind::NotFound) => Value::Null,
            other => other?,
        };
        let resources = kube::items(&served["resources"]);
        if !resources.iter().any(|it| it["name"] == plural) {
            missing.push(format!("{plural}.{group}"));
        }
    }
    if missing.is_empty() {
        diagnosis.ok("CRDs", "they are installed");
    } else {
        let message = format!("a CRD is missing: {}", missing.join(", "));
        diagnosis.fail("CRDs", message, rights::INSTALL);
    }
    Ok(missing.is_empty())
}

fn identity(settings: &Settings) -> Result<Identity> {
    match NodeStore::new(settings).load(&Host::new(&settings.layout), false) {
        Ok(mut state) => Ok(identify(settings, &mut state)),
        Err(error) => Err(Error::new(Kind::Config, format!("{error:#}"))),
    }
}

/// Returns the labels by which Units select this node.
fn check_name(diagnosis: &mut Diagnosis, identity: Identity, node: Option<Value>) -> Labels {
    let name = &identity.name;
    let info = node.as_ref().map(|node| &node["status"]["nodeInfo"]);
    let theirs = info.and_then(|info| info["systemUUID"].as_str());
    if matches!(name.as_str(), "localhost" | "localhost.localdomain") {
        let message = format!("this node is called {name}, so it does not report");
        diagnosis.fail("name", message, "set its hostname, or nodeName");
    } else if theirs.is_some_and(|theirs| identity.is_other_machine(theirs)) {
        let message =
            format!("two hosts have the name {name}: its Node has another machine's systemUUID");
        let fix = "rename one, or delete the Node if that machine is gone";
        diagnosis.fail("name", message, fix);
    } else if node.is_none() {
        let message = format!(
            "there is no Node {name}, so Units select this node by its last known or default labels"
        );
        let fix = "none if kubelet has yet to join; if it uses another name, set nodeName to that";
        diagnosis.warn("name", message, fix);
    } else {
        diagnosis.ok("name", name);
    }
    let labels = node.and_then(|node| Labels::deserialize(&node["metadata"]["labels"]).ok());
    labels.unwrap_or(identity.fallback_labels)
}
