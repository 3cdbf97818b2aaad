//! How many nodes may take a change at once.

use super::UnitName;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

/// The container runtimes' services, without their suffix.
pub const RUNTIMES: [&str; 5] = ["containerd", "docker", "crio", "cri-docker", "cri-dockerd"];

/// The services that are kubelet, or have it inside.
const KUBELETS: [&str; 7] = [
    "kubelet",
    "k3s",
    "k3s-agent",
    "rke2-server",
    "rke2-agent",
    "k0scontroller",
    "k0sworker",
];

/// The share of the nodes that take a change at once, by default and after the first.
const DEFAULT_SHARE: MaxParallel = MaxParallel::Percent(10);

/// `rollout.maxParallel`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MaxParallel {
    Nodes(u32),
    Percent(u32),
}

/// How a change takes turns.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Turns {
    /// `None` for the default.
    pub max_parallel: Option<MaxParallel>,
    /// It restarts kubelet or a runtime, so its turns are from the cluster's one pool.
    pub is_vital: bool,
}

impl MaxParallel {
    /// How many of `selected` nodes that is. It is never none.
    fn of(self, selected: u32) -> u32 {
        match self {
            Self::Nodes(count) => count,
            Self::Percent(share) => selected.saturating_mul(share).div_ceil(100).max(1),
        }
    }
}

impl Turns {
    /// The names of the services whose restarts take turns by default.
    pub fn vital_services() -> impl Iterator<Item = String> {
        KUBELETS
            .iter()
            .chain(&RUNTIMES)
            .map(|stem| format!("{stem}.service"))
    }

    /// `None` for a change that all nodes take at once.
    pub fn of(max_parallel: Option<MaxParallel>, is_vital: bool) -> Option<Self> {
        let takes_turns = match max_parallel {
            Some(limit) => limit != MaxParallel::Percent(100),
            None => is_vital,
        };
        takes_turns.then_some(Self {
            max_parallel,
            is_vital,
        })
    }

    /// How many of `selected` nodes may have a turn, before and after the first `has_passed`.
    pub fn limit(self, selected: u32, has_passed: bool) -> u32 {
        match self.max_parallel {
            Some(limit) => limit.of(selected),
            None if has_passed => DEFAULT_SHARE.of(selected),
            None => 1,
        }
    }

    /// On how many of `selected` nodes the change has to fail before it halts.
    pub fn failures_to_halt(self, selected: u32) -> u32 {
        self.limit(selected, false)
    }
}

/// Whether `name` is the service of kubelet or of a runtime.
pub fn is_vital(name: &UnitName) -> bool {
    let stem = name.as_str().strip_suffix(".service");
    stem.is_some_and(|stem| KUBELETS.contains(&stem) || RUNTIMES.contains(&stem))
}

impl<'de> Deserialize<'de> for MaxParallel {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = Value::deserialize(deserializer)?;
        let count = value.as_u64().and_then(|it| u32::try_from(it).ok());
        let share = value.as_str().and_then(|it| it.strip_suffix('%'));
        match (count, share.map(str::parse)) {
            (Some(count @ 1..), _) => Ok(Self::Nodes(count)),
            (_, Some(Ok(share @ 1..=100))) => Ok(Self::Percent(share)),
            _ => Err(D::Error::custom(
                "must be at least 1, or a percentage from \"1%\" to \"100%\"",
            )),
        }
    }
}

impl Serialize for MaxParallel {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Nodes(count) => serializer.serialize_u32(*count),
            Self::Percent(share) => serializer.collect_str(&format_args!("{share}%")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn one_node_goes_first_and_then_a_tenth_unless_the_unit_says_otherwise() {
        for (written, is_vital, selected, limits) in [
            (json!(null), false, 50, None),
            (json!(null), true, 0, Some([1, 1])),
            (json!(null), true, 10, Some([1, 1])),
            (json!(null), true, 11, Some([1, 2])),
            (json!(null), true, 1000, Some([1, 100])),
            (json!(3), true, 1000, Some([3, 3])),
            (json!(3), false, 2, Some([3, 3])),
            (json!("25%"), false, 10, Some([3, 3])),
            (json!("100%"), true, 10, None),
        ] {
            let turns = Turns::of(Deserialize::deserialize(&written).unwrap(), is_vital);
            let found = turns.map(|it| [false, true].map(|passed| it.limit(selected, passed)));
            assert_eq!(found, limits, "{written} of {selected}");
        }
    }

    #[test]
    fn a_limit_is_a_count_or_a_percentage() {
        for bad in [json!(0), json!(-1), json!("0%"), json!("101%"), json!("3")] {
            assert!(MaxParallel::deserialize(&bad).is_err(), "{bad}");
        }
    }
}
