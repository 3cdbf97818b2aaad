//! All that a node does with its cluster. The pass itself never touches the network.

mod exchange;

pub use exchange::{Feedback, Identity, JobState, JobWish, LeaseNeed, LeaseWish, Outcome};

use crate::{config::Settings, deadline::Deadline, unit::Snapshot};
use anyhow::{Result, bail};
use std::sync::Arc;

/// The pins of the CAs that the settings name, without the network. Empty if they can't be read.
pub fn ca_pins(settings: &Settings) -> Vec<String> {
    settings.ca_cert_hashes.clone()
}

/// The node's name in kubelet's client certificate, if there is one.
pub fn certified_node_name(_settings: &Settings) -> Option<String> {
    None
}

/// One `apply`'s connection to the cluster.
pub struct Session;

impl Session {
    /// Takes one complete view. With `patient`, a server that can't be reached yet is tried
    /// again until `deadline`; a refusal that waiting won't mend ends it at once.
    pub fn pull(
        _settings: &Settings,
        _identity: &Identity,
        _patient: bool,
        _deadline: Deadline,
    ) -> Result<(Self, Snapshot)> {
        bail!("the API client is not built yet")
    }

    /// Starts Jobs, takes and returns Leases, and reports. `apply` runs another pass and calls
    /// this again while the feedback changes. Nothing is written that is there already.
    pub fn push(&mut self, _outcome: &Outcome, _deadline: Deadline) -> Feedback {
        Feedback::default()
    }
}

/// `watch`'s connection to the cluster, kept up by threads of its own. No method blocks on the network.
pub struct Follower;

impl Follower {
    /// `wake` is called whenever [`Self::snapshot`] or [`Self::feedback`] has changed, and not for a mere status change.
    pub fn start(
        _settings: Settings,
        _identity: Identity,
        _wake: Arc<dyn Fn() + Send + Sync>,
    ) -> Result<Self> {
        Ok(Self)
    }

    /// The node's name or its fallback labels may have changed. Called before every pass.
    pub fn set_identity(&self, _identity: &Identity) {}

    /// The current view, or why there is none; `None` until the first attempt has ended.
    pub fn snapshot(&self) -> Option<Result<Arc<Snapshot>, String>> {
        Some(Err("the API client is not built yet".to_owned()))
    }

    /// Called after every pass, mostly with an outcome equal to the last.
    pub fn submit(&self, _outcome: Outcome) {}

    pub fn feedback(&self) -> Feedback {
        Feedback::default()
    }
}
