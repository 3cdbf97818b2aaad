//! Stories of one service, each with the state that it ends in.

use super::*;
use crate::state::time::{Moment, SECOND};
use Activity::{AwaitingRestart, Failed, Inactive, Running};

fn unit(activity: Activity, run: u32) -> UnitProperties {
    UnitProperties {
        activity,
        invocation: (activity == Running).then(|| run.to_string()),
        restarts: run,
        cause: "exit-code 1".to_owned(),
        ..UnitProperties::default()
    }
}

fn asked(verb: Verb, activity: Activity, refusal: Option<Refusal>) -> Event {
    Event::Asked {
        verb,
        before: unit(activity, 0),
        answer: refusal.map_or(Ok((1, Vec::new())), Err),
    }
}

fn ended(activity: Activity, result: JobResult) -> Event {
    Event::Observed(unit(activity, 0), Some(result))
}

fn seen(activity: Activity, run: u32) -> Event {
    Event::Observed(unit(activity, run), None)
}

/// Each event comes with its second. Returns the name of the last state, and the failure or readiness.
fn tell(story: impl IntoIterator<Item = (u64, Event)>) -> String {
    let name = "a.service".to_owned().try_into().unwrap();
    let mut service = Service::default();
    for (second, event) in story {
        service.on(&name, event, Moment::START + second * SECOND);
    }
    let state = format!("{:?}", service.state());
    let state = state.split([' ', '(']).next().unwrap();
    match service.failure() {
        Some(failure) => format!("{state}: {}", failure.message.replace("a.service ", "")),
        None if service.is_ready() => format!("{state}, ready"),
        None => state.to_owned(),
    }
}

#[test]
fn a_jobs_result_is_success_failure_or_not_known() {
    let needs = JobResult::DependencyFailed(vec!["b.service".to_owned()]);
    for (activity, result, end) in [
        (Running, JobResult::Done, "Up"),
        (Activity::Active, JobResult::Done, "Up, ready"),
        (Inactive, JobResult::Done, "Done, ready"),
        (Inactive, JobResult::Skipped, "Done, ready"),
        (Failed, JobResult::Done, "Idle: failed (exit-code 1)"),
        (Failed, JobResult::Failed, "Idle: failed (exit-code 1)"),
        (
            AwaitingRestart,
            JobResult::Failed,
            "Idle: keeps restarting (exit-code 1)",
        ),
        (
            Inactive,
            JobResult::AssertionFailed,
            "Idle: was not started: an assertion failed",
        ),
        (
            Inactive,
            needs,
            "Idle: was not started: a dependency failed (b.service)",
        ),
        (Inactive, JobResult::Canceled, "Unknown"),
        (Inactive, JobResult::Unknown, "Unknown"),
    ] {
        let start = asked(Verb::Start, Inactive, None);
        assert_eq!(tell([(0, start), (1, ended(activity, result))]), end);
    }
}

#[test]
fn a_service_is_ready_once_it_has_stayed_up() {
    const LOOPS: &str = "Up: keeps restarting (exit-code 1)";
    for (news, end) in [
        (vec![(9, Running, 0)], "Up"),
        (vec![(10, Running, 0)], "Up, ready"),
        (vec![(5, Running, 1)], LOOPS),
        (vec![(5, Running, 1), (15, Running, 1)], "Up, ready"),
        (vec![(10, Running, 0), (15, Running, 1)], "Up"),
        (
            vec![
                (10, Running, 0),
                (15, Running, 1),
                (25, Running, 1),
                (30, Running, 2),
                (44, Running, 2),
            ],
            LOOPS,
        ),
        (
            vec![
                (10, Running, 0),
                (15, Running, 1),
                (25, Running, 1),
                (99, Running, 2),
            ],
            "Up",
        ),
        (
            vec![(10, Running, 0), (20, Failed, 0)],
            "Idle: failed (exit-code 1)",
        ),
        (vec![(10, Running, 0), (20, Inactive, 0)], "Done, ready"),
    ] {
        let start = [
            asked(Verb::Start, Inactive, None),
            ended(Running, JobResult::Done),
        ];
        let later = news
            .iter()
            .map(|(at, activity, run)| (*at, seen(*activity, *run)));
        assert_eq!(
            tell(start.map(|event| (0, event)).into_iter().chain(later)),
            end,
            "{news:?}"
        );
    }
}

#[test]
fn other_events_leave_it_as_the_table_says() {
    const STALE: &str = "Idle: was refused by systemd: no; it runs as it did before";
    let refused = || {
        asked(
            Verb::Restart,
            Running,
            Some(Refusal::Other("no".to_owned())),
        )
    };
    let start = || asked(Verb::Start, Inactive, None);
    let stop = || asked(Verb::Stop, Running, None);
    let refresh = Event::Planned(Some(PendingAction {
        refresh: Some(OnChange::Restart),
        ..PendingAction::default()
    }));
    let alone = |activity| Event::LeftAlone(unit(activity, 0));
    for (story, end) in [
        (vec![refresh.clone()], "Idle"),
        (vec![refresh.clone(), alone(Inactive)], "Awaited, ready"),
        (vec![refresh.clone(), alone(AwaitingRestart)], "Expected"),
        (
            vec![refresh, alone(AwaitingRestart), seen(Running, 1)],
            "Up",
        ),
        (
            vec![start(), Event::Overdue, Event::BehindKubelet],
            "Queued",
        ),
        (
            vec![start(), Event::Cancelled("late".to_owned())],
            "Idle: late",
        ),
        (
            vec![
                start(),
                ended(Inactive, JobResult::Unknown),
                seen(Running, 0),
            ],
            "Up",
        ),
        (
            vec![asked(Verb::Start, Inactive, Some(Refusal::NoSuchUnit))],
            "Idle: does not exist on this node",
        ),
        (vec![refused(), seen(Running, 0), Event::Unchanged], STALE),
        (vec![stop(), seen(Activity::Deactivating, 0)], "Stopping"),
        (
            vec![stop(), seen(Inactive, 0), Event::Released],
            "Stopped, ready",
        ),
        (vec![stop(), seen(Running, 0)], "Stopped: did not stop"),
    ] {
        assert_eq!(
            tell(story.iter().map(|event| (0, event.clone()))),
            end,
            "{story:?}"
        );
    }
}
