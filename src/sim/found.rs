//! The short histories by which the simulation has found a fault.

use super::catalog::Role::*;
use super::history::Event::*;
use super::history::Root::*;
use super::play::replay;
use super::programs::Harm::*;
use super::programs::{KUBELET, RUNTIME, SSHD};

#[test]
fn a_unit_that_is_off_the_node_causes_no_writes() {
    replay(Disk, &[Edit(Kubelet, Fails)]);
}

#[test]
fn a_change_is_on_record_before_its_files_are_laid() {
    replay(
        Disk,
        &[Edit(Head, Harmless), PowerCutAfter(4), Edit(Tail, Fails)],
    );
    for writes in 1..8 {
        replay(Disk, &[PowerCutAfter(writes), Edit(Net, CutsOff)]);
    }
}

#[test]
fn crashes_with_a_suspect_that_is_undone_blame_no_other() {
    replay(Disk, &[Edit(Kubelet, Harmless), Edit(Tail, DiesLate)]);
}

#[test]
fn a_kubelet_that_a_condition_skips_has_not_been_stopped() {
    replay(Tmpfs, &[Edit(DropIn, Skipped), PowerCut]);
    replay(Tmpfs, &[Reboot, Wait(1), Edit(DropIn, Skipped)]);
    replay(
        Disk,
        &[Edit(DropIn, Harmless), Wait(0), Edit(DropIn, Skipped)],
    );
}

#[test]
fn a_service_that_is_stopping_has_not_run_with_an_edit() {
    replay(
        Disk,
        &[
            Edit(Head, Harmless),
            Wait(15),
            StopKubelet,
            Edit(Head, Harmless),
        ],
    );
}

#[test]
fn a_slow_runtime_is_no_excuse_for_a_kubelet_that_cannot_be_loaded() {
    replay(Disk, &[Edit(DropIn, Unloadable), Reboot]);
    replay(Tmpfs, &[Edit(DropIn, Unloadable), PowerCut]);
}

#[test]
fn an_edit_gets_its_own_time_to_bring_the_runtime_up() {
    replay(
        Tmpfs,
        &[
            Edit(Mirror, Hangs),
            Wait(75),
            SlowRuntime,
            Edit(Mirror, Harmless),
        ],
    );
}

#[test]
fn a_service_that_the_boot_starts_is_not_a_units_own_new_one() {
    for root in [Disk, Tmpfs] {
        for harm in [Fails, Dies, DiesLate] {
            replay(root, &[Edit(Sshd, harm), Wait(0), PowerCut]);
        }
    }
}

#[test]
fn a_pass_that_cannot_read_the_node_ends_no_probation() {
    replay(Tmpfs, &[Edit(Kubelet, NotReady), Wait(150), Disable(Net)]);
}

#[test]
fn two_edits_in_a_row_that_die_late_are_both_undone() {
    replay(
        Tmpfs,
        &[Edit(Mirror, DiesLate), Wait(15), Edit(Mirror, DiesLate)],
    );
}

#[test]
fn a_sign_that_a_rejected_edit_has_lost_counts_against_the_next() {
    replay(
        Disk,
        &[
            PowerCutAfter(8),
            Edit(DropIn, Fails),
            Wait(15),
            Edit(DropIn, Unloadable),
            PowerCut,
        ],
    );
}

#[test]
fn a_rollback_leaves_a_stopped_kubelet_stopped() {
    replay(Disk, &[StopKubelet, Wait(1), Edit(DropIn, Unloadable)]);
}

#[test]
fn an_edit_starts_no_kubelet_that_someone_is_stopping() {
    replay(
        Tmpfs,
        &[
            Edit(DropIn, Harmless),
            Wait(1),
            StopKubelet,
            Edit(DropIn, Fails),
        ],
    );
}

#[test]
fn crashes_before_a_rollback_lose_no_sign_after_it() {
    replay(
        Tmpfs,
        &[
            KubeadmReset,
            Edit(Tail, DiesLate),
            Wait(1),
            Reboot,
            Edit(Tail, Dies),
            Wait(0),
            Edit(Mirror, Harmless),
        ],
    );
}

#[test]
fn suspects_for_dead_boots_are_undone_newest_first() {
    replay(
        Tmpfs,
        &[
            PowerCutAfter(11),
            Edit(Mirror, Harmless),
            Edit(Net, KillsBoot),
        ],
    );
}

#[test]
fn a_way_back_that_is_still_on_probation_is_a_suspect_too() {
    replay(
        Disk,
        &[Edit(Kubelet, NotReady), Wait(12), Edit(Kubelet, NotReady)],
    );
    replay(
        Disk,
        &[
            Edit(Kubelet, DiesLate),
            Wait(12),
            Edit(DropIn, Harmless),
            Edit(Kubelet, DiesLate),
        ],
    );
}

#[test]
fn a_skipped_start_of_kubelet_is_no_run() {
    replay(
        Disk,
        &[KubeadmReset, StartKubelet, Edit(DropIn, Skipped), Wait(4)],
    );
}

#[test]
fn the_changes_that_stay_in_an_experiment_are_on_trial_again() {
    replay(
        Tmpfs,
        &[
            KubeadmReset,
            Edit(Tail, Fails),
            Edit(Kubelet, Harmless),
            Wait(1),
            Edit(Tail, DiesLate),
        ],
    );
}

#[test]
fn a_stray_kill_after_a_rollback_is_a_first_crash() {
    replay(
        Disk,
        &[
            Edit(Tail, Fails),
            Wait(25),
            StrayKill("kubelet.service"),
            Edit(Tail, DiesLate),
        ],
    );
}

#[test]
fn a_kubelet_that_the_boot_could_not_load_is_started_once_it_can_be() {
    for writes in 1..14 {
        let cut = PowerCutAfter(writes);
        replay(
            Disk,
            &[
                Edit(DropIn, Harmless),
                Wait(15),
                cut,
                Edit(DropIn, Unloadable),
            ],
        );
    }
}

#[test]
fn an_edit_answers_for_the_signs_of_the_one_on_probation_before_it() {
    replay(
        Disk,
        &[
            Edit(Kubelet, Dies),
            Wait(6),
            Edit(Kubelet, DiesLate),
            Wait(25),
            Edit(Kubelet, Fails),
        ],
    );
}

#[test]
fn a_stopped_service_that_cannot_be_loaded_needs_no_experiment() {
    replay(
        Tmpfs,
        &[
            Edit(Kubelet, Harmless),
            StopKubelet,
            Wait(0),
            Edit(DropIn, Unloadable),
        ],
    );
}

#[test]
fn a_node_that_cannot_be_read_holds_up_no_other_experiment() {
    replay(
        Tmpfs,
        &[Edit(Kubelet, NotReady), Wait(325), Edit(Net, CutsOff)],
    );
}

#[test]
fn a_stop_is_on_record_before_its_job() {
    for writes in 1..16 {
        let kill = KillAfter(writes);
        replay(
            Disk,
            &[
                Edit(Early, Harmless),
                Wait(0),
                Outage,
                Wait(125),
                kill,
                Wait(15),
            ],
        );
    }
}

#[test]
fn an_edit_that_a_quarantine_clears_keeps_its_way_back() {
    replay(
        Tmpfs,
        &[
            Edit(Net, KillsBoot),
            Edit(Sshd, Harmless),
            Wait(140),
            PowerCut,
            Edit(Sshd, Hangs),
        ],
    );
}

#[test]
fn a_service_that_dies_during_validate_had_not_failed_before() {
    replay(Disk, &[Edit(Sshd, DiesLate), Wait(15), Edit(Sshd, Fails)]);
}

#[test]
fn an_edit_during_a_quarantine_goes_back_to_the_settled_revision() {
    replay(
        Tmpfs,
        &[
            Edit(Net, KillsBoot),
            Edit(Sshd, Harmless),
            Wait(140),
            PowerCut,
            Wait(1),
            Edit(Sshd, Hangs),
        ],
    );
}

#[test]
fn a_death_from_before_an_edit_is_not_the_edits_though_someone_starts_the_service() {
    replay(
        Disk,
        &[
            Edit(Tail, Harmless),
            StrayKill("kubelet.service"),
            StartKubelet,
        ],
    );
}

#[test]
fn a_failed_service_that_is_started_during_validate_runs_afterwards() {
    replay(Tmpfs, &[StrayKill("sshd.service"), Edit(Sshd, Invalid)]);
}

#[test]
fn a_boot_that_lasts_because_one_suspect_has_gone_says_nothing_of_another() {
    replay(
        Tmpfs,
        &[
            Edit(Net, KillsBoot),
            Wait(0),
            Edit(DropIn, Harmless),
            Reboot,
            Deselect(Net),
            Outage,
        ],
    );
}

#[test]
fn an_experiment_outlasts_a_run_that_died_long_after_the_one_before() {
    let edits = [Edit(Tail, DiesLate), Wait(0), Edit(DropIn, Harmless)];
    replay(
        Disk,
        &[&edits[..], &[Wait(25), StopKubelet, Wait(35)]].concat(),
    );
}

#[test]
fn a_crash_before_a_newer_edit_leaves_no_older_one_the_only_suspect() {
    for wait in [15, 25] {
        let late = Edit(Tail, DiesLate);
        replay(Disk, &[Edit(Head, Harmless), late, Wait(wait), late]);
    }
}

#[test]
fn an_edit_on_probation_stays_a_suspect_through_a_stop() {
    let stopped = [Edit(Kubelet, DiesLate), Wait(11), KubeadmReset, Wait(1)];
    replay(Tmpfs, &[&stopped[..], &[Edit(Head, Harmless)]].concat());
}

#[test]
fn a_verdict_is_on_record_before_it_is_carried_out() {
    for writes in 1..16 {
        let kill = KillAfter(writes);
        let bad = Edit(DropIn, Unloadable);
        replay(Tmpfs, &[StopKubelet, kill, bad]);
        replay(Disk, &[kill, bad, Wait(0), KubeadmReset, Wait(1)]);
        let good = Edit(DropIn, Harmless);
        replay(Disk, &[good, Wait(1), KubeadmReset, kill, bad, Wait(1)]);
        replay(Disk, &[bad, Reboot, kill]);
        replay(
            Disk,
            &[Edit(Head, Harmless), kill, Edit(Tail, Dies), Wait(5)],
        );
    }
}

#[test]
fn a_quarantine_does_not_go_back_to_an_edit_that_was_given_up() {
    let cut_off = [Edit(Net, Harmless), Wait(0), Edit(Net, CutsOff), PowerCut];
    for wait in [0, 600] {
        let fatal = [Wait(wait), Edit(Net, KillsBoot), Wait(150), Reboot];
        replay(Tmpfs, &[cut_off, fatal].concat());
    }
}

#[test]
fn a_sign_that_an_open_change_has_lost_counts_against_the_next() {
    let crash = [StrayKill(RUNTIME), Edit(Tail, DiesLate), Wait(12), Wait(15)];
    replay(Tmpfs, &[&crash[..], &[Edit(DropIn, Skipped)]].concat());
    let late = [Edit(Kubelet, DiesLate), Wait(25)];
    replay(Tmpfs, &[&late[..], &late, &[Edit(Tail, DiesLate)]].concat());
}

#[test]
fn a_retry_of_the_fatal_edit_leaves_no_other_to_be_blamed_for_the_boots() {
    let edits = [Edit(Net, KillsBoot), Wait(0), Edit(App, Harmless)];
    replay(Tmpfs, &[edits, [Reboot, Wait(0), Retry(Net)]].concat());
}

#[test]
fn a_service_that_dies_unseen_during_validate_had_not_failed_before() {
    for writes in 1..12 {
        let bad = Edit(Sshd, Dies);
        replay(Disk, &[KillAfter(writes), bad, Wait(5), bad]);
    }
}

#[test]
fn a_start_by_hand_makes_no_earlier_death_an_edits() {
    let kill = StrayKill(KUBELET);
    for role in [DropIn, Kubelet, Tail] {
        let edit = Edit(role, Harmless);
        replay(Disk, &[kill, StartKubelet, edit]);
        replay(Disk, &[kill, edit, StartKubelet]);
    }
}

#[test]
fn a_retry_goes_by_the_signs_that_hold_then() {
    let cut_off = [Edit(Net, CutsOff), Wait(300), Wait(60)];
    replay(Tmpfs, &[&cut_off[..], &[Outage, Enable(Net)]].concat());
}

#[test]
fn a_service_that_is_back_after_two_kills_counts_against_a_bad_edit() {
    for (service, bad) in [
        (KUBELET, Edit(Kubelet, Fails)),
        (RUNTIME, Edit(Mirror, NoCri)),
    ] {
        let kills = [StrayKill(service), Wait(35), SecondKill(service)];
        replay(Disk, &[&kills[..], &[Wait(15), bad]].concat());
    }
}

#[test]
fn a_service_that_has_been_down_since_a_kill_counts_against_no_later_edit() {
    let edits = [Edit(Sshd, Fails), Wait(3), Edit(Sshd, Hangs), Wait(1)];
    replay(Tmpfs, &[&[StrayKill(SSHD)], &edits[..]].concat());
}

#[test]
fn the_untried_way_back_of_an_experiment_leaves_no_other_edit_to_be_blamed() {
    let untried = [Edit(Tail, Fails), KubeadmReset, Wait(1), PowerCutAfter(3)];
    let harmless = [Edit(Tail, Harmless), Wait(140), Edit(Head, Harmless)];
    replay(Tmpfs, &[&untried[..], &harmless].concat());
}

#[test]
fn a_fatal_revision_that_a_killed_gate_leaves_to_watch_is_quarantined() {
    let boot = [Edit(DropIn, Harmless), Reboot];
    for writes in 6..14 {
        let fatal = [KillAfter(writes), Edit(Net, KillsBoot), Wait(15), PowerCut];
        replay(Tmpfs, &[&boot[..], &fatal].concat());
    }
}

#[test]
fn a_way_back_that_is_a_suspect_too_does_not_shield_an_older_edit() {
    let pulled = [Reboot, Edit(Head, Harmless), Wait(150)];
    let fatal = [Edit(Net, KillsBoot), Wait(0), Edit(Head, Harmless), Reboot];
    replay(Disk, &[&pulled[..], &fatal].concat());
}

#[test]
fn a_revision_that_a_killed_replay_leaves_to_the_gate_is_still_a_suspect() {
    for writes in 1..12 {
        let killed = [KillAfter(writes), PowerCut, Wait(15), PowerCut];
        replay(
            Tmpfs,
            &[&[Edit(Net, KillsReplay), Wait(0)], &killed[..]].concat(),
        );
    }
}
