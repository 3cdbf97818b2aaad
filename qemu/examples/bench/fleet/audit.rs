//! The nodes' requests, as the API server's own audit log has them.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Seek};
use std::path::{Path, PathBuf};

use serde_json::Value;

const POLICY: &str = "\
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
- {level: Metadata, userGroups: ['system:nodes']}
";

pub struct Audit {
    log: PathBuf,
    read: u64,
}

/// How many requests there were, by verb, resource and any status that is no success.
pub struct Requests(BTreeMap<String, u32>);

impl Audit {
    /// The log, and the flags that make a server keep it in `dir`.
    pub fn new(dir: &Path) -> (Self, [String; 3]) {
        let policy = dir.join("audit.yaml");
        let log = dir.join("audit.log");
        lab::write(&policy, POLICY);
        let flags = [
            format!("--audit-policy-file={}", policy.display()),
            format!("--audit-log-path={}", log.display()),
            "--audit-log-maxsize=10000".into(),
        ];
        (Self { log, read: 0 }, flags)
    }

    /// The requests that were answered since the last call.
    pub fn take(&mut self) -> Requests {
        let mut file = BufReader::new(File::open(&self.log).expect("the server keeps its log"));
        file.seek(std::io::SeekFrom::Start(self.read))
            .expect("it is a file");
        let mut counts = BTreeMap::new();
        let mut line = String::new();
        while file.read_line(&mut line).is_ok() && line.ends_with('\n') {
            self.read += line.len() as u64;
            // A server that was killed may have left half a line.
            if let Some(kind) = serde_json::from_str(&line).ok().as_ref().and_then(kind) {
                *counts.entry(kind).or_default() += 1;
            }
            line.clear();
        }
        Requests(counts)
    }
}

fn kind(event: &Value) -> Option<String> {
    let verb = event["verb"].as_str()?;
    // A watch is logged when its reply starts, and again when that ends.
    if verb == "watch" && event["stage"] != "ResponseStarted" {
        return None;
    }
    let resource = event["objectRef"]["resource"].as_str().unwrap_or("other");
    Some(match event["responseStatus"]["code"].as_u64() {
        Some(code @ 300..) => format!("{verb} {resource} ({code})"),
        _ => format!("{verb} {resource}"),
    })
}

impl Requests {
    pub fn total(&self) -> u32 {
        self.0.values().sum()
    }

    /// Those that time alone caused. A watch that follows no list is a renewal, and with each sixth
    /// of the Units' a node reads its report.
    pub fn upkeep(&self) -> f64 {
        let count = |kind: &str| self.0.get(kind).copied().unwrap_or(0);
        let renewals = ["units", "nodes"].map(|resource| {
            count(&format!("watch {resource}")).saturating_sub(count(&format!("list {resource}")))
        });
        let reads = count("get unitreports").min(renewals[0] / 6);
        f64::from(renewals[0] + renewals[1] + reads)
    }

    pub fn writes(&self) -> u32 {
        let reads = |kind: &str| {
            ["get ", "list ", "watch "]
                .iter()
                .any(|verb| kind.starts_with(verb))
        };
        let writes = self.0.iter().filter(|(kind, _)| !reads(kind));
        writes.map(|(_, count)| count).sum()
    }
}

impl std::fmt::Display for Requests {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let kinds = self.0.iter().map(|(kind, count)| format!("{count} {kind}"));
        f.write_str(&kinds.collect::<Vec<_>>().join(", "))
    }
}
