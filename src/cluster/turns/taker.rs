//! Takes and ends this node's turns. The clock, the dice and the server are arguments.

use super::lease::{Claim, Lease, Pool, Terms};
use super::queue::{Outlook, Queue};
use super::records::Record;
use super::server::Server;
use super::situation::{Situation, other_pool_of, pool_of};
use crate::kube::Result;
use crate::state::exchange::Progress;
use crate::state::time::{Moment, Span};
use crate::unit::{Stage, Ticket};
use fastrand::Rng;
use std::collections::{BTreeMap, BTreeSet};

/// A command tries this many slots, since it won't come back.
const MOST_SLOTS_AT_ONCE: u32 = 16;

#[derive(Default)]
pub struct Taker {
    /// `None` until the server has said, and after a request whose end is not known.
    held: Option<BTreeMap<Pool, Lease>>,
    /// By Unit, the change that the pass may begin.
    granted: BTreeMap<String, Ticket>,
    /// By Unit, the failure that is on record, or that the CRD has no place for.
    recorded: BTreeMap<String, (Ticket, bool)>,
    queues: BTreeMap<Pool, Queue>,
    /// By name, others' Leases. No two nodes' clocks have to agree.
    sightings: BTreeMap<String, Sighting>,
}

struct Sighting {
    version: Option<String>,
    since: Moment,
    looked_into_at: Moment,
}

impl Taker {
    pub fn granted(&self) -> &BTreeMap<String, Ticket> {
        &self.granted
    }

    /// When to step again, if nothing changes.
    pub fn next_attempt(&self) -> Option<Moment> {
        self.queues.values().map(|queue| queue.due).min()
    }

    pub fn step(
        &mut self,
        server: &impl Server,
        it: &Situation,
        now: Moment,
        dice: &mut Rng,
    ) -> Result<()> {
        let is_at = |unit: &String, ticket: &Ticket, progress| {
            let request = it.requests.get(unit);
            request.is_some_and(|it| it.ticket == *ticket && it.progress == progress)
        };
        self.granted
            .retain(|unit, ticket| is_at(unit, ticket, Progress::Waiting));
        self.recorded
            .retain(|unit, (ticket, _)| is_at(unit, ticket, Progress::Failed));
        // One Unit's trouble must not hold another's rollout up.
        let mut result = self.record_failures(server, it);
        let mut held = match self.held.take() {
            Some(held) => held,
            None => own_leases(server, it)?,
        };
        let wanted = it.requests.iter().map(|(unit, it)| pool_of(unit, it));
        let pools = BTreeSet::from_iter(wanted.chain(held.keys().cloned()));
        self.queues.retain(|pool, _| pools.contains(pool));
        for pool in pools {
            match self.step_in(&pool, held.remove(&pool), server, it, now, dice) {
                Ok(lease) => held.extend(lease.map(|lease| (pool, lease))),
                Err(error) => result = Err(error),
            }
        }
        if self.queues.is_empty() {
            self.sightings.clear();
        }
        self.held = result.is_ok().then_some(held);
        result
    }

    fn record_failures(&mut self, server: &impl Server, it: &Situation) -> Result<()> {
        let node = &it.holder.agent;
        for (unit, request) in it.requests {
            if request.progress == Progress::Failed && !self.recorded.contains_key(unit) {
                let limit = request.turns.failures_to_halt(it.selected(request));
                let ticket = request.ticket.clone();
                let is_kept = Record::Failed { node, limit }.write(server, unit, Some(&ticket))?;
                self.recorded.insert(unit.clone(), (ticket, is_kept));
            }
        }
        for unit in &it.mended {
            Record::Mended(node).write(server, unit, None)?;
        }
        Ok(())
    }

    /// Returns the Lease that this node has in `pool` afterwards.
    fn step_in(
        &mut self,
        pool: &Pool,
        held: Option<Lease>,
        server: &impl Server,
        it: &Situation,
        now: Moment,
        dice: &mut Rng,
    ) -> Result<Option<Lease>> {
        let mut held = match held {
            Some(lease) => self.renew(lease, server, it)?,
            None => None,
        };
        // With a slot that is too high for the rest, it first finishes what it has begun.
        let is_busy = held
            .as_ref()
            .is_some_and(|lease| lease.terms.slot >= it.limit(pool));
        // A grant lasts no longer than its claim.
        for (unit, _) in it.waiting_in(pool) {
            if !held
                .as_ref()
                .is_some_and(|lease| lease.terms.claims.contains_key(unit))
            {
                self.granted.remove(unit);
            }
        }
        if !self.is_waiting(pool, it) || is_busy {
            self.queues.remove(pool);
            return Ok(held);
        }
        let outlook = outlook(pool, it);
        let known = self.queues.remove(pool).filter(|it| it.outlook == outlook);
        let mut queue = known.unwrap_or_else(|| Queue::new(outlook, now, dice.f64()));
        let is_first_look = held.is_some() && queue.losses == 0;
        if queue.due <= now || is_first_look || it.grace.is_none() {
            if held.is_none() {
                held = self.take(pool, &queue, server, it, now, dice)?;
            }
            if let Some(lease) = held.take() {
                held = self.grant(lease, server, it, now)?;
            }
            if !self.is_waiting(pool, it) {
                return Ok(held);
            }
            queue.lost(now, dice.f64());
        }
        self.queues.insert(pool.clone(), queue);
        Ok(held)
    }

    fn is_waiting(&self, pool: &Pool, it: &Situation) -> bool {
        let mut waiting = it.waiting_in(pool);
        waiting.any(|(unit, _)| !self.granted.contains_key(unit))
    }

    /// Has the Lease name what it is needed for now, or returns it.
    fn renew(&self, lease: Lease, server: &impl Server, it: &Situation) -> Result<Option<Lease>> {
        for (unit, claim) in &lease.terms.claims {
            if it.has_passed(unit, claim) {
                Record::Passed.write(server, unit, Some(&claim.ticket))?;
            }
        }
        let is_recorded = |unit: &str| self.recorded.get(unit).is_some_and(|(_, is_kept)| *is_kept);
        let claims = it.claims(&lease.terms, is_recorded);
        rewrite(lease, claims, server)
    }

    /// Lets the pass begin each change that the server still admits, since a watch may lag behind a halt.
    fn grant(
        &mut self,
        lease: Lease,
        server: &impl Server,
        it: &Situation,
        now: Moment,
    ) -> Result<Option<Lease>> {
        let mut claims = lease.terms.claims.clone();
        for (unit, request) in it.waiting_in(&lease.terms.pool) {
            let ticket = &request.ticket;
            if self.granted.contains_key(unit) || !claims.contains_key(unit) {
                continue;
            }
            if self.is_admitted(unit, &lease.terms, server, it, now)? {
                self.granted.insert(unit.clone(), ticket.clone());
            } else {
                claims.remove(unit);
            }
        }
        rewrite(lease, claims, server)
    }

    /// Whether the server lets the change begin in this slot.
    ///
    /// Each failure so far closes the highest of its slots, so that a bad edit reaches no more nodes
    /// than may fail. A holder records its failure before it returns its Lease, so the Unit is read
    /// after the Leases.
    fn is_admitted(
        &mut self,
        unit: &str,
        terms: &Terms,
        server: &impl Server,
        it: &Situation,
        now: Moment,
    ) -> Result<bool> {
        let request = &it.requests[unit];
        let mut is_taken = |pool: &Pool, slot| -> Result<bool> {
            let Some(lease) = server.lease(&pool.lease_name(slot))? else {
                return Ok(false);
            };
            let claim = lease.terms.claims.get(unit);
            Ok(claim.is_some_and(|claim| claim.ticket == request.ticket)
                && !self.has_lapsed(&lease, server, it, now)?)
        };
        let other_pool = other_pool_of(unit, request);
        if let Some(pool) = &other_pool
            && is_taken(pool, terms.slot)?
        {
            return Ok(false);
        }
        if request.is_deletion {
            return Ok(true);
        }
        let limit = request.turns.failures_to_halt(it.selected(request));
        let mut looked_down_to = limit;
        while let Some(fresh) = server.unit(unit)?.filter(|it| it.admits(&request.ticket)) {
            let open = limit.saturating_sub(fresh.rollout().failures.len() as u32);
            if open >= looked_down_to {
                return Ok(true);
            }
            for slot in open..looked_down_to {
                for pool in other_pool.iter().chain([&terms.pool]) {
                    if is_taken(pool, slot)? {
                        return Ok(false);
                    }
                }
            }
            looked_down_to = open;
        }
        Ok(false)
    }

    /// Tries for a slot. The server's checks on name and version make that atomic.
    fn take(
        &mut self,
        pool: &Pool,
        queue: &Queue,
        server: &impl Server,
        it: &Situation,
        now: Moment,
        dice: &mut Rng,
    ) -> Result<Option<Lease>> {
        let limit = queue.outlook.limit;
        // The control plane has only the slot 0, so others try that last.
        let lowest = u32::from(limit > 1 && queue.losses == 0);
        let first = dice.u32(lowest..limit);
        let attempts = it.grace.map_or(limit.min(MOST_SLOTS_AT_ONCE), |_| 1);
        for slot in (first..limit).chain(0..first).take(attempts as usize) {
            let mut lease = Lease {
                name: pool.lease_name(slot),
                version: None,
                terms: Terms {
                    pool: pool.clone(),
                    slot,
                    holder: it.holder.clone(),
                    claims: BTreeMap::new(),
                },
            };
            lease.terms.claims = it.claims(&lease.terms, |_| false);
            // The first attempt mostly finds the slot free, and then needs no look.
            let looks_first = queue.losses > 0 || it.grace.is_none();
            if looks_first && let Some(other) = server.lease(&lease.name)? {
                if !self.has_lapsed(&other, server, it, now)? {
                    continue;
                }
                lease.version = other.version;
            }
            if let Some(lease) = server.put(&lease)? {
                return Ok(Some(lease));
            }
        }
        Ok(None)
    }

    /// Whether another's Lease is for nothing any more, or its Node is gone.
    fn has_lapsed(
        &mut self,
        lease: &Lease,
        server: &impl Server,
        it: &Situation,
        now: Moment,
    ) -> Result<bool> {
        let known = self.sightings.remove(&lease.name);
        let known = known.filter(|it| it.version == lease.version);
        let mut sighting = known.unwrap_or(Sighting {
            version: lease.version.clone(),
            since: now,
            looked_into_at: now,
        });
        // A holder that is alive follows an edit by itself.
        let is_due = now.since(sighting.looked_into_at) >= it.grace.unwrap_or(Span::ZERO);
        if is_due {
            sighting.looked_into_at = now;
        }
        let age = now.since(sighting.since);
        self.sightings.insert(lease.name.clone(), sighting);
        if !is_due {
            return Ok(false);
        }
        let holder = &lease.terms.holder;
        let mut open = Vec::new();
        for (unit, claim) in &lease.terms.claims {
            let is_open = if claim.kind.expires() {
                age < claim.span
            } else {
                server.unit(unit)?.is_some_and(|fresh| {
                    fresh.is_of(&claim.ticket) && !fresh.rollout().has_failed_on(&holder.agent)
                })
            };
            open.extend(is_open.then_some((unit, &claim.ticket)));
        }
        if open.is_empty() {
            return Ok(true);
        }
        if holder.uid.is_none() || server.node_uid(&holder.node)? == holder.uid {
            return Ok(false);
        }
        for (unit, ticket) in open {
            Record::Vanished(&holder.agent).write(server, unit, Some(ticket))?;
        }
        Ok(true)
    }
}

/// What an earlier process, or a request whose reply was lost, has left.
fn own_leases(server: &impl Server, it: &Situation) -> Result<BTreeMap<Pool, Lease>> {
    let mut held = BTreeMap::new();
    for lease in server.leases_of(&it.holder.node)? {
        if lease.terms.holder.agent == it.holder.agent
            && let Some(second) = held.insert(lease.terms.pool.clone(), lease)
        {
            server.delete(&second)?;
        }
    }
    Ok(held)
}

/// Returns the Lease, unless it has no claims left or has been taken from this node.
fn rewrite(
    mut lease: Lease,
    claims: BTreeMap<String, Claim>,
    server: &impl Server,
) -> Result<Option<Lease>> {
    if claims.is_empty() {
        return server.delete(&lease).map(|()| None);
    }
    if claims == lease.terms.claims {
        return Ok(Some(lease));
    }
    lease.terms.claims = claims;
    server.put(&lease)
}

fn outlook(pool: &Pool, it: &Situation) -> Outlook {
    let waiting = Vec::from_iter(it.waiting_in(pool).map(|(_, request)| request));
    let behind = waiting.iter().map(|request| {
        let size = it.size(request)?;
        let is_current = size.generation == request.generation && !request.is_deletion;
        Some(size.behind.filter(|_| is_current).unwrap_or(size.selected))
    });
    Outlook {
        tickets: waiting.iter().map(|it| it.ticket.clone()).collect(),
        limit: it.limit(pool),
        rivals: behind.max().flatten().map(|nodes| nodes.saturating_sub(1)),
        has_passed: waiting.iter().all(|it| it.stage != Stage::First),
    }
}
