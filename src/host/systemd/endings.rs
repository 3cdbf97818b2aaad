//! How the runs of services have ended, as systemd's signals tell.

use super::bus::Message;
use crate::unit::hex;
use rustbus::wire::unmarshal::traits::Variant;
use std::collections::{BTreeMap, HashMap};

/// Signals tell of every service on the node. What is dropped beyond this is still in the journal.
const MAX_ENDINGS: usize = 1024;

#[derive(Clone, Debug, PartialEq)]
pub enum Ending {
    /// It exited cleanly or was asked to stop. Many programs answer SIGTERM with a failure.
    Orderly,
    Crash(String),
}

/// The ends of runs that signals have told of.
#[derive(Default)]
pub struct Endings {
    /// What the last signal said of a service's result, with its path. The signal with that
    /// service's state follows at once.
    latest: Option<(String, Ending)>,
    by_invocation: BTreeMap<String, Ending>,
}

impl Endings {
    pub fn of(&self, invocation: &str) -> Option<Ending> {
        self.by_invocation.get(invocation).cloned()
    }

    /// Takes in a `PropertiesChanged`. Returns `None` if it tells nothing of a service's run.
    pub fn hear(&mut self, change: &Message) -> Option<()> {
        let path = change.dynheader.object.as_ref();
        let path = path.filter(|path| path.ends_with("_2eservice"))?;
        let mut parser = change.body.parser();
        let (_, properties) = parser.get2::<&str, HashMap<&str, Variant>>().ok()?;
        let word = |name| properties.get(name)?.get::<&str>().ok();
        if let Some(result) = word("Result") {
            let status = properties.get("ExecMainStatus");
            let status = status.and_then(|it| it.get::<i32>().ok()).map(i64::from);
            let ending = match result {
                "success" => Ending::Orderly,
                _ => Ending::Crash(cause(result, status)),
            };
            self.latest = Some((path.clone(), ending));
            return Some(());
        }
        let (_, ending) = self.latest.take().filter(|(of, _)| of == path)?;
        let id = properties.get("InvocationID")?.get::<&[u8]>().ok()?;
        let invocation = hex(id);
        if self.by_invocation.len() >= MAX_ENDINGS {
            self.by_invocation.clear();
        }
        if matches!(word("ActiveState")?, "active" | "reloading" | "refreshing") {
            self.by_invocation.remove(&invocation);
        } else {
            // Only the result with which it ceased to be active says why it did.
            self.by_invocation.entry(invocation).or_insert(ending);
        }
        Some(())
    }
}

/// Why a run ended, from the unit's `Result` and the exit status of its main process.
pub fn cause(result: &str, status: Option<i64>) -> String {
    match (result, status) {
        ("exit-code", Some(status @ 1..)) => format!("exit-code {status}"),
        _ => result.to_owned(),
    }
}
