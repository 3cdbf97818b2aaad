//! One test's share of a cluster: Units that select only that test's nodes.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;
use std::sync::{Mutex, OnceLock};

use lab::{ControlPlane, Output, Run};
use serde_json::{Value, json};

pub const UNITS: &str = "/apis/core.systemd.warmmetal.tech/v1/units";
pub const REPORTS: &str = "/apis/bootunit.dev/v1alpha1/unitreports";
pub const NODES: &str = "/api/v1/nodes";
pub const LEASES: &str = "/apis/bootunit.dev/v1alpha1/namespaces/bootunit-system/unitleases";
pub const GROUP: &str = "system:bootstrappers:bootunit";

#[derive(Clone)]
pub struct Team<'a> {
    pub plane: &'a ControlPlane,
    /// Labels the team's nodes, and is the name of its main Unit.
    pub name: &'static str,
    /// What `install` wrote.
    pub config: PathBuf,
}

impl<'a> Team<'a> {
    /// A team on the shared control plane, where no other test may have its name.
    #[track_caller]
    pub fn new(name: &'static str) -> Self {
        static NAMES: Mutex<BTreeSet<&str>> = Mutex::new(BTreeSet::new());
        let is_new = NAMES.lock().unwrap().insert(name);
        assert!(is_new, "another test has a team called {name}");
        static CONFIG: OnceLock<PathBuf> = OnceLock::new();
        let plane = ControlPlane::shared();
        let config = CONFIG.get_or_init(|| plane.install()).clone();
        Self {
            plane,
            name,
            config,
        }
    }

    /// A team with `plane` to itself.
    pub fn alone(plane: &'a ControlPlane, name: &'static str) -> Self {
        Self {
            plane,
            name,
            config: plane.install(),
        }
    }

    pub fn token(&self) -> String {
        fs::read_to_string(self.config.join("token")).unwrap()
    }

    /// Runs a workstation command as the cluster's administrator.
    pub fn admin(&self, args: &[&str]) -> Output {
        self.plane
            .bootunit()
            .env("KUBECONFIG", self.plane.kubeconfig())
            .args(args)
            .run()
    }

    /// Creates the main Unit, or patches its spec.
    #[track_caller]
    pub fn put(&self, spec: Value) -> Value {
        self.put_named(self.name, spec)
    }

    #[track_caller]
    pub fn put_named(&self, name: &str, mut spec: Value) -> Value {
        if spec.get("nodeLabelSelector").is_none() {
            spec["nodeLabelSelector"] = json!({"matchLabels": {"team": self.name}});
        }
        match self.plane.request(
            "PATCH",
            &format!("{UNITS}/{name}"),
            Some(&json!({"spec": spec})),
        ) {
            (200, unit) => unit,
            (404, _) => self.plane.create(UNITS, &unit(name, spec)),
            refusal => panic!("{refusal:?}"),
        }
    }

    /// Makes the main Unit lay `content` at `/etc/motd`.
    #[track_caller]
    pub fn say(&self, content: &str) -> Value {
        self.put(file("/etc/motd", content))
    }

    /// Gives the main Unit a spec that the cluster admits and that fails on every node.
    #[track_caller]
    pub fn spoil(&self) -> Value {
        self.put(
            json!({"files": [{"path": "/etc/motd", "content": "bad", "owner": "no-such-user"}]}),
        )
    }

    pub fn unit_path(&self) -> String {
        format!("{UNITS}/{}", self.name)
    }

    /// The main Unit's `status.error`.
    pub fn error(&self) -> String {
        text(&self.get(&self.unit_path())["status"]["error"])
    }

    /// The nodes that hold the main Unit's Leases, sorted.
    pub fn lease_holders(&self) -> Vec<String> {
        let leases = self.items(&format!(
            "{LEASES}?labelSelector=bootunit.dev/unit={}",
            self.name
        ));
        let mut holders: Vec<_> = leases
            .iter()
            .map(|lease| text(&lease["spec"]["holderIdentity"]))
            .collect();
        holders.sort();
        holders
    }

    /// The nodes that have recorded a failure on the main Unit.
    pub fn failed_on(&self) -> Vec<String> {
        let unit = self.get(&self.unit_path());
        let failures = unit["status"]["rollout"]["failures"].as_array().into_iter();
        failures.flatten().map(|it| text(&it["node"])).collect()
    }

    /// Gives the main Unit's first turn to a node that falls silent while it removes an earlier Unit
    /// of that name, for `seconds`. Returns the Lease's path.
    pub fn occupy(&self, seconds: u64) -> String {
        let claim = json!({"ticket": "", "kind": "Deletion", "span": seconds * 1_000_000});
        let terms = json!({
            "pool": {"Unit": self.name}, "slot": 0, "claims": {self.name: claim},
            "holder": {"node": "silent", "agent": "silent"},
        });
        let name = format!("{}.turn.0", self.name);
        let metadata = json!({
            "name": name,
            "labels": {"bootunit.dev/unit": self.name},
            "annotations": {"bootunit.dev/revision": terms.to_string()},
        });
        let lease = json!({
            "apiVersion": "bootunit.dev/v1alpha1", "kind": "UnitLease",
            "metadata": metadata, "spec": {"holderIdentity": "silent"},
        });
        self.plane.create(LEASES, &lease);
        format!("{LEASES}/{name}")
    }

    /// Makes the Node `name`, as kubelet would.
    pub fn register(&self, name: &str) -> Value {
        self.plane.create(
            NODES,
            &json!({"metadata": {"name": name, "labels": {"team": self.name}}}),
        )
    }

    /// The object at `path`, or null.
    pub fn get(&self, path: &str) -> Value {
        self.plane.fetch(path).unwrap_or_default()
    }

    pub fn items(&self, path: &str) -> Vec<Value> {
        self.get(path)["items"].as_array().unwrap().clone()
    }

    #[track_caller]
    pub fn patch(&self, path: &str, change: Value) {
        let (status, body) = self.plane.request("PATCH", path, Some(&change));
        assert_eq!(status, 200, "{body}");
    }

    #[track_caller]
    pub fn delete(&self, path: &str) {
        let (status, body) = self.plane.request("DELETE", path, None);
        assert_eq!(status, 200, "{body}");
    }
}

pub fn unit(name: &str, spec: Value) -> Value {
    json!({"apiVersion": "core.systemd.warmmetal.tech/v1", "kind": "Unit", "metadata": {"name": name}, "spec": spec})
}

pub fn file(path: &str, content: &str) -> Value {
    json!({"files": [{"path": path, "content": content}]})
}

/// A JSON string's text, or nothing.
pub fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

/// The entry for `unit` in a node's status or its report's, or null.
pub fn entry(status: &Value, unit: &str) -> Value {
    let mut units = status["units"].as_array().into_iter().flatten();
    units
        .find(|entry| entry["name"] == unit)
        .cloned()
        .unwrap_or_default()
}

#[track_caller]
pub fn assert_mentions(text: &str, words: &[&str]) {
    for word in words {
        assert!(text.contains(word), "no {word:?} in {text:?}");
    }
}
