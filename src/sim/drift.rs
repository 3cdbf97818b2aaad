//! Runs the table of scenarios on the model of systemd.

use super::scenarios::{SCENARIOS, Scenario, Step};
use super::systemd::Systemd;
use crate::plan::testing::{UNIT_DIR, World};
use crate::state::systemd::{Activity, Verb};

fn state(systemd: &Systemd, name: &str) -> (String, u32) {
    let unit = systemd.describe(name);
    let activity = match unit.activity {
        Activity::Inactive if unit.is_skipped => "skipped".to_owned(),
        Activity::AwaitingRestart => "auto-restart".to_owned(),
        other => format!("{other:?}").to_lowercase(),
    };
    let job = if unit.job.is_some() { "+job" } else { "" };
    (activity + job, unit.restarts)
}

fn verb(word: &str) -> Verb {
    match word {
        "start" => Verb::Start,
        "restart" => Verb::Restart,
        "try-restart" => Verb::TryRestart,
        "stop" => Verb::Stop,
        _ => panic!("{word} is no verb"),
    }
}

fn run(scenario: &Scenario) {
    let name = &format!("{}.service", scenario.name);
    let mut world = World::default();
    let mut systemd = Systemd::default();
    let mut run = None;
    let file = format!("[Service]\n{}", scenario.settings);
    world.write(&format!("{UNIT_DIR}/{name}"), &file, 0o644);
    for (index, step) in scenario.steps.iter().enumerate() {
        let place = format!("{name}, step {index}: {step:?}");
        match *step {
            Step::Configure(text) => {
                world.write(&format!("/etc/{}/config", scenario.name), text, 0o644);
            }
            Step::DropIn(section, line) => {
                let text = format!("[{section}]\n{line}");
                world.write(&format!("{UNIT_DIR}/{name}.d/a.conf"), &text, 0o644);
                systemd.reload(&world);
            }
            Step::Ask(word) | Step::Refuses(word) => {
                run = systemd.invocation(name);
                let answer = systemd.enqueue(&world, name, verb(word));
                assert_eq!(answer.is_ok(), matches!(step, Step::Ask(_)), "{place}");
            }
            Step::Kill => systemd.kill(name, world.now),
            Step::CancelJob => systemd.cancel(systemd.describe(name).job.unwrap(), world.now),
            Step::ResetFailed => systemd.reset_failed(name),
            Step::Becomes(wanted, restarts) => {
                while state(&systemd, name) != (wanted.to_owned(), restarts) {
                    world.now = systemd.next_timer().expect(&place);
                    systemd.advance(&world);
                }
            }
            Step::IsSameRun(is_same) => {
                assert_eq!(systemd.invocation(name) == run, is_same, "{place}");
            }
        }
        systemd.advance(&world);
    }
}

#[test]
fn the_model_does_what_the_table_says() {
    SCENARIOS.iter().for_each(run);
}
