//! Plays random histories, and shrinks one that fails.
//!
//! `BOOTUNIT_SEED` is the seed of the first history, and `BOOTUNIT_SIM_STEPS` makes a longer run.

use fastrand::Rng;
use std::num::NonZero;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// The run ends with this many failures.
const MOST_FAILURES: usize = 10;

/// What has come of one history.
pub struct Outcome {
    pub steps: usize,
    /// The promise that it breaks, a colon, and the whole story.
    pub fault: Option<String>,
}

impl Outcome {
    fn broken_promise(&self) -> Option<&str> {
        self.fault.as_ref()?.split(':').next()
    }
}

pub fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

/// Drops events, and makes waits `sooner`, for as long as the history still `fails`.
pub fn shrink<E: Copy>(
    mut events: Vec<E>,
    sooner: fn(E) -> Option<E>,
    fails: impl Fn(&[E]) -> bool,
) -> Vec<E> {
    loop {
        let without = (0..events.len()).flat_map(|at| [at..at + 2, at..at + 1]);
        let without =
            without.filter_map(|cut| Some([&events[..cut.start], events.get(cut.end..)?].concat()));
        let quicker = (0..events.len()).filter_map(|at| {
            Some([&events[..at], &[sooner(events[at])?], &events[at + 1..]].concat())
        });
        match without.chain(quicker).find(|shorter| fails(shorter)) {
            Some(shorter) => events = shorter,
            None => return events,
        }
    }
}

fn number(variable: &str) -> Option<usize> {
    Some(std::env::var(variable).ok()?.parse().expect(variable))
}

/// Plays `usual` histories, each a setting and its events, unless more steps are asked for.
pub fn hunt<S: Copy, E: Copy>(
    usual: usize,
    random: fn(u64) -> (S, Vec<E>),
    play: fn(S, &[E]) -> Outcome,
    sooner: fn(E) -> Option<E>,
) {
    let first_seed = number("BOOTUNIT_SEED").unwrap_or(0);
    let wanted_steps = number("BOOTUNIT_SIM_STEPS");
    let histories = AtomicUsize::new(0);
    let steps = AtomicUsize::new(0);
    let failures = AtomicUsize::new(0);
    let is_over = || {
        let is_enough = match wanted_steps {
            Some(wanted) => steps.load(Relaxed) >= wanted,
            None => histories.load(Relaxed) >= usual,
        };
        is_enough || failures.load(Relaxed) >= MOST_FAILURES
    };
    let search = || {
        while !is_over() {
            let seed = first_seed + histories.fetch_add(1, Relaxed);
            let (setting, events) = random(seed as u64);
            let outcome = play(setting, &events);
            if let Some(promise) = outcome.broken_promise() {
                let fails =
                    |shorter: &[E]| play(setting, shorter).broken_promise() == Some(promise);
                let story = play(setting, &shrink(events, sooner, fails)).fault;
                println!("seed {seed}: {}", story.expect("a history replays exactly"));
                failures.fetch_add(1, Relaxed);
            }
            steps.fetch_add(outcome.steps, Relaxed);
        }
    };
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().map_or(1, NonZero::get) {
            scope.spawn(search);
        }
    });
    println!("{histories:?} histories, {steps:?} steps");
    assert_eq!(failures.into_inner(), 0, "histories have failed");
}
