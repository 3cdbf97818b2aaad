//! What a count makes of kube-systemd's two fields of a status, `error` and `execTimestamp`.

use super::conditions::set;
use super::objects::RemoteStatus;
use crate::fleet::Tally;
use serde_json::{Value, json};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// A stamp is left alone until a node has applied the Unit this much later.
const FRESH: Duration = Duration::from_secs(60);

pub const ERROR: &str = "/status/error";

/// The steps of a JSON patch that bring them up to date.
pub fn patch(remote: &RemoteStatus, tally: &Tally) -> Vec<Value> {
    let error = match &tally.error {
        Some(error) if *error != remote.error => Some(set("error", json!(error))),
        None if !remote.error.is_empty() => Some(json!({"op": "remove", "path": ERROR})),
        _ => None,
    };
    let stamp = tally.applied_at.and_then(|at| stamp(remote, at));
    let stamp = stamp.map(|at| humantime::format_rfc3339_seconds(at).to_string());
    let stamp = stamp.map(|text| set("execTimestamp", json!(text)));
    error.into_iter().chain(stamp).collect()
}

/// The new stamp, if one is due. It is never before the edit, whatever a node's clock says.
fn stamp(remote: &RemoteStatus, applied_at: SystemTime) -> Option<SystemTime> {
    let is_stale = |stamp| Some(stamp) < remote.edited || stamp + FRESH <= applied_at;
    let earliest = remote.edited.unwrap_or(UNIX_EPOCH);
    let is_due = remote.stamp.is_none_or(is_stale);
    is_due.then_some(applied_at.max(earliest))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stamp_is_advanced_only_if_old_or_older_than_the_edit() {
        let at = |seconds| UNIX_EPOCH + Duration::from_secs(seconds);
        for (known, applied_at, expected) in [
            (None, 160, Some(160)),
            (Some(99), 160, Some(160)),
            (Some(99), 50, Some(100)),
            (Some(100), 160, Some(160)),
            (Some(101), 160, None),
        ] {
            let remote = RemoteStatus {
                stamp: known.map(at),
                edited: Some(at(100)),
                ..RemoteStatus::default()
            };
            assert_eq!(stamp(&remote, at(applied_at)), expected.map(at));
        }
    }

    #[test]
    fn the_error_is_written_only_when_it_differs() {
        for (known, found, operation) in [
            ("", None, None),
            ("", Some("n1: boom"), Some("add")),
            ("n1: boom", Some("n1: boom"), None),
            ("n1: boom", Some("n2: boom"), Some("add")),
            ("n1: boom", None, Some("remove")),
        ] {
            let remote = RemoteStatus {
                error: known.to_owned(),
                ..RemoteStatus::default()
            };
            let mut tally = Tally::default();
            tally.error = found.map(str::to_owned);
            let steps = patch(&remote, &tally);
            assert_eq!(steps.first().and_then(|it| it["op"].as_str()), operation);
        }
    }
}
