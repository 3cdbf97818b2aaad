//! The state machine of a Unit, and what else is known of it in this boot.

use super::trial::{Trial, Withheld};
use crate::unit::{Change, JobRef, JobState, Phase, Spec, SystemdUnit, UnitName};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

/// The first three say how the desired revision does, now that it is in effect. The others say
/// why it is not simply in effect; an earlier revision may be.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum State {
    #[default]
    Trial,
    Good,
    Failed(String),
    /// It is invalid, lacks a value, conflicts with an older Unit, or can't be written.
    Blocked(String),
    /// With a message that says for whom it waits.
    AwaitingLease(String),
    Paused,
    /// Its files below this mount unit are laid once that is mounted or unmounted.
    AwaitingMount(UnitName),
    /// A file waits for its owner. It is `Pending` while the Unit's services may yet add that.
    AwaitingAccount(Phase, String),
    /// It is left as it is for now, for this reason.
    Postponed(String),
    /// It failed here for this reason, and the last good revision is in effect, if there is one.
    RolledBack(String),
    /// Its files stay until this systemd unit has stopped.
    Stopping(UnitName),
    /// It is gone, and for this reason a file can't be taken back.
    Removing(String),
    Disabled,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    /// The plan keeps the desired revision out, and gives the state that says why.
    Obstructed(State),
    /// The plan has the desired revision in effect. It is `fresh` if it wasn't before.
    Laid { fresh: bool },
    /// A systemd unit, a module or a sysctl of the revision in effect fails.
    Failing(String),
    /// Nothing fails. The revision is `good` once it has been ready, in this boot or an earlier one.
    Working { good: bool },
    /// The revision on trial has failed, and there is a good one to go back to.
    Rejected(String),
}

impl State {
    pub fn next(&self, event: Event) -> Self {
        match (event, self.is_obstructed()) {
            (Event::Obstructed(state), _) => state,
            (Event::Rejected(cause), _) => Self::RolledBack(cause),
            (Event::Laid { fresh: true }, _) | (Event::Laid { .. }, true) => Self::Trial,
            (Event::Laid { .. }, false) | (_, true) => self.clone(),
            (Event::Failing(cause), false) => Self::Failed(cause),
            (Event::Working { good: true }, false) => Self::Good,
            (Event::Working { good: false }, false) => Self::Trial,
        }
    }

    pub fn is_obstructed(&self) -> bool {
        !matches!(self, Self::Trial | Self::Good | Self::Failed(_))
    }

    /// Whether bootunit has begun to take it down, so that it has to be started if it comes back.
    pub fn is_leaving(&self) -> bool {
        matches!(self, Self::Stopping(_) | Self::Removing(_))
    }

    pub fn awaits_mount(&self) -> bool {
        matches!(self, Self::AwaitingMount(_))
    }

    /// Whether the revision is in effect but for some of its files.
    pub fn lacks_files(&self) -> bool {
        matches!(self, Self::AwaitingMount(_) | Self::AwaitingAccount(..))
    }

    /// The phase and the message, where the state alone gives them.
    pub fn phase(&self) -> Option<(Phase, String)> {
        Some(match self {
            Self::Trial | Self::Good => return None,
            Self::Failed(cause) | Self::Blocked(cause) | Self::Removing(cause) => {
                (Phase::Failed, cause.clone())
            }
            Self::AwaitingAccount(phase, why) => (*phase, why.clone()),
            Self::Paused => (Phase::Pending, "the Unit is paused".to_owned()),
            Self::AwaitingMount(name) => (Phase::Pending, format!("its files wait for {name}")),
            Self::AwaitingLease(why) | Self::Postponed(why) => (Phase::Pending, why.clone()),
            Self::RolledBack(cause) => (
                Phase::RolledBack,
                format!("{cause}; the last good revision is back"),
            ),
            Self::Stopping(name) => (Phase::Pending, format!("{name} is stopping")),
            Self::Disabled => (Phase::Disabled, "disabled on this node".to_owned()),
        })
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct UnitRecord {
    state: State,
    #[serde(rename = "standing")]
    pub target: Target,
    /// The revision in effect; empty before any is.
    pub revision: String,
    pub role: Role,
    /// The systemd units whose results are this Unit's.
    pub follows: BTreeSet<UnitName>,
    /// Those have all been ready with that revision.
    pub was_ready: bool,
    /// Why a module or a sysctl of that revision is not in effect.
    pub kernel_error: Option<Setback>,
    /// What the user should know, though it fails nothing.
    pub notes: Vec<String>,
    /// The modules that were loaded before that revision gave them options.
    pub stale_modules: BTreeSet<String>,
    pub job: Option<(JobRef, Option<JobState>)>,
    /// The revision that this node holds a rollout Lease for.
    pub leased: Option<String>,
    /// The rejected revision that has had its one try in this boot, and whether that is still on.
    pub tried: Option<String>,
    #[serde(rename = "on_trial")]
    pub retrying: bool,
    pub trial: Trial,
    pub withheld: Option<Withheld>,
    /// What the desired revision would do, while the Unit is paused.
    pub changes: Vec<Change>,
    /// The file that it waits for another program to close, in whatever state.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub open_file: Option<PathBuf>,
}

pub fn awaiting_close(path: &Path) -> String {
    format!(
        "waits until another program has finished writing {}",
        path.display()
    )
}

/// The object that a Unit's state speaks of.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Target {
    pub uid: String,
    pub generation: i64,
    /// The desired revision. Empty if the spec is invalid or a value is missing.
    pub desired: String,
    /// For a Unit with `vars`, the revision that all nodes share. See [`Self::revision`].
    #[serde(skip_serializing_if = "String::is_empty")]
    pub fleet: String,
    pub required: bool,
    /// Its units' journals may quote a Secret.
    pub secret: bool,
    pub report_logs: bool,
    /// The first release kept the state as these two. See [`UnitRecord::migrate`].
    #[serde(skip_serializing)]
    pub obstacle: Option<(Phase, String)>,
    #[serde(skip_serializing)]
    pub good: bool,
}

/// What a revision has to do with systemd.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Role {
    pub unit: Option<SystemdUnit>,
    pub restart: Vec<UnitName>,
    pub min_ready: Option<u32>,
}

/// Why some work is not done.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Setback {
    pub message: String,
    /// It has not failed: its result is not known, or the deadline came first.
    pub unfinished: bool,
}

/// A change of a Unit's state.
#[derive(Debug, PartialEq)]
pub struct Transition {
    pub unit: String,
    pub from: State,
    pub to: State,
}

impl Target {
    /// The desired revision, as reports and Leases name it.
    pub fn revision(&self) -> &String {
        if self.fleet.is_empty() {
            &self.desired
        } else {
            &self.fleet
        }
    }
}

impl UnitRecord {
    pub fn state(&self) -> &State {
        &self.state
    }

    /// The revision that is in effect, unless bootunit has begun to take it down.
    pub fn in_effect(&self) -> Option<String> {
        (!self.revision.is_empty() && !self.state.is_leaving()).then(|| self.revision.clone())
    }

    /// Stops following the systemd units that only an earlier revision names.
    pub fn let_go(&mut self) {
        let Role { unit, restart, .. } = &self.role;
        let named = Vec::from_iter(restart.iter().chain(unit.iter().map(|unit| &unit.name)));
        let is_instance = |name: &UnitName| name.template().is_some_and(|it| named.contains(&&it));
        self.follows
            .retain(|name| named.contains(&name) || is_instance(name));
    }

    pub fn on(&mut self, name: &str, event: Event) -> Option<Transition> {
        let to = self.state.next(event);
        (to != self.state).then(|| Transition {
            unit: name.to_owned(),
            from: std::mem::replace(&mut self.state, to.clone()),
            to,
        })
    }

    /// Gives a record of the first release its state.
    pub fn migrate(&mut self) {
        let good = std::mem::take(&mut self.target.good);
        self.state = match self.target.obstacle.take() {
            Some((Phase::Disabled, _)) => State::Disabled,
            Some((Phase::Pending, why)) => State::Postponed(why),
            Some((Phase::RolledBack, cause)) => {
                State::RolledBack(cause.replace("; the last good revision is back", ""))
            }
            Some((_, cause)) => State::Blocked(cause),
            None if good => State::Good,
            None => return,
        };
    }
}

impl Role {
    /// Whether `name` is the Unit's own systemd unit, as opposed to one that it only restarts.
    pub fn owns(&self, name: &UnitName) -> bool {
        self.unit.as_ref().is_some_and(|unit| unit.name == *name)
    }
}

impl From<&Spec> for Role {
    fn from(spec: &Spec) -> Self {
        Self {
            unit: spec.unit.clone(),
            restart: spec.restart.clone(),
            min_ready: spec.min_ready,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{Event::*, State::*, *};

    #[test]
    fn each_event_leads_from_each_kind_of_state_to_one_other() {
        let why = || "why".to_owned();
        let from = [Trial, Good, Failed(String::new()), Paused];
        for (event, to) in [
            (Laid { fresh: true }, [Trial, Trial, Trial, Trial]),
            (
                Laid { fresh: false },
                [Trial, Good, Failed(String::new()), Trial],
            ),
            (Working { good: true }, [Good, Good, Good, Paused]),
            (Working { good: false }, [Trial, Trial, Trial, Paused]),
            (
                Failing(why()),
                [Failed(why()), Failed(why()), Failed(why()), Paused],
            ),
            (Rejected(why()), [(); 4].map(|()| RolledBack(why()))),
            (
                Obstructed(Disabled),
                [Disabled, Disabled, Disabled, Disabled],
            ),
        ] {
            assert_eq!(
                from.each_ref().map(|from| from.next(event.clone())),
                to,
                "{event:?}"
            );
        }
    }

    #[test]
    fn a_record_of_the_first_release_gets_its_state() {
        for (standing, state) in [
            (r#"{"good": true}"#, Good),
            (r#"{"good": false}"#, Trial),
            (
                r#"{"obstacle": ["Failed", "why"]}"#,
                Blocked("why".to_owned()),
            ),
            (r#"{"obstacle": ["Disabled", ""]}"#, Disabled),
            (
                r#"{"obstacle": ["RolledBack", "why; the last good revision is back"]}"#,
                RolledBack("why".to_owned()),
            ),
        ] {
            let record = format!(r#"{{"standing": {standing}}}"#);
            let mut record: UnitRecord = serde_json::from_str(&record).unwrap();
            record.migrate();
            assert_eq!(*record.state(), state);
        }
    }
}
