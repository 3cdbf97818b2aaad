//! Whether a Job's own `nodeName`, `nodeSelector` and node affinity let it run on a node.

use crate::kube::items;
use crate::unit::{Expression, Labels};
use serde::Deserialize;
use serde_json::Value;

/// The path of a Pod's required node affinity: a list of alternatives.
pub const TERMS: [&str; 4] = [
    "affinity",
    "nodeAffinity",
    "requiredDuringSchedulingIgnoredDuringExecution",
    "nodeSelectorTerms",
];

#[derive(Debug, PartialEq)]
pub enum Placement {
    Here,
    /// This field of the Pod's spec rules the node out.
    Elsewhere(&'static str),
    /// It depends on the labels of a Node that doesn't exist yet.
    Unknown,
}

/// Judges a Pod's spec as the scheduler would. `labels` are those of the Node, if there is one.
pub fn placement(pod: &Value, node: &str, labels: Option<&Labels>) -> Placement {
    let named = pod["nodeName"].as_str().unwrap_or_default();
    if !named.is_empty() && named != node {
        return Placement::Elsewhere("nodeName");
    }
    let selector = pod["nodeSelector"].as_object().cloned().unwrap_or_default();
    let terms = items(TERMS.iter().fold(pod, |value, key| &value[*key]));
    if selector.is_empty() && terms.is_empty() {
        return Placement::Here;
    }
    let Some(labels) = labels else {
        return Placement::Unknown;
    };
    let label = |key: &str| labels.get(key).map(String::as_str);
    let fits = |term: &Value| {
        let [by_label, by_name] = ["matchExpressions", "matchFields"].map(|key| items(&term[key]));
        let key = |rule: &Value| label(rule["key"].as_str()?);
        // An empty term matches no node.
        by_label.len() + by_name.len() > 0
            && by_label.iter().all(|rule| holds(rule, key(rule)))
            && by_name.iter().all(|rule| holds(rule, Some(node)))
    };
    if selector.iter().any(|(key, it)| label(key) != it.as_str()) {
        Placement::Elsewhere("nodeSelector")
    } else if !terms.is_empty() && !terms.iter().any(fits) {
        Placement::Elsewhere("node affinity")
    } else {
        Placement::Here
    }
}

/// Node affinity has the operators of a label selector, and two more for numbers.
fn holds(rule: &Value, actual: Option<&str>) -> bool {
    let number = |text: Option<&str>| text?.parse::<i64>().ok();
    let numbers = number(actual).zip(number(rule["values"][0].as_str()));
    match rule["operator"].as_str() {
        Some("Gt") => numbers.is_some_and(|(actual, bound)| actual > bound),
        Some("Lt") => numbers.is_some_and(|(actual, bound)| actual < bound),
        _ => Expression::deserialize(rule).is_ok_and(|rule| rule.holds(actual)),
    }
}

#[cfg(test)]
mod tests {
    use super::{Placement::*, *};
    use serde_json::json;

    #[test]
    fn a_job_runs_only_where_its_pod_could() {
        let labels = Labels::from([("zone".into(), "a".into()), ("cores".into(), "8".into())]);
        let affinity = |terms: Value| {
            TERMS
                .iter()
                .rev()
                .fold(terms, |inner, key| json!({*key: inner}))
        };
        let rule = |kind: &str, key: &str, operator: &str, values: &[&str]| json!({kind: [{"key": key, "operator": operator, "values": values}]});
        let by_label = |key, operator, values| rule("matchExpressions", key, operator, values);
        let by_name = |name| rule("matchFields", "metadata.name", "In", &[name]);
        let refused = || Elsewhere("node affinity");
        for (pod, expected) in [
            (json!({}), Here),
            (json!({"nodeName": "n1"}), Here),
            (json!({"nodeName": "n2"}), Elsewhere("nodeName")),
            (json!({"nodeSelector": {"zone": "a"}}), Here),
            (
                json!({"nodeSelector": {"zone": "a", "gpu": ""}}),
                Elsewhere("nodeSelector"),
            ),
            (
                affinity(json!([by_label("zone", "In", &["b"]), by_name("n1")])),
                Here,
            ),
            (affinity(json!([by_name("n2"), {}])), refused()),
            (affinity(json!([by_label("gpu", "NotIn", &["x"])])), Here),
            (affinity(json!([by_label("gpu", "Exists", &[])])), refused()),
            (
                affinity(json!([by_label("zone", "DoesNotExist", &[])])),
                refused(),
            ),
            (affinity(json!([by_label("cores", "Gt", &["4"])])), Here),
            (
                affinity(json!([by_label("cores", "Lt", &["8"])])),
                refused(),
            ),
        ] {
            assert_eq!(placement(&pod, "n1", Some(&labels)), expected, "{pod}");
        }
        assert_eq!(placement(&json!({}), "n1", None), Here);
        assert_eq!(
            placement(&json!({"nodeSelector": {"a": "b"}}), "n1", None),
            Unknown
        );
    }
}
