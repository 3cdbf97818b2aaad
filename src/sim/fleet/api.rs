//! A model of the API server, with versions, conflicts, lost replies and outages.

use crate::cluster::conditions::Published;
use crate::cluster::count::{Finding, Survey};
use crate::cluster::objects;
use crate::cluster::turns::Ages;
use crate::cluster::turns::lease::Lease;
use crate::cluster::turns::server::{Fresh, Server};
use crate::fleet::{Desired, Member, Tally};
use crate::kube::report::UnitReport;
use crate::kube::{Error, Kind, Result};
use crate::state::time::Moment;
use crate::unit::{Available, Manifest, Rollout, Snapshot};
use fastrand::Rng;
use serde_json::{Value, json};
use std::cell::RefCell;
use std::collections::BTreeMap;

#[derive(Default)]
pub struct Api {
    /// Whole objects, by name.
    pub units: BTreeMap<String, Value>,
    pub nodes: BTreeMap<String, Value>,
    pub reports: BTreeMap<String, UnitReport>,
    pub leases: BTreeMap<String, Lease>,
    /// Grows with each write of a Unit, which a node's watch would tell of.
    pub unit_writes: u64,
    /// Grows with each write.
    pub version: u64,
    ages: Ages,
}

/// One node's way to the server.
pub struct Connection<'a> {
    pub api: &'a RefCell<Api>,
    /// One in three writes is made and not answered, and another is overtaken by someone else's.
    pub faults: Option<RefCell<Rng>>,
}

fn manifest(object: &Value) -> Manifest {
    let unit = Manifest::from_object(object.clone()).unwrap();
    unit.with_last_good(object["status"].get("lastGoodSpec"))
}

impl Api {
    /// Writes to a Unit, if it exists.
    pub fn edit(&mut self, name: &str, change: impl FnOnce(&mut Value)) {
        let Some(object) = self.units.get_mut(name) else {
            return;
        };
        let spec = object["spec"].clone();
        change(object);
        let generation = object["metadata"]["generation"].as_i64().unwrap_or(0);
        object["metadata"]["generation"] = json!(generation + i64::from(object["spec"] != spec));
        self.version += 1;
        self.unit_writes += 1;
        object["metadata"]["resourceVersion"] = json!(self.version.to_string());
    }

    pub fn create(&mut self, name: &str) {
        let uid = format!("{:08}", self.version);
        let object = json!({
            "metadata": {"name": name, "uid": uid, "creationTimestamp": uid},
            "status": {"observedGeneration": -1, "rollout": {}},
        });
        self.units.entry(name.to_owned()).or_insert(object);
    }

    pub fn delete(&mut self, name: &str) {
        self.units.remove(name);
        self.unit_writes += 1;
    }

    pub fn desired(&self, name: &str) -> Option<Desired> {
        let unit = manifest(self.units.get(name)?);
        Some(Desired::new(unit, &Available::new()))
    }

    pub fn published(&self, name: &str) -> Option<Published> {
        Published::read(&self.units.get(name)?["status"])
    }

    pub fn snapshot(&self) -> Snapshot {
        let units = self.units.values().map(manifest);
        Snapshot {
            units: units.map(|it| it.staged(&Available::new())).collect(),
            ..Snapshot::default()
        }
    }

    /// What the node that counts does.
    pub fn count(&mut self, now: Moment) {
        let members = Vec::from_iter(self.nodes.iter().map(|(name, node)| {
            let node = serde_json::from_value(node.clone()).unwrap();
            Member::new(name.clone(), self.reports.get(name).cloned(), Some(node))
        }));
        let objects = self
            .units
            .values()
            .map(|it| objects::unit(&it.to_string()).unwrap());
        let objects = Vec::from_iter(objects);
        let units = objects.iter().map(|(unit, remote)| {
            let desired = Desired::new(unit.clone(), &Available::new());
            let tally = Tally::of(&desired, &members);
            (desired, tally, remote)
        });
        let survey = Survey {
            members: self.nodes.keys().cloned().collect(),
            units: units.collect(),
            leases: self.leases.values().cloned().collect(),
        };
        let mut findings = survey.findings(None, &mut self.ages, now);
        findings.retain(|it| it.is_wrong || it.count != it.published.count);
        for Finding { unit, patch, .. } in findings {
            self.edit(&unit, |object| {
                for step in patch {
                    let value = match step["from"].as_str() {
                        Some(from) => object.pointer(from).unwrap().clone(),
                        None => step["value"].clone(),
                    };
                    object["status"][&step["path"].as_str().unwrap()["/status/".len()..]] = value;
                }
            });
        }
    }
}

impl Connection<'_> {
    fn loses_reply(&self) -> bool {
        let dice = self.faults.as_ref();
        dice.is_some_and(|dice| dice.borrow_mut().u8(..3) == 0)
    }

    fn reply<T>(&self, answer: T) -> Result<T> {
        if self.loses_reply() {
            return Err(Error::new(Kind::Silent, "the reply is lost"));
        }
        Ok(answer)
    }
}

impl Server for Connection<'_> {
    fn unit(&self, name: &str) -> Result<Option<Fresh>> {
        let api = self.api.borrow();
        Ok(api.units.get(name).map(|object| {
            let unit = manifest(object);
            let count = api.published(name).unwrap().count;
            Fresh {
                is_good_somewhere: count.generation == unit.generation && count.good > 0,
                version: object["metadata"]["resourceVersion"].to_string(),
                values: Available::new(),
                own_keys: Vec::new(),
                is_paused: unit.spec.parse().is_ok_and(|spec| spec.paused),
                unit,
            }
        }))
    }

    fn record(&self, fresh: &Fresh, rollout: &Rollout) -> Result<bool> {
        let name = &fresh.unit.name;
        let is_same = self
            .unit(name)?
            .is_some_and(|it| it.version == fresh.version);
        if !is_same || self.loses_reply() {
            return Ok(false);
        }
        let mut api = self.api.borrow_mut();
        api.edit(name, |object| object["status"]["rollout"] = json!(rollout));
        self.reply(true)
    }

    fn node_uid(&self, name: &str) -> Result<Option<String>> {
        let api = self.api.borrow();
        Ok(api.nodes.contains_key(name).then(|| name.to_owned()))
    }

    fn leases_of(&self, node: &str) -> Result<Vec<Lease>> {
        let api = self.api.borrow();
        let own = api
            .leases
            .values()
            .filter(|it| it.terms.holder.node == node);
        Ok(own.cloned().collect())
    }

    fn lease(&self, name: &str) -> Result<Option<Lease>> {
        Ok(self.api.borrow().leases.get(name).cloned())
    }

    fn put(&self, lease: &Lease) -> Result<Option<Lease>> {
        let mut api = self.api.borrow_mut();
        let stored = api.leases.get(&lease.name);
        if stored.and_then(|it| it.version.as_ref()) != lease.version.as_ref() {
            return Ok(None);
        }
        api.version += 1;
        let lease = Lease {
            version: Some(api.version.to_string()),
            ..lease.clone()
        };
        api.leases.insert(lease.name.clone(), lease.clone());
        self.reply(Some(lease))
    }

    fn delete(&self, lease: &Lease) -> Result<()> {
        let mut api = self.api.borrow_mut();
        api.version += 1;
        api.leases
            .retain(|name, it| *name != lease.name || it.version != lease.version);
        self.reply(())
    }
}
