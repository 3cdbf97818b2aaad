//! Says how far a copy of a Job has come, and which command shows more.
//!
//! It goes by the Job's own status, since a node may not have the right to read Pods.

use serde_json::Value;

/// For a copy that has not ended. It holds no time, so a copy that is stuck causes no write.
pub fn progress(namespace: &str, name: &str, status: &Value) -> String {
    let count = |field: &str| status[field].as_u64().unwrap_or_default();
    let (state, command) = if count("ready") > 0 {
        ("its Pod is running", format!("logs job/{name}"))
    } else if count("active") > 0 {
        // The Pod's events tell of a taint, a missing image or a volume that can't be mounted.
        (
            "its Pod is not ready",
            format!("describe pods -l job-name={name}"),
        )
    } else {
        // The Job's events tell of a quota, or of a Pod that was not admitted.
        ("it has no active Pod", format!("describe job {name}"))
    };
    let failures = match count("failed") {
        0 => String::new(),
        1 => ", and 1 Pod has failed".to_owned(),
        failed => format!(", and {failed} Pods have failed"),
    };
    format!("{state}{failures}; see `kubectl -n {namespace} {command}`")
}

/// For a copy with the condition `Failed`.
pub fn failure(namespace: &str, name: &str, condition: &Value) -> String {
    let why = ["reason", "message"].map(|key| condition[key].as_str());
    let why = Vec::from_iter(why.into_iter().flatten()).join(": ");
    format!("{why}; see `kubectl -n {namespace} describe job {name}`")
}
