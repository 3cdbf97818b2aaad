//! Finds the change that is to blame, by an experiment where that isn't plain.
//!
//! The newest suspect is undone, and then the next, until the trouble ends. The last one that was
//! undone is the cause, and the others are put back. If undoing them all doesn't help, they are all
//! put back. A sign can come back for reasons outside the node, so there the same has to happen twice.

use super::history::History;
use super::node::NodeState;
use super::reason::{Cause, Trouble};
use super::service::{Event, PendingAction, Service};
use super::signs::{Sign, Vital};
use super::time::{Moment, Span};
use super::trial::Proven;
use super::verdict::{Limits, Step, Verdict};
use crate::unit::{UnitName, digest};
use std::collections::BTreeMap;

const SIGNS: [Sign; 4] = [Sign::Runtime, Sign::Kubelet, Sign::Contact, Sign::Node];

/// A failure that counts against a Unit's open change.
pub struct Complaint {
    pub unit: String,
    /// The service that has failed, which other changes may reach too.
    pub service: Option<UnitName>,
    pub failure: String,
}

/// What an experiment does next.
enum Move {
    Suspend(String, Trouble),
    Reject(String, Cause),
    PutBack(String, Option<Sign>),
}

impl NodeState {
    /// The Units whose changes are undone for a trouble that `is_it`, the last to be undone first.
    pub(super) fn undone(&self, is_it: &dyn Fn(&Trouble) -> bool) -> Vec<(&String, &History)> {
        let units = self.cache.units.iter();
        let mut undone = Vec::from_iter(units.filter(|(_, it)| it.trouble().is_some_and(is_it)));
        undone.sort_by_key(|(_, history)| history.serial());
        undone
    }

    pub(super) fn undone_for(&self, service: &UnitName) -> Vec<(&String, &History)> {
        self.undone(&|it| matches!(it, Trouble::Service { name, .. } if name == service))
    }

    /// Whether the Unit has laid the service's unit file, or a drop-in for it.
    fn has_unit_file(&self, unit: &String, service: &UnitName) -> bool {
        let drop_ins = format!("{service}.d");
        let mut files = self.ledger.files.iter();
        files.any(|(path, entry)| {
            let is_drop_in = path.parent().is_some_and(|dir| dir.ends_with(&drop_ins));
            (is_drop_in || path.ends_with(service.as_str())) && entry.owners.contains(unit)
        })
    }

    /// A digest of each Unit's generation, and of what it has on the node.
    fn lineup(&self) -> String {
        let mut all = String::new();
        for (name, record) in &self.boot.units {
            let target = &record.target;
            let revision = record.revision.as_ref().map_or("", |it| &it.0);
            let uid = target.published_uid();
            all += &format!("{name} {uid} {} {revision}\n", target.generation);
        }
        digest(&[all.as_bytes()])
    }

    /// The lineups before the last move and now.
    fn course(&self) -> String {
        self.lineup() + &self.boot.experiment.moved_from
    }

    pub(super) fn serial(&self, unit: &str) -> Option<u64> {
        self.cache.units.get(unit).map(History::serial)
    }
}

fn put_back<'a>(undone: &'a [(&String, &History)]) -> impl Iterator<Item = Move> + 'a {
    undone
        .iter()
        .map(|(unit, _)| Move::PutBack((*unit).clone(), None))
}

/// Undoing the last suspect has not helped, which says nothing yet if its way back is as new.
fn go_further_back(undone: &[(&String, &History)]) -> Option<Move> {
    let (unit, history) = undone.first()?;
    let trouble = history.trouble()?.clone();
    (history.change().can_go_further_back()).then(|| Move::Suspend((*unit).clone(), trouble))
}

/// A change that fails by itself is rejected. Of several that fail together, the newest is undone.
pub(super) fn for_failures(
    state: &mut NodeState,
    complaints: Vec<Complaint>,
    step: &mut Step,
    limits: Limits,
    now: Moment,
) {
    let mut moves = Vec::new();
    let mut by_service: BTreeMap<UnitName, Vec<Complaint>> = BTreeMap::new();
    for complaint in complaints {
        match complaint.service.clone() {
            Some(service) => by_service.entry(service).or_default().push(complaint),
            None => moves.push(Move::Reject(
                complaint.unit,
                Cause::Failure(complaint.failure),
            )),
        }
    }
    let mut restarts = Vec::new();
    for (name, suspects) in &by_service {
        // A stopped service fails only by its unit's files, and shows nothing in an experiment.
        let is_stopped = state
            .boot
            .services
            .get(name)
            .is_some_and(|it| it.is_awaited());
        let rank = |it: &&Complaint| {
            (
                is_stopped && state.has_unit_file(&it.unit, name),
                state.serial(&it.unit),
            )
        };
        let Some(newest) = suspects.iter().max_by_key(rank) else {
            continue;
        };
        let unit = newest.unit.clone();
        let failure = newest.failure.clone();
        let sign = state.boot.signs.sign_of(name).map(Trouble::Sign);
        let further = go_further_back(&state.undone_for(name))
            .or_else(|| go_further_back(&state.undone(&|it| Some(it) == sign.as_ref())));
        if let Some(further) = further {
            restarts.push(name.clone());
            moves.push(further);
        } else if suspects.len() == 1 || is_stopped {
            moves.push(Move::Reject(unit, Cause::Failure(failure)));
            moves.extend(put_back(&state.undone_for(name)));
        } else {
            let service = state.boot.services.get(name);
            let proof = service.map_or(Span::ZERO, Service::proof_of_recovery);
            // The other suspects' probations end then.
            let proof = proof.min(limits.confirm_timeout);
            let name = name.clone();
            restarts.push(name.clone());
            let trouble = Trouble::Service {
                name,
                failure,
                proof,
            };
            moves.push(Move::Suspend(unit, trouble));
        }
    }
    let mut is_any_void = false;
    for (name, ending) in service_experiments(state, limits) {
        if !by_service.contains_key(name) && ending.at <= now {
            moves.extend(conclude(state, name, ending.is_well));
            is_any_void |= ending.is_void;
        }
    }
    if is_any_void {
        let course = state.course();
        state.boot.experiment.voided.insert(course);
    }
    // A boot begins with no experiment but that of the boots.
    if state.boot.experiment.moved_at.is_none() {
        moves.extend(put_back(&state.undone(&|it| *it != Trouble::Boots)));
    }
    for name in by_service.keys() {
        if let Some(service) = state.boot.services.get_mut(name) {
            service.on(name, Event::Interrupted, now);
        }
    }
    for name in restarts {
        step.ask(&mut state.boot, &name, PendingAction::restart());
    }
    make(state, moves, step, now);
}

/// When an experiment on a service ends if that doesn't fail again, and whether it has helped then.
struct Ending {
    at: Moment,
    is_well: bool,
    is_void: bool,
}

fn service_experiments(state: &NodeState, limits: Limits) -> BTreeMap<&UnitName, Ending> {
    let boot = &state.boot;
    let mut endings = BTreeMap::new();
    let Some(moved_at) = boot.experiment.moved_at else {
        return endings;
    };
    for (_, history) in state.undone(&|_| true).into_iter().rev() {
        let Some(Trouble::Service { name, proof, .. }) = history.trouble() else {
            continue;
        };
        let sign = boot.signs.sign_of(name);
        let is_in_doubt = sign.is_some_and(|sign| boot.signs.vital(sign).is_in_doubt());
        let is_void = is_void(state, name, moved_at);
        let (at, is_well) = match boot.services.get(name).filter(|_| !is_void) {
            None => (moved_at, false),
            Some(service) if service.is_ready() && service.is_awaited() => (moved_at, false),
            Some(service) if service.is_ready() && !is_in_doubt => (
                service.up_since().map_or(moved_at, |since| since + *proof),
                true,
            ),
            Some(service) if service.up_since().is_some() && !is_in_doubt => continue,
            // Later than the loss of a sign, which would be news of the next suspect.
            Some(_) => (
                moved_at + 2 * limits.confirm_timeout + limits.deadline,
                false,
            ),
        };
        endings.insert(
            name,
            Ending {
                at,
                is_well,
                is_void,
            },
        );
    }
    endings
}

/// Whether another suspect has been mended or deleted since the last move, so that this may be what helps.
///
/// The move itself may have laid that Unit, as one that the suspect had replaced. The experiment
/// then takes the same course again, and counts the second time.
fn is_void(state: &NodeState, service: &UnitName, moved_at: Moment) -> bool {
    let mut others = state
        .open_changes()
        .filter(|it| it.attempt.reaches.contains(service));
    let has_changed = !others.any(|it| it.record.evidence.laid_at < moved_at)
        || state.boot.units.iter().any(|(unit, it)| {
            let history = state.cache.units.get(unit);
            let is_undone = history.is_some_and(|it| it.trouble().is_some());
            !is_undone && it.evidence.laid_at > moved_at && it.follows.contains(service)
        });
    has_changed && !state.boot.experiment.voided.contains(&state.course())
}

fn conclude(state: &NodeState, service: &UnitName, is_well: bool) -> Vec<Move> {
    let undone = state.undone_for(service);
    let mut moves = Vec::from_iter(put_back(&undone));
    if let Some(((unit, history), first)) = undone.first().zip(moves.first_mut())
        && let Some(Trouble::Service { failure, .. }) = history.trouble()
        && is_well
    {
        *first = Move::Reject((*unit).clone(), Cause::Failure(failure.clone()));
    }
    moves
}

/// The experiment for a sign that is lost with no failure of a service that a change reaches.
pub(super) fn for_signs(state: &mut NodeState, step: &mut Step, limits: Limits, now: Moment) {
    let signs = &state.boot.signs;
    let fruitless = &mut state.boot.experiment.fruitless;
    fruitless.retain(|sign, _| !signs.vital(*sign).holds());
    let Some((sign, due_at)) = sign_experiment(state, limits) else {
        return;
    };
    if now < due_at {
        return;
    }
    let undone = state.undone(&|it| *it == Trouble::Sign(sign));
    let mut moves = Vec::from_iter(put_back(&undone));
    let is_lost = state.boot.signs.lost_at(sign, Span::ZERO).is_some();
    if state.boot.signs.vital(sign).holds() {
        if let Some(((unit, history), first)) = undone.first().zip(moves.first_mut()) {
            let attempt = history.change().attempt();
            *first = if attempt.is_some_and(|it| it.suspected_for == Some(sign)) {
                Move::Reject((*unit).clone(), Cause::Lost(sign))
            } else {
                Move::PutBack((*unit).clone(), Some(sign))
            };
        }
    } else if let Some(further) = go_further_back(&undone).filter(|_| is_lost) {
        moves = vec![further];
    } else if let Some(newest) = newest_suspect(state, sign).filter(|_| is_lost) {
        moves = vec![Move::Suspend(newest.clone(), Trouble::Sign(sign))];
    } else {
        *state.boot.experiment.fruitless.entry(sign).or_default() += 1;
    }
    let services = state.boot.signs.services_of(sign);
    let dead = services.filter(|(_, service)| service.is_dead());
    for name in Vec::from_iter(dead.map(|(name, _)| name.clone())) {
        step.ask(&mut state.boot, &name, PendingAction::revival());
    }
    make(state, moves, step, now);
}

fn newest_suspect(state: &NodeState, sign: Sign) -> Option<&String> {
    let suspects = state.open_changes();
    let suspects = suspects.filter(|it| it.attempt.signs.contains(&sign));
    suspects.map(|it| it.unit).max_by_key(|it| state.serial(it))
}

/// The sign that is being looked into, and when the next move for it is due.
fn sign_experiment(state: &NodeState, limits: Limits) -> Option<(Sign, Moment)> {
    let signs = &state.boot.signs;
    let experiment = &state.boot.experiment;
    let timeout = limits.confirm_timeout;
    let undone = state.undone(&|it| *it != Trouble::Boots);
    let under_test = undone.iter().find_map(|(_, it)| match it.trouble()? {
        Trouble::Sign(sign) => Some(*sign),
        _ => None,
    });
    if let Some(sign) = under_test {
        let moved_at = experiment.moved_at?;
        return match signs.vital(sign) {
            Vital::Holds { .. } => Some((sign, moved_at)),
            Vital::InDoubt { since, .. } if !signs.are_suspended() => {
                // A question gets its answer soon, and a Node that can't be read may get none.
                if sign != Sign::Node {
                    signs.lost_at(sign, Span::ZERO)?;
                }
                Some((sign, since.max(moved_at) + timeout))
            }
            _ => Some((sign, moved_at + timeout)),
        };
    }
    if !undone.is_empty() {
        return None;
    }
    let is_doubted =
        |sign: &Sign| signs.vital(*sign).is_in_doubt() && newest_suspect(state, *sign).is_some();
    let sign = SIGNS.into_iter().find(is_doubted)?;
    // A later try gets longer, in case the change only takes the API server away for a while, and
    // so that a long outage restarts the services ever more rarely.
    let mut suspects = state.open_changes();
    let is_second_try = suspects.any(|it| it.attempt.suspected_for == Some(Sign::Contact));
    let fruitless = experiment.fruitless.get(&sign).map_or(0, |it| *it.min(&3));
    let doublings = u32::from(is_second_try && sign == Sign::Contact) + 2 * fruitless;
    let patience = (1 << doublings) * timeout;
    let mut lost_at = signs.lost_at(sign, patience)?;
    // A change's first crash is forgiven, however soon it follows one with an earlier revision.
    if let Some(crashed_at) = forgiven_crash(state, sign) {
        lost_at = lost_at.max(crashed_at + patience);
    }
    // What was amiss at the last move gets its time to mend.
    match experiment.moved_at {
        Some(moved_at) if lost_at <= moved_at => Some((sign, moved_at + patience)),
        _ => Some((sign, lost_at)),
    }
}

fn forgiven_crash(state: &NodeState, sign: Sign) -> Option<Moment> {
    let changes = state.open_changes();
    let proven = changes.flat_map(|it| &it.record.evidence.proven);
    let crashes = proven.filter_map(|(name, proven)| match proven {
        Proven::CrashedAt(at) if state.boot.signs.sign_of(name) == Some(sign) => Some(*at),
        _ => None,
    });
    crashes.max()
}

/// When each experiment makes its next move, if nothing happens first.
pub(super) fn due_times(state: &NodeState, limits: Limits) -> impl Iterator<Item = Moment> {
    let services = service_experiments(state, limits).into_values();
    let sign = sign_experiment(state, limits).map(|(_, at)| at);
    services.map(|ending| ending.at).chain(sign)
}

/// Ends the experiment for dead boots, which `has_helped` if nothing else can have made one last.
pub(super) fn for_boots(state: &mut NodeState, has_helped: bool, step: &mut Step, now: Moment) {
    let undone = state.undone(&|it| *it == Trouble::Boots);
    let mut moves = Vec::from_iter(put_back(&undone));
    if let Some(((unit, _), first)) = undone.first().zip(moves.first_mut())
        && has_helped
    {
        *first = Move::Reject((*unit).clone(), Cause::Boots);
    }
    make(state, moves, step, now);
}

fn make(state: &mut NodeState, moves: Vec<Move>, step: &mut Step, now: Moment) {
    if moves.is_empty() {
        return;
    }
    state.attempts.has_unsaved_verdict = true;
    state.boot.experiment.moved_at = Some(now);
    state.boot.experiment.moved_from = state.lineup();
    state.boot.signs.begin_again(now);
    // Two services may each have something to say of one change, and the first word stands.
    let mut first_moves = BTreeMap::new();
    for next in moves {
        let (Move::Suspend(unit, _) | Move::Reject(unit, _) | Move::PutBack(unit, _)) = &next;
        first_moves.entry(unit.clone()).or_insert(next);
    }
    for (unit, next) in first_moves {
        let Some(history) = state.cache.units.get_mut(&unit) else {
            continue;
        };
        // The crashes so far were with other files than those that the services get now.
        let attempt = history.change().attempt();
        for name in attempt.iter().flat_map(|it| &it.reaches) {
            for record in state.boot.units.values_mut() {
                let proven = &mut record.evidence.proven;
                // In an experiment, the changes that stay are on trial again.
                if proven.remove(name).is_some() && !matches!(next, Move::Suspend(..)) {
                    proven.insert(name.clone(), Proven::SteadySince(now));
                }
            }
            if matches!(next, Move::Reject(..)) {
                state.boot.signs.explain_crashes(name, now);
            }
        }
        let verdict = match next {
            Move::Suspend(_, trouble) => {
                history.advance(|change| change.suspended(trouble.clone()));
                Verdict::Suspended(trouble)
            }
            Move::Reject(_, cause) => {
                if let Some(attempt) = history.change().attempt() {
                    state.cache.held.restore(&attempt.signs);
                }
                history.reject(cause.clone());
                Verdict::Rejected(cause)
            }
            Move::PutBack(_, sign) => {
                history.advance(|change| change.put_back(sign));
                Verdict::PutBack
            }
        };
        step.decide(&unit, verdict);
    }
}
