//! Label selectors, as the API server evaluates them.

use super::check_object_name;
use anyhow::{Result, ensure};
use serde::Deserialize;
use std::collections::BTreeMap;

pub type Labels = BTreeMap<String, String>;

/// A `metav1.LabelSelector`. An empty one selects every node.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Selector {
    match_labels: Option<Labels>,
    match_expressions: Option<Vec<Expression>>,
}

/// One of `matchExpressions`.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Expression {
    key: String,
    operator: Operator,
    values: Option<Vec<String>>,
}

#[derive(Clone, Copy, Debug, Deserialize)]
enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
}

impl Expression {
    /// Whether it holds where its key has `value`.
    pub fn holds(&self, value: Option<&str>) -> bool {
        let listed = self.values.iter().flatten().any(|v| Some(&**v) == value);
        match self.operator {
            Operator::In => listed,
            Operator::NotIn => !listed,
            Operator::Exists => value.is_some(),
            Operator::DoesNotExist => value.is_none(),
        }
    }
}

impl Selector {
    pub fn matches(&self, labels: &Labels) -> bool {
        let holds = |rule: &Expression| rule.holds(labels.get(&rule.key).map(String::as_str));
        let mut exact = self.match_labels.iter().flatten();
        exact.all(|(key, value)| labels.get(key) == Some(value))
            && self.match_expressions.iter().flatten().all(holds)
    }

    pub fn is_empty(&self) -> bool {
        self.match_labels.iter().all(Labels::is_empty)
            && self.match_expressions.iter().all(Vec::is_empty)
    }

    pub(super) fn validate(&self) -> Result<()> {
        for (key, value) in self.match_labels.iter().flatten() {
            check_label_key(key)?;
            check_value(value)?;
        }
        for rule in self.match_expressions.iter().flatten() {
            let key = &rule.key;
            let operator = rule.operator;
            check_label_key(key)?;
            let values = rule.values.as_deref().unwrap_or_default();
            values.iter().try_for_each(|value| check_value(value))?;
            if matches!(operator, Operator::In | Operator::NotIn) {
                ensure!(!values.is_empty(), "{key}: {operator:?} needs values");
            } else {
                ensure!(values.is_empty(), "{key}: {operator:?} takes no values");
            }
        }
        Ok(())
    }
}

pub fn check_label_key(key: &str) -> Result<()> {
    let is_valid = match key.split_once('/') {
        Some((prefix, name)) => check_object_name(prefix).is_ok() && is_label_word(name),
        None => is_label_word(key),
    };
    ensure!(is_valid, "{key:?} is no valid label key");
    Ok(())
}

fn check_value(value: &str) -> Result<()> {
    let is_valid = value.is_empty() || is_label_word(value);
    ensure!(is_valid, "{value:?} is no valid label value");
    Ok(())
}

/// Whether `word` can be a label's value, or its key after the prefix.
pub fn is_label_word(word: &str) -> bool {
    let plain = |c: char| c.is_ascii_alphanumeric();
    word.len() <= 63
        && word.starts_with(plain)
        && word.ends_with(plain)
        && word.chars().all(|c| plain(c) || "-_.".contains(c))
}
