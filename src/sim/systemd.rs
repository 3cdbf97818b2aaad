//! A model of systemd: services, their jobs, and the order of those. [`super::drift`] keeps it true.

use super::programs::{Course, Harm, RUNTIME, configuration, definition};
use crate::plan::systemd::queue::{self, Queue};
use crate::plan::testing::World;
use crate::state::systemd::{Activity, JobResult, Refusal, UnitProperties, Verb};
use crate::state::time::{Moment, Span};
use std::collections::{BTreeMap, BTreeSet};

const STOP_TIME: Span = Span::millis(30);
const START_TIMEOUT: Span = Span::seconds(90);

#[derive(Default)]
pub struct Systemd {
    /// Those that are in memory.
    units: BTreeMap<String, Unit>,
    serial: u32,
    /// When each job ended, and how.
    pub results: BTreeMap<u32, (Moment, JobResult)>,
    /// The units that it has sent a signal about.
    pub signals: BTreeSet<String>,
    /// The runs that have ended.
    pub ended: Vec<Run>,
}

#[derive(Default)]
struct Unit {
    file: UnitFile,
    activity: Activity,
    job: Option<Job>,
    run: Option<Run>,
    /// When it leaves this activity by itself.
    timer: Option<Moment>,
    restarts: u32,
    started_at: Moment,
    cause: &'static str,
    is_skipped: bool,
}

#[derive(Default)]
struct UnitFile {
    /// Empty for a unit that has no file.
    text: String,
    after: Vec<String>,
    before: Vec<String>,
}

#[derive(Clone, Copy)]
struct Job {
    id: u32,
    /// A restart becomes a start once the unit has stopped.
    verb: Verb,
    is_running: bool,
}

#[derive(Clone)]
pub struct Run {
    pub unit: String,
    pub id: u32,
    /// All that it has read.
    pub text: String,
    course: Course,
    pub up_at: Option<Moment>,
    pub ended_at: Option<Moment>,
    pub has_crashed: bool,
}

impl UnitFile {
    fn load(world: &World, name: &str) -> Self {
        let mut file = Self {
            text: definition(world, name).unwrap_or_default(),
            ..Self::default()
        };
        file.after = file.values("After=");
        file.before = file.values("Before=");
        file
    }

    fn values(&self, key: &str) -> Vec<String> {
        let lines = self.text.lines().filter_map(|line| line.strip_prefix(key));
        lines.map(str::to_owned).collect()
    }

    fn has(&self, setting: &str) -> bool {
        self.text.contains(setting)
    }

    fn refusal(&self) -> Option<Refusal> {
        if self.text.is_empty() {
            return Some(Refusal::NoSuchUnit);
        }
        let is_bad = Harm::Unloadable.is_in(&self.text);
        is_bad.then(|| Refusal::Other("it has a bad unit file setting".to_owned()))
    }
}

impl Run {
    /// Whether it comes up and stays up, if it is left alone.
    pub fn is_sound(&self) -> bool {
        self.course.ready_after.is_some() && self.course.exits_after.is_none()
    }

    /// How long it has been up.
    pub fn uptime(&self, now: Moment) -> Span {
        self.up_at
            .map_or(Span::ZERO, |at| self.ended_at.unwrap_or(now).since(at))
    }
}

impl Unit {
    fn is_stopping(&self) -> bool {
        self.job.is_some_and(|job| job.verb != Verb::Start)
    }

    fn is_down(&self) -> bool {
        matches!(self.activity, Activity::Inactive | Activity::Failed)
    }
}

impl Systemd {
    pub fn describe(&self, name: &str) -> UnitProperties {
        let Some(unit) = self.units.get(name) else {
            return UnitProperties::default();
        };
        let is_bad = Harm::Unloadable.is_in(&unit.file.text);
        let mut properties = UnitProperties {
            in_memory: true,
            activity: unit.activity,
            job: unit.job.map(|job| job.id),
            invocation: self.invocation(name),
            restarts: unit.restarts,
            load_error: is_bad.then(|| "more than one ExecStart=".to_owned()),
            ..UnitProperties::default()
        };
        if !properties.is_active() {
            properties.cause = unit.cause.to_owned();
            properties.is_skipped = unit.is_skipped;
            properties.started_at = unit.started_at;
        }
        properties
    }

    pub fn started_at(&self, name: &str) -> Option<Moment> {
        self.units.get(name).map(|unit| unit.started_at)
    }

    pub fn invocation(&self, name: &str) -> Option<String> {
        self.run(name).map(|run| run.id.to_string())
    }

    pub fn run(&self, name: &str) -> Option<&Run> {
        self.units.get(name)?.run.as_ref()
    }

    /// The run of a service that is up.
    pub fn running(&self, name: &str) -> Option<&Run> {
        let unit = self.units.get(name)?;
        unit.run
            .as_ref()
            .filter(|_| unit.activity == Activity::Running)
    }

    pub fn serves_cri(&self) -> bool {
        let runtime = self.running(RUNTIME);
        runtime.is_some_and(|run| !Harm::NoCri.is_in(&run.text))
    }

    pub fn has_job(&self, name: &str) -> bool {
        self.units.get(name).is_some_and(|unit| unit.job.is_some())
    }

    pub fn has_start_job(&self, name: &str) -> bool {
        let job = self.units.get(name).and_then(|unit| unit.job);
        job.is_some_and(|job| job.verb != Verb::Stop)
    }

    pub fn has_jobs(&self) -> bool {
        self.units.values().any(|unit| unit.job.is_some())
    }

    pub fn queue(&self) -> Queue {
        let jobs = self.units.iter().filter_map(|(name, unit)| {
            let job = queue::Job {
                id: unit.job?.id,
                running: unit.job?.is_running,
                waits_for: self.ahead_of(name).cloned().collect(),
            };
            Some((name.clone(), job))
        });
        Queue(jobs.collect())
    }

    /// A start waits for the jobs of the units before it, and for the stops of those after it.
    fn ahead_of<'a>(&'a self, name: &'a String) -> impl Iterator<Item = &'a String> {
        let own = &self.units[name];
        let others = self.units.iter().filter(move |(other, unit)| {
            let is_before = || own.file.after.contains(other) || unit.file.before.contains(name);
            let is_after = || own.file.before.contains(other) || unit.file.after.contains(name);
            !own.is_stopping()
                && unit.job.is_some()
                && (is_before() || (unit.is_stopping() && is_after()))
        });
        others.map(|(other, _)| other)
    }

    pub fn next_timer(&self) -> Option<Moment> {
        self.units.values().filter_map(|unit| unit.timer).min()
    }

    pub fn reload(&mut self, world: &World) {
        for (name, unit) in &mut self.units {
            unit.file = UnitFile::load(world, name);
        }
        self.units.retain(|_, unit| {
            !unit.file.text.is_empty() || unit.activity != Activity::Inactive || unit.job.is_some()
        });
    }

    pub fn reset_failed(&mut self, name: &str) {
        if let Some(unit) = self.units.get_mut(name) {
            unit.restarts = 0;
            unit.cause = "success";
            if unit.activity == Activity::Failed {
                unit.activity = Activity::Inactive;
                self.signals.insert(name.to_owned());
            }
        }
    }

    /// Returns the job's id. No job runs before [`Self::advance`].
    pub fn enqueue(&mut self, world: &World, name: &str, verb: Verb) -> Result<u32, Refusal> {
        if !self.units.contains_key(name) {
            definition(world, name).ok_or(Refusal::NoSuchUnit)?;
            let unit = Unit {
                file: UnitFile::load(world, name),
                cause: "success",
                ..Unit::default()
            };
            self.units.insert(name.to_owned(), unit);
        }
        let unit = &self.units[name];
        self.serial += 1;
        let id = self.serial;
        let verb = match verb {
            Verb::TryRestart if unit.is_down() || unit.activity == Activity::Deactivating => {
                self.results.insert(id, (world.now, JobResult::Done));
                self.signals.insert(name.to_owned());
                return Ok(id);
            }
            Verb::TryRestart => Verb::Restart,
            Verb::Reload => panic!("the model has no service that reloads"),
            verb => verb,
        };
        if verb != Verb::Stop {
            unit.file.refusal().map_or(Ok(()), Err)?;
            for wanted in unit.file.values("Wants=") {
                self.enqueue(world, &wanted, Verb::Start)?;
            }
        }
        let earlier = self.units[name].job;
        let job = match earlier.filter(|job| (job.verb == Verb::Stop) == (verb == Verb::Stop)) {
            Some(job) if verb != Verb::Restart => job,
            merged => {
                if merged.is_none() {
                    self.end_job(name, JobResult::Canceled, world.now);
                }
                Job {
                    id: merged.map_or(id, |job| job.id),
                    verb,
                    is_running: false,
                }
            }
        };
        self.unit(name).job = Some(job);
        Ok(job.id)
    }

    pub fn cancel(&mut self, id: u32, now: Moment) {
        let mut units = self.units.iter();
        let found = units.find(|(_, unit)| unit.job.is_some_and(|job| job.id == id));
        if let Some(name) = found.map(|(name, _)| name.clone()) {
            self.end_job(&name, JobResult::Canceled, now);
        }
    }

    /// SIGKILL to the service's process.
    pub fn kill(&mut self, name: &str, now: Moment) {
        self.crash(name, "signal 9", now);
    }

    /// The program of a oneshot has ended.
    pub fn finish(&mut self, name: &str, now: Moment) {
        self.end_run(name, false, now);
        self.unit(name).activity = Activity::Inactive;
        self.end_job(name, JobResult::Done, now);
    }

    /// Ends the boot, and keeps only the record of its runs.
    pub fn halt(&mut self, now: Moment) {
        for name in Vec::from_iter(self.units.keys().cloned()) {
            self.end_run(&name, false, now);
        }
        self.units.clear();
        self.results.clear();
    }

    /// Does all that is due by now.
    pub fn advance(&mut self, world: &World) {
        loop {
            let is_due = |unit: &Unit| unit.timer.is_some_and(|at| at <= world.now);
            let due = self.units.iter().find(|(_, unit)| is_due(unit));
            if let Some(name) = due.map(|(name, _)| name.clone()) {
                self.time_out(&name, world);
            } else if let Some(name) = self.units.keys().find(|it| self.can_run(it)).cloned() {
                self.run_job(&name, world);
            } else {
                return;
            }
        }
    }

    /// For a unit that is about to change.
    fn unit(&mut self, name: &str) -> &mut Unit {
        self.signals.insert(name.to_owned());
        self.units.get_mut(name).unwrap()
    }

    fn can_run(&self, name: &String) -> bool {
        let unit = &self.units[name];
        let Some(job) = unit.job.filter(|job| !job.is_running) else {
            return false;
        };
        let must_wait = unit.activity == Activity::Deactivating
            || (unit.activity == Activity::AwaitingRestart && unit.timer.is_some());
        job.verb != Verb::Start || (!must_wait && self.ahead_of(name).next().is_none())
    }

    fn run_job(&mut self, name: &str, world: &World) {
        let now = world.now;
        let unit = self.unit(name);
        let job = unit.job.as_mut().unwrap();
        job.is_running = true;
        match (job.verb, unit.activity) {
            (Verb::Start, Activity::Running) => self.end_job(name, JobResult::Done, now),
            (Verb::Start, Activity::Activating) | (_, Activity::Deactivating) => {}
            (Verb::Start, _) => self.launch(name, world),
            (_, Activity::Running | Activity::Activating) => {
                unit.activity = Activity::Deactivating;
                unit.timer = Some(now + STOP_TIME);
            }
            _ => self.stopped(name, now),
        }
    }

    fn launch(&mut self, name: &str, world: &World) {
        let now = world.now;
        let has_runtime = self.serves_cri();
        self.serial += 1;
        let id = self.serial;
        let unit = self.unit(name);
        let is_automatic = unit.activity == Activity::AwaitingRestart;
        let obstacle = match unit.file.refusal() {
            Some(_) => Some(JobResult::Failed),
            None => Harm::Skipped
                .is_in(&unit.file.text)
                .then_some(JobResult::Skipped),
        };
        unit.is_skipped = obstacle == Some(JobResult::Skipped);
        if let Some(result) = obstacle {
            if is_automatic {
                unit.activity = Activity::Inactive;
            }
            return self.end_job(name, result, now);
        }
        if !is_automatic {
            unit.restarts = 0;
        }
        let text = unit.file.text.clone() + &configuration(world, name);
        let course = Course::of(name, &text, has_runtime);
        unit.run = Some(Run {
            unit: name.to_owned(),
            id,
            text,
            course,
            up_at: None,
            ended_at: None,
            has_crashed: false,
        });
        unit.started_at = now;
        unit.cause = "success";
        unit.activity = Activity::Activating;
        if unit.file.has("Type=notify") {
            let timeout = (!unit.file.has("TimeoutStartSec=infinity")).then_some(START_TIMEOUT);
            let first = course.ready_after.or(course.exits_after).or(timeout);
            unit.timer = first.map(|after| now + after);
        } else if !unit.file.has("Type=oneshot") {
            self.come_up(name, now);
        }
    }

    fn come_up(&mut self, name: &str, now: Moment) {
        let unit = self.unit(name);
        let run = unit.run.as_mut().unwrap();
        run.up_at = Some(now);
        unit.activity = Activity::Running;
        unit.timer = run.course.exits_after.map(|after| now + after);
        if !unit.is_stopping() {
            self.end_job(name, JobResult::Done, now);
        }
    }

    fn time_out(&mut self, name: &str, world: &World) {
        let now = world.now;
        let unit = self.unit(name);
        unit.timer = None;
        match (unit.activity, unit.run.as_ref().map(|run| run.course)) {
            (Activity::Deactivating, _) => self.stopped(name, now),
            (Activity::Activating, Some(course)) if course.ready_after.is_some() => {
                self.come_up(name, now);
            }
            (_, Some(course)) if course.exits_after.is_none() => self.crash(name, "timeout", now),
            (_, Some(_)) => self.crash(name, "exit-code 1", now),
            (_, None) if unit.is_stopping() => {}
            (_, None) => match self.enqueue(world, name, Verb::Start) {
                Ok(_) => self.unit(name).restarts += 1,
                Err(_) => self.unit(name).activity = Activity::Failed,
            },
        }
    }

    fn stopped(&mut self, name: &str, now: Moment) {
        self.end_run(name, false, now);
        let unit = self.unit(name);
        if unit.activity != Activity::Failed {
            unit.activity = Activity::Inactive;
        }
        match &mut unit.job {
            Some(job) if job.verb != Verb::Stop => {
                job.verb = Verb::Start;
                job.is_running = false;
            }
            _ => self.end_job(name, JobResult::Done, now),
        }
    }

    fn crash(&mut self, name: &str, cause: &'static str, now: Moment) {
        self.end_run(name, true, now);
        let unit = self.unit(name);
        unit.cause = cause;
        unit.activity = Activity::Failed;
        if unit.file.has("Restart=always") {
            unit.activity = Activity::AwaitingRestart;
            let pause = unit.file.values("RestartSec=").pop().unwrap();
            unit.timer = Some(now + Span::seconds(pause.parse().unwrap()));
        }
        if unit.job.is_some_and(|job| job.is_running) {
            self.end_job(name, JobResult::Failed, now);
        }
    }

    fn end_run(&mut self, name: &str, has_crashed: bool, now: Moment) {
        let unit = self.unit(name);
        unit.timer = None;
        if let Some(run) = unit.run.take() {
            self.ended.push(Run {
                ended_at: Some(now),
                has_crashed,
                ..run
            });
        }
    }

    fn end_job(&mut self, name: &str, result: JobResult, now: Moment) {
        if let Some(job) = self.unit(name).job.take() {
            self.results.insert(job.id, (now, result));
        }
    }
}
