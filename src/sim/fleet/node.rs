//! One node of the cluster: its passes, its kubelet, and what its `watch` reads and writes.

use super::api::{Api, Connection};
use super::history::Role;
use crate::cluster::entries::{entry, removals};
use crate::cluster::turns::lease::Holder;
use crate::cluster::turns::situation::{Situation, Size, mended};
use crate::cluster::turns::taker::Taker;
use crate::kube::report::UnitReport;
use crate::plan::report::status::outcome;
use crate::plan::revisions::desired::Trigger;
use crate::plan::testing::{LIMITS, World, name};
use crate::state::exchange::Outcome;
use crate::state::step::step;
use crate::state::systemd::Activity;
use crate::state::time::{Moment, SECOND, Span};
use crate::unit::{Labels, Manifest};
use fastrand::Rng;
use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

const KUBELET: &str = "kubelet.service";
const LIFETIME: Span = Span::seconds(14);

#[derive(Clone, Copy, PartialEq)]
pub enum Link {
    Well,
    Lagging,
    Down,
}

pub struct FleetNode {
    pub name: String,
    pub number: usize,
    /// Each text that kubelet's config has had, since a bad one may come and go within one step.
    pub configs: BTreeSet<String>,
    pub world: World,
    pub link: Link,
    pub boot: u32,
    /// When kubelet was last started.
    pub started_at: Moment,
    taker: Taker,
    /// The `unit_writes` of its view.
    seen: Option<u64>,
    /// By name, the Units as its watch has them, with their records.
    watched: BTreeMap<String, Manifest>,
    sizes: BTreeMap<String, Size>,
    outcome: Outcome,
    pass_at: Option<Moment>,
    has_to_write: bool,
}

impl FleetNode {
    pub fn new(number: usize) -> Self {
        let mut world = World::default();
        world.host(KUBELET).waits_for_turns = true;
        world.is_in_touch = Some(|_| true);
        Self {
            name: format!("n{number}"),
            number,
            configs: BTreeSet::new(),
            world,
            link: Link::Well,
            boot: 0,
            started_at: Moment::START,
            taker: Taker::default(),
            seen: None,
            watched: BTreeMap::new(),
            sizes: BTreeMap::new(),
            outcome: Outcome::default(),
            pass_at: None,
            has_to_write: false,
        }
    }

    pub fn labels(&self) -> Labels {
        let is_even = self.number.is_multiple_of(2);
        Labels::from([("even".to_owned(), is_even.to_string())])
    }

    pub fn is_control_plane(&self) -> bool {
        self.number.is_multiple_of(5)
    }

    pub fn restart_watch(&mut self) {
        self.taker = Taker::default();
        self.world.turns.clear();
        self.seen = None;
        if self.link == Link::Lagging {
            self.link = Link::Well;
        }
    }

    /// `None` enables all.
    pub fn disable(&mut self, role: Option<Role>) {
        self.world.disabled = role.iter().map(|it| it.name().to_owned()).collect();
        self.pass_at = Some(Moment::START);
    }

    /// Runs the pass before kubelet.
    pub fn reboot(&mut self, api: &Api, now: Moment) {
        self.boot += 1;
        self.restart_watch();
        if self.number % 3 == 2 {
            self.world.state = Default::default();
            self.world.cluster = Default::default();
            for role in Role::ALL {
                self.world.disk.remove(Path::new(role.path()));
            }
        }
        self.world.reboot().host(KUBELET).is_booting = true;
        self.started_at = now;
        self.read(api);
        self.pass(now);
        self.world.is_booting = false;
    }

    fn read(&mut self, api: &Api) {
        if self.link != Link::Well || self.seen == Some(api.unit_writes) {
            return;
        }
        self.seen = Some(api.unit_writes);
        self.has_to_write = true;
        self.watched.clear();
        for name in api.units.keys() {
            let unit = api.desired(name).unwrap().unit;
            let size = api.published(name).and_then(|it| Size::of(&it.count));
            self.sizes.extend(size.map(|size| (unit.uid.clone(), size)));
            self.watched.insert(name.clone(), unit);
        }
        let mut snapshot = api.snapshot();
        snapshot.labels = Some(self.labels());
        if snapshot != self.world.cluster {
            self.world.cluster = snapshot;
            self.pass_at = Some(Moment::START);
        }
    }

    /// Does what is due, and says whether there was anything.
    pub fn advance(
        &mut self,
        api: &RefCell<Api>,
        loses_replies: bool,
        now: Moment,
        dice: &mut Rng,
    ) -> bool {
        self.let_kubelet_die(now);
        self.read(&api.borrow());
        let passes = self.pass_at.is_some_and(|at| at <= now);
        if passes {
            self.pass(now);
        }
        let is_due = self.has_to_write || self.taker.next_attempt().is_some_and(|at| at <= now);
        let writes = is_due && self.link != Link::Down && self.seen.is_some();
        if writes {
            self.report(&mut api.borrow_mut());
            let faults = loses_replies.then(|| dice.fork().into());
            self.take_turns(&Connection { api, faults }, now, dice);
        }
        passes || writes
    }

    fn let_kubelet_die(&mut self, now: Moment) {
        let text = self.world.read(Role::Config.path());
        let is_doomed = text.is_some_and(|text| text.starts_with("late"));
        let kubelet = self.world.units.entry(name(KUBELET)).or_default();
        if is_doomed && kubelet.activity == Activity::Running && now >= self.started_at + LIFETIME {
            kubelet.activity = Activity::Failed;
            self.pass_at = Some(now);
        }
    }

    fn pass(&mut self, now: Moment) {
        let world = &mut self.world;
        world.now = world.now.max(now);
        world.is_offline = self.link == Link::Down;
        // Each answer of systemd's brings another pass.
        for _ in 0..4 {
            let before = world.state.boot.clone();
            let effects = world.pass(Trigger::Command);
            self.configs
                .extend(world.read(Role::Config.path()).map(str::to_owned));
            if effects.iter().any(|effect| effect.ends_with(KUBELET)) {
                self.started_at = now;
            }
            if effects.is_empty() && world.state.boot == before {
                break;
            }
        }
        self.pass_at = step(&mut world.state, None, LIMITS, world.now).wake_at;
        let desired = world.desired(&world.cluster, Trigger::Command);
        self.outcome = outcome(&world.state, world.plan(&desired).intent);
        self.outcome.retries = world.cluster.retries().collect();
        self.has_to_write = true;
    }

    fn report(&self, api: &mut Api) {
        let units = self.outcome.report.units.iter();
        let entries = units.map(|unit| entry(unit, &self.outcome));
        let mut report = UnitReport::default();
        report.status.node.clone_from(&self.name);
        report.status.boot_id = self.boot.to_string();
        report.status.units = entries.chain(removals(&self.outcome)).collect();
        let earlier = api.reports.get(&self.name);
        api.version += u64::from(earlier.is_none_or(|it| it.status != report.status));
        api.reports.insert(self.name.clone(), report);
    }

    fn take_turns(&mut self, server: &Connection, now: Moment, dice: &mut Rng) {
        let situation = Situation {
            requests: &self.outcome.turns,
            holder: Holder {
                node: self.name.clone(),
                agent: self.name.clone(),
                uid: Some(self.name.clone()),
            },
            is_control_plane: self.is_control_plane(),
            sizes: &self.sizes,
            report: &self.outcome.report,
            is_unsteady: self.outcome.is_unsteady,
            mended: mended(&self.name, &self.outcome, &self.watched),
            confirm_timeout: LIMITS.confirm_timeout,
            grace: Some(10 * SECOND),
        };
        self.has_to_write = self.taker.step(server, &situation, now, dice).is_err();
        if self.world.turns != *self.taker.granted() {
            self.world.turns.clone_from(self.taker.granted());
            self.pass_at = Some(now);
        }
    }

    pub fn is_at_rest(&self) -> bool {
        self.pass_at.is_none() && !self.has_to_write && self.taker.next_attempt().is_none()
    }
}
