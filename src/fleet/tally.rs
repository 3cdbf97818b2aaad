//! Adds up how one Unit stands on its nodes.

use super::desired::Desired;
use super::member::{Member, UnitOnNode};
use crate::unit::Phase;
use std::{cmp::Reverse, collections::BTreeMap, fmt, time::SystemTime};

/// How many nodes are named for one cause, and how many causes are given.
const SHOWN: usize = 3;

#[derive(Clone, Default)]
pub struct Tally {
    pub good: usize,
    /// The current revision has failed there.
    pub failed: Causes,
    /// On how many of those only because its Job was missing or not allowed.
    pub job_refused: usize,
    pub behind: Causes,
    /// These nodes are left out of the total.
    pub disabled: Causes,
    /// One node where it has failed, and its output there.
    pub logs: Option<(String, String)>,
    /// One node where it fails, and the cause.
    pub error: Option<String>,
    /// When a node last applied it, by that node's clock.
    pub applied_at: Option<SystemTime>,
    /// A node that is up has yet to find it good, or the first is still on probation.
    is_in_doubt: bool,
}

/// Nodes, grouped by what they say. Each cause has its number of nodes, and the first few.
#[derive(Clone, Default)]
pub struct Causes(BTreeMap<String, (usize, Vec<String>)>);

impl Tally {
    pub fn of<'a>(desired: &Desired, members: impl IntoIterator<Item = &'a Member>) -> Self {
        let mut tally = Self::default();
        members.into_iter().for_each(|it| tally.add(desired, it));
        tally
    }

    pub fn add(&mut self, desired: &Desired, member: &Member) {
        let Some(state) = member.state(desired) else {
            return;
        };
        self.summarize(desired, member, &state);
        let is_done = state.good || state.phase == Phase::Disabled;
        self.is_in_doubt |= member.is_up(desired) && (state.probation || !is_done);
        let may_be_made = desired.lacks_a_value() && !state.values_denied;
        let causes = match state.phase {
            _ if state.good && state.leaving => return,
            _ if state.good => return self.good += 1,
            phase if phase.is_failure() && !state.waiting && !may_be_made => {
                if self.logs.is_none() && !state.logs.is_empty() {
                    self.logs = Some((member.name.clone(), state.logs.clone()));
                }
                self.job_refused += usize::from(state.job_refused);
                &mut self.failed
            }
            Phase::Disabled => &mut self.disabled,
            _ => &mut self.behind,
        };
        causes.add(&member.name, cause(&state));
    }

    fn summarize(&mut self, desired: &Desired, member: &Member, state: &UnitOnNode) {
        if state.phase.is_failure() {
            let error = format!("{}: {}", member.name, state.message);
            if self.error.is_none() || error == desired.error {
                self.error = Some(error);
            }
        } else if state.phase == Phase::Applied && !state.leaving {
            let since = state.since.as_deref().map(humantime::parse_rfc3339_weak);
            self.applied_at = self.applied_at.max(since.and_then(Result::ok));
        }
    }

    pub fn proves_it(&self) -> bool {
        self.good > 0 && !self.is_in_doubt
    }

    /// Why the Unit is `Stalled`, if it is. `wait` and `status --cluster` fail for the same.
    pub fn stall(&self, desired: &Desired) -> Option<String> {
        let failed = (!self.failed.is_empty()).then(|| format!("failed on {}", self.failed));
        let causes = Vec::from_iter(desired.obstacle().into_iter().chain(failed));
        (!causes.is_empty()).then(|| causes.join("; "))
    }

    pub fn total(&self) -> usize {
        self.good + self.failed.count() + self.behind.count()
    }
}

fn cause(UnitOnNode { phase, message, .. }: &UnitOnNode) -> String {
    match message.as_str() {
        _ if *phase == Phase::Applied => "Applied, and has yet to prove good".to_owned(),
        "" => format!("{phase:?}"),
        _ => format!("{phase:?}: {message}"),
    }
}

impl Causes {
    pub fn add(&mut self, node: &str, cause: String) {
        let (count, named) = self.0.entry(cause).or_default();
        *count += 1;
        named.push(node.to_owned());
        named.sort_unstable_by(|a, b| natural_order(a, b));
        named.truncate(SHOWN);
    }

    /// The number of nodes.
    pub fn count(&self) -> usize {
        self.0.values().map(|(count, _)| count).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// The commonest causes first, as in `n1, n2, n3 and 4 more: Failed: why; n9: Pending: why`.
impl fmt::Display for Causes {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut causes = Vec::from_iter(&self.0);
        causes.sort_by_key(|(_, (count, _))| Reverse(*count));
        let mut joint = "";
        let mut left = self.count();
        for (cause, (count, named)) in causes.into_iter().take(SHOWN) {
            write!(f, "{joint}{}", named.join(", "))?;
            if *count > named.len() {
                write!(f, " and {} more", count - named.len())?;
            }
            write!(f, ": {cause}")?;
            joint = "; ";
            left -= count;
        }
        if left > 0 {
            write!(f, "; and {left} more, for other causes")?;
        }
        Ok(())
    }
}

/// Puts `n2` before `n10`.
pub fn natural_order(a: &str, b: &str) -> std::cmp::Ordering {
    fn pieces(name: &str) -> impl Iterator<Item = (usize, &[u8])> {
        let runs = name.as_bytes();
        let runs = runs.chunk_by(|a, b| a.is_ascii_digit() && b.is_ascii_digit());
        // A longer number is a larger one, and any number comes before a letter.
        runs.map(|run| match run {
            [b'0'..=b'9', ..] => (run.len(), run),
            _ => (usize::MAX, run),
        })
    }
    pieces(a).cmp(pieces(b))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_in_names_sort_by_their_value() {
        let mut names = ["n10", "node", "n2.user-10", "n", "n2", "m11", "n2.user-9"];
        names.sort_unstable_by(|a, b| natural_order(a, b));
        let sorted = ["m11", "n", "n2", "n2.user-9", "n2.user-10", "n10", "node"];
        assert_eq!(names, sorted);
    }

    #[test]
    fn nodes_are_grouped_by_cause_with_the_commonest_first() {
        let mut causes = Causes::default();
        for (node, cause) in [("x", "a"), ("y", "b"), ("z", "c")] {
            causes.add(node, cause.to_owned());
        }
        for node in ["n10", "n11", "n12", "n2", "n9"] {
            causes.add(node, "full".to_owned());
        }
        assert_eq!(
            causes.to_string(),
            "n2, n9, n10 and 2 more: full; x: a; y: b; and 1 more, for other causes"
        );
    }
}
