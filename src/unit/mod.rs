//! The Unit API: its types, parsing, validation and selectors. Nothing here touches the machine.

mod address;
mod bytes;
mod download;
pub mod early;
pub mod escape;
mod expansion;
mod file;
mod fragment;
pub mod fstab;
mod ids;
mod json;
mod likeness;
mod lines;
pub mod lints;
mod logs;
mod manifest;
mod name;
mod node_secret;
mod parse;
mod path;
mod placeholders;
pub mod pool;
mod probe;
mod publishing;
mod report;
mod rollout;
mod scalars;
mod selector;
mod snapshot;
mod spec;
mod sysctl;
mod tree;
mod turns;
mod unit_file;
mod value;
mod vars;
mod warnings;
pub mod yaml;

pub use address::{Address, address_of};
pub use bytes::{Bytes, Hasher, digest, hex};
pub use download::{Download, MAX_DOWNLOAD_BYTES};
pub use file::{File, Source};
pub use fragment::{Lists, Strategy, parse_json_object, parse_toml};
pub use ids::{RevisionId, Uid};
pub use logs::excerpt;
pub use manifest::{Available, Manifest, RETRY, Revision};
pub use name::{UnitName, check_object_name};
pub use node_secret::NodeSecret;
pub use parse::{is_unit_file_name, parse_file};
pub use path::{HostPath, SYSTEM_UNIT_DIRS, is_unit_directory};
pub use probe::{Command, Handler, HttpGet, Probe};
pub use publishing::{Ticket, hash_of_values};
pub use report::{Change, JobState, Origin, Phase, Report, UnitStatus, shortened, titled};
pub use rollout::{Failure, Halt, Rollout, Stage, a_few, counted};
pub use selector::{Expression, Labels, Selector, is_label_word};
pub use snapshot::Snapshot;
pub use spec::{JobRef, OnChange, Scope, Spec, SystemdUnit};
pub use sysctl::{Setting, Settings, SysctlKey};
pub use turns::{MaxParallel, RUNTIMES, Turns};
pub use unit_file::{section_words, systemd_unit};
pub use value::{ValueKind, ValueRef};
pub use vars::NodeFacts;

pub const API_VERSION: &str = "core.systemd.warmmetal.tech/v1";

/// The only namespace whose Secrets and ConfigMaps a Unit can refer to.
pub const NAMESPACE: &str = "bootunit-system";

/// The drop-in by which a systemd unit, kubelet for one, waits for bootunit.
pub const GATE_DROP_IN: &str = "10-bootunit.conf";

/// `minReadySeconds`, where a Unit gives none.
pub const DEFAULT_MIN_READY: u32 = 10;

pub const WATCHER: &str = "bootunit-watch.service";

/// The service that kubelet waits for.
pub const GATE: &str = "bootunit.service";

/// The systemd services that run bootunit itself.
pub const OWN_SERVICES: [&str; 5] = [
    "bootunit.service",
    "bootunit-minikube.service",
    "bootunit-replay.service",
    "bootunit-required.service",
    WATCHER,
];

/// The most that the CRD lets one Unit have.
pub const MAX_FILES: usize = 1024;

pub const MAX_UNITS: usize = 10_000;
pub const MAX_TOTAL_BYTES: u64 = 256 << 20;
pub const MAX_FILE_BYTES: u64 = 64 << 20;

/// Refuses a set of Units that is past the limits.
pub fn check_limits(units: usize, bytes: u64) -> anyhow::Result<()> {
    anyhow::ensure!(units <= MAX_UNITS, "over the limit of 10,000 Units");
    if bytes > MAX_TOTAL_BYTES {
        anyhow::bail!("over the limit of 256 MiB for all Units");
    }
    Ok(())
}
