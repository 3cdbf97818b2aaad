//! Reads the cluster's Units.

use super::soon;
use crate::kube::{Client, paths};
use crate::unit::Manifest;
use anyhow::{Context, Result};
use serde_json::Value;

pub fn named(client: &Client, name: &str) -> Result<Manifest> {
    let unit = client.find(&paths::object(paths::UNITS, name), soon())?;
    Manifest::from_object(unit.with_context(|| format!("there is no Unit {name}"))?)
}

/// `selector` is as for `kubectl get -l`. An empty one matches all.
pub fn matching(client: &Client, selector: &str) -> Result<Vec<Manifest>> {
    let path = paths::with_query(paths::UNITS, &[("labelSelector", selector)]);
    let units = client.list(&path, soon())?.items.into_iter();
    units.map(Manifest::from_object).collect()
}

/// Every Unit, each with its `status.lastGoodSpec`.
pub fn with_last_good(client: &Client) -> Result<Vec<Manifest>> {
    let unit = |object: Value| {
        let last_good = object["status"].get("lastGoodSpec").cloned();
        Ok(Manifest::from_object(object)?.with_last_good(last_good.as_ref()))
    };
    client
        .list(paths::UNITS, soon())?
        .items
        .into_iter()
        .map(unit)
        .collect()
}
