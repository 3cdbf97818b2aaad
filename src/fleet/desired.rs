//! A Unit as it is now, with what its values and its status say of its revision.

use crate::deadline::Deadline;
use crate::kube::{Client, Kind, Result, ValueObjects};
use crate::unit::{Available, Labels, Manifest, Rollout, Ticket, a_few};
use std::time::SystemTime;

pub const STAGED: &str = "it is not done until `rollout.only` is removed";

pub struct Desired {
    pub unit: Manifest,
    /// Empty where the spec is invalid or a value is missing, as in a report.
    pub revision: String,
    /// The same as a node of 0.3.0 reports it, which keys no name.
    pub(super) unkeyed: String,
    /// `None` where the CRD is too old to have it.
    pub rollout: Option<Rollout>,
    /// What a turn for it may be for.
    pub tickets: [Ticket; 2],
    /// When its spec was last written, if that is known.
    pub edited: Option<SystemTime>,
    /// `status.error`, if that is known. It stays for as long as it is true.
    pub error: String,
    /// Why its values can't be read.
    denial: Option<String>,
}

impl Desired {
    pub fn new(unit: Manifest, values: &Available) -> Self {
        Self {
            revision: unit.published_revision(values).unwrap_or_default(),
            unkeyed: unit.fleet_revision(values).unwrap_or_default(),
            rollout: unit.current_rollout(values),
            tickets: [unit.ticket(values), unit.deselection_ticket()],
            edited: None,
            error: String::new(),
            denial: None,
            unit,
        }
    }

    /// Looks up the values that the Units refer to, which change a revision and not a generation.
    pub fn resolve(
        client: &Client,
        units: impl IntoIterator<Item = Manifest>,
        by: Deadline,
    ) -> Result<Vec<Self>> {
        let mut objects = ValueObjects::new();
        let resolve = |unit: Manifest| {
            let spec = unit.spec.parse().unwrap_or_default();
            let wanted = spec.fleet_refs().chain(unit.refs_of_failures());
            match client.values(wanted, &mut objects, by) {
                Err(error) if error.kind == Kind::Forbidden => Ok(Self {
                    denial: Some(error.to_string()),
                    rollout: None,
                    ..Self::new(unit, &Available::new())
                }),
                values => Ok(Self::new(unit, &values?)),
            }
        };
        units.into_iter().map(resolve).collect()
    }

    /// Whether it only lacks a Secret or a ConfigMap, which may be about to be made.
    pub fn lacks_a_value(&self) -> bool {
        self.revision.is_empty() && self.denial.is_none() && self.unit.spec.parse().is_ok()
    }

    pub fn is_staged(&self) -> bool {
        self.unit.spec.parse().is_ok_and(|spec| spec.only.is_some())
    }

    /// Whether `rollout.only` lets a node with these labels have it. One with no Node has none.
    pub fn is_staged_for(&self, labels: Option<&Labels>) -> bool {
        let spec = self.unit.spec.parse().unwrap_or_default();
        spec.only
            .as_ref()
            .is_none_or(|only| labels.is_some_and(|it| only.matches(it)))
    }

    /// Why it goes no further, whatever the nodes report, and what to do about that.
    pub fn obstacle(&self) -> Option<String> {
        if let Some(denial) = &self.denial {
            return Some(format!("its values can't be read: {denial}"));
        }
        let rollout = self.rollout.as_ref()?;
        let cause = match rollout.stage().halt() {
            Some(halt) => halt.to_string(),
            None if rollout.overdue.is_empty() => return None,
            None => format!("the turn of {} has not ended", a_few(&rollout.overdue)),
        };
        let name = &self.unit.name;
        Some(format!(
            "{cause}; edit the Unit, or run `bootunit retry {name}`"
        ))
    }
}
