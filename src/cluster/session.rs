//! `apply`'s use of the cluster: one view, and the writes that follow from one pass.

use super::round::Mode;
use super::store::{Contact, Store, View};
use super::writer::Writer;
use super::{Feedback, Identity, Outcome};
use crate::config::Settings;
use crate::deadline::{Deadline, backoff};
use crate::kube::{self, Client, Kind};
use std::time::Duration;

/// One `apply`'s connection to the cluster.
pub struct Session {
    contact: Contact,
    writer: Writer,
}

impl Session {
    /// Takes one complete view. With `patient`, a server that can't be reached yet is tried
    /// again until `deadline`; a refusal that waiting won't mend ends it at once.
    pub fn pull(
        settings: &Settings,
        identity: &Identity,
        patient: bool,
        deadline: Deadline,
    ) -> kube::Result<(Self, View)> {
        let mut failures = 0;
        let view = loop {
            let error = match take_view(settings, identity, deadline) {
                Ok(view) => break view,
                Err(error) => error,
            };
            failures += 1;
            let pause = backoff(failures, Duration::from_millis(200), Duration::from_secs(1));
            let transient = [Kind::Unreachable, Kind::BadReply, Kind::Server].contains(&error.kind);
            // An attempt with no time to finish would hide the cause behind a timeout.
            if !patient || !transient || deadline.remaining() < pause + Duration::from_millis(250) {
                return Err(error);
            }
            deadline.sleep(pause);
        };
        let (contact, writer) = (view.contact(), Writer::new(settings, Mode::Once));
        Ok((Self { contact, writer }, view.view()))
    }

    /// Starts Jobs, takes and returns Leases, and reports. `apply` runs another pass and calls
    /// this again while the feedback changes. Nothing is written that is there already.
    pub fn push(&mut self, outcome: &Outcome, deadline: Deadline) -> Feedback {
        self.writer.step(&self.contact, outcome, deadline).feedback
    }
}

fn take_view(settings: &Settings, identity: &Identity, deadline: Deadline) -> kube::Result<Store> {
    let mut view = Store::new(Client::for_node(settings, deadline)?, identity.clone());
    view.complete(deadline)?;
    Ok(view)
}
