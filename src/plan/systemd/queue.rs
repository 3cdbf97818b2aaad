//! systemd's queue of jobs, and who waits for whom in it.

use std::collections::{BTreeMap, BTreeSet};

/// By unit.
#[derive(Debug, Default, PartialEq)]
pub struct Queue(pub BTreeMap<String, Job>);

#[derive(Debug, PartialEq)]
pub struct Job {
    pub id: u32,
    pub running: bool,
    /// The units whose jobs come first. Empty unless the order was asked for.
    pub waits_for: Vec<String>,
}

impl Queue {
    /// The units whose jobs can't run before that of a unit in `roots` has, however indirectly.
    pub fn behind(&self, roots: impl Fn(&str) -> bool) -> BTreeSet<&str> {
        self.reach(roots, |waiter, awaited| (awaited, waiter))
    }

    /// The units whose jobs keep that of a unit in `roots` waiting, however indirectly.
    pub fn ahead_of(&self, roots: impl Fn(&str) -> bool) -> BTreeSet<&str> {
        self.reach(roots, |waiter, awaited| (waiter, awaited))
    }

    fn reach<'a>(
        &'a self,
        roots: impl Fn(&str) -> bool,
        edge: fn(&'a str, &'a str) -> (&'a str, &'a str),
    ) -> BTreeSet<&'a str> {
        let mut edges: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
        for (unit, job) in &self.0 {
            for (from, to) in job.waits_for.iter().map(|awaited| edge(unit, awaited)) {
                edges.entry(from).or_default().push(to);
            }
        }
        let mut open: Vec<_> = self.0.keys().map(String::as_str).collect();
        open.retain(|unit| roots(unit));
        let mut reached = BTreeSet::new();
        while let Some(unit) = open.pop() {
            let next = edges.remove(unit).into_iter().flatten();
            open.extend(next.filter(|next| reached.insert(*next)));
        }
        reached
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waiting_is_followed_through_other_jobs() {
        let jobs: [(_, &[&str]); 4] = [
            ("gate.service", &[]),
            ("kubelet.service", &["gate.service", "hung.service"]),
            ("late.service", &["kubelet.service"]),
            ("hung.service", &[]),
        ];
        let job = |first: &[&str]| Job {
            id: 0,
            running: first.is_empty(),
            waits_for: first.iter().map(|unit| unit.to_string()).collect(),
        };
        let queue = Queue(
            jobs.map(|(unit, first)| (unit.to_owned(), job(first)))
                .into(),
        );
        assert_eq!(
            queue.behind(|unit| unit == "gate.service"),
            ["kubelet.service", "late.service"].into()
        );
        assert_eq!(
            queue.ahead_of(|unit| unit == "kubelet.service"),
            ["gate.service", "hung.service"].into()
        );
    }
}
