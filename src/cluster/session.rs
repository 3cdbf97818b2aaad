//! `apply`'s use of the cluster: one view, and the writes that follow from one pass.

use super::store::{Contact, Store, View};
use super::{Feedback, Identity, Outcome, round::Mode, writer::Writer};
use crate::config::Settings;
use crate::deadline::{Deadline, backoff};
use crate::kube::{Client, Error, Kind, Refusals, Result};
use crate::unit::Snapshot;
use std::time::Duration;

/// One `apply`'s connection to the cluster.
pub struct Session {
    contact: Contact,
    writer: Writer,
}

impl Session {
    /// Takes one complete view. With `patient`, a server that can't be reached yet is tried
    /// again until `deadline`; one that refuses us always is, for as long as it may be starting.
    pub fn pull(
        settings: &Settings,
        identity: &Identity,
        cached: Option<&Snapshot>,
        patient: bool,
        deadline: Deadline,
    ) -> Result<(Self, View)> {
        let mut failures = 0;
        let mut refusals = Refusals::default();
        let mut refusal: Option<Error> = None;
        loop {
            let error = match Self::pull_once(settings, identity, cached, deadline) {
                Ok(pulled) => return Ok(pulled),
                // The deadline has cut this attempt short, and the one before says more.
                Err(error) if error.kind == Kind::Silent => return Err(refusal.unwrap_or(error)),
                Err(error) => error,
            };
            let may_pass = if error.is_refusal() {
                refusals.note();
                !refusals.have_lasted()
            } else {
                refusals.end();
                patient && [Kind::Unreachable, Kind::BadReply, Kind::Server].contains(&error.kind)
            };
            failures += 1;
            let pause = backoff(failures, Duration::from_millis(200), Duration::from_secs(1));
            // An attempt with no time to finish would hide the cause behind a timeout.
            if !may_pass || deadline.remaining() < pause + Duration::from_millis(250) {
                return Err(error);
            }
            refusal = Some(error).filter(Error::is_refusal);
            deadline.sleep(pause);
        }
    }

    fn pull_once(
        settings: &Settings,
        identity: &Identity,
        cached: Option<&Snapshot>,
        by: Deadline,
    ) -> Result<(Self, View)> {
        let mut store = Store::new(Client::for_node(settings, by)?, identity.clone());
        if let Some(cached) = cached {
            store.remember(cached);
        }
        store.complete(by)?;
        let contact = store.contact();
        let writer = Writer::new(settings, Mode::Once);
        Ok((Self { contact, writer }, store.view()))
    }

    /// Brings the statuses of its Units up to date, where no `watch` does.
    pub fn finish(mut self, outcome: &Outcome, deadline: Deadline) {
        let round = self.writer.step(&self.contact, outcome, deadline);
        if round.feedback.error.is_none()
            && let Err(error) = self.writer.counting.once(&round)
        {
            log::debug!("cannot count the nodes: {error}");
        }
    }

    /// Starts Jobs, takes and ends turns, and reports. `apply` runs another pass and calls
    /// this again while the feedback changes. Nothing is written that is there already.
    pub fn push(&mut self, outcome: &Outcome, deadline: Deadline) -> Feedback {
        self.writer.step(&self.contact, outcome, deadline).feedback
    }
}
