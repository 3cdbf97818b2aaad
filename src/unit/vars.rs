//! A Unit's `vars`: where each value comes from.

use super::address::check_place;
use super::placeholders::{Values, expand, expand_with, is_name, mentions};
use super::selector::check_label_key;
use super::value::KeyRef;
use super::{Bytes, Labels, MAX_FILE_BYTES, NodeSecret, ValueKind, ValueRef};
use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::Value;
use std::collections::BTreeMap;
use std::convert::Infallible;

pub const NODE_NAME: &str = "NODE_NAME";

pub const TOO_BIG: &str = "with its variables filled in, it is over the limit of 64 MiB";

/// Of a Secret or a ConfigMap.
const LONGEST_KEY: usize = 253;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(try_from = "BTreeMap<String, Var>")]
pub struct Vars(BTreeMap<String, Var>);

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "Written")]
struct Var {
    origin: Origin,
    default: Option<String>,
}

#[derive(Clone, Debug)]
enum Origin {
    Label(String),
    ConfigMap(ValueRef),
    Secret(NodeSecret),
    /// An interface's name, or a CIDR.
    AddressOf(String),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[serde(expecting = "one of label, configMapKeyRef, secretKeyRef and addressOf")]
struct Written {
    label: Option<String>,
    config_map_key_ref: Option<KeyRef>,
    secret_key_ref: Option<NodeSecret>,
    address_of: Option<String>,
    default: Option<Value>,
}

/// What a node knows of itself.
#[derive(Clone, Copy)]
pub struct NodeFacts<'a> {
    pub name: &'a str,
    pub labels: &'a Labels,
    /// By `addressOf`.
    pub addresses: &'a BTreeMap<String, String>,
}

impl TryFrom<Written> for Var {
    type Error = anyhow::Error;

    fn try_from(var: Written) -> Result<Self> {
        let origin = match (
            var.label,
            var.config_map_key_ref,
            var.secret_key_ref,
            var.address_of,
        ) {
            (Some(key), None, None, None) => check_label_key(&key).map(|()| Origin::Label(key))?,
            (None, Some(key), None, None) => Origin::ConfigMap(key.of(ValueKind::ConfigMap)),
            (None, None, Some(secret), None) => Origin::Secret(secret),
            (None, None, None, Some(place)) => {
                check_place(&place).map(|()| Origin::AddressOf(place))?
            }
            _ => bail!("give exactly one of label, configMapKeyRef, secretKeyRef and addressOf"),
        };
        let default = match var.default {
            None => None,
            Some(Value::String(text)) => Some(text),
            Some(Value::Number(number)) => Some(number.to_string()),
            Some(other) => bail!("default: {other} is neither a string nor a number; quote it"),
        };
        Ok(Self { origin, default })
    }
}

impl TryFrom<BTreeMap<String, Var>> for Vars {
    type Error = anyhow::Error;

    fn try_from(vars: BTreeMap<String, Var>) -> Result<Self> {
        let vars = Self(vars);
        for name in vars.names() {
            ensure!(name != NODE_NAME, "{NODE_NAME} needs no declaring");
            ensure!(
                is_name(name),
                "{name:?} is no variable's name: use letters, digits and `_`"
            );
        }
        for (name, key) in vars.config_maps() {
            let is_of_one = |used: &&str| vars.config_maps().any(|(other, _)| other == used);
            if let Some(other) = mentions(&key.key).find(is_of_one) {
                bail!("{name}: its key can't use {other}, which is from a ConfigMap too");
            }
            if let Err(error) = key.check(&vars.stand_ins()) {
                bail!("{name}: {error}");
            }
        }
        for (name, secret) in vars.secrets() {
            let is_label = |used| {
                vars.0
                    .get(used)
                    .is_some_and(|it| matches!(it.origin, Origin::Label(_)))
            };
            if let Some(other) = secret
                .variables()
                .find(|it| *it != NODE_NAME && !is_label(*it))
            {
                bail!(
                    "{name}: its Secret can be named by $({NODE_NAME}) and by labels, and not by $({other})"
                );
            }
            if let Err(error) = secret.expanded(&vars.stand_ins()).check() {
                bail!("{name}: {error:#}");
            }
        }
        Ok(vars)
    }
}

impl Vars {
    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.0.keys()
    }

    /// The variables that come from a ConfigMap. A key may have variables in it.
    pub fn config_maps(&self) -> impl Iterator<Item = (&String, &ValueRef)> {
        self.0.iter().filter_map(|(name, var)| match &var.origin {
            Origin::ConfigMap(key) => Some((name, key)),
            _ => None,
        })
    }

    /// The variables that come from a node's own Secret.
    pub fn secrets(&self) -> impl Iterator<Item = (&String, &NodeSecret)> {
        self.0.iter().filter_map(|(name, var)| match &var.origin {
            Origin::Secret(secret) => Some((name, secret)),
            _ => None,
        })
    }

    /// Those Secrets, as they are named on one node.
    pub fn secrets_of(
        &self,
        name: &str,
        labels: &Labels,
    ) -> impl Iterator<Item = NodeSecret> + use<'_> {
        let known = self.of_node(name, labels);
        self.secrets()
            .map(move |(_, secret)| secret.expanded(&known))
    }

    /// The first variable from a Secret that `text` uses.
    pub fn secret_in<'a>(&self, text: &'a str) -> Option<&'a str> {
        let is_secret = |var: &Var| matches!(var.origin, Origin::Secret(_));
        mentions(text).find(|name| self.0.get(*name).is_some_and(is_secret))
    }

    /// The variables that a node can't have before kubelet has run, each with what it lacks then.
    pub fn after_kubelet(&self) -> impl Iterator<Item = (&String, &'static str)> {
        const KNOWN_EARLY: [&str; 3] = [
            "kubernetes.io/hostname",
            "kubernetes.io/os",
            "kubernetes.io/arch",
        ];
        self.0.iter().filter_map(|(name, var)| match &var.origin {
            Origin::Label(key) if var.default.is_none() && !KNOWN_EARLY.contains(&key.as_str()) => {
                Some((name, "label; give it a `default`"))
            }
            Origin::Secret(_) => Some((name, "certificate with which to read the Secret")),
            _ => None,
        })
    }

    pub fn has_default(&self, name: &str) -> bool {
        self.0.get(name).is_some_and(|var| var.default.is_some())
    }

    /// Each `addressOf`.
    pub fn places(&self) -> impl Iterator<Item = &String> {
        self.0.values().filter_map(|var| match &var.origin {
            Origin::AddressOf(place) => Some(place),
            _ => None,
        })
    }

    /// Values with which a spec can be checked away from any node.
    pub fn stand_ins(&self) -> Values {
        let names = self.names().map(String::as_str).chain([NODE_NAME]);
        names.map(|name| (name.into(), "1".into())).collect()
    }

    /// The values that follow from the Node alone.
    pub fn of_node(&self, name: &str, labels: &Labels) -> Values {
        let mut values = Values::from([(NODE_NAME.into(), name.into())]);
        for (name, Var { origin, default }) in &self.0 {
            if let Origin::Label(key) = origin
                && let Some(value) = labels.get(key).or(default.as_ref())
            {
                values.insert(name.clone(), without_line_ends(value));
            }
        }
        values
    }

    /// Every variable's value on `node`. `available` has the ConfigMaps' keys.
    pub fn values(&self, node: NodeFacts, available: &BTreeMap<String, Bytes>) -> Result<Values> {
        let mut values = self.of_node(node.name, node.labels);
        let mut length = 0;
        let mut vars = Vec::from_iter(&self.0);
        vars.sort_by_key(|(_, var)| matches!(var.origin, Origin::ConfigMap(_) | Origin::Secret(_)));
        for (name, Var { origin, default }) in vars {
            let (found, lack) = match origin {
                Origin::Label(key) => (
                    node.labels.get(key).cloned(),
                    format!("this node has no label {key}"),
                ),
                Origin::AddressOf(place) => (
                    node.addresses.get(place).cloned(),
                    format!("this node has no address at {place}"),
                ),
                Origin::Secret(secret) => {
                    let secret = secret.expanded(&values);
                    let text = secret
                        .value(available)
                        .with_context(|| format!("$({name})"))?;
                    (text, format!("{secret} is missing"))
                }
                Origin::ConfigMap(key) => {
                    let key = key.expanded(&values);
                    let text = available
                        .get(&key.id())
                        .map(|it| str::from_utf8(it))
                        .transpose();
                    let text = text.with_context(|| format!("$({name}): {key} is no text"))?;
                    (text.map(str::to_owned), format!("{key} is missing"))
                }
            };
            let value = found.or(default.clone());
            let value = value.with_context(|| format!("$({name}) has no value: {lack}"))?;
            length += value.len() as u64;
            ensure!(length <= MAX_FILE_BYTES, TOO_BIG);
            values.insert(name.clone(), without_line_ends(&value));
        }
        Ok(values)
    }
}

impl ValueRef {
    pub fn expanded(&self, values: &Values) -> Self {
        // A key with more of a value than this is missing in any case.
        let cut = |_: &str, value: &str, _: &str| {
            Ok::<_, Infallible>(value.chars().take(LONGEST_KEY + 1).collect())
        };
        let Ok(key) = expand_with(&self.key, values, cut);
        self.with_key(&key)
    }

    /// Refuses a name, or a key with these values in it, that no object can have.
    pub fn check(&self, values: &Values) -> Result<()> {
        super::check_object_name(&self.name)?;
        let (Self { kind, key, .. }, whole) = (self, expand(&self.key, values));
        let allowed = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
        let is_valid = (1..=LONGEST_KEY).contains(&whole.len()) && whole.chars().all(allowed);
        ensure!(is_valid, "{key:?} is no valid key of a {kind:?}");
        Ok(())
    }
}

/// A value that was made from a file ends as its last line does.
fn without_line_ends(value: &str) -> String {
    value.trim_end_matches(['\r', '\n']).to_owned()
}
