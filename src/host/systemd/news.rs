//! Finds out what has become of the systemd units that bootunit follows.

use super::manager::Systemd;
use crate::state::boot::Boot;
use crate::state::service::{Event, Service};
use crate::state::systemd::JobResult;
use crate::unit::UnitName;
use anyhow::Result;
use std::collections::BTreeMap;

impl Systemd {
    /// An event for each service that is only looked on at. One that runs on costs no call.
    pub fn news_of_watched(&mut self, services: &[(&UnitName, &Service)]) -> Result<Vec<Event>> {
        let runs_on = |(name, service): &(&UnitName, &Service)| {
            service.up_since().is_some() && service.is_unchanged(|| self.invocation(name.as_str()))
        };
        let same = Vec::from_iter(services.iter().map(runs_on));
        let open = services.iter().zip(&same).filter(|(_, same)| !**same);
        let open = Vec::from_iter(open.map(|(service, _)| *service));
        let names = Vec::from_iter(open.iter().map(|(name, _)| name.as_str()));
        let mut units = self.describe(&names)?;
        self.find_crashes(&open, &mut units)?;
        let mut changed = units.into_iter().map(Event::Watched);
        let event = |same: bool| (!same).then(|| changed.next()).flatten();
        let events = same.into_iter().map(event);
        Ok(events.map(|it| it.unwrap_or(Event::Unchanged)).collect())
    }

    /// An event for each service. It makes no call while all is as it was.
    pub fn news(&mut self, boot: &Boot) -> Result<Vec<(UnitName, Event)>> {
        self.signals.changed.clear();
        let services = boot.services.iter().filter(|(name, _)| !name.is_template());
        let (same, open): (Vec<_>, Vec<_>) = services
            .partition(|(name, service)| service.is_unchanged(|| self.invocation(name.as_str())));
        let mut units =
            self.describe(&Vec::from_iter(open.iter().map(|(name, _)| name.as_str())))?;
        self.find_crashes(&open, &mut units)?;

        let mut results = BTreeMap::new();
        let mut unseen = BTreeMap::new();
        for ((name, service), unit) in open.iter().zip(&units) {
            if let Some(job) = service.job().filter(|job| job.has_ended(unit)) {
                let heard = job.id.and_then(|id| self.signals.results.get(&id).cloned());
                let result = heard.or_else(|| job.evident_result(unit));
                unseen.extend(job.id.filter(|_| result.is_none()).map(|id| (id, *name)));
                results.insert(*name, result.unwrap_or(JobResult::Unknown));
            }
        }
        for (id, result) in self.logged_results(&unseen) {
            results.extend(unseen.get(&id).map(|name| (*name, result)));
        }
        for (name, result) in &mut results {
            if let JobResult::DependencyFailed(down) = result {
                let needs = self.related(name.as_str(), &["Requires", "Requisite", "BindsTo"])?;
                let failed = needs.into_iter().filter(|(_, need)| need.is_down());
                down.extend(failed.map(|(name, _)| name));
            }
        }

        // A job may have ended since its unit was described. All other results are of no more use.
        let waiting = Vec::from_iter(open.iter().filter_map(|(_, service)| service.job()?.id));
        self.signals.results.retain(|id, _| waiting.contains(id));
        let mut news = Vec::new();
        for (name, _) in same {
            news.push((name.clone(), Event::Unchanged));
        }
        for ((name, _), unit) in open.into_iter().zip(units) {
            news.push((name.clone(), Event::Observed(unit, results.remove(name))));
        }
        Ok(news)
    }
}
