//! One node's view of the cluster, filled by lists and kept current by events.

use super::Identity;
use super::node_secrets::NodeSecrets;
use super::objects::{self, RemoteStatus};
use crate::deadline::Deadline;
use crate::host::facts;
use crate::kube::{Client, Error, Event, Kind, Node, Result, meta, paths};
use crate::state::{boot::ViewAge, time::Moment};
use crate::unit::{Bytes, Labels, Manifest, Snapshot, Uid, ValueKind, ValueRef, check_limits};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

/// A collection that a node lists and watches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Feed {
    Units,
    Node,
    Values(ValueKind),
}

impl Feed {
    pub fn path(self, node: &str) -> String {
        let named = format!("metadata.name={node}");
        match self {
            Self::Units => paths::UNITS.to_owned(),
            Self::Node => paths::with_query(paths::NODES, &[("fieldSelector", &named)]),
            Self::Values(kind) => paths::values(kind).to_owned(),
        }
    }
}

/// All that writing to the cluster needs to know of it.
#[derive(Clone)]
pub struct Contact {
    pub client: Client,
    pub identity: Identity,
    pub node: Option<Arc<Node>>,
    /// Why this node must not write under its name.
    pub refusal: Option<String>,
    /// It may not read the Secrets or the ConfigMaps that its Units refer to.
    pub lacks_values: bool,
    pub units: Arc<BTreeMap<String, Manifest>>,
    pub statuses: Arc<BTreeMap<String, RemoteStatus>>,
}

#[derive(Default)]
struct Units {
    objects: Arc<BTreeMap<String, Manifest>>,
    statuses: Arc<BTreeMap<String, RemoteStatus>>,
    bytes: u64,
}

/// A snapshot of the cluster, and how recent it is.
#[derive(Clone, PartialEq)]
pub struct View {
    pub snapshot: Arc<Snapshot>,
    pub age: ViewAge,
    /// Whether this machine's Node is `Ready`. `None` if there is none, or it can't be read now.
    pub node_ready: Option<bool>,
}

impl View {
    /// Whether the two have the same content, from the same lists.
    pub fn repeats(&self, other: &Self) -> bool {
        self.age.listed_at == other.age.listed_at
            && self.node_ready == other.node_ready
            && self.snapshot == other.snapshot
    }
}

pub struct Store {
    listed_at: Moment,
    pub client: Client,
    pub identity: Identity,
    units: Units,
    node: Option<Arc<Node>>,
    /// The watch of the Node has gone silent, so the Node may have changed since.
    node_is_stale: bool,
    /// The uid of the Units' CRD, with the uids of the Units that it was asked for.
    definition: Option<(Option<Uid>, BTreeSet<String>)>,
    /// The keys that this node's Units refer to. No other is cached.
    own: BTreeSet<ValueRef>,
    /// Those, and the keys that other nodes' failures name. No other is kept, even in memory.
    wanted: BTreeSet<ValueRef>,
    values: BTreeMap<ValueRef, Bytes>,
    node_secrets: NodeSecrets,
    listed: BTreeSet<Feed>,
    /// The feeds that we have no right to read, and so take as empty.
    denied: BTreeSet<Feed>,
    /// Whether any 403 fails [`Self::complete`], because the server may still be starting.
    pub retries_denials: bool,
    /// The Node's last labels, which outlast it.
    labels: Option<Labels>,
}

impl Contact {
    pub fn node_labels(&self) -> Option<&Labels> {
        self.node.as_ref().map(|node| &node.metadata.labels)
    }
}

impl Store {
    /// A view with nothing in it until [`Self::complete`].
    pub fn new(client: Client, identity: Identity) -> Self {
        Self {
            listed_at: facts::now(),
            client,
            identity,
            units: Units::default(),
            node: None,
            node_is_stale: false,
            definition: None,
            own: BTreeSet::new(),
            wanted: BTreeSet::new(),
            values: BTreeMap::new(),
            node_secrets: NodeSecrets::default(),
            listed: BTreeSet::new(),
            denied: BTreeSet::new(),
            retries_denials: false,
            labels: None,
        }
    }

    /// Saves a request if the Units are still those of `cached`.
    pub fn remember(&mut self, cached: &Snapshot) {
        let uids = cached.units.iter().map(|unit| unit.uid.clone());
        if cached.definition.is_some() {
            self.definition = Some((cached.definition.clone(), uids.collect()));
        }
    }

    /// Asks whenever a Unit has come or gone, since the deletion of the CRD deletes them all.
    fn ask_for_definition(&mut self, deadline: Deadline) -> Result<()> {
        let uids = self.units.objects.values().map(|unit| &unit.uid);
        let uids = BTreeSet::from_iter(uids.cloned());
        if self.definition.as_ref().is_some_and(|(_, it)| *it == uids) {
            return Ok(());
        }
        let found = match self.client.find_metadata(paths::UNITS_CRD, deadline) {
            Err(error) if error.kind == Kind::Forbidden => None,
            other => other?.filter(|it| it.deletion_timestamp.is_none()),
        };
        self.definition = Some((found.map(|it| Uid(it.uid)), uids));
        Ok(())
    }

    /// Lists whatever the view lacks. Returns each feed that is now to be watched from another
    /// version, or not at all.
    pub fn complete(&mut self, deadline: Deadline) -> Result<Vec<(Feed, Option<String>)>> {
        let mut moved = Vec::new();
        for feed in [Feed::Units, Feed::Node] {
            if !self.listed.contains(&feed) {
                moved.push((feed, self.list(feed, deadline)?));
            }
        }
        self.ask_for_definition(deadline)?;
        if let Some(node) = self.own_node() {
            self.labels = Some(node.metadata.labels.clone());
        }

        let identity = &self.identity;
        let units = self.units.objects.values();
        let labels = self.labels.as_ref().unwrap_or(&identity.fallback_labels);
        let mut wanted = BTreeSet::new();
        let mut secrets = BTreeSet::new();
        for unit in units.flat_map(|it| it.versions_with("KeyRef")) {
            if unit.selects(identity.scope, labels)
                && let Ok(spec) = unit.spec.parse()
            {
                wanted.extend(spec.node_refs(&identity.name, labels));
                secrets.extend(
                    spec.vars
                        .iter()
                        .flat_map(|it| it.secrets_of(&identity.name, labels)),
                );
            }
        }
        let certified = self.client.certified_as(&identity.name);
        self.node_secrets.complete(secrets, certified, deadline)?;
        self.own.clone_from(&wanted);
        for unit in self.units.objects.values() {
            let selects = |unit: &Manifest| unit.selects(identity.scope, labels);
            let mut named = unit.refs_of_failures().peekable();
            if named.peek().is_some()
                && (selects(unit) || unit.as_last_good().as_ref().is_some_and(selects))
            {
                wanted.extend(named);
            }
        }
        for new in wanted.difference(&self.wanted) {
            self.listed.remove(&Feed::Values(new.kind));
        }
        self.values.retain(|key, _| covers(&wanted, key));
        self.wanted = wanted;

        for kind in [ValueKind::Secret, ValueKind::ConfigMap] {
            let feed = Feed::Values(kind);
            if !self.wanted.iter().any(|it| it.kind == kind) {
                moved.extend(self.listed.take(&feed).map(|feed| (feed, None)));
            } else if !self.listed.contains(&feed) {
                moved.push((feed, self.list(feed, deadline)?));
            }
        }
        Ok(moved)
    }

    /// Makes the next [`Self::complete`] list `feed` again.
    pub fn forget(&mut self, feed: Feed) {
        self.listed.remove(&feed);
    }

    /// Whether a part of the view is taken as empty.
    pub fn has_denials(&self) -> bool {
        !self.denied.is_empty()
    }

    /// Makes the next [`Self::complete`] ask again for what was denied, and for what no watch tells of.
    pub fn review(&mut self) {
        self.node_secrets.review();
        self.listed.retain(|feed| !self.denied.contains(feed));
        self.definition.take_if(|(uid, _)| uid.is_none());
    }

    fn list(&mut self, feed: Feed, deadline: Deadline) -> Result<Option<String>> {
        let version = match self.fetch(feed, deadline) {
            Ok(version) => {
                self.denied.remove(&feed);
                Some(version)
            }
            Err(error) if error.kind == Kind::Forbidden => {
                let fix =
                    "`bootunit install` grants a node its rights, and makes a token that has them";
                let error = error.with_fix(fix);
                // Without the other feeds, the Units that need neither labels nor values still apply.
                if feed == Feed::Units || self.retries_denials {
                    return Err(error);
                }
                if self.denied.insert(feed) {
                    log::warn!("{error}");
                }
                None
            }
            Err(error) => return Err(error),
        };
        self.listed.insert(feed);
        Ok(version)
    }

    fn fetch(&mut self, feed: Feed, deadline: Deadline) -> Result<String> {
        let client = &self.client;
        let path = feed.path(&self.identity.name);
        Ok(match feed {
            Feed::Units => {
                let add = |units: &mut Units, text: &str| units.put(text).map(drop);
                let list = client.list_into(&path, deadline, add)?;
                self.units = list.items;
                list.version
            }
            Feed::Node => {
                let mut list = client.list::<Node>(&path, deadline)?;
                self.node = list.items.pop().map(Arc::new);
                self.node_is_stale = false;
                list.version
            }
            Feed::Values(kind) => {
                let add = |values: &mut BTreeMap<_, _>, text: &str| {
                    values.extend(objects::values(text, kind, &self.wanted)?);
                    within_limits(0, self.units.bytes + size(values))
                };
                let list = client.list_into(&path, deadline, add)?;
                self.values.retain(|key, _| key.kind != kind);
                self.values.extend(list.items);
                list.version
            }
        })
    }

    /// Notes whether the watch of `feed` is silent. Returns whether the view has changed.
    pub fn set_silent(&mut self, feed: Feed, is_silent: bool) -> bool {
        let was_ready = self.node_ready();
        if feed == Feed::Node {
            self.node_is_stale = is_silent;
        }
        self.node_ready() != was_ready
    }

    /// Takes in one event. Returns whether the view may have changed.
    pub fn update(&mut self, feed: Feed, event: Event) -> Result<bool> {
        let text = &event.object;
        let deleted = event.deleted;
        match feed {
            Feed::Units if deleted => Ok(self.units.remove(&meta::metadata(text)?.name).is_some()),
            Feed::Units => self.units.put(text),
            Feed::Node => {
                let node = (!deleted).then_some(Arc::new(meta::parse(text, "Node")?));
                let was_ready = self.node_ready();
                let old = std::mem::replace(&mut self.node, node);
                self.node_is_stale = false;
                let is_same =
                    old.as_deref().map(Node::identity) == self.node.as_deref().map(Node::identity);
                Ok(!is_same || self.node_ready() != was_ready)
            }
            Feed::Values(kind) => {
                let name = meta::metadata(text)?.name;
                let in_object = |key: &ValueRef| key.kind == kind && key.name == name;
                self.values.retain(|key, _| !in_object(key));
                if !deleted {
                    let values = objects::values(text, kind, &self.wanted)?;
                    self.values.extend(values);
                }
                within_limits(0, self.units.bytes + size(&self.values))?;
                Ok(self.wanted.iter().any(in_object))
            }
        }
    }

    pub fn view(&self) -> View {
        let age = ViewAge {
            listed_at: self.listed_at,
            updated_at: facts::now(),
        };
        let by_id = |(key, value): (&ValueRef, &Bytes)| (key.id(), value.clone());
        let all = self.values.iter().map(by_id).collect();
        let own = self.values.iter().filter(|(key, _)| covers(&self.own, key));
        let units = self.units.objects.values();
        let snapshot = Arc::new(Snapshot {
            ca_pins: self.client.ca_pins(),
            node: self.identity.name.clone(),
            labels: self.own_node().map(|node| node.metadata.labels.clone()),
            definition: self.definition.as_ref().and_then(|(uid, _)| uid.clone()),
            units: units.map(|unit| unit.staged(&all)).collect(),
            values: own.map(by_id).chain(self.node_secrets.entries()).collect(),
        });
        View {
            snapshot,
            age,
            node_ready: self.node_ready(),
        }
    }

    fn node_ready(&self) -> Option<bool> {
        let is_current = !self.node_is_stale && !self.denied.contains(&Feed::Node);
        self.own_node().filter(|_| is_current)?.is_ready()
    }

    pub fn contact(&self) -> Contact {
        Contact {
            client: self.client.clone(),
            identity: self.identity.clone(),
            node: self.own_node().cloned(),
            units: self.units.objects.clone(),
            refusal: self.placeholder_name().or_else(|| self.name_conflict()),
            lacks_values: self.denied.iter().any(|it| matches!(it, Feed::Values(_))),
            statuses: self.units.statuses.clone(),
        }
    }

    fn own_node(&self) -> Option<&Arc<Node>> {
        let node = self.node.as_ref();
        node.filter(|_| self.name_conflict().is_none())
    }

    fn placeholder_name(&self) -> Option<String> {
        let name = &self.identity.name;
        matches!(name.as_str(), "localhost" | "localhost.localdomain").then(|| {
            format!("this node is called {name}, as any machine may be, so it does not report; set its hostname or nodeName")
        })
    }

    fn name_conflict(&self) -> Option<String> {
        let theirs = self.node.as_ref()?.info("systemUUID").trim();
        let ours = self.identity.system_uuid.as_ref()?.trim();
        let name = &self.identity.name;
        self.identity.is_other_machine(theirs).then(|| {
            format!(
                "two hosts have the name {name}: its Node belongs to another machine, with the systemUUID {theirs}, \
                 and this one has {ours}; rename one of them, or delete the Node if that machine is gone"
            )
        })
    }
}

impl Units {
    /// Returns whether the Unit is new or was edited.
    fn put(&mut self, text: &str) -> Result<bool> {
        let (unit, remote) = objects::unit(text)?;
        let name = unit.name.clone();
        let edited = self.objects.get(&name) != Some(&unit);
        if edited {
            self.remove(&name);
            self.bytes += unit.spec.json().len() as u64;
            Arc::make_mut(&mut self.objects).insert(name.clone(), unit);
        }
        Arc::make_mut(&mut self.statuses).insert(name, remote);
        within_limits(self.objects.len(), self.bytes)?;
        Ok(edited)
    }

    fn remove(&mut self, name: &str) -> Option<Manifest> {
        let old = Arc::make_mut(&mut self.objects).remove(name)?;
        self.bytes -= old.spec.json().len() as u64;
        Arc::make_mut(&mut self.statuses).remove(name);
        Some(old)
    }
}

fn covers(wanted: &BTreeSet<ValueRef>, key: &ValueRef) -> bool {
    wanted.contains(key) || wanted.contains(&key.with_key(ValueRef::ALL))
}

fn size(values: &BTreeMap<ValueRef, Bytes>) -> u64 {
    values.values().map(|value| value.len() as u64).sum()
}

fn within_limits(units: usize, bytes: u64) -> Result<()> {
    check_limits(units, bytes)
        .map_err(|why| Error::new(Kind::Limit, format!("the cluster is {why}")))
}
