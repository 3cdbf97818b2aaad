//! Tests of two events that meet, each of which is handled well alone. `qemu/chaos` finds such pairs.

use crate::plan::report::status::outcome;
use crate::plan::revisions::desired::Trigger::Command;
use crate::plan::testing::*;
use crate::state::exchange::{Feedback, JobRequest};
use crate::state::node::Intent;
use crate::state::systemd::Activity;
use crate::state::time::SECOND;
use crate::unit::JobState;

fn for_service(service: &str, path: &str, content: &str) -> String {
    let file = file(path, &format!("content: {content}"));
    format!("restart: [{service}.service], {file}")
}

fn activity(world: &World, unit: &str) -> Activity {
    let found = world.units.get(&name(unit));
    found.map_or(Activity::Inactive, |unit| unit.activity)
}

#[test]
fn a_unit_that_leaves_a_service_restarts_it_though_another_units_sysctl_fails() {
    for next in [None, Some(file("/etc/other", "content: x"))] {
        let mut world = World::default();
        world.host("h.service");
        world.put("a", &for_service("h", "/etc/a", "x")).settle();
        let failing = for_service("h", "/etc/b", "x") + ", sysctl: {no.such: '1'}";
        assert_eq!(
            world.put("b", &failing).settle(),
            "+/etc/b, Restart h.service"
        );
        match &next {
            Some(spec) => world.put("a", spec),
            None => world.delete("a"),
        };
        assert!(world.settle().ends_with("Restart h.service"), "{next:?}");
    }
}

#[test]
fn an_edit_that_drops_a_restart_answers_for_the_last_one_and_for_no_later_failure() {
    let mut world = World::default();
    world.host("h.service");
    world
        .put("a", &for_service("h", "/etc/h.conf", "x"))
        .settle();
    world
        .put("a", &file("/etc/h.conf", "content: bad"))
        .settle();
    assert!(world.status("a").starts_with("RolledBack h.service failed"));
    assert_eq!(activity(&world, "h.service"), Activity::Running);

    world.put("a", &file("/etc/h.conf", "content: y")).outlast();
    world.units.entry(name("h.service")).or_default().activity = Activity::Failed;
    world.settle();
    assert_eq!(world.status("a"), "Applied");
}

#[test]
fn a_first_revision_that_keeps_kubelet_down_is_taken_off_unless_kubelet_has_never_stayed_up() {
    let bad = for_service("kubelet", "/etc/kubelet.conf", "bad");
    // kubelet is still down from one bad edit when the next arrives.
    let mut world = World::default();
    world.host("kubelet.service").settle();
    world.put("a", &bad).pass(Command);
    world
        .delete("a")
        .put("b", &(bad.clone() + ", minReadySeconds: 1"));
    world.write("/etc/kubelet.conf", "other", 0o644).settle();
    assert!(
        world.status("b").starts_with("RolledBack"),
        "{}",
        world.status("b")
    );
    assert_eq!(activity(&world, "kubelet.service"), Activity::Running);

    for (has_stayed_up, phase) in [(true, "RolledBack"), (false, "Failed")] {
        let mut world = World::default();
        let kubelet = name("kubelet.service");
        world.host("kubelet.service");
        if has_stayed_up {
            world.settle();
        }
        world.units.entry(kubelet.clone()).or_default().activity = Activity::AwaitingRestart;
        world.put("a", &bad).pass(Command);
        world.units.entry(kubelet).or_default().activity = Activity::Failed;
        world.settle();
        assert!(
            world.status("a").starts_with(phase),
            "{}",
            world.status("a")
        );
    }
}

#[test]
fn an_edit_answers_for_a_young_kubelet_that_has_crashed_with_an_open_change() {
    let mut world = World::default();
    world.host("kubelet.service");
    let quick = for_service("kubelet", "/etc/a", "x") + ", minReadySeconds: 1";
    world.put("a", &quick);
    for _ in 0..3 {
        world.pass(Command);
        world.now += SECOND;
    }
    let kubelet = world.units.entry(name("kubelet.service")).or_default();
    kubelet.activity = Activity::AwaitingRestart;
    world.put("b", &for_service("kubelet", "/etc/kubelet.conf", "bad"));
    world.outlast();
    let status = world.status("b");
    assert!(status.starts_with("RolledBack"), "{status}");
    assert_eq!(activity(&world, "kubelet.service"), Activity::Running);
}

#[test]
fn a_unit_is_not_called_unknown_until_the_nodes_kubelet_is_back() {
    let mut world = World::default();
    world.host("kubelet.service");
    world.put("a", &for_service("kubelet", "/etc/a", "x"));
    world.put("b", &for_service("typo", "/etc/b", "x"));
    world.outlast();
    let is_unknown = |world: &World, unit| world.status(unit).contains("no such unit");

    world.units.clear();
    world.disk.clear();
    world.reboot().settle();
    assert!(!is_unknown(&world, "a") && !is_unknown(&world, "b"));
    world.host("kubelet.service").outlast();
    assert!(!is_unknown(&world, "a") && is_unknown(&world, "b"));
}

#[test]
fn a_service_that_was_stopped_for_a_mask_comes_back_if_the_mask_never_does() {
    let mut world = World::default();
    let mask = format!("unit: {{path: {UNIT_DIR}/h.service, mask: true}}");
    world.host("h.service");
    world.is_slow_to_stop = true;
    assert_eq!(world.put("a", &mask).pass(Command), ["Stop h.service"]);
    world.units.remove(&name("h.service"));
    let effects = world.put("a", &file("/etc/a", "content: x")).settle();
    assert_eq!(effects, "+/etc/a, Start h.service");
}

#[test]
fn a_write_that_keeps_failing_stops_a_service_only_once() {
    let other = file("/etc/x", "content: x");
    let mask = format!("unit: {{path: {UNIT_DIR}/h.service, mask: true}}");
    for (before, edit) in [
        (file("/etc/a", "content: x"), format!("{mask}, {other}")),
        (
            service("h", "x"),
            service("i", "x").replace("/etc/i.conf", "/etc/x"),
        ),
    ] {
        let mut world = World::default();
        if !before.contains("h.service") {
            world.host("h.service");
        }
        world.put("a", &before).settle();
        world.immutable.insert("/etc/x".into());
        let effects = world.put("a", &edit).settle();
        assert_eq!(effects.matches("Stop h.service").count(), 1, "{effects}");
        assert_eq!(world.settle(), "", "a retry touches nothing");
        assert_eq!(world.status("a"), "Failed cannot write /etc/x: immutable");
        assert_eq!(activity(&world, "h.service"), Activity::Running, "{edit}");

        world.immutable.clear();
        let effects = world.settle();
        assert_eq!(world.status("a"), "Applied");
        let after = activity(&world, "h.service");
        assert_eq!(after, Activity::Inactive, "{effects}");

        // With the fault over, the stop comes first again.
        world.put("a", &before).settle();
        let effects = world.put("a", &edit).settle();
        assert!(effects.starts_with("Stop h.service"), "{effects}");
    }
}

#[test]
fn a_paused_unit_holds_up_no_deletion_of_one_that_only_shares_a_file_with_it() {
    let mut world = World::default();
    let line = |text: &str| file("/etc/list", &format!("strategy: Append, content: {text}"));
    world.put("a", &line("a")).put("b", &line("b")).settle();
    world
        .put("b", &(line("c") + ", paused: true"))
        .delete("a")
        .settle();
    assert_eq!(
        (world.status("a").as_str(), world.read("/etc/list")),
        ("gone", Some("b\n"))
    );
}

#[test]
fn a_bad_revision_is_undone_though_the_next_edit_cannot_take_its_place() {
    let next = for_service("h", "/etc/h.conf", "next");
    let url = format!("url: 'http://a.invalid/', sha256: '{}'", "0".repeat(64));
    for (waiting, is_remade) in [
        (next.clone() + ", paused: true", false),
        (next.clone() + ", paused: true", true),
        (next + ", rollout: {maxParallel: 1}", false),
        (file("/etc/h.conf", &url), false),
        (file("/etc/file/x", "content: x"), false),
    ] {
        for good in [Some("good"), None] {
            let mut world = World::default();
            world.host("h.service").write("/etc/file", "", 0o644);
            if let Some(content) = good {
                world
                    .put("a", &for_service("h", "/etc/h.conf", content))
                    .settle();
            }
            // It fails only after the next edit has arrived.
            world
                .put("a", &for_service("h", "/etc/h.conf", "late"))
                .pass(Command);
            world.waits_for_turns = true;
            if is_remade {
                world.delete("a");
            }
            world.put("a", &waiting).pass(Command);
            world.units.entry(name("h.service")).or_default().activity = Activity::Failed;
            world.settle();
            assert_eq!(world.read("/etc/h.conf"), good, "{waiting}");
            assert_eq!(
                activity(&world, "h.service"),
                Activity::Running,
                "{waiting}"
            );
            assert_eq!(world.settle(), "", "{waiting}");
        }
    }
}

#[test]
fn an_edit_that_fails_validate_undoes_what_was_done_before_that() {
    let invalid = |rest: &str| {
        format!(
            "validate: [x], {}{rest}",
            file("/etc/a.conf", "content: Validate")
        )
    };
    let mut world = World::default();
    world.host("h.service");
    world.put("a", &for_service("h", "/etc/old", "x")).settle();
    let effects = world.delete("a").put("a", &invalid("")).settle();
    assert_eq!(effects, "+/etc/a.conf, -/etc/old, -/etc/a.conf, +/etc/old");

    // The second mask comes while the service is still on trial after the first.
    let mask = format!("unit: {{path: {UNIT_DIR}/h.service, mask: true}}");
    world.put("b", &mask).settle();
    world
        .delete("b")
        .put("a", &for_service("h", "/etc/new", "x"))
        .pass(Command);
    world
        .delete("a")
        .put("a", &invalid(&format!(", {mask}")))
        .settle();
    assert_eq!(activity(&world, "h.service"), Activity::Running);
}

#[test]
fn a_unit_that_is_left_as_it_is_keeps_no_other_units_lines_in_a_shared_file() {
    let line = |text: &str| format!("{{path: /etc/list, strategy: Append, content: {text}}}");
    let only = |text: &str| format!("files: [{}]", line(text));
    let with_own = format!("files: [{}, {{path: /etc/a/x, content: x}}]", line("a"));
    let other = file("/etc/other", "content: x");
    for waiting in [
        Some("paused: true"),
        Some("rollout: {maxParallel: 1}"),
        None,
    ] {
        for (next, wanted) in [
            (Some(only("c")), "a\nc\n"),
            (Some(other.clone()), "a\n"),
            (None, "a\n"),
        ] {
            let mut world = World::default();
            world.put("a", &with_own).put("b", &only("b")).settle();
            world.waits_for_turns = true;
            match waiting {
                // It is made again, and the new one has to wait.
                Some(field) => world.delete("a").put("a", &(only("new") + ", " + field)),
                // None of its revisions can be laid.
                None => world.link("/etc/a", "/home", 1000),
            };
            assert_eq!(world.settle(), "");
            match &next {
                Some(spec) => world.put("b", spec),
                None => world.delete("b"),
            };
            world.settle();
            assert_eq!(
                world.read("/etc/list"),
                Some(wanted),
                "{waiting:?} {next:?}"
            );
            assert_eq!(world.settle(), "");
        }
    }
}

#[test]
fn a_unit_that_is_made_again_does_not_run_its_job_again() {
    let asked = |world: &World| -> Option<JobRequest> {
        outcome(&world.state, Intent::default()).jobs.remove("a")
    };
    let mut world = World::default();
    let spec = "job: {namespace: default, name: j}";
    world.put("a", spec).settle();
    let answer = (asked(&world).unwrap(), JobState::Complete);
    let feedback = Feedback {
        jobs: [("a".to_owned(), answer)].into(),
        ..Feedback::default()
    };
    world.state.hear(&feedback);
    assert_eq!(asked(&world).unwrap().known, Some(JobState::Complete));

    world.delete("a").put("a", spec).settle();
    assert_eq!(asked(&world).unwrap().known, Some(JobState::Complete));
}

#[test]
fn a_trial_goes_on_after_a_reboot_that_leaves_its_files_in_place() {
    use Activity::{AwaitingRestart, Failed, Running};
    let spec = |content| for_service("h", "/etc/h.conf", content);
    // The service may fail before the boot's first pass, or after it.
    for at_first in [Failed, Running, AwaitingRestart] {
        for good in [Some("good"), None] {
            let mut world = World::default();
            world.host("h.service");
            if let Some(content) = good {
                world.put("a", &spec(content)).settle();
            }
            world.put("a", &spec("late")).pass(Command);
            world.state.boot = Default::default();
            world.units.entry(name("h.service")).or_default().activity = at_first;
            world.pass(Command);
            if at_first != Failed {
                world.units.entry(name("h.service")).or_default().activity = Failed;
            }
            world.settle();
            assert_eq!(world.read("/etc/h.conf"), good, "{at_first:?}");
            assert_eq!(activity(&world, "h.service"), Running, "{at_first:?}");
        }
    }

    let mut world = World::default();
    world.host("h.service").put("a", &spec("x")).pass(Command);
    world.state.boot = Default::default();
    assert_eq!(world.settle(), "");
    assert!(world.state.cache.units["a"].good().is_some());
}

#[test]
fn an_innocent_edit_stays_though_the_guilty_one_is_mended_or_deleted_during_the_experiment() {
    for mended in [Some("mended"), None] {
        let mut world = World::default();
        world.host("h.service");
        world.put("a", &for_service("h", "/etc/h.conf", "late"));
        world
            .put("b", &for_service("h", "/etc/b", "x"))
            .pass(Command);
        world.pass(Command);
        world.units.entry(name("h.service")).or_default().activity = Activity::Failed;
        world.pass(Command);
        assert!(world.status("b").contains("undone for now"));
        match mended {
            Some(content) => world.put("a", &for_service("h", "/etc/h.conf", content)),
            None => world.delete("a"),
        };
        world.outlast();
        assert_eq!(world.status("b"), "Applied", "{mended:?}");
    }
}

#[test]
fn an_experiment_ends_though_undoing_a_suspect_lays_another_unit() {
    for is_deleted in [true, false] {
        let mut world = World::default();
        world.host("h.service");
        world.put("z", &for_service("h", "/etc/moved", "old"));
        world.put("b", &for_service("h", "/etc/b", "x")).outlast();
        world.put("a", &for_service("h", "/etc/h.conf", "bad"));
        world.put("b", &for_service("h", "/etc/moved", "new"));
        if is_deleted {
            world.delete("z");
        } else {
            world.put("z", &for_service("h", "/etc/z", "x"));
        }
        world.outlast();
        assert!(world.status("a").starts_with("RolledBack"), "{is_deleted}");
        assert_eq!(world.status("b"), "Applied", "{is_deleted}");
        assert_eq!(world.read("/etc/moved"), Some("new"), "{is_deleted}");
        assert_eq!(activity(&world, "h.service"), Activity::Running);
    }
}

#[test]
fn a_deletion_that_breaks_a_service_is_not_blamed_on_a_good_edit() {
    let mut world = World::default();
    world.host("h.service").write("/etc/h.conf", "bad", 0o644);
    world
        .put("a", &for_service("h", "/etc/h.conf", "x"))
        .outlast();
    world.put("b", &for_service("h", "/etc/b", "x")).settle();
    world.delete("a").outlast();
    assert_eq!(world.read("/etc/b"), Some("x"));
}

#[test]
fn a_drop_in_for_a_template_reaches_its_instances() {
    let mut world = World::default();
    world.host("t@1.service");
    let instance = world.units.entry(name("t@1.service")).or_default();
    instance.load_error = Some("two commands".to_owned());
    let drop_in = format!("{UNIT_DIR}/t@.service.d/x.conf");
    world.put("a", &file(&drop_in, "content: x")).settle();
    assert!(
        world
            .status("a")
            .starts_with("RolledBack t@1.service can't be loaded")
    );
}
