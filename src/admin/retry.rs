//! `bootunit retry`: tells a Unit's nodes to try a revision that they have rejected once more.

use super::{soon, units};
use crate::kube::{Client, meta, paths};
use crate::unit::RETRY;
use anyhow::{Context, Result};
use serde_json::json;

/// Returns what to tell the user.
pub fn retry(client: &Client, name: &str) -> Result<String> {
    let unit = units::named(client, name)?;
    // Nodes only compare it. The time is for people, and the rest tells two in one second apart.
    let mark = format!("{} {:08x}", meta::now(), fastrand::u32(..));
    let patch = json!({"metadata": {"annotations": {RETRY: mark}}});
    client
        .merge_patch(&paths::object(paths::UNITS, name), &patch, soon())
        .with_context(|| format!("cannot annotate the Unit {name}"))?;
    let is_paused = unit.spec.parse().is_ok_and(|spec| spec.paused);
    let when = if is_paused {
        " once it is no longer paused"
    } else {
        ""
    };
    Ok(format!(
        "nodes that rejected the Unit {name} will try it again{when}; `bootunit wait {name}` waits for the result\n"
    ))
}
