//! What each service's program does, which follows from the words in the files that it reads.

use crate::plan::testing::{UNIT_DIR, World};
use crate::state::time::{SECOND, Span};

pub const KUBELET: &str = "kubelet.service";
pub const RUNTIME: &str = "containerd.service";
pub const SSHD: &str = "sshd.service";

/// What `kubeadm join` writes, and `kubeadm reset` removes.
pub const KUBELET_CONFIG: &str = "/var/lib/kubelet/config.yaml";

pub const MILLISECOND: Span = Span::millis(1);

/// What an edit does to a node.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Harm {
    Harmless,
    /// The service exits before it is ready.
    Fails,
    /// It exits within `minReadySeconds`.
    Dies,
    /// It exits after that.
    DiesLate,
    /// It never becomes ready.
    Hangs,
    /// Its unit has a second `ExecStart=`.
    Unloadable,
    /// Its unit has a condition that is not met.
    Skipped,
    NoCri,
    /// kubelet stays up, and its Node is NotReady.
    NotReady,
    /// `validate` fails, and so would the service.
    Invalid,
    FailsProbe,
    CutsOff,
    KillsBoot,
    /// Only a boot that has it from the start dies.
    KillsReplay,
}

impl Harm {
    /// The line of a file that has this effect.
    pub fn line(self) -> &'static str {
        match self {
            Self::Harmless => "#harmless.",
            Self::Fails => "#fails.",
            Self::Dies => "#dies.",
            Self::DiesLate => "#dies-late.",
            Self::Hangs => "#hangs.",
            Self::Unloadable => "ExecStart=/bin/true",
            Self::Skipped => "ConditionPathExists=/typo",
            Self::NoCri => "#no-cri.",
            Self::NotReady => "#not-ready.",
            Self::Invalid => "#invalid.",
            Self::FailsProbe => "#fails-probe.",
            Self::CutsOff => "#cuts-off.",
            Self::KillsBoot => "#kills-boot.",
            Self::KillsReplay => "#kills-replay.",
        }
    }

    pub fn ends_boots(self) -> bool {
        matches!(self, Self::KillsBoot | Self::KillsReplay)
    }

    pub fn is_in(self, text: &str) -> bool {
        text.contains(self.line())
    }
}

/// The course of one run, in times since it began.
#[derive(Clone, Copy)]
pub struct Course {
    pub ready_after: Option<Span>,
    pub exits_after: Option<Span>,
}

impl Course {
    /// `text` is all that it has read.
    pub fn of(name: &str, text: &str, has_runtime: bool) -> Self {
        let is_kubelet = name == KUBELET;
        let cannot_start = Harm::Fails.is_in(text)
            || Harm::Invalid.is_in(text)
            || (is_kubelet && !text.contains("#joined."));
        let exits_after = if cannot_start {
            Some(20 * MILLISECOND)
        } else if is_kubelet && !has_runtime {
            Some(SECOND)
        } else if Harm::Dies.is_in(text) {
            Some(4 * SECOND)
        } else {
            Harm::DiesLate.is_in(text).then_some(14 * SECOND)
        };
        let ready_after = if cannot_start || Harm::Hangs.is_in(text) {
            None
        } else if text.contains("#slow.") {
            Some(50 * SECOND)
        } else {
            Some(80 * MILLISECOND)
        };
        Self {
            ready_after,
            exits_after,
        }
    }
}

/// A service's unit file and its drop-ins, if it has the first.
pub fn definition(world: &World, name: &str) -> Option<String> {
    let file = world.read(&format!("{UNIT_DIR}/{name}"))?;
    let drop_ins = all_below(world, &format!("{UNIT_DIR}/{name}.d"));
    Some(format!("{file}\n{drop_ins}"))
}

/// What the program of a service reads when it starts.
pub fn configuration(world: &World, name: &str) -> String {
    let stem = name.trim_end_matches(".service");
    all_below(world, &format!("/etc/{stem}")) + &all_below(world, &format!("/var/lib/{stem}"))
}

fn all_below(world: &World, dir: &str) -> String {
    let from = std::path::PathBuf::from(dir);
    let paths = world.disk.range(from..).map(|(path, _)| path);
    let paths = paths.take_while(|path| path.starts_with(dir));
    let texts = paths.filter_map(|path| world.read(path.to_str()?));
    texts.flat_map(|text| [text, "\n"]).collect()
}
