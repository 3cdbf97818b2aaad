//! A Unit's `vars`: where each value comes from, and how it gets into the spec's texts.

use super::selector::check_label_key;
use super::value::KeyRef;
use super::{Bytes, Labels, ValueKind, ValueRef};
use anyhow::{Context, Result, bail, ensure};
use ipnet::IpNet;
use serde::Deserialize;
use serde_json::Value;
use std::collections::BTreeMap;
use std::net::IpAddr;

pub const NODE_NAME: &str = "NODE_NAME";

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
    /// An interface's name, or a CIDR.
    AddressOf(String),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[serde(expecting = "one of label, configMapKeyRef and addressOf")]
struct Written {
    label: Option<String>,
    config_map_key_ref: Option<KeyRef>,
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

/// By the name of the variable.
pub type Values = BTreeMap<String, String>;

impl TryFrom<Written> for Var {
    type Error = anyhow::Error;

    fn try_from(var: Written) -> Result<Self> {
        let origin = match (var.label, var.config_map_key_ref, var.address_of) {
            (Some(key), None, None) => check_label_key(&key).map(|()| Origin::Label(key))?,
            (None, Some(key), None) => Origin::ConfigMap(key.of(ValueKind::ConfigMap)),
            (None, None, Some(place)) => check_place(&place).map(|()| Origin::AddressOf(place))?,
            _ => bail!("give exactly one of label, configMapKeyRef and addressOf"),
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
                values.insert(name.clone(), value.clone());
            }
        }
        values
    }

    /// Every variable's value on `node`. `available` has the ConfigMaps' keys.
    pub fn values(&self, node: NodeFacts, available: &BTreeMap<String, Bytes>) -> Result<Values> {
        let mut values = self.of_node(node.name, node.labels);
        let mut vars = Vec::from_iter(&self.0);
        vars.sort_by_key(|(_, var)| matches!(var.origin, Origin::ConfigMap(_)));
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
            values.insert(name.clone(), value);
        }
        Ok(values)
    }
}

impl ValueRef {
    pub fn expanded(&self, values: &Values) -> Self {
        self.with_key(&expand(&self.key, values))
    }

    /// Refuses a name, or a key with these values in it, that no object can have.
    pub fn check(&self, values: &Values) -> Result<()> {
        super::check_object_name(&self.name)?;
        let (Self { kind, key, .. }, whole) = (self, expand(&self.key, values));
        let allowed = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
        let is_valid = !whole.is_empty() && whole.chars().all(allowed);
        ensure!(is_valid, "{key:?} is no valid key of a {kind:?}");
        Ok(())
    }
}

fn is_name(name: &str) -> bool {
    let allowed = |c: char| c.is_ascii_alphanumeric() || c == '_';
    name.starts_with(|c: char| !c.is_ascii_digit()) && name.chars().all(allowed)
}

/// The name in `NAME)...`, and what follows its bracket.
fn reference(text: &str) -> Option<(&str, &str)> {
    let end = text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_')?;
    let (name, rest) = text.split_at(end);
    Some((name, rest.strip_prefix(')')?)).filter(|_| is_name(name))
}

/// The name in each `$(NAME)` that isn't escaped, whether or not it is declared.
pub fn mentions(text: &str) -> impl Iterator<Item = &str> {
    let pieces = || text.split("$(");
    let pairs = pieces().zip(pieces().skip(1));
    let unescaped = pairs.filter(|(before, _)| !before.ends_with('$'));
    unescaped.filter_map(|(_, after)| Some(reference(after)?.0))
}

/// Replaces each `$(NAME)` that has a value. A value is never expanded in turn.
pub fn expand(text: &str, values: &Values) -> String {
    let mut pieces = text.split("$(");
    let mut before = pieces.next().unwrap_or_default();
    let mut expanded = before.to_owned();
    for piece in pieces {
        match reference(piece).and_then(|(name, rest)| Some((values.get(name)?, rest))) {
            Some(_) if before.ends_with('$') => expanded.extend(["(", piece]),
            Some((value, rest)) => expanded.extend([value, rest]),
            None => expanded.extend(["$(", piece]),
        }
        before = piece;
    }
    expanded
}

/// Makes a spec that has `vars` into the one that a node with these values applies.
pub fn expand_spec(spec: &mut Value, values: &Values) {
    const PLACES: [&str; 7] = [
        "unit/definition",
        "unit/config/*",
        "files/*/content",
        "files/*/secretKeyRef/key",
        "files/*/configMapKeyRef/key",
        "sysctl/*",
        "sysfs/*",
    ];
    fn walk(value: &mut Value, path: &[&str], values: &Values) {
        match (value, path) {
            (Value::String(text), []) => *text = expand(text, values),
            (Value::Array(items), ["*", rest @ ..]) => {
                items.iter_mut().for_each(|it| walk(it, rest, values))
            }
            (Value::Object(fields), [step, rest @ ..]) => {
                let named = fields
                    .iter_mut()
                    .filter(|(key, _)| ["*", key].contains(step));
                named.for_each(|(_, it)| walk(it, rest, values))
            }
            _ => {}
        }
    }
    for place in PLACES {
        walk(spec, &Vec::from_iter(place.split('/')), values);
    }
    spec.as_object_mut().map(|spec| spec.shift_remove("vars"));
}

fn check_place(place: &str) -> Result<()> {
    let is_interface = (1..16).contains(&place.len())
        && place.chars().all(|c| c.is_ascii_graphic() && c != '/')
        && place.parse::<IpAddr>().is_err();
    ensure!(
        is_interface || place.parse::<IpNet>().is_ok(),
        "addressOf: {place:?} is neither an interface's name nor a CIDR, such as 10.0.0.0/8"
    );
    Ok(())
}

/// The first of a node's addresses that is within the CIDR `place`, or else is of that interface.
/// An interface has a link-local address long before its real one, so that doesn't count.
pub fn address_of(place: &str, addresses: &[(String, IpAddr)]) -> Option<IpAddr> {
    let network = place.parse::<IpNet>().ok();
    let fits = |(interface, address): &&(String, IpAddr)| match (network, address) {
        (Some(network), _) => network.contains(address),
        (None, IpAddr::V4(address)) => interface == place && !address.is_link_local(),
        (None, IpAddr::V6(address)) => interface == place && !address.is_unicast_link_local(),
    };
    let fitting = addresses.iter().filter(fits).map(|(_, address)| *address);
    fitting.min_by_key(IpAddr::is_ipv6)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_declared_name_is_replaced_and_a_value_stays_text() {
        let values = [("A", "1$"), ("B", "$(A)")].map(|(name, it)| (name.into(), it.into()));
        for (text, want) in [
            ("$(A)$(A) é$(B)", "1$1$ é$(A)"),
            ("$$(A) $$$(A)", "$(A) $$(A)"),
            (
                "$A ${A} $$ $(a) $$(C) $(A B) $(A $(",
                "$A ${A} $$ $(a) $$(C) $(A B) $(A $(",
            ),
            ("$(echo $(A))", "$(echo 1$)"),
        ] {
            assert_eq!(expand(text, &values.clone().into()), want);
        }
    }

    #[test]
    fn an_address_is_the_first_of_an_interface_or_of_a_network() {
        let addresses = [
            ("eth0", "fe80::1"),
            ("eth0", "169.254.0.1"),
            ("eth1", "fd00::1"),
            ("eth1", "10.1.0.9"),
            ("eth1", "10.1.0.2"),
        ];
        let addresses = addresses.map(|(name, it)| (name.to_owned(), it.parse().unwrap()));
        for (place, want) in [
            ("eth0", None),
            ("eth1", Some("10.1.0.9")),
            ("eth", None),
            ("10.1.0.0/29", Some("10.1.0.2")),
            ("fd00::/8", Some("fd00::1")),
        ] {
            let found = address_of(place, &addresses).map(|it| it.to_string());
            assert_eq!(found.as_deref(), want, "{place}");
        }
    }
}
