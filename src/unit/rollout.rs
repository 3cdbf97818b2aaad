//! What the nodes have recorded of a Unit's rollout in `status.rollout`, and what follows from it.

use serde::{Deserialize, Serialize};
use std::fmt;

/// A revision halts when this many holders of a turn have vanished before it is good anywhere.
const VANISHINGS_TO_HALT: usize = 2;

/// One edit of a Unit, as far as the whole fleet shares it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Edit {
    /// A hash of the spec, without `paused`.
    pub spec: String,
    /// The published revision. `None` for a node that lacks the values, as one that is deselected.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revision: Option<String>,
    /// The mark of the last `bootunit retry`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retry: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Rollout {
    /// What all but the failures are about.
    #[serde(skip_serializing_if = "is_default")]
    pub edit: Edit,
    /// A node has ended its probation with it.
    #[serde(skip_serializing_if = "is_default")]
    pub passed: bool,
    /// A node that it deselects has ended its probation without the Unit.
    #[serde(rename = "removalPassed", skip_serializing_if = "is_default")]
    pub removal_passed: bool,
    /// It has been good on all its nodes that were up.
    #[serde(skip_serializing_if = "is_default")]
    pub proven: bool,
    /// The nodes that were deleted in their turn, before it was good anywhere.
    #[serde(skip_serializing_if = "is_default")]
    pub vanished: Vec<String>,
    /// The nodes that have had their turn for too long.
    #[serde(skip_serializing_if = "is_default")]
    pub overdue: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub failures: Vec<Failure>,
}

/// It names the values that its node used, so that an edit of another node's value doesn't end it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Failure {
    pub node: String,
    /// As in [`Edit`].
    pub spec: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retry: Option<String>,
    /// The ids of the values, and a hash of them.
    #[serde(skip_serializing_if = "is_default")]
    pub keys: Vec<String>,
    pub values: String,
    /// How many failures halt the revision.
    pub limit: u32,
}

/// How far a revision has come in the fleet.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Stage {
    /// No node has ended its probation with it.
    #[default]
    First,
    Spreading,
    Proven,
    Halted(Halt),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Halt {
    FailedOn(Vec<String>),
    Vanished(Vec<String>),
}

pub(super) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl Rollout {
    /// What of it still holds for `edit`. `values` hashes the values with the given ids as they are now.
    pub fn current(&self, edit: &Edit, values: impl Fn(&[String]) -> String) -> Self {
        let is_same_revision = self.edit.spec == edit.spec
            && (edit.revision.is_none() || self.edit.revision == edit.revision);
        let is_same_try = is_same_revision && self.edit.retry == edit.retry;
        let of_this_try = |nodes: &Vec<String>| {
            let nodes = nodes.iter().filter(|_| is_same_try);
            nodes.cloned().collect()
        };
        let failures = self.failures.iter().filter(|it| {
            it.spec == edit.spec && it.retry == edit.retry && it.values == values(&it.keys)
        });
        Self {
            edit: edit.clone(),
            passed: self.passed && is_same_revision,
            removal_passed: self.removal_passed && is_same_revision,
            proven: self.proven && is_same_revision,
            vanished: of_this_try(&self.vanished),
            overdue: of_this_try(&self.overdue),
            failures: failures.cloned().collect(),
        }
    }

    /// For one that is [`Self::current`].
    pub fn stage(&self) -> Stage {
        let failures = self.failures.len();
        if self.proven {
            Stage::Proven
        } else if self.failures.iter().any(|it| failures >= it.limit as usize) {
            let nodes = self.failures.iter().map(|it| it.node.clone());
            Stage::Halted(Halt::FailedOn(nodes.collect()))
        } else if self.vanished.len() >= VANISHINGS_TO_HALT {
            Stage::Halted(Halt::Vanished(self.vanished.clone()))
        } else if self.passed {
            Stage::Spreading
        } else {
            Stage::First
        }
    }

    pub fn has_failed_on(&self, node: &str) -> bool {
        self.failures.iter().any(|it| it.node == node)
    }
}

impl Stage {
    /// Whether a failure still counts against the revision.
    pub fn is_open(&self) -> bool {
        matches!(self, Self::First | Self::Spreading)
    }

    pub fn halt(&self) -> Option<&Halt> {
        match self {
            Self::Halted(halt) => Some(halt),
            _ => None,
        }
    }
}

impl fmt::Display for Halt {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("the rollout has halted, because ")?;
        match self {
            Self::FailedOn(nodes) => write!(f, "the edit failed on {}", a_few(nodes)),
            Self::Vanished(nodes) => write!(f, "{} were deleted in their turns", a_few(nodes)),
        }
    }
}

/// Such as "1 node" or "2 nodes".
pub fn counted(count: usize, noun: &str) -> String {
    let plural = if count == 1 { "" } else { "s" };
    format!("{count} {noun}{plural}")
}

/// The first three, and how many more there are.
pub fn a_few(nodes: &[String]) -> String {
    let (named, others) = nodes.split_at(nodes.len().min(3));
    match others.len() {
        0 => named.join(", "),
        more => format!("{} and {more} more", named.join(", ")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn edit(spec: &str, revision: &str, retry: &str) -> Edit {
        let given = |text: &str| (!text.is_empty()).then(|| text.to_owned());
        Edit {
            spec: spec.to_owned(),
            revision: given(revision),
            retry: given(retry),
        }
    }

    fn failed_on(nodes: &[&str], limit: u32) -> Rollout {
        let failure = |node: &&str| Failure {
            node: node.to_string(),
            spec: "s".to_owned(),
            values: "v".to_owned(),
            limit,
            ..Failure::default()
        };
        Rollout {
            edit: edit("s", "r", ""),
            failures: nodes.iter().map(failure).collect(),
            ..Rollout::default()
        }
    }

    #[test]
    fn a_failure_lapses_with_the_spec_its_own_values_or_a_retry() {
        for (now, values, is_halted) in [
            (edit("s", "r", ""), "v", true),
            (edit("s", "", ""), "v", true),
            (edit("s", "of another node's value", ""), "v", true),
            (edit("s", "r2", ""), "v2", false),
            (edit("s2", "r2", ""), "v", false),
            (edit("s", "r", "again"), "v", false),
        ] {
            let rollout = failed_on(&["n1"], 1).current(&now, |_| values.to_owned());
            assert_eq!(rollout.stage().halt().is_some(), is_halted, "{now:?}");
        }
    }

    #[test]
    fn a_revision_halts_at_its_limit_unless_it_is_proven() {
        assert_eq!(failed_on(&["n1"], 2).stage(), Stage::First);
        let mut rollout = failed_on(&["n1", "n2"], 2);
        let message = "the rollout has halted, because the edit failed on n1, n2";
        assert_eq!(rollout.stage().halt().unwrap().to_string(), message);
        rollout.proven = true;
        assert_eq!(rollout.stage(), Stage::Proven);
    }

    #[test]
    fn a_retry_forgets_who_vanished_and_only_an_edit_forgets_who_passed() {
        let rollout = Rollout {
            passed: true,
            vanished: vec!["n1".to_owned(), "n2".to_owned()],
            ..failed_on(&[], 1)
        };
        let stage = |now: Edit| rollout.current(&now, |_| String::new()).stage();
        assert!(stage(edit("s", "r", "")).halt().is_some());
        assert_eq!(stage(edit("s", "r", "again")), Stage::Spreading);
        assert_eq!(stage(edit("s", "r2", "")), Stage::First);
    }
}
