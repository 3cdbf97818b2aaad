//! Reads the cluster's Units.

use super::soon;
use crate::kube::{Client, paths};
use crate::unit::Manifest;
use anyhow::{Context, Result};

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
