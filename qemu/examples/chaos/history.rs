//! One history: bursts of random steps with a checkpoint after each, and then the Units' deletion.

use std::collections::BTreeMap;
use std::thread::sleep;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use fastrand::Rng;
use lab::Shell;

use crate::draft::{UNITS, pick};
use crate::promises::{Beginning, Claims, Verdict, is_unchanged};
use crate::steps::STEPS;
use crate::world::World;

/// How long the nodes have to make a promise true.
const PATIENCE: Duration = Duration::from_secs(60);

/// A kubelet that has died twice has to stay up for twice as long as it lasted, which is this at most.
const STEADYING: Duration = Duration::from_secs(120);

const BURSTS: usize = 5;

/// How often each kind of step was taken, and each kind of check was made.
pub type Counts = BTreeMap<String, usize>;

pub struct History<'a, 'b> {
    pub world: &'a mut World<'b>,
    pub counts: &'a mut Counts,
    pub log: &'a mut Vec<String>,
    pub rng: Rng,
}

impl<'b> History<'_, 'b> {
    pub fn run(&mut self, beginnings: &[Beginning]) -> Verdict {
        for burst in 1..=BURSTS {
            self.burst()?;
            let mends = burst == BURSTS || self.rng.bool();
            self.end_troubles(mends);
            self.checkpoint(World::all_is_as_claimed)?;
        }
        if self.rng.bool() {
            self.come_to_rest()?;
        }
        self.note("delete every Unit".into());
        (0..UNITS).for_each(|unit| drop(self.world.delete(unit)));
        self.checkpoint(|world, claims| {
            world.all_is_as_claimed(claims)?;
            world.is_as_it_began(beginnings)
        })?;
        self.count("checks: nodes as they began", beginnings.len());
        self.world
            .units
            .iter_mut()
            .for_each(|slot| slot.parts.clear());
        Ok(())
    }

    /// Each burst leaves out some Units and some kinds of step, so that the rest meet more often.
    fn burst(&mut self) -> Verdict {
        let mut steps = Vec::new();
        for (index, (step, weight)) in STEPS.into_iter().enumerate() {
            if index == 0 || self.rng.u8(..3) > 0 {
                steps.extend(std::iter::repeat_n(step, weight));
            }
        }
        let spared = self.rng.usize(..2 * UNITS);
        let units = Vec::from_iter((0..UNITS).filter(|unit| *unit != spared));
        let pace = pick(&mut self.rng, &[10, 40, 40, 160]);
        for _ in 0..self.rng.usize(5..100) {
            let step = pick(&mut self.rng, &steps);
            let unit = pick(&mut self.rng, &units);
            let node = self.rng.usize(..self.world.nodes.len());
            let what = self.world.take(step, unit, node, &mut self.rng);
            self.note(format!("{step:?} {what}"));
            self.count(&format!("steps: {step:?}"), 1);
            self.count("steps", 1);
            sleep(Duration::from_millis(self.rng.u64(..pace)));
            self.world.no_secret_is_readable()?;
            self.world.held_units_stay()?;
        }
        Ok(())
    }

    fn end_troubles(&mut self, mends_data: bool) {
        self.note(format!(
            "end the outages and the holds; end the faults: {mends_data}"
        ));
        for node in 0..self.world.nodes.len() {
            self.world.nodes[node].relay.cut(false);
            if mends_data {
                self.world.mend_data(node);
            }
            for unit in Vec::from_iter(self.world.marks[node].held.keys().copied()) {
                self.world.enable(unit, node);
            }
        }
    }

    /// Waits until `promise` holds, and then judges what has happened since the last checkpoint.
    fn checkpoint(&mut self, promise: impl Fn(&World<'b>, &Claims) -> Verdict) -> Verdict {
        let began = Instant::now();
        let mut end = began + PATIENCE;
        let mut may_step_in = true;
        let claims = loop {
            self.world.complete_jobs();
            let claims = Claims::read(self.world);
            self.world.no_secret_is_readable()?;
            self.world.nothing_claimed_is_impossible(&claims)?;
            if may_step_in && let Some(what) = self.world.free_kubelet(&claims) {
                self.note(format!("the operator steps in: {what}"));
                self.count("steps of the operator", 1);
                may_step_in = false;
                end = Instant::now() + PATIENCE;
                continue;
            }
            if claims.await_a_steady_kubelet() {
                end = end.max(Instant::now().min(began + STEADYING) + PATIENCE);
            }
            match promise(self.world, &claims) {
                Ok(()) => break claims,
                Err(why) if Instant::now() > end => return Err(why),
                Err(_) => sleep((began.elapsed() / 10).max(Duration::from_millis(250))),
            }
        };
        self.note("checkpoint".into());
        self.world.restarts_are_explained()?;
        let halted = self.world.rollouts_have_halted()?;
        self.count("checks: bad edits with a rollout", halted);
        self.count("checks: checkpoints", 1);
        for number in 0..self.world.nodes.len() {
            let node = &self.world.nodes[number];
            let phases = Vec::from_iter((0..UNITS).map(|unit| &claims.entry(unit, node)["phase"]));
            let is_open = |unit: &usize| !phases[*unit].is_null() && phases[*unit] != "Applied";
            let marks = &mut self.world.marks[number];
            marks.has_lost_kubelet &= node.running_with("kubelet", false).is_none();
            marks.unsettled = (0..UNITS).filter(is_open).collect();
            marks.starts = node.starts().len();
            marks.upsets = 0;
            marks.has_booted = false;
            marks.kubelet_has_stayed_up |= node.kubelet_has_stayed_up();
            // A Unit that is made again before a node has removed it is an edit there.
            for unit in (0..UNITS).filter(|unit| phases[*unit].is_null()) {
                let job = (node.name.clone(), format!("u{unit}"));
                self.world.jobs_done.remove(&job);
            }
            for phase in phases.iter().filter_map(|phase| phase.as_str()) {
                self.count(&format!("checks: {phase}"), 1);
            }
        }
        self.world
            .units
            .iter_mut()
            .for_each(|slot| slot.changes = 0);
        Ok(())
    }

    /// Mends every Unit, and then sees that passes write nothing.
    fn come_to_rest(&mut self) -> Verdict {
        for unit in 0..UNITS {
            let what = self.world.mend(unit);
            self.note(format!("mend {what}"));
        }
        self.checkpoint(World::all_are_ready)?;
        let world = &*self.world;
        let began = Instant::now();
        let targets = world.footprint();
        for node in &world.nodes {
            node.container.sh("systemctl start bootunit");
        }
        // The records may yet catch up, as when a boot has lasted. The targets may not.
        loop {
            let records = world.own_footprint();
            for node in &world.nodes {
                node.container.sh("systemctl reload bootunit-watch");
            }
            sleep(Duration::from_millis(500));
            is_unchanged(&targets, &world.footprint())?;
            match is_unchanged(&records, &world.own_footprint()) {
                Ok(()) => break,
                Err(why) if began.elapsed() > PATIENCE => return Err(why),
                Err(_) => {}
            }
        }
        self.count("checks: rests", 1);
        Ok(())
    }

    /// The time is that of the nodes' journals.
    fn note(&mut self, line: String) {
        let now = SystemTime::now()
            .duration_since(UNIX_EPOCH)
            .unwrap_or_default();
        self.log.push(format!("{:.6} {line}", now.as_secs_f64()));
    }

    fn count(&mut self, what: &str, more: usize) {
        *self.counts.entry(what.to_owned()).or_default() += more;
    }
}
