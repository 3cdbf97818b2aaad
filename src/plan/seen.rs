//! What systemd says of a unit.

use super::Moment;

#[derive(Clone, Debug, Default)]
pub struct Seen {
    pub load: String,
    pub active: String,
    pub sub: String,
    pub has_job: bool,
    /// Names the current run of a unit that has processes.
    pub invocation: Option<String>,
    pub details: Option<Details>,
}

/// What only `systemctl show` tells, which costs far more than a listing.
#[derive(Clone, Debug, Default)]
pub struct Details {
    pub result: String,
    pub reload_result: String,
    pub exit_status: String,
    pub restarts: u32,
    pub left_inactive_at: Moment,
    pub became_active_at: Moment,
    pub condition_failed_at: Moment,
    pub assertion_failed_at: Moment,
    pub enabled: bool,
    pub needs: Vec<String>,
}

impl Seen {
    /// A unit that is not in memory.
    pub fn inactive() -> Self {
        Self {
            load: "loaded".to_owned(),
            active: "inactive".to_owned(),
            ..Self::default()
        }
    }

    pub fn is_active(&self) -> bool {
        matches!(self.active.as_str(), "active" | "reloading" | "refreshing")
    }

    pub fn is_down(&self) -> bool {
        matches!(self.active.as_str(), "inactive" | "failed")
    }

    pub fn awaits_restart(&self) -> bool {
        self.sub.contains("auto-restart")
    }

    /// Whether it has processes that have read their configuration already.
    pub fn is_running(&self) -> bool {
        self.is_active() || (self.active == "activating" && !self.awaits_restart())
    }

    /// Why it can't be started at all.
    pub fn load_problem(&self) -> Option<&'static str> {
        match self.load.as_str() {
            "loaded" => None,
            "not-found" => Some("does not exist on this node"),
            "masked" => Some("is masked"),
            _ => Some("has a bad setting in its unit file"),
        }
    }
}

impl Details {
    pub fn cause(&self) -> String {
        match (self.result.as_str(), self.exit_status.as_str()) {
            ("exit-code", status) if !matches!(status, "" | "0") => format!("exit-code {status}"),
            (result, _) => result.to_owned(),
        }
    }
}
