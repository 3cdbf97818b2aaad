//! Histories that have shown a fault, or that are worth keeping for themselves.

use super::history::{Event::*, Harm::*, Limit::*, Role::*};
use super::play::replay;

#[test]
fn a_late_death_stops_at_the_first_of_twenty_nodes() {
    replay(20, &[Edit(Config, DiesLate, Default), Wait(600)]);
}

#[test]
fn a_first_crash_ends_no_turn() {
    let flags = Edit(Flags, Harmless, Nodes(2));
    replay(12, &[Edit(Config, DiesLate, Default), flags, Wait(37)]);
}

#[test]
fn a_turn_lasts_until_kubelet_has_stayed_up_after_a_rollback() {
    let good = Edit(Config, Harmless, Default);
    replay(3, &[good, Wait(2), Edit(Config, Fails, Default), Wait(1)]);
    let flags = Edit(Flags, Harmless, Percent(25));
    let bad = Edit(Config, Fails, Default);
    replay(2, &[flags, Wait(150), bad, Narrow(Flags), Wait(2)]);
}

#[test]
fn a_deletion_ends_no_turn_of_a_deselection_early() {
    replay(4, &[Narrow(Config), Wait(2), Delete(Config)]);
}

#[test]
fn the_last_holder_stalls_nothing_once_it_is_deleted() {
    let flags = Edit(Flags, Harmless, Percent(25));
    let later = Edit(Config, DiesLate, Default);
    replay(5, &[flags, Wait(150), DeleteHolder, Wait(318), later]);
}

#[test]
fn a_harmless_edit_outlasts_two_late_deaths_in_a_row() {
    let flags = Edit(Flags, Harmless, Default);
    let late = Edit(Config, DiesLate, Default);
    replay(1, &[flags, late, Wait(20), late, Wait(18)]);
}
