//! Hurries a container that has just started to the API server, to replace its last start's report.
//!
//! Its boot id is the same as before, and on minikube its machine id too. Nothing in the
//! cluster then shows that the report is old, so the new one has to be there before anyone looks.

use super::Identity;
use crate::deadline::Deadline;
use crate::kube::{Error, Kind};
use std::time::Duration;

/// Long enough for `minikube start` to bring up the API server.
const LASTS: Duration = Duration::from_secs(180);

const LONGEST_PAUSE: Duration = Duration::from_millis(250);

/// When the hurry ends. A machine is in none, so a fleet that boots together still backs off.
pub struct FreshStart(Option<Deadline>);

impl FreshStart {
    pub fn of(identity: &Identity) -> Self {
        let container = identity.container_start.as_ref();
        Self(container.map(|_| Deadline::after(LASTS)))
    }

    /// The pause before the next attempt to connect, where `usual` is any other node's.
    pub fn shorten(&self, usual: Duration, error: &Error) -> Duration {
        let is_fresh = self.0.is_some_and(|end| !end.expired());
        let is_a_burden = matches!(error.kind, Kind::Busy(_) | Kind::Limit);
        if is_fresh && !is_a_burden {
            usual.min(LONGEST_PAUSE)
        } else {
            usual
        }
    }
}
