//! Plays random histories, and shrinks one that fails.
//!
//! `BOOTUNIT_SEED` is the seed of the first history, and `BOOTUNIT_SIM_STEPS` makes a longer run.

use super::history::{Event, Root, random};
use super::play::Play;
use std::num::NonZero;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

const HISTORIES: usize = 2000;

/// The run ends with this many failures.
const MOST_FAILURES: usize = 25;

/// Fails with all that happened, unless bootunit keeps its promises in this history.
#[track_caller]
pub fn replay(root: Root, events: &[Event]) {
    if let Some(story) = story(root, events) {
        panic!("{story}");
    }
}

fn story(root: Root, events: &[Event]) -> Option<String> {
    let mut play = Play::new(root);
    play.node.machine.trace = Some(Vec::new());
    let fault = play.run(events).err()?;
    let mut trace = play.node.machine.trace?;
    trace.truncate(100);
    Some(format!(
        "{fault}\n    replay({root:?}, &{events:?});\n{}\n",
        trace.join("\n")
    ))
}

/// The promise that a history breaks.
fn broken(root: Root, events: &[Event]) -> Option<String> {
    let fault = Play::new(root).run(events).err()?.to_string();
    fault.split(':').next().map(str::to_owned)
}

/// Drops events and shortens waits for as long as the history still `fails`.
fn shrink(mut events: Vec<Event>, fails: impl Fn(&[Event]) -> bool) -> Vec<Event> {
    loop {
        let without = (0..events.len()).flat_map(|at| [at..at + 2, at..at + 1]);
        let without =
            without.filter_map(|cut| Some([&events[..cut.start], events.get(cut.end..)?].concat()));
        let sooner = (0..events.len()).filter_map(|at| match events[at] {
            Event::Wait(seconds @ 1..) => Some(
                [
                    &events[..at],
                    &[Event::Wait(seconds / 2)],
                    &events[at + 1..],
                ]
                .concat(),
            ),
            _ => None,
        });
        match without.chain(sooner).find(|shorter| fails(shorter)) {
            Some(shorter) => events = shorter,
            None => return events,
        }
    }
}

fn number(variable: &str) -> Option<usize> {
    Some(std::env::var(variable).ok()?.parse().expect(variable))
}

#[test]
fn random_histories_keep_the_promises() {
    let first_seed = number("BOOTUNIT_SEED").unwrap_or(0);
    let wanted_steps = number("BOOTUNIT_SIM_STEPS");
    let histories = AtomicUsize::new(0);
    let steps = AtomicUsize::new(0);
    let failures = AtomicUsize::new(0);
    let is_over = || {
        let is_enough = match wanted_steps {
            Some(wanted) => steps.load(Relaxed) >= wanted,
            None => histories.load(Relaxed) >= HISTORIES,
        };
        is_enough || failures.load(Relaxed) >= MOST_FAILURES
    };
    let search = || {
        while !is_over() {
            let seed = first_seed + histories.fetch_add(1, Relaxed);
            let (root, events) = random(seed as u64);
            let mut play = Play::new(root);
            if play.run(&events).is_err() {
                let promise = broken(root, &events);
                let events = shrink(events, |shorter| broken(root, shorter) == promise);
                let story = story(root, &events).expect("a history replays exactly");
                println!("seed {seed}: {story}");
                failures.fetch_add(1, Relaxed);
            }
            steps.fetch_add(play.steps, Relaxed);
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

#[test]
fn a_history_shrinks_to_what_makes_it_fail() {
    use Event::*;
    let events = vec![
        Outage,
        Wait(5),
        Reboot,
        Wait(140),
        PowerCut,
        Wait(1),
        Reconnect,
    ];
    let fails = |events: &[Event]| {
        let mut windows = events.windows(3);
        windows.any(|it| matches!(it, [Reboot, Wait(10..), PowerCut]))
    };
    assert_eq!(shrink(events, fails), [Reboot, Wait(17), PowerCut]);
}
