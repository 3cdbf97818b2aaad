//! The four vital signs of a node: kubelet, the runtime, the Node, and contact with the API server.

use super::service::{Crash, Event, Service, State};
use super::time::{Moment, Span};
use super::trial::{Check, CheckId, CheckResult, CheckResults};
use crate::unit::UnitName;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

/// A run of kubelet that began without something that it needs may die this long after that is back.
const AFTERMATH: Span = Span::seconds(3);

/// A kubelet or a runtime that can't start at all dies sooner than this.
const COMEBACK: Span = Span::seconds(1);

/// Each needs those before it, so the first that is lost is the one to look into.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Sign {
    Runtime,
    Kubelet,
    Contact,
    Node,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Vital {
    #[default]
    Unknown,
    Holds {
        since: Moment,
    },
    InDoubt {
        since: Moment,
        symptom: Symptom,
    },
    /// Someone else has stopped it, or has taken away what it needs.
    Stopped,
}

/// From the mildest to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Symptom {
    /// It is being asked, or has yet to stay up.
    Unconfirmed,
    /// It is lost if this lasts.
    Down,
    /// It is lost.
    Fails,
}

/// What a pass has seen of the signs.
#[derive(Default)]
pub struct Vitals {
    /// The services that are kubelet or the runtime, each with its news.
    pub services: Vec<(UnitName, Sign, Event)>,
    /// Those of kubelet's certificate, kubeconfig and config that exist, and that no Unit has made or removed.
    pub kubelet_files: BTreeSet<PathBuf>,
    /// One that it had and still names is missing, or it has yet to be given its first config.
    pub kubelet_lacks_a_file: bool,
    pub node_is_ready: Option<bool>,
    pub hosts_api_server: bool,
}

/// What is known of the signs in this boot.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Signs {
    vitals: BTreeMap<Sign, Vital>,
    services: BTreeMap<UnitName, (Sign, Service)>,
    /// The signs that have held at some time in this boot.
    have_held: BTreeSet<Sign>,
    /// When the API server was last asked on a new connection.
    asked_at: Option<Moment>,
    excuse: Excuse,
    pub hosts_api_server: bool,
    /// A job of ours has restarted the runtime, and this node's own API server has yet to answer since.
    pub(super) awaits_own_server: bool,
}

/// Whether kubelet lacks something through no fault of a change: its files, or its runtime.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
enum Excuse {
    #[default]
    None,
    Since(Moment),
    EndedAt(Moment),
}

/// What is remembered of the signs across boots.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Held {
    /// The signs that have held, and have not been lost since through no doing of ours.
    signs: BTreeSet<Sign>,
    /// The files that kubelet had when it last held, or has had since.
    pub kubelet_files: BTreeSet<PathBuf>,
}

/// What the rest of the state says of kubelet and the runtime.
pub struct Circumstances<'a> {
    /// Whether a job of ours has taken this service down.
    pub took_down: &'a dyn Fn(&UnitName) -> bool,
    /// The signs whose loss may yet turn out to be a change's doing.
    pub answered_for: BTreeSet<Sign>,
    /// A `required` Unit keeps kubelet from starting.
    pub holds_kubelet: bool,
    /// A change that reaches kubelet has yet to be good, so it may be why a file is missing, or
    /// what kubelet really dies of. Only an experiment tells.
    pub tries_kubelet: bool,
    pub timeout: Span,
}

impl Held {
    pub fn has(&self, sign: Sign) -> bool {
        self.signs.contains(&sign)
    }

    /// These held before a change that is to blame, so their loss since was our doing.
    pub(super) fn restore(&mut self, signs: &BTreeSet<Sign>) {
        let lasting = signs.iter().filter(|sign| **sign != Sign::Contact);
        self.signs.extend(lasting);
    }
}

impl Vital {
    /// A doubt keeps its age for as long as it lasts.
    fn doubted(self, symptom: Symptom, now: Moment) -> Self {
        let since = match self {
            Self::InDoubt { since, .. } => since,
            _ => now,
        };
        Self::InDoubt { since, symptom }
    }

    fn holding(self, now: Moment) -> Self {
        match self {
            Self::Holds { .. } => self,
            _ => Self::Holds { since: now },
        }
    }

    pub fn holds(self) -> bool {
        matches!(self, Self::Holds { .. })
    }

    pub fn is_in_doubt(self) -> bool {
        matches!(self, Self::InDoubt { .. })
    }
}

impl Signs {
    pub fn vital(&self, sign: Sign) -> Vital {
        self.vitals.get(&sign).copied().unwrap_or_default()
    }

    /// The services that are watched, each with the sign that it stands for.
    pub fn services(&self) -> impl Iterator<Item = (&UnitName, Sign, &Service)> {
        let services = self.services.iter();
        services.map(|(name, (sign, service))| (name, *sign, service))
    }

    pub fn services_of(&self, sign: Sign) -> impl Iterator<Item = (&UnitName, &Service)> {
        let services = self.services().filter(move |(_, it, _)| *it == sign);
        services.map(|(name, _, service)| (name, service))
    }

    pub fn service(&self, name: &UnitName) -> Option<&Service> {
        self.services.get(name).map(|(_, service)| service)
    }

    pub fn sign_of(&self, service: &UnitName) -> Option<Sign> {
        self.services.get(service).map(|(sign, _)| *sign)
    }

    pub fn has_held(&self, sign: Sign) -> bool {
        self.have_held.contains(&sign)
    }

    /// A clean stop of kubelet or the runtime explains whatever else is amiss.
    pub fn are_suspended(&self) -> bool {
        self.vitals.values().any(|vital| *vital == Vital::Stopped)
    }

    /// When `sign` is lost, if nothing changes. `patience` is how long it may be down.
    pub fn lost_at(&self, sign: Sign, patience: Span) -> Option<Moment> {
        let Vital::InDoubt { since, symptom } = self.vital(sign) else {
            return None;
        };
        match symptom {
            _ if self.are_suspended() => None,
            Symptom::Unconfirmed => None,
            Symptom::Down => Some(since + patience),
            Symptom::Fails => Some(since),
        }
    }

    /// The signs that count against a change that is laid now, but for contact.
    pub fn holding(&self, held: &Held, at_boot: bool) -> BTreeSet<Sign> {
        let mut signs = held.signs.clone();
        // A kubelet in its first run gets the benefit of the doubt.
        let mut kubelets = self.services_of(Sign::Kubelet);
        if kubelets.any(|(_, it)| it.up_since().is_some() && it.has_never_crashed()) {
            signs.insert(Sign::Kubelet);
        }
        if !at_boot && self.vital(Sign::Node).is_in_doubt() {
            signs.remove(&Sign::Node);
        }
        signs
    }

    pub fn excuses_kubelet(&self, now: Moment) -> bool {
        match self.excuse {
            Excuse::None => false,
            Excuse::Since(_) => true,
            Excuse::EndedAt(at) => now < at + AFTERMATH,
        }
    }

    /// A change is to blame for the crashes of `name` so far, so its next one is a first.
    pub(super) fn explain_crashes(&mut self, name: &UnitName, now: Moment) {
        if let Some((_, service)) = self.services.get_mut(name) {
            service.on(name, Event::Explained, now);
        }
    }

    /// Gives each doubt its whole time again, since what it rested on has changed.
    pub(super) fn begin_again(&mut self, now: Moment) {
        for vital in self.vitals.values_mut().filter(|it| it.is_in_doubt()) {
            *vital = Vital::Unknown.doubted(Symptom::Unconfirmed, now);
        }
    }

    pub(super) fn take_in(
        &mut self,
        vitals: Vitals,
        results: &CheckResults,
        held: &mut Held,
        circumstances: &Circumstances,
        now: Moment,
    ) {
        let were_suspended = self.are_suspended();
        self.hosts_api_server = vitals.hosts_api_server;
        let mut earlier = std::mem::take(&mut self.services);
        for (name, sign, event) in vitals.services {
            let mut service = earlier.remove(&name).map_or(Service::default(), |it| it.1);
            service.on(&name, event, now);
            self.services.insert(name, (sign, service));
        }

        let runtime = self.read_runtime(results, circumstances, now);
        self.set(Sign::Runtime, runtime, held);
        let lacks_files = vitals.kubelet_lacks_a_file;
        let has_had_runtime = self.has_held(Sign::Runtime) || held.has(Sign::Runtime);
        let lacks_runtime = has_had_runtime && (runtime.is_in_doubt() || runtime == Vital::Stopped);
        self.excuse_kubelet(lacks_files || lacks_runtime, now);
        let kubelet = self.read_kubelet(lacks_files, circumstances, now);
        self.set(Sign::Kubelet, kubelet, held);
        let node = match vitals.node_is_ready {
            Some(true) => self.vital(Sign::Node).holding(now),
            Some(false) => self.vital(Sign::Node).doubted(Symptom::Down, now),
            // A pass that can't read it, such as that of `disable`, ends no doubt.
            None if self.vital(Sign::Node).is_in_doubt() => {
                self.vital(Sign::Node).doubted(Symptom::Unconfirmed, now)
            }
            None => Vital::Unknown,
        };
        self.set(Sign::Node, node, held);
        self.hear_contact(results, now);

        if were_suspended && !self.are_suspended() {
            self.begin_again(now);
        }
        let does_without = self.does_without_at(circumstances.timeout);
        let is_steady = self.kubelet_has_stayed_up()
            && (!lacks_files || does_without.is_some_and(|at| at <= now));
        if is_steady {
            held.kubelet_files.clear();
        }
        held.kubelet_files.extend(vitals.kubelet_files);
        self.remember(held, is_steady, circumstances, now);
    }

    /// What has never held can't have been stopped.
    fn set(&mut self, sign: Sign, vital: Vital, held: &Held) {
        if vital == Vital::Unknown || (vital == Vital::Stopped && !held.has(sign)) {
            self.vitals.remove(&sign);
        } else {
            self.vitals.insert(sign, vital);
        }
    }

    fn read_services(&self, sign: Sign, circumstances: &Circumstances, now: Moment) -> Vital {
        // Crashes from before a doubt began again were with other files.
        let is_news = |crash: Crash| match self.vital(sign) {
            Vital::InDoubt { since, .. } => crash.at >= since,
            _ => true,
        };
        let symptom = |(name, service): (&UnitName, &Service)| match service.state() {
            State::Up { .. } => service.failure().map(|_| Symptom::Unconfirmed),
            _ if service.keeps_crashing() && service.last_crash().is_some_and(is_news) => {
                Some(Symptom::Fails)
            }
            State::Expected => Some(Symptom::Down),
            _ if service.failure().is_some() || (circumstances.took_down)(name) => {
                Some(Symptom::Down)
            }
            _ => None,
        };
        match self.services_of(sign).filter_map(symptom).max() {
            Some(symptom) => self.vital(sign).doubted(symptom, now),
            None if self.up_since(sign).is_some() => self.vital(sign).holding(now),
            None => Vital::Stopped,
        }
    }

    fn read_kubelet(&self, lacks_files: bool, circumstances: &Circumstances, now: Moment) -> Vital {
        let mut vital = self.read_services(Sign::Kubelet, circumstances, now);
        let does_without = self.does_without_at(circumstances.timeout);
        if vital.holds() && lacks_files && does_without.is_some_and(|at| now < at) {
            vital = self.vital(Sign::Kubelet).doubted(Symptom::Unconfirmed, now);
        }
        let is_explained = lacks_files && !circumstances.tries_kubelet;
        match vital {
            Vital::InDoubt { .. } if is_explained || circumstances.holds_kubelet => Vital::Stopped,
            vital => vital,
        }
    }

    /// When the youngest run of the sign's services began.
    pub fn up_since(&self, sign: Sign) -> Option<Moment> {
        let services = self.services_of(sign);
        services.filter_map(|(_, it)| it.up_since()).max()
    }

    /// Each run of the runtime has to answer once.
    fn read_runtime(
        &self,
        results: &CheckResults,
        circumstances: &Circumstances,
        now: Moment,
    ) -> Vital {
        if self.services_of(Sign::Runtime).next().is_none() {
            return Vital::Unknown;
        }
        let before = self.vital(Sign::Runtime);
        let by_systemd = self.read_services(Sign::Runtime, circumstances, now);
        let Some(question) = self.runtime_question().filter(|_| by_systemd.holds()) else {
            return by_systemd;
        };
        match results.get(&question) {
            Some(CheckResult::Passed) => Vital::Holds { since: now },
            Some(CheckResult::Failed(_)) => before.doubted(Symptom::Fails, now),
            Some(CheckResult::Silent) => before.doubted(Symptom::Down, now),
            None => before.doubted(Symptom::Unconfirmed, now),
        }
    }

    fn runtime_question(&self) -> Option<CheckId> {
        let since = self.up_since(Sign::Runtime)?;
        let has_answered =
            matches!(self.vital(Sign::Runtime), Vital::Holds { since: at } if at >= since);
        let check = Check::Runtime;
        (!has_answered).then_some(CheckId { check, since })
    }

    fn excuse_kubelet(&mut self, lacks_something: bool, now: Moment) {
        self.excuse = match self.excuse {
            Excuse::Since(_) if !lacks_something => Excuse::EndedAt(now),
            Excuse::None | Excuse::EndedAt(_) if lacks_something => Excuse::Since(now),
            unchanged => unchanged,
        };
        if self.excuses_kubelet(now) {
            for (name, (sign, service)) in &mut self.services {
                if *sign == Sign::Kubelet {
                    service.on(name, Event::Excused, now);
                }
            }
        }
    }

    fn contact_question(&self) -> Option<CheckId> {
        let is_open = self.vital(Sign::Contact).is_in_doubt();
        let since = self.asked_at.filter(|_| is_open)?;
        let check = Check::Contact;
        Some(CheckId { check, since })
    }

    fn hear_contact(&mut self, results: &CheckResults, now: Moment) {
        let Some(question) = self.contact_question() else {
            return;
        };
        let before = self.vital(Sign::Contact);
        let since = question.since;
        let vital = match results.get(&question) {
            Some(CheckResult::Passed) => Vital::Holds { since },
            Some(_) => before.doubted(Symptom::Down, now),
            None => before.doubted(Symptom::Unconfirmed, now),
        };
        self.vitals.insert(Sign::Contact, vital);
    }

    /// When the question was asked that the API server has answered last.
    pub fn answered_at(&self) -> Option<Moment> {
        self.asked_at.filter(|_| self.vital(Sign::Contact).holds())
    }

    /// Asks the API server if an answer `is_wanted`, and otherwise drops an open question.
    pub(super) fn ask_for_contact(&mut self, is_wanted: bool, now: Moment) {
        let before = self.vital(Sign::Contact);
        if is_wanted && !before.is_in_doubt() {
            self.asked_at = Some(now);
            let vital = before.doubted(Symptom::Unconfirmed, now);
            self.vitals.insert(Sign::Contact, vital);
        } else if !is_wanted && before.is_in_doubt() {
            self.vitals.remove(&Sign::Contact);
        }
    }

    /// The checks that the signs need.
    pub fn questions(&self) -> impl Iterator<Item = CheckId> {
        let runtime = self.runtime_question();
        runtime.into_iter().chain(self.contact_question())
    }

    /// Whether it runs again after crashes. It has yet to run steadily, but a change can take it down.
    fn is_back(&self, sign: Sign, now: Moment) -> bool {
        let is_back = |(_, service): (_, &Service)| {
            service.failure().is_some() && service.up_since().is_some_and(|at| at + COMEBACK <= now)
        };
        self.has_held(sign) && self.services_of(sign).any(is_back)
    }

    fn kubelet_has_stayed_up(&self) -> bool {
        let mut kubelets = self.services_of(Sign::Kubelet);
        kubelets.any(|(_, it)| it.up_since().is_some() && it.is_ready())
    }

    /// When kubelet will have shown that it needs no more than it has. A run that began with a file
    /// misses it only at its next start, and on a slow node a new run takes long to miss it.
    pub(super) fn does_without_at(&self, patience: Span) -> Option<Moment> {
        let Excuse::Since(lacks_since) = self.excuse else {
            return None;
        };
        let began = self.up_since(Sign::Kubelet)?;
        (began >= lacks_since).then(|| began + patience)
    }

    fn remember(
        &mut self,
        held: &mut Held,
        kubelet_is_steady: bool,
        circumstances: &Circumstances,
        now: Moment,
    ) {
        for sign in [Sign::Runtime, Sign::Kubelet, Sign::Node] {
            let lost_at = self.lost_at(sign, circumstances.timeout);
            let is_our_doing = circumstances.answered_for.contains(&sign)
                || self
                    .services_of(sign)
                    .any(|(name, _)| (circumstances.took_down)(name));
            if self.vital(sign).holds() && (sign != Sign::Kubelet || kubelet_is_steady) {
                self.have_held.insert(sign);
                held.signs.insert(sign);
            } else if self.is_back(sign, now) {
                held.signs.insert(sign);
            } else if lost_at.is_some_and(|at| at <= now) && !is_our_doing {
                // The next change may be the cure, and must not be undone for what it found.
                held.signs.remove(&sign);
            }
        }
    }
}
