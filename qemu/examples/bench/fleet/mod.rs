//! What a fleet and a tenth of it cost one API server: at a start, an edit, a restart, an edit in turns and a bad edit.

mod audit;
mod nodes;

use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use lab::{ControlPlane, Relay};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use serde_json::json;

use crate::resources::fact;
use crate::sheet::{Goal, LINEAR, Sheet, digits, quantile};
use crate::workload::{Cluster, EDITED, EDITED_PATH, TMPFS, edited_unit};
use audit::{Audit, Requests};
use nodes::Nodes;

/// Beside the Unit that is edited.
const SERVICES: usize = 9;

/// Counting goes on for this long after the fleet has converged, for writes that wait out a jitter.
const TAIL: Duration = Duration::from_secs(4);

/// In this time a node at rest does everything at least once, on average.
const CYCLE: Duration = Duration::from_secs(75);

const PROJECTED: f64 = 5_000.0;

/// What one event cost.
struct Bill {
    event: &'static str,
    seconds: f64,
    requests: Requests,
    bytes: u64,
    /// When each connection was made, in seconds after the event.
    connections: Vec<f64>,
}

struct Meter {
    audit: Audit,
    relay: Relay,
}

pub fn run(sheet: &mut Sheet) {
    let many = sheet.pick(capacity(), 100);
    let small = exercise(sheet, many / 10, None);
    let large = exercise(sheet, many, sheet.pick(Some(CYCLE), None));
    // A large fleet takes longer over each event, and what it does anyway in that time is no cost of it.
    let per_request = |rest: &Bill| rest.bytes as f64 / f64::from(rest.requests.total());
    let upkeep_bytes = large.get(small.len()).map_or(0.0, per_request);
    let net_requests = |bill: &Bill| f64::from(bill.requests.total()) - bill.requests.upkeep();
    let net_bytes = |bill: &Bill| bill.bytes as f64 - upkeep_bytes * bill.requests.upkeep();
    for (small, large) in small.iter().zip(&large) {
        let requests = [small, large].map(net_requests);
        let bytes = [small, large].map(net_bytes);
        let what = format!("{}, ten times the nodes", large.event);
        for (unit, [few, many]) in [("times the requests", requests), ("times the bytes", bytes)] {
            sheet.judge(&what, many / few, unit, Goal::AtMost(LINEAR));
        }
    }
    for (bill, most) in [(&large[1], 1.3), (&large[3], 4.0)] {
        let what = format!("{}, {many} nodes", bill.event);
        let each = net_requests(bill) / many as f64;
        sheet.judge(&what, each, "requests a node", Goal::AtMost(most));
    }
    for bill in &large {
        let factor = PROJECTED / many as f64;
        let requests = factor * f64::from(bill.requests.total());
        let megabytes = digits(factor * bill.bytes as f64 / 1e6);
        sheet.note(&format!(
            "{PROJECTED} nodes in proportion, {}: {requests:.0} requests, {megabytes} MB",
            bill.event
        ));
    }
}

/// A thousand nodes, or as many as the machine holds.
fn capacity() -> usize {
    let (_, files) = getrlimit(Resource::RLIMIT_NOFILE).expect("there is such a limit");
    setrlimit(Resource::RLIMIT_NOFILE, files, files).expect("the hard limit is allowed");
    let available = fact("/proc/meminfo", "MemAvailable");
    let kibibytes: usize = available.trim_end_matches(" kB").parse().unwrap_or(0);
    // With its share of the relay and the server, a node takes under 6 MiB and 12 descriptors.
    let fitting = ((kibibytes >> 10).saturating_sub(1024) / 6).min(files as usize / 12);
    assert!(
        fitting >= 300,
        "memory and `ulimit -Hn` allow {fitting} nodes, and a fleet needs 300"
    );
    fitting.min(1_000) / 10 * 10
}

/// Takes `count` nodes through each event, and then leaves them to `rest`.
fn exercise(sheet: &mut Sheet, count: usize, rest: Option<Duration>) -> Vec<Bill> {
    let dir = Path::new(TMPFS).join(format!("bootunit-fleet-{count}"));
    let (audit, flags) = Audit::new(&dir);
    let cluster = Cluster::on(ControlPlane::start_with(&flags), SERVICES).with_edited_unit();
    let plane = &cluster.plane;
    let api = &cluster.api;
    plane.enter(|| {
        let relay = Relay::start(plane.port());
        let mut nodes =
            Nodes::prepare(&cluster, &dir, count, &format!("https://{}", relay.address));
        let mut meter = Meter { audit, relay };
        let mut bills = Vec::new();
        let mut bill = |event, act: &mut dyn FnMut() -> Instant| {
            let bill = meter.measure(event, act);
            bill.print(sheet, count);
            bills.push(bill);
        };

        bill("a start of all at once", &mut || {
            nodes.release();
            nodes.wait_for_file(0);
            nodes.wait_for_reports(1, "Applied");
            nodes.wait_for_condition(1, "Ready")
        });
        nodes.assert_laid(SERVICES);
        bill("one edit", &mut || {
            api.edit(EDITED, &edited_unit(1).to_string());
            nodes.wait_for_file(1);
            nodes.wait_for_reports(2, "Applied");
            nodes.wait_for_condition(2, "Ready")
        });
        // Only an edit shows that each node follows the new server.
        bill("a restart of the server, and an edit", &mut || {
            plane.resume();
            api.edit(EDITED, &edited_unit(2).to_string());
            nodes.wait_for_file(2);
            nodes.wait_for_reports(3, "Applied");
            nodes.wait_for_condition(3, "Ready")
        });
        bill("an edit that takes turns", &mut || {
            let mut unit = edited_unit(3);
            unit["spec"]["restart"] = json!(["kubelet.service"]);
            api.edit(EDITED, &unit.to_string());
            nodes.wait_for_file(3);
            nodes.wait_for_reports(4, "Applied");
            nodes.wait_for_condition(4, "Ready")
        });
        bill("an edit that fails everywhere", &mut || {
            // No node can make a directory of the file that it has.
            let below = json!({"path": "/etc/kubernetes/kubelet.conf/x", "content": "x"});
            let files = json!([{"path": EDITED_PATH, "content": "bad"}, below]);
            let spec = json!({"files": files, "rollout": {"maxParallel": "100%"}});
            api.edit(EDITED, &json!({"spec": spec}).to_string());
            nodes.wait_for_reports(5, "Failed");
            nodes.wait_for_condition(5, "Stalled")
        });
        nodes.wait_for_file(3);
        if let Some(rest) = rest {
            bill("75 s at rest, with that Unit failing", &mut || {
                sleep(rest - TAIL);
                Instant::now()
            });
            let writes = bills.last().map_or(0, |bill| bill.requests.writes());
            let what = format!("{count} nodes at rest");
            sheet.judge(&what, writes.into(), "writes", Goal::AtMost(0.0));
        }
        let what = format!("{count} nodes' connections after the restart");
        let share = 100.0 * busiest_tenth(&bills[2].connections);
        sheet.judge(&what, share, "% in the busiest 100 ms", Goal::AtMost(20.0));
        bills
    })
}

impl Meter {
    /// `act` returns when the fleet had converged.
    fn measure(&mut self, event: &'static str, act: &mut dyn FnMut() -> Instant) -> Bill {
        let began = Instant::now();
        let converged = act();
        sleep(TAIL);
        let (bytes, connections) = self.relay.take();
        let since = |moment: Instant| (moment - began).as_secs_f64();
        Bill {
            event,
            seconds: since(converged),
            requests: self.audit.take(),
            bytes,
            connections: connections.into_iter().map(since).collect(),
        }
    }
}

impl Bill {
    fn print(&self, sheet: &Sheet, count: usize) {
        let seconds = digits(self.seconds);
        let megabytes = digits(self.bytes as f64 / 1e6);
        sheet.note(&format!(
            "{count} nodes, {}: {seconds} s, {} requests ({} are upkeep), {megabytes} MB",
            self.event,
            self.requests.total(),
            self.requests.upkeep()
        ));
        sheet.note(&format!("    {}", self.requests));
        if !self.connections.is_empty() {
            let [early, late] = [0.1, 0.9].map(|at| digits(quantile(&self.connections, at)));
            let made = self.connections.len();
            sheet.note(&format!(
                "    {made} connections, 80% from {early} to {late} s"
            ));
        }
    }
}

/// The largest share of the sorted `moments` that lies within a tenth of a second.
fn busiest_tenth(moments: &[f64]) -> f64 {
    let within = |(at, first): (usize, &f64)| moments[at..].partition_point(|t| *t < first + 0.1);
    let most = moments.iter().enumerate().map(within).max();
    most.expect("the nodes have reconnected") as f64 / moments.len() as f64
}
