//! What a change has yet to ask of one systemd unit.

use crate::unit::OnChange;
use serde::{Deserialize, Serialize};

/// Which job it takes depends on what the unit is doing then.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PendingAction {
    pub stop: bool,
    /// Start it if it isn't running.
    pub start: bool,
    /// Start it if it would be running but for a mask that has now gone.
    pub resume: bool,
    /// Start it, even if it is kubelet, since it has failed or a job of ours took it down.
    pub revive: bool,
    /// What to do if it is running.
    pub refresh: Option<OnChange>,
    /// Nothing has changed since it failed, so the failure stands until it is disproved.
    pub retry: bool,
    /// A Unit that no longer names it has taken its files away, which no other Unit's failure may hold up.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub left: bool,
    /// It has had the files of a revision on trial since the boot, so it needs no job, but counts.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub follow: bool,
    /// Its unit file or a drop-in has changed. That needs no job either, and its next start counts.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub altered: bool,
    /// A timer, a socket or a path starts it, so it needs no job, and its next run counts.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub triggered: bool,
    /// It is such a trigger, and a file has changed that its service may read.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub relays: bool,
    /// It was mounted before its line was laid.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub found_up: bool,
    /// Its last run failed, and began before the new files were laid.
    #[serde(skip)]
    pub failed_before: bool,
}

impl PendingAction {
    pub fn start() -> Self {
        Self {
            start: true,
            ..Self::default()
        }
    }

    pub fn stop() -> Self {
        Self {
            stop: true,
            ..Self::default()
        }
    }

    pub fn restart() -> Self {
        Self {
            refresh: Some(OnChange::Restart),
            ..Self::default()
        }
    }

    pub fn revival() -> Self {
        Self {
            revive: true,
            ..Self::default()
        }
    }

    /// Asks for all that `other` does as well.
    pub fn merge(&mut self, other: Self) {
        self.stop |= other.stop;
        self.start |= other.start;
        self.resume |= other.resume;
        self.revive |= other.revive;
        self.left |= other.left;
        self.follow |= other.follow;
        self.altered |= other.altered;
        self.triggered |= other.triggered;
        self.relays |= other.relays;
        self.found_up |= other.found_up;
        self.refresh(other.refresh.unwrap_or(OnChange::None));
        self.retry = false;
    }

    /// Asks for `how` as well. A restart covers a reload.
    pub fn refresh(&mut self, how: OnChange) {
        if how != OnChange::None && self.refresh != Some(OnChange::Restart) {
            self.refresh = Some(how);
        }
    }
}
