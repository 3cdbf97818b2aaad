//! Records Events on the Units: a failure, a rollback, a quarantine and a repaired file.

use super::{pace::Timer, round::Round};
use crate::host::facts;
use crate::kube::meta::{now, short_hash};
use crate::kube::{Kind, paths};
use crate::state::boot::REPAIR_WINDOW;
use crate::unit::{API_VERSION, Phase, UnitStatus, shortened};
use serde_json::json;
use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

/// A node records at most this many Events in [`WINDOW`], and drops the rest.
const MOST: usize = 10;
const WINDOW: Duration = Duration::from_secs(600);

const REPAIRED: &str = "Repaired";

#[derive(Default)]
pub struct Events {
    /// By a Unit's uid and a reason, the last occasion that has been dealt with.
    told: BTreeMap<(String, &'static str), String>,
    sent: VecDeque<Instant>,
    timer: Timer,
}

/// Its reason, what tells it from an earlier one for that reason, and its message.
type Notice = (&'static str, String, String);

impl Events {
    /// With `are_old`, the failures were reported before this process began.
    pub fn step(&mut self, round: &mut Round, are_old: bool) {
        let outcome = round.outcome;
        let statuses = &round.contact.statuses;
        let is_known = |uid: &String| statuses.values().any(|it| it.uid == *uid);
        self.told.retain(|(uid, _), _| is_known(uid));
        for unit in outcome.report.units.iter().filter(|it| !it.uid.is_empty()) {
            if unit.good {
                self.told
                    .retain(|(uid, why), _| *uid != unit.uid || *why == REPAIRED);
            }
            let repair = outcome.repairs.get(&unit.name);
            let repair = repair.filter(|(at, _)| facts::now() < *at + REPAIR_WINDOW);
            let repair = repair.map(|(at, path)| {
                let message = format!(
                    "another program changed {}, so it was laid again",
                    path.display()
                );
                (REPAIRED, at.0.to_string(), message)
            });
            let failure = failure(unit).filter(|_| !are_old);
            for notice in failure.into_iter().chain(repair) {
                self.record(round, unit, notice);
            }
        }
    }

    fn record(&mut self, round: &mut Round, unit: &UnitStatus, notice: Notice) {
        let (reason, occasion, message) = notice;
        let key = (unit.uid.clone(), reason);
        if self.told.get(&key) == Some(&occasion) || !round.is_due(&self.timer) {
            return;
        }
        self.sent.retain(|at| at.elapsed() < WINDOW);
        if self.sent.len() < MOST {
            let node = round.identity.reporter();
            let boot = &round.identity.boot_id;
            // With this name, a `watch` that has restarted doesn't say it a second time.
            let name = short_hash(&format!("{node} {boot} {key:?} {occasion}"));
            let event = json!({
                "metadata": {"name": format!("bootunit.{name}")},
                "involvedObject": {"apiVersion": API_VERSION, "kind": "Unit", "name": unit.name, "uid": unit.uid},
                "type": "Warning", "reason": reason, "message": format!("{node}: {}", shortened(&message)),
                "source": {"component": "bootunit", "host": node},
                "firstTimestamp": now(), "lastTimestamp": now(), "count": 1,
            });
            match round.client.create(paths::EVENTS, &event, round.deadline) {
                Err(error) if error.is_transient() => return round.failed(&mut self.timer, &error),
                Err(error) if error.kind != Kind::Conflict => {
                    log::debug!("cannot record an Event: {error}");
                }
                _ => {}
            }
            self.timer = Timer::default();
            self.sent.push_back(Instant::now());
        }
        self.told.insert(key, occasion);
    }
}

fn failure(unit: &UnitStatus) -> Option<Notice> {
    let reason = match unit.phase {
        Phase::RolledBack if unit.quarantined => "Quarantined",
        Phase::RolledBack => "RolledBack",
        Phase::Failed if !unit.waiting => "Failed",
        _ => return None,
    };
    // A pause changes the generation, and is no new failure.
    let edit = match unit.revision.as_str() {
        "" => unit.generation.to_string(),
        revision => revision.to_owned(),
    };
    Some((reason, edit, unit.message.clone()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::revisions::desired::Trigger;
    use crate::plan::testing::{World, service};
    use crate::state::health::report;

    fn reason(world: &World) -> Option<&'static str> {
        let report = report(&world.state.boot, &world.state.cache);
        failure(&report.units[0]).map(|(reason, ..)| reason)
    }

    #[test]
    fn each_kind_of_failure_has_its_reason() {
        let mut world = World::default();
        for (spec, expected) in [
            (service("a", "one"), None),
            (service("a", "bad"), Some("RolledBack")),
            ("nonsense: 1".to_owned(), Some("Failed")),
            (service("a", "two"), None),
        ] {
            world.put("a", &spec).settle();
            assert_eq!(reason(&world), expected, "{spec}");
        }
        for _ in 0..3 {
            world.reboot().pass(Trigger::Replay);
        }
        world.reboot();
        world.settle();
        assert_eq!(reason(&world), Some("Quarantined"));
    }
}
