//! Finds the holders that have had their turns for too long. The node that counts does this.

use super::lease::Lease;
use crate::fleet::Desired;
use crate::state::time::Moment;
use std::collections::BTreeMap;

/// When each version of a Lease was first seen, by its name.
#[derive(Default)]
pub struct Ages(BTreeMap<String, (Option<String>, Moment)>);

impl Ages {
    pub fn take_in(&mut self, leases: &[Lease], now: Moment) {
        let earlier = std::mem::take(&mut self.0);
        for Lease { name, version, .. } in leases {
            let known = earlier.get(name).filter(|(known, _)| known == version);
            let since = known.map_or(now, |(_, since)| *since);
            self.0.insert(name.clone(), (version.clone(), since));
        }
    }

    /// One that an earlier counter has found overdue stays so.
    pub fn overdue(&self, desired: &Desired, leases: &[Lease], now: Moment) -> Vec<String> {
        let known = desired.rollout.iter().flat_map(|it| &it.overdue);
        let known = Vec::from_iter(known);
        let late = leases.iter().filter_map(|lease| {
            let claim = lease.terms.claims.get(&desired.unit.name)?;
            let (_, since) = self.0.get(&lease.name)?;
            let agent = &lease.terms.holder.agent;
            let is_open = !claim.kind.expires() && desired.tickets.contains(&claim.ticket);
            let is_late = now.since(*since) >= claim.span || known.contains(&agent);
            (is_open && is_late).then(|| agent.clone())
        });
        late.collect()
    }
}
