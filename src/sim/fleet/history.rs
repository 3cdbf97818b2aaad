//! What can happen to a cluster, and random sequences of that.

use crate::sim::search::pick;
use fastrand::Rng;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    /// Lays kubelet's config, and restarts it.
    Config,
    /// Lays another file, which can do no harm, and restarts kubelet too.
    Flags,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Harm {
    Harmless,
    Fails,
    /// kubelet dies 14 s after each start.
    DiesLate,
}

/// `rollout.maxParallel`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Limit {
    Default,
    Nodes(u32),
    Percent(u32),
}

/// Each number is that of a node. Every third has no disk, and every fifth is of the control plane.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Event {
    Wait(u64),
    Edit(Role, Harm, Limit),
    Pause(Role),
    Resume(Role),
    Retry(Role),
    /// From now on it selects only the nodes with even numbers.
    Narrow(Role),
    Delete(Role),
    /// `bootunit disable`, on whichever node holds the first turn.
    DisableOnHolder(Role),
    Reboot(usize),
    /// Its `watch` starts again, and has forgotten all that it had in memory.
    Restart(usize),
    Join,
    /// The machine goes, and its Node with it.
    DeleteNode(usize),
    /// The same for whichever holds the first turn.
    DeleteHolder,
    /// The same for the first on which the Unit has failed, so that only its record tells of that.
    DeleteFailed(Role),
    /// Its watch brings no news, while its requests work.
    Lag(usize),
    CutOff(usize),
    CutOffHolder,
    Outage,
    LoseReplies,
    /// Ends the last five, and enables what was disabled.
    Heal,
}

const WAITS: [u64; 10] = [0, 1, 2, 5, 12, 20, 40, 135, 150, 300];

impl Role {
    pub const ALL: [Self; 2] = [Self::Config, Self::Flags];

    pub fn name(self) -> &'static str {
        match self {
            Self::Config => "config",
            Self::Flags => "flags",
        }
    }

    pub fn path(self) -> &'static str {
        match self {
            Self::Config => "/etc/kubelet.conf",
            Self::Flags => "/etc/flags",
        }
    }
}

impl Event {
    pub fn sooner(self) -> Option<Self> {
        match self {
            Self::Wait(seconds @ 1..) => Some(Self::Wait(seconds / 2)),
            _ => None,
        }
    }
}

/// The number of nodes, and the events.
pub fn random(seed: u64) -> (usize, Vec<Event>) {
    use Event::*;
    let rng = &mut Rng::with_seed(seed);
    let nodes = pick(rng, &[1, 2, 2, 3, 3, 4, 5, 7, 12, 20]);
    let mut events = Vec::new();
    for _ in 0..rng.usize(2..=9) {
        let role = pick(rng, &[Role::Config, Role::Config, Role::Flags]);
        let node = rng.usize(..nodes);
        let by_hand =
            [Pause, Resume, Retry, Narrow, Delete, DisableOnHolder].map(|event| event(role));
        let of_one = [Reboot, Reboot, Restart, DeleteNode, Lag, CutOff].map(|event| event(node));
        let of_any = [Join, DeleteHolder, CutOffHolder, Outage, LoseReplies, Heal];
        events.push(match rng.u32(..100) {
            _ if events.is_empty() => edit(rng, role),
            0..30 => edit(rng, role),
            30..50 => pick(rng, &by_hand),
            50..75 => pick(rng, &of_one),
            _ => pick(rng, &of_any),
        });
        // By chance alone, few events would meet a halt.
        if matches!(events.last(), Some(Edit(_, Harm::Fails, _))) && rng.bool() {
            events.push(Wait(40));
            events.extend(rng.bool().then_some(DeleteFailed(role)));
            events.push(pick(rng, &[Pause(role), Reboot(node), Join]));
            events.extend([Wait(5), Resume(role), Wait(20)]);
        }
        if rng.u32(..6) > 0 {
            events.push(Wait(pick(rng, &WAITS)));
        }
    }
    (nodes, events)
}

fn edit(rng: &mut Rng, role: Role) -> Event {
    use {Harm::*, Limit::*};
    let harm = match role {
        Role::Config => pick(rng, &[Harmless, Harmless, Fails, DiesLate]),
        Role::Flags => Harmless,
    };
    let limits = [Default, Default, Default, Nodes(1), Nodes(2), Percent(25)];
    Event::Edit(role, harm, pick(rng, &limits))
}
