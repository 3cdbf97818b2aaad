//! What an operator does to the cluster, from a workstation.

mod confinement;
mod diff;
mod given_values;
mod install;
mod jobs;
mod manifests;
mod node_config;
mod retry;
mod stand_ins;
mod status;
mod token;
mod uninstall;
mod units;
mod wait;

pub use diff::{AtOnce, Diff, OnNodes, UnitDiff, diff};
pub use install::{install, install_token};
pub use jobs::allow_job;
pub use node_config::NodeConfig;
pub use retry::retry;
pub use status::{NOT_READY, NodeOverview, Overview, status};
pub use uninstall::{consequences, uninstall};
pub use wait::{Awaited, wait};

use crate::deadline::Deadline;
use crate::kube::{self, Client, paths};
use anyhow::Result;
use serde::de::IgnoredAny;
use serde_json::Value;
use std::time::{Duration, Instant};

/// How long one request may take, and the server's caches to catch up with one.
const PATIENCE: Duration = Duration::from_secs(60);

/// The deadline of one request.
fn soon() -> Deadline {
    Deadline::after(PATIENCE)
}

/// What one look at the cluster found.
enum Progress<T> {
    Done(T),
    /// Why not yet.
    Waiting(String),
}

/// A list of at most one object, which shows that a collection can be read.
fn probe(client: &Client, collection: &str) -> kube::Result<IgnoredAny> {
    client.get(&paths::with_query(collection, &[("limit", "1")]), soon())
}

/// Why the server would refuse to create `object`, if it would. Nothing is created.
fn refusal(client: &Client, collection: &str, object: &Value) -> Option<String> {
    let dry_run = paths::with_query(collection, &[("dryRun", "All")]);
    Some(client.create(&dry_run, object, soon()).err()?.to_string())
}

/// Looks until it is done or `limit` has passed, and returns the last finding.
fn poll<T>(limit: Duration, mut look: impl FnMut() -> Result<Progress<T>>) -> Result<Progress<T>> {
    let began = Instant::now();
    let deadline = Deadline::after(limit);
    loop {
        let start = Instant::now();
        let progress = look()?;
        if matches!(progress, Progress::Done(_)) || deadline.expired() {
            return Ok(progress);
        }
        // A large cluster answers slowly, and is asked less often for it.
        let pause =
            (began.elapsed() / 10).clamp(Duration::from_millis(100), Duration::from_secs(2));
        deadline.sleep(pause.max(start.elapsed() * 3));
    }
}

/// Waits for something that the API server does by itself, in a moment.
fn await_server(look: impl FnMut() -> Result<Progress<()>>) -> Result<()> {
    match poll(PATIENCE, look)? {
        Progress::Done(()) => Ok(()),
        Progress::Waiting(why) => anyhow::bail!("gave up after a minute: {why}"),
    }
}

/// The first few of `items`, and how many more there are.
fn some_of(items: &[String]) -> String {
    const SHOWN: usize = 5;
    match items.split_at_checked(SHOWN) {
        None | Some((_, [])) => items.join("; "),
        Some((shown, rest)) => format!("{}; and {} more", shown.join("; "), rest.len()),
    }
}
