//! The node's image, and the Units that a history edits.

use super::programs::{Harm, KUBELET, KUBELET_CONFIG, RUNTIME, SSHD};
use crate::plan::testing::{UNIT_DIR, World};
use crate::unit::GATE;

pub const REPLAY: &str = "bootunit-replay.service";
pub const APP: &str = "app.service";
pub const EARLY: &str = "early.service";

/// What the boot starts.
pub const ENABLED: [&str; 4] = [REPLAY, RUNTIME, SSHD, KUBELET];

/// A Unit, by what it is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    /// Replaces a config file of kubelet's, and restarts that.
    Kubelet,
    /// Gives kubelet a drop-in, and restarts it.
    DropIn,
    /// Appends to a config file of kubelet's, and restarts that.
    Head,
    /// Appends to the same file, and restarts nothing.
    Tail,
    /// Replaces the runtime's config, and restarts that.
    Mirror,
    /// Configures a host service that systemd doesn't restart, with both guards.
    Sshd,
    /// Has a service of its own, which systemd restarts.
    App,
    /// Has a service of its own, which comes before kubelet.
    Early,
    /// Has only a file, which the kernel heeds.
    Net,
}

impl Role {
    pub const ALL: [Self; 9] = [
        Self::Kubelet,
        Self::DropIn,
        Self::Head,
        Self::Tail,
        Self::Mirror,
        Self::Sshd,
        Self::App,
        Self::Early,
        Self::Net,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Kubelet => "kubelet",
            Self::DropIn => "drop-in",
            Self::Head => "head",
            Self::Tail => "tail",
            Self::Mirror => "mirror",
            Self::Sshd => "sshd",
            Self::App => "app",
            Self::Early => "early",
            Self::Net => "net",
        }
    }

    /// The file that its edits alter.
    pub fn path(self) -> &'static str {
        match self {
            Self::Kubelet => "/etc/kubelet/own",
            Self::DropIn => "/etc/systemd/system/kubelet.service.d/20-flags.conf",
            Self::Head | Self::Tail => "/etc/kubelet/shared",
            Self::Mirror => "/etc/containerd/config",
            Self::Sshd => "/etc/sshd/config",
            Self::App => "/etc/app/config",
            Self::Early => "/etc/early/config",
            Self::Net => "/etc/net",
        }
    }

    /// The service that reads it.
    pub fn service(self) -> Option<&'static str> {
        match self {
            Self::Kubelet | Self::DropIn | Self::Head | Self::Tail => Some(KUBELET),
            Self::Mirror => Some(RUNTIME),
            Self::Sshd => Some(SSHD),
            Self::App => Some(APP),
            Self::Early => Some(EARLY),
            Self::Net => None,
        }
    }

    pub fn brings_its_service(self) -> bool {
        matches!(self, Self::App | Self::Early)
    }

    pub fn harms(self) -> &'static [Harm] {
        use Harm::*;
        match self {
            Self::Kubelet => &[Fails, Dies, DiesLate, NotReady],
            Self::DropIn => &[Fails, Unloadable, Skipped],
            Self::Head => &[Harmless],
            Self::Tail | Self::App => &[Fails, Dies, DiesLate],
            Self::Mirror => &[Fails, Dies, DiesLate, Hangs, NoCri],
            Self::Sshd => &[Fails, Dies, DiesLate, Hangs, Invalid, FailsProbe],
            Self::Early => &[Fails, Dies, Hangs],
            Self::Net => &[CutsOff, KillsBoot, KillsReplay],
        }
    }

    /// The spec of the edit with this number, as [`World::put`] takes it.
    pub fn spec(self, number: usize, harm: Harm) -> String {
        let path = self.path();
        let content = format!(r#""{}\n{}\n""#, stamp(number), harm.line());
        let file = |fields: &str| format!("files: [{{path: {path}, content: {content}{fields}}}]");
        let service = self.service().unwrap_or_default();
        let unit = |fields: &str| {
            format!("unit: {{path: {UNIT_DIR}/{service}, config: {{{path}: {content}}}{fields}}}")
        };
        match self {
            Self::Kubelet | Self::DropIn | Self::Mirror => {
                format!("{}, restart: [{service}]", file(""))
            }
            Self::Head => format!("{}, restart: [{service}]", file(", strategy: Append")),
            Self::Tail => file(", strategy: Append"),
            Self::Sshd => unit("") + ", validate: [x], startupProbe: {tcpSocket: {port: 22}}",
            Self::App => unit(r#", definition: "Restart=always\nRestartSec=10""#),
            Self::Early => unit(r#", definition: "Type=notify\nBefore=kubelet.service""#),
            Self::Net => file(""),
        }
    }
}

/// By this the edit with this number is known, in a file and in what a service has read.
pub fn stamp(number: usize) -> String {
    format!("#edit-{number}.")
}

/// Gives `world` the files of a node that has joined its cluster.
pub fn install(world: &mut World) {
    let runtime = "Type=notify\nTimeoutStartSec=infinity\nRestart=always\nRestartSec=5";
    let kubelet = format!("Restart=always\nRestartSec=10\nAfter={RUNTIME}\nWants={GATE}");
    for (name, text) in [
        (REPLAY, format!("Type=oneshot\nBefore={RUNTIME}")),
        (
            GATE,
            format!("Type=oneshot\nAfter={REPLAY}\nBefore={KUBELET}"),
        ),
        (RUNTIME, runtime.to_owned()),
        (KUBELET, kubelet),
        (SSHD, "Type=notify".to_owned()),
    ] {
        world.write(&format!("{UNIT_DIR}/{name}"), &text, 0o644);
    }
    for role in [Role::Kubelet, Role::Head, Role::Mirror, Role::Sshd] {
        world.write(role.path(), "the host's\n", 0o600);
    }
    world.write(KUBELET_CONFIG, "#joined.", 0o600);
}
