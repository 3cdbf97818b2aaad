//! What systemd says of its units and jobs.

use super::time::Moment;
use crate::unit::OnChange;
use serde::{Deserialize, Serialize};

/// The default is a unit that systemd does not have in memory.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct UnitProperties {
    pub in_memory: bool,
    pub activity: Activity,
    /// The id of its systemd job.
    pub job: Option<u32>,
    /// Names the current run of a unit that has processes.
    pub invocation: Option<String>,
    /// `NRestarts`.
    pub restarts: u32,
    /// Why its last run ended, such as `exit-code 3`. Not asked of an active unit.
    pub cause: String,
    /// When its last start began. Not asked of an active unit.
    pub started_at: Moment,
    /// Its last start was skipped, since a condition was not met. Not asked of an active unit.
    pub is_skipped: bool,
    /// Why systemd can't load its files, as with a second `ExecStart=`.
    pub load_error: Option<String>,
    /// How the run that bootunit last saw has ended, if that was unclean and `NRestarts` doesn't
    /// count it, as when a socket starts the service again.
    pub uncounted_crash: Option<String>,
    /// What has ended that run, if the unit has stayed down since and the journal says.
    pub ended_by: Option<EndedBy>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum EndedBy {
    /// Someone stopped it. Many programs answer that with a failure.
    Request,
    Itself,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Activity {
    #[default]
    Inactive,
    Activating,
    /// A service whose process runs, and so may still die.
    Running,
    /// Active with no such process, as a mount or a oneshot with `RemainAfterExit=` is.
    Active,
    Deactivating,
    /// It has died, and waits out its `RestartSec=`.
    AwaitingRestart,
    Failed,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Verb {
    Start,
    Restart,
    /// Restarts it unless someone has stopped it meanwhile.
    TryRestart,
    Reload,
    Stop,
}

#[derive(Clone, Debug, PartialEq)]
pub enum JobResult {
    Done,
    /// A condition of the unit is not met.
    Skipped,
    Failed,
    AssertionFailed,
    /// With the units that it needs and that are down.
    DependencyFailed(Vec<String>),
    /// Someone else cancelled the job, or replaced it with another.
    Canceled,
    /// No process of bootunit saw the job end, and nothing tells how it did.
    Unknown,
}

/// How far systemd has come with this boot.
#[derive(Clone, Copy, Debug, Default)]
pub struct BootProgress {
    pub finished_at: Option<Moment>,
    pub is_stopping: bool,
}

/// Why systemd did not take a job.
#[derive(Clone, Debug, PartialEq)]
pub enum Refusal {
    NoSuchUnit,
    Other(String),
}

impl Verb {
    /// What it does to a unit that is running.
    pub fn refresh(self) -> Option<OnChange> {
        match self {
            Self::Start | Self::Stop => None,
            Self::Restart | Self::TryRestart => Some(OnChange::Restart),
            Self::Reload => Some(OnChange::Reload),
        }
    }
}

impl UnitProperties {
    pub fn is_active(&self) -> bool {
        matches!(self.activity, Activity::Running | Activity::Active)
    }

    pub fn is_down(&self) -> bool {
        matches!(self.activity, Activity::Inactive | Activity::Failed)
    }

    pub fn awaits_restart(&self) -> bool {
        self.activity == Activity::AwaitingRestart
    }

    /// Whether it may have read its configuration already.
    pub fn has_started(&self) -> bool {
        self.is_active() || self.activity == Activity::Activating
    }

    /// Whether it is down, and nothing is about to start it.
    pub fn stays_down(&self) -> bool {
        self.is_down() && self.job.is_none()
    }

    /// How often it has died. systemd counts a death only once the restart has a job.
    pub fn crashes(&self) -> u32 {
        self.restarts + u32::from(self.awaits_restart() && self.job.is_none())
    }

    /// The most that [`Self::crashes`] comes to by its next start. A job may be someone's own
    /// start, which waits out the restart too.
    pub fn crashes_by_next_start(&self) -> u32 {
        self.restarts + u32::from(self.awaits_restart())
    }
}
