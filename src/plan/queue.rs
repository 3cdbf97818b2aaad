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
    /// Reads `systemctl list-jobs --full`, with or without `--before`.
    ///
    /// Older versions of systemd call the jobs that come first "blocking", and newer ones "waiting for".
    pub fn parse(listing: &str) -> Self {
        let mut jobs: Vec<(String, Job)> = Vec::new();
        for line in listing.lines() {
            let words: Vec<_> = line.split_whitespace().collect();
            if let Some((_, other)) = line.split_once(" job ") {
                let unit = other
                    .split_once('(')
                    .and_then(|(_, rest)| rest.split_once('/'));
                if let (Some((_, job)), Some((unit, _))) = (jobs.last_mut(), unit) {
                    job.waits_for.push(unit.to_owned());
                }
            } else if let [id, unit, _, state] = words[..]
                && let Ok(id) = id.parse()
            {
                jobs.push((
                    unit.to_owned(),
                    Job {
                        id,
                        running: state == "running",
                        waits_for: Vec::new(),
                    },
                ));
            }
        }
        Self(jobs.into_iter().collect())
    }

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
        let mut open: Vec<_> = self
            .0
            .keys()
            .map(String::as_str)
            .filter(|unit| roots(unit))
            .collect();
        let mut reached = BTreeSet::new();
        while let Some(unit) = open.pop() {
            open.extend(
                edges
                    .remove(unit)
                    .into_iter()
                    .flatten()
                    .filter(|next| reached.insert(*next)),
            );
        }
        reached
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waiting_is_followed_through_other_jobs() {
        let queue = Queue::parse(
            "7 gate.service start running\n\
             8 kubelet.service start waiting\n\
             └─ \twaiting for job 7 (gate.service/start) - -\n\
             └─ \tblocking job 10 (hung.service/start) - -\n\
             9 late.service start waiting\n\
             └─ \twaiting for job 8 (kubelet.service/start) - -\n\
             10 hung.service start running\n",
        );
        assert_eq!(
            queue.behind(|unit| unit == "gate.service"),
            ["kubelet.service", "late.service"].into()
        );
        assert_eq!(
            queue.ahead_of(|unit| unit == "kubelet.service"),
            ["gate.service", "hung.service"].into()
        );
        assert!(queue.0["hung.service"].running && queue.0["hung.service"].id == 10);
    }
}
