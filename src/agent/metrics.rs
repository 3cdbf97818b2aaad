//! Keeps the file from which node-exporter reads this node's metrics.

use crate::config::Layout;
use crate::deadline::Deadline;
use crate::host::facts;
use crate::state::boot::Boot;
use crate::state::unit::UnitRecord;
use crate::store::envelope;
use crate::unit::{Phase, Report};
use anyhow::{Context, Result};
use std::time::Duration;

/// How often the time of the last contact is brought up to date.
const REFRESH: Duration = Duration::from_secs(30);

const PHASES: [Phase; 5] = [
    Phase::Applied,
    Phase::Pending,
    Phase::Failed,
    Phase::RolledBack,
    Phase::Disabled,
];

pub struct Metrics {
    of_units: String,
    /// Seconds since 1970. `None` for a node with no cluster.
    last_contact: Option<u64>,
    is_in_touch: bool,
    pub due: Deadline,
}

impl Metrics {
    pub fn new() -> Self {
        Self {
            of_units: String::new(),
            last_contact: None,
            is_in_touch: false,
            due: Deadline::after(REFRESH),
        }
    }

    /// A Unit's name has nothing that would need escaping.
    pub fn take_in(&mut self, report: &Report, boot: &Boot, has_cluster: bool) {
        let mut text = heading("unit_phase", "gauge", "Whether the Unit is in this phase.");
        for unit in &report.units {
            for phase in PHASES {
                let labels = format!("unit=\"{}\",phase=\"{phase:?}\"", unit.name);
                let value = u8::from(unit.phase == phase);
                text += &format!("bootunit_unit_phase{{{labels}}} {value}\n");
            }
        }
        let mut counter = |name, help, count: fn(&UnitRecord) -> u32| {
            text += &heading(name, "counter", help);
            for (unit, record) in &boot.units {
                text += &format!("bootunit_{name}{{unit=\"{unit}\"}} {}\n", count(record));
            }
        };
        counter(
            "rollbacks_total",
            "Edits that were rejected in this boot.",
            |it| it.rollbacks,
        );
        counter(
            "repairs_total",
            "Files that were laid again in this boot.",
            |it| it.repairs,
        );
        self.of_units = text;
        let known = self.last_contact.max(boot.summary.synced_at);
        self.last_contact = has_cluster.then_some(known.unwrap_or_default());
    }

    /// Writes the file if it would differ.
    pub fn write(&mut self, layout: &Layout, is_in_touch: bool) -> Result<()> {
        if is_in_touch && (self.due.expired() || !self.is_in_touch) {
            self.last_contact = Some(facts::wall_clock());
        }
        self.is_in_touch = is_in_touch;
        if self.due.expired() {
            self.due = Deadline::after(REFRESH);
        }
        let mut text = self.of_units.clone();
        if let Some(at) = self.last_contact {
            let name = "last_contact_timestamp_seconds";
            text += &heading(name, "gauge", "When the node last had the cluster's Units.");
            text += &format!("bootunit_{name} {at}\n");
        }
        let dir = layout.metrics_dir();
        std::fs::create_dir_all(&dir).with_context(|| format!("cannot make {}", dir.display()))?;
        envelope::write_plain(&dir.join("bootunit.prom"), text.as_bytes(), 0o644)
    }
}

fn heading(name: &str, kind: &str, help: &str) -> String {
    format!("# HELP bootunit_{name} {help}\n# TYPE bootunit_{name} {kind}\n")
}
