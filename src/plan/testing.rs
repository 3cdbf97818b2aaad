//! A node in memory, on which tests run the real planner and the real state machines.
//!
//! Its service `NAME.service` reads `/etc/NAME.conf`, and fails to start if that says `bad`
//! before any `#`.

use super::files::action::{Action, Work};
use super::observed::{Backup, Observed, System, Unreadable};
use super::planner::{Plan, plan};
use super::revisions::desired::{Desired, PassInfo, Sources, Trigger};
use super::systemd::queue::Queue;
use super::systemd::services::JobOrder;
use crate::{
    state::{
        health::report,
        ledger::{Body, Content, Entry, Extent, Lifetime, Meta, Shape, Version},
        node::{FilesLeft, NodeState, Results},
        service::Event,
        signs::{Sign, Vitals},
        step::{Events, step},
        systemd::{Activity, BootProgress, JobResult, UnitProperties, Verb},
        time::{Moment, SECOND, Span},
        unit::WorkError,
        verdict::Limits,
    },
    unit::{API_VERSION, Labels, NodeFacts, Origin, Scope, Snapshot, Ticket, UnitName, parse_file},
};
use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use crate::state::trial::{Check, CheckFailure, CheckId, CheckResult};

pub const UNIT_DIR: &str = "/etc/systemd/system";

pub const LIMITS: Limits = Limits {
    confirm_timeout: Span::seconds(120),
    deadline: Span::seconds(10),
};

pub const ROOT_FILE: Meta = Meta {
    mode: 0o644,
    uid: 0,
    gid: 0,
};

#[derive(Clone, Default)]
pub struct World {
    pub cluster: Snapshot,
    pub disabled: BTreeSet<String>,
    /// It has only the turns in `turns`. Otherwise it is alone, and has each that it may want.
    pub waits_for_turns: bool,
    pub turns: BTreeMap<String, Ticket>,
    pub disk: BTreeMap<PathBuf, (Shape, Option<Content>)>,
    /// The paths at which a rename fails.
    pub immutable: BTreeSet<PathBuf>,
    /// The files that another program has open for writing.
    pub open: BTreeSet<PathBuf>,
    pub sysctls: BTreeMap<String, String>,
    /// By SHA-256, which also stands for the content.
    pub downloads: BTreeSet<String>,
    pub units: BTreeMap<UnitName, UnitProperties>,
    pub state: NodeState,
    pub now: Moment,
    pub is_booting: bool,
    /// A systemd unit that is stopped lasts until the test removes it.
    pub is_slow_to_stop: bool,
    /// Whether the API server answers on a new connection. `None` for a node with no server.
    pub is_in_touch: Option<fn(&World) -> bool>,
    /// It has a server, and goes by its cache for now.
    pub is_offline: bool,
    backups: BTreeMap<String, Backup>,
    results: BTreeMap<UnitName, JobResult>,
    /// Gives out uids, job ids and the names of backups.
    serial: u32,
    effects: Vec<String>,
}

pub fn name(text: &str) -> UnitName {
    text.to_owned().try_into().unwrap()
}

impl World {
    /// Creates or edits a Unit in the cluster. `spec` is YAML in flow style, without its braces.
    pub fn put(&mut self, name: &str, spec: &str) -> &mut Self {
        let text = format!(
            "{{apiVersion: {API_VERSION}, kind: Unit, metadata: {{name: {name}}}, spec: {{{spec}}}}}"
        );
        let mut parsed = parse_file(text.as_bytes()).unwrap();
        let (_, mut unit) = parsed.units.pop().expect(&text);
        self.serial += 1;
        let earlier = self.cluster.units.iter().find(|it| it.name == name);
        unit.uid = earlier.map_or(format!("{:04}", self.serial), |it| it.uid.clone());
        unit.created.clone_from(&unit.uid);
        self.delete(name).cluster.units.push(unit);
        self
    }

    pub fn delete(&mut self, name: &str) -> &mut Self {
        self.cluster.units.retain(|unit| unit.name != name);
        self
    }

    pub fn write(&mut self, path: &str, content: &str, mode: u32) -> &mut Self {
        let body = Body::of(content.as_bytes());
        let meta = Meta { mode, ..ROOT_FILE };
        let file = (Shape { body, meta }, Some(Content::Held(content.into())));
        self.disk.insert(path.into(), file);
        self
    }

    pub fn link(&mut self, path: &str, target: &str, uid: u32) -> &mut Self {
        let body = Body::Symlink(target.into());
        let meta = Meta { uid, ..ROOT_FILE };
        self.disk.insert(path.into(), (Shape { body, meta }, None));
        self
    }

    /// Gives the host a systemd unit of its own, which is running.
    pub fn host(&mut self, unit: &str) -> &mut Self {
        self.start(&name(unit));
        self.write(&format!("{UNIT_DIR}/{unit}"), "the host's", 0o644)
    }

    pub fn read(&self, path: &str) -> Option<&str> {
        match self.disk.get(Path::new(path))?.1.as_ref()? {
            Content::Held(bytes) => str::from_utf8(bytes).ok(),
            Content::Stored(extent) => Some(&extent.digest),
        }
    }

    pub fn mode(&self, path: &str) -> u32 {
        self.disk[Path::new(path)].0.meta.mode
    }

    /// The Unit's phase and message.
    pub fn status(&self, name: &str) -> String {
        let mut units = report(&self.state.boot, &self.state.cache)
            .units
            .into_iter();
        let unit = units.find(|unit| unit.name == name);
        let line = unit.map(|unit| format!("{:?} {}", unit.phase, unit.message));
        line.unwrap_or("gone".to_owned()).trim_end().to_owned()
    }

    /// Runs passes for long enough to end a trial, and says what they did to the node.
    pub fn settle(&mut self) -> String {
        let mut effects = Vec::new();
        for pause in [0, 0, 0, 0, 0, 11] {
            self.now += pause * SECOND;
            effects.extend(self.pass(Trigger::Command));
        }
        effects.join(", ")
    }

    /// The same, for long enough to end a probation too.
    pub fn outlast(&mut self) -> String {
        let first = self.settle();
        self.now += LIMITS.confirm_timeout;
        first + &self.settle()
    }

    /// The disk stays, and so do the host's services.
    pub fn reboot(&mut self) -> &mut Self {
        self.serial += 1;
        self.state.boot.enter(self.serial.to_string(), None);
        self
    }

    pub fn pass(&mut self, trigger: Trigger) -> Vec<String> {
        let desired = self.begin(trigger);
        for _ in 0..40 {
            self.now += Span(1);
            let plan = self.plan(&desired);
            self.state.begin_changes(&plan.intent, self.now);
            let results = self.execute(&plan);
            self.state.update(&plan.intent, results, self.now);
            if plan.is_empty() && !step(&mut self.state, None, LIMITS, self.now).needs_plan {
                return std::mem::take(&mut self.effects);
            }
        }
        panic!("the pass has not settled: {:?}", self.effects);
    }

    /// Takes in systemd's news, as a pass does before its first plan.
    pub fn begin(&mut self, trigger: Trigger) -> Desired {
        self.now += Span(1);
        self.state.attempts = Default::default();
        let news = Vec::from_iter(self.state.boot.services.keys().cloned());
        let news = news.into_iter().map(|name| {
            let event = Event::Observed(self.describe(&name), self.results.remove(&name));
            (name, event)
        });
        let news = news.collect();
        self.state.observe(news, self.now);
        self.state.enter_boot(self.now);
        if self.is_offline {
            self.state.boot.summary.source = Origin::Cache;
        } else if self.is_in_touch.is_some() {
            self.state.boot.summary.source = Origin::Api;
        }
        let desired = self.desired(&self.cluster, trigger);
        desired.tell(&mut self.state);
        let due = self.state.due_checks().into_iter();
        let checks = due.map(|id| (id.clone(), self.check(&id))).collect();
        let kubelet = name("kubelet.service");
        let has_kubelet = self.read(&format!("{UNIT_DIR}/{kubelet}")).is_some();
        let news = Event::Watched(self.describe(&kubelet));
        let events = Events {
            checks: &checks,
            vitals: Some(Vitals {
                services: Vec::from_iter(has_kubelet.then_some((kubelet, Sign::Kubelet, news))),
                ..Vitals::default()
            }),
            boot: (!desired.pass.is_boot()).then_some(BootProgress {
                finished_at: Some(Moment::START),
                is_stopping: false,
            }),
        };
        step(&mut self.state, Some(events), LIMITS, self.now);
        desired
    }

    pub fn desired(&self, cluster: &Snapshot, trigger: Trigger) -> Desired {
        let no_labels = Labels::new();
        let sources = Sources {
            local: &BTreeMap::new(),
            broken: Vec::new(),
            dirs: &[],
            cluster: Some(cluster),
            scope: Scope::System,
            node: NodeFacts {
                name: "node",
                labels: cluster.labels.as_ref().unwrap_or(&no_labels),
                addresses: &BTreeMap::new(),
            },
        };
        let units = sources.select();
        let deselected = sources.deselected(&self.state.cache, &units, self.is_booting);
        let mut turns = self.turns.clone();
        if !self.waits_for_turns {
            for (name, record) in &self.state.boot.units {
                let ticket = Ticket::of_deletion(&record.target.published_uid());
                turns.insert(name.clone(), ticket);
            }
            for (name, unit) in units.iter().chain(&deselected) {
                turns.extend(unit.ticket.clone().map(|it| (name.clone(), it)));
            }
        }
        Desired {
            unreadable: sources.unreadable(&self.state.cache, &units),
            deselected,
            units,
            pass: PassInfo {
                trigger,
                booting: self.is_booting,
                began: self.now,
                patience: LIMITS.deadline,
                confirm_timeout: LIMITS.confirm_timeout,
                ..PassInfo::default()
            },
            disabled: self.disabled.clone(),
            turns,
            complete: true,
            ..Desired::default()
        }
    }

    /// `validate` and a probe fail if the Unit's `/etc/NAME.conf` has the check's name.
    fn check(&self, id: &CheckId) -> CheckResult {
        match &id.check {
            Check::Guard(guard, unit) => {
                let name = format!("{guard:?}");
                if self.read(&format!("/etc/{unit}.conf")) == Some(&name) {
                    CheckResult::Failed(CheckFailure::new(name))
                } else {
                    CheckResult::Passed
                }
            }
            _ if self.is_in_touch.is_some_and(|answers| answers(self)) => CheckResult::Passed,
            _ => CheckResult::Silent,
        }
    }

    pub fn plan(&self, desired: &Desired) -> Plan {
        let mut observed = self.observed();
        loop {
            let plan = plan(desired, &self.state, &observed, self.now);
            let system = observed.system.as_mut().unwrap();
            let has_asked_systemd = system.units.answer(|name| self.describe(name))
                | system.queue.answer(|()| Queue::default());
            if !(self.answer(&mut observed) || has_asked_systemd) {
                return plan;
            }
        }
    }

    /// What is known before the first plan.
    pub fn observed(&self) -> Observed {
        let names = self.inside(Path::new(UNIT_DIR)).into_iter();
        let names = names.filter_map(|path| Some(path.file_name()?.to_str()?.to_owned()));
        Observed {
            own_paths: vec!["/etc/bootunit".into()],
            mask_dir: UNIT_DIR.into(),
            unit_dirs: vec![UNIT_DIR.into()],
            system: Some(System {
                unit_dirs: vec![(UNIT_DIR.into(), names.collect())],
                protected: ["kubelet.service", "containerd.service"]
                    .map(String::from)
                    .into(),
                gated: ["kubelet.service".to_owned()].into(),
                ..System::default()
            }),
            new_file: ROOT_FILE,
            may_chown: true,
            ..Observed::default()
        }
    }

    /// Answers the planner's questions, but for those about systemd's units and jobs.
    pub fn answer(&self, observed: &mut Observed) -> bool {
        let system = observed.system.as_mut().unwrap();
        let instances = |template: &UnitName| {
            let names = self.units.keys().cloned();
            Vec::from_iter(names.filter(|name| name.template().as_ref() == Some(template)))
        };
        let matches = |key: &String| {
            let pattern = glob::Pattern::new(key).unwrap();
            let keys = self.sysctls.keys();
            Vec::from_iter(keys.filter(|key| pattern.matches(key)).cloned())
        };
        let download = |sha256: &String| {
            let digest = self.downloads.get(sha256)?.clone();
            Some(Extent {
                digest,
                ..Extent::default()
            })
        };
        let account = |name: &String| (name == "alice").then_some(1000);
        observed.files.answer(|path| self.observe(path))
            | (observed.being_written).answer(|path| self.open.contains(path))
            | observed.listings.answer(|dir| self.inside(dir))
            | (observed.backups).answer(|name| Ok(self.backups[name].clone()))
            | observed.downloads.answer(download)
            | observed.users.answer(account)
            | observed.groups.answer(account)
            | system.sysctls.answer(|key| self.sysctls.get(key).cloned())
            | system.sysctl_matches.answer(matches)
            | system.mounted.answer(|_| false)
            | system.loaded_modules.answer(|name| name == "loaded")
            | system.instances.answer(instances)
            | system.enabled.answer(|_| true)
            | system
                .triggers
                .answer(|it| vec![name(&it.as_str().replace(it.kind(), "service"))])
            | system.opposed.answer(|_| false)
    }

    fn inside(&self, dir: &Path) -> Vec<PathBuf> {
        let paths = self.disk.keys().filter(|path| path.parent() == Some(dir));
        paths.cloned().collect()
    }

    fn observe(&self, path: &Path) -> Result<Version, Unreadable> {
        let is_file = |path: &&Path| self.disk.get(*path).is_some_and(|it| it.1.is_some());
        if let Some(file) = path.ancestors().skip(1).find(is_file) {
            return Err(Unreadable::NotADirectory(file.to_owned()));
        }
        if !self.inside(path).is_empty() {
            return Ok(Version::bare(Body::Directory, ROOT_FILE));
        }
        let found = self.disk.get(path).cloned();
        Ok(
            found.map_or(Version::absent(ROOT_FILE), |(shape, content)| Version {
                shape,
                content,
                xattrs: None,
            }),
        )
    }

    fn describe(&self, name: &UnitName) -> UnitProperties {
        self.units.get(name).cloned().unwrap_or_default()
    }

    fn execute(&mut self, plan: &Plan) -> Results {
        let mut results = Results::default();
        if !plan.files.is_empty() {
            self.lay(&plan.files, &mut results);
        } else if !plan.kernel.modules.is_empty() {
            results.modules_loaded = plan.kernel.modules.keys().cloned().collect();
            let names = results.modules_loaded.join(" ");
            self.effects.push(format!("load {names}"));
        } else if !plan.kernel.sysctls.is_empty() {
            self.set_sysctls(plan, &mut results);
        } else if !plan.runs.is_empty() {
            for (unit, run) in &plan.runs {
                self.effects.push(format!("{:?}", run.program));
                results.runs.push((unit.clone(), run.id()));
            }
        } else if plan.reload {
            self.effects.push("reload".to_owned());
            results.reloaded = true;
        } else {
            results.services = plan.services.jobs.iter().map(|it| self.run(it)).collect();
            (results.services).extend(plan.services.events.iter().cloned());
            results.forgotten = plan.services.forget.iter().map(|it| it.0.clone()).collect();
        }
        results
    }

    fn lay(&mut self, all: &[Action], results: &mut Results) {
        let clearing = all.iter().any(|it| it.clears_way);
        let mut left = FilesLeft::default();
        let actions = Vec::from_iter(all.iter().filter(|it| it.clears_way == clearing));
        let mut failed = BTreeSet::new();
        for action in &actions {
            let path = action.path.clone();
            left.former.push((path.clone(), action.former.clone()));
            self.enter(action);
            if action.is_only_for(&failed) {
                continue;
            } else if action.writes() && self.immutable.contains(&path) {
                failed.extend(&action.owners);
                (left.failed).push((path, action.revisions.clone(), "immutable".to_owned()));
            } else if action.writes() {
                left.replaced.push((path.clone(), action.found.clone()));
                let sign = if action.target().shape.body == Body::Absent {
                    "-"
                } else {
                    "+"
                };
                self.effects.push(format!("{sign}{}", path.display()));
                self.place(action);
            }
        }
        for action in actions.iter().filter(|_| left.failed.is_empty()) {
            action.mark_settled(&mut self.state.ledger);
            left.cleared
                .extend(action.changes().then(|| action.path.clone()));
            let is_repair = matches!(action.work, Work::Lay { repair: true, .. });
            (results.repaired).extend(is_repair.then(|| action.path.clone()));
        }
        results.files_left = (clearing || !left.failed.is_empty()).then_some(left);
    }

    pub fn place(&mut self, action: &Action) {
        let Version { shape, content, .. } = action.target().clone();
        if shape.body == Body::Absent {
            self.disk.remove(&action.path);
        } else {
            self.disk.insert(action.path.clone(), (shape, content));
        }
    }

    /// Enters an action in the ledger before its file is touched.
    pub fn enter(&mut self, action: &Action) {
        let Work::Lay { step, .. } = &action.work else {
            let entry = self.state.ledger.files.get_mut(&action.path);
            return entry.into_iter().for_each(|entry| entry.settled = false);
        };
        let parent = action
            .path
            .parent()
            .filter(|dir| self.inside(dir).is_empty());
        let made = parent.map(|dir| (dir.to_owned(), Lifetime::Disk));
        self.state.ledger.directories.extend(made);
        let entry = self.state.ledger.files.get(&action.path).cloned();
        let mut entry = entry.unwrap_or(Entry::new(action.found.shape.clone(), Lifetime::Disk));
        if let Some(adopted) = &step.adopted {
            entry.copy = adopted.version.content.clone().map(|it| self.keep(it));
        }
        let trace = step.trace.clone().map(|it| self.keep(Content::Held(it)));
        action.begin(entry, trace, &mut self.state.ledger);
    }

    fn keep(&mut self, content: Content) -> String {
        let name = format!("{:?}", content.body());
        let xattrs = None;
        self.backups
            .insert(name.clone(), Backup { content, xattrs });
        name
    }

    fn set_sysctls(&mut self, plan: &Plan, results: &mut Results) {
        for write in &plan.kernel.sysctls {
            let key = &write.key;
            let value = write.value.clone();
            let Some(present) = self.sysctls.get_mut(key) else {
                let work_error = WorkError {
                    message: format!("no sysctl {key}"),
                    unfinished: false,
                };
                let errors = write
                    .owners
                    .iter()
                    .map(|it| (it.clone(), work_error.clone()));
                results.kernel_errors.extend(errors);
                continue;
            };
            self.effects.push(format!("{key}={value}"));
            present.clone_from(&value);
            let set = (!write.owners.is_empty()).then(|| (value.clone(), Some(value)));
            results.sysctls.push((write.record.clone(), set));
        }
    }

    fn run(
        &mut self,
        JobOrder {
            name, verb, before, ..
        }: &JobOrder,
    ) -> (UnitName, Event) {
        self.effects.push(format!("{verb:?} {name}"));
        if *verb == Verb::Stop && self.is_slow_to_stop {
            self.units.entry(name.clone()).or_default().activity = Activity::Deactivating;
        } else if *verb == Verb::Stop {
            self.units.remove(name);
        } else {
            let result = self.start(name);
            self.results.insert(name.clone(), result);
        }
        let asked = Event::Asked {
            verb: *verb,
            before: before.clone(),
            answer: Ok((self.serial, Vec::new())),
        };
        (name.clone(), asked)
    }

    fn start(&mut self, name: &UnitName) -> JobResult {
        self.serial += 1;
        let config = format!("/etc/{}", name.as_str().replace(".service", ".conf"));
        let (activity, result) = match self.read(&config) {
            Some(text) if text.split('#').next() == Some("bad") => {
                (Activity::Failed, JobResult::Failed)
            }
            _ => (Activity::Running, JobResult::Done),
        };
        let unit = UnitProperties {
            in_memory: true,
            activity,
            invocation: Some(self.serial.to_string()),
            cause: "exit-code 1".to_owned(),
            ..UnitProperties::default()
        };
        self.units.insert(name.clone(), unit);
        result
    }
}

/// The spec of a Unit with the service `NAME.service`, whose config has `content`.
pub fn service(name: &str, content: &str) -> String {
    format!(
        "unit: {{path: {UNIT_DIR}/{name}.service, definition: '[Service]', \
         config: {{/etc/{name}.conf: '{content}'}}}}"
    )
}

/// The spec of a Unit with one file. `fields` are the others of that file.
pub fn file(path: &str, fields: &str) -> String {
    format!("files: [{{path: {path}, {fields}}}]")
}
