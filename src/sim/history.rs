//! What can happen to a node, and random sequences of that.

use super::catalog::{APP, Role};
use super::programs::{Harm, KUBELET, RUNTIME, SSHD};
use super::search::pick;
use fastrand::Rng;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Root {
    Disk,
    /// Only `/var` outlasts a boot, as on an ISO.
    Tmpfs,
}

/// Those with no `Wait` between them happen at once, as the edits of one commit do.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Event {
    /// In seconds. Even 0 is long enough for a pass.
    Wait(u64),
    Edit(Role, Harm),
    /// An edit that alters nothing on the node.
    Touch(Role),
    Delete(Role),
    Deselect(Role),
    Disable(Role),
    Enable(Role),
    Retry(Role),
    Outage,
    Reconnect,
    /// From now on the runtime takes most of a minute to start.
    SlowRuntime,
    StopKubelet,
    StartKubelet,
    /// SIGKILL to this service, if it has stayed up.
    StrayKill(&'static str),
    /// No random history has this, since it is a failure of any edit that is open.
    SecondKill(&'static str),
    KubeadmReset,
    KubeadmJoin,
    Reboot,
    PowerCut,
    /// bootunit is killed once it has made this many more writes.
    KillAfter(u32),
    /// The power is cut then.
    PowerCutAfter(u32),
}

impl Event {
    pub fn sooner(self) -> Option<Self> {
        match self {
            Self::Wait(seconds @ 1..) => Some(Self::Wait(seconds / 2)),
            _ => None,
        }
    }
}

/// They fall on both sides of `minReadySeconds`, `deadline` and `confirmTimeout`.
const WAITS: [u64; 14] = [0, 0, 1, 2, 5, 9, 11, 12, 15, 25, 60, 125, 140, 300];

pub fn random(seed: u64) -> (Root, Vec<Event>) {
    let rng = &mut Rng::with_seed(seed);
    let root = pick(rng, &[Root::Disk, Root::Tmpfs]);
    // Few Units, so that their events meet.
    let roles = Vec::from_iter((0..rng.usize(1..=3)).map(|_| pick(rng, &Role::ALL)));
    let mut events = Vec::new();
    for _ in 0..rng.usize(2..=8) {
        let role = pick(rng, &roles);
        events.push(match rng.u32(..100) {
            _ if events.is_empty() && rng.bool() => Event::Edit(role, Harm::Harmless),
            _ if events.is_empty() => Event::Edit(role, pick(rng, role.harms())),
            0..20 => Event::Edit(role, Harm::Harmless),
            20..42 => Event::Edit(role, pick(rng, role.harms())),
            42..60 => by_hand(rng, role),
            _ => fault(rng),
        });
        let last = events.len() - 1;
        if rng.u32(..8) == 0 {
            let writes = rng.u32(1..=12);
            let kill = Event::KillAfter(writes);
            events.insert(last, pick(rng, &[kill, kill, Event::PowerCutAfter(writes)]));
        }
        if rng.u32(..6) > 0 {
            events.push(Event::Wait(pick(rng, &WAITS)));
        }
    }
    (root, events)
}

fn by_hand(rng: &mut Rng, role: Role) -> Event {
    use Event::*;
    pick(
        rng,
        &[Touch, Delete, Deselect, Disable, Enable, Retry].map(|event| event(role)),
    )
}

fn fault(rng: &mut Rng) -> Event {
    use Event::*;
    let stray_kill = StrayKill(pick(rng, &[KUBELET, RUNTIME, SSHD, APP]));
    let faults = [
        Outage,
        Outage,
        Reconnect,
        SlowRuntime,
        StopKubelet,
        StartKubelet,
        stray_kill,
        stray_kill,
        KubeadmReset,
        KubeadmJoin,
        Reboot,
        Reboot,
        PowerCut,
    ];
    pick(rng, &faults)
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
    assert_eq!(
        super::search::shrink(events, Event::sooner, fails),
        [Reboot, Wait(17), PowerCut]
    );
}
