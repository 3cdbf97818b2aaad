//! Edits to a Unit while `watch` runs: how soon each is on the node, and whether they leave anything behind.

use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use crate::node::Node;
use crate::sheet::{Goal, Sheet, median, paired, times};

/// Long enough for the node to report one edit before the next.
const PAUSE: Duration = Duration::from_millis(250);

/// The allocator's own drift, in KiB. A leak of its smallest block at each edit would be twice this.
const DRIFT: f64 = 128.0;

pub fn latency(sheet: &mut Sheet) {
    let marks = [
        (10, Some(2.0), None),
        (100, Some(2.5), Some(128.0)),
        (1_000, None, Some(512.0)),
    ];
    for (units, most_time, most_bytes) in marks {
        let edits = sheet.pick(41, 11);
        let node = Node::start(units);
        let written = node.fact("io", "wchar");
        let (ours, bare) = node.cluster.plane.enter(|| race(&node, edits));
        sleep(PAUSE);
        let kibibytes = (node.fact("io", "wchar") - written) / 1024.0 / edits as f64;
        let what = format!("an edit among {units} Units");
        sheet.note(&format!(
            "{what}: the file after {}; a bare watch {}",
            times(&ours),
            times(&bare)
        ));
        if let Some(most) = most_time {
            sheet.judge(
                &what,
                paired(&ours, &bare),
                "times a bare watch",
                Goal::AtMost(most),
            );
        }
        if let Some(most) = most_bytes {
            sheet.judge(&what, kibibytes, "KiB written", Goal::AtMost(most));
        }
    }
}

/// Seconds from sending each edit until the node has its file, and until a bare watch has its event.
fn race(node: &Node, edits: usize) -> (Vec<f64>, Vec<f64>) {
    let mut events = node.cluster.api.watch();
    let watcher = thread::spawn(move || {
        let arrival = |number| {
            let word = format!("edit-{number}.");
            let event = events.find(|event| event.contains(&word));
            event.map(|_| Instant::now())
        };
        (1..=edits).map_while(arrival).collect::<Vec<_>>()
    });
    let edit = |number| {
        sleep(PAUSE);
        node.edit(number)
    };
    let laid: Vec<_> = (1..=edits).map(edit).collect();
    let seen = watcher.join().expect("the bare watch ended");
    assert_eq!(seen.len(), edits, "the edits that the bare watch saw");
    let spans = |((sent, came), seen): ((Instant, Instant), Instant)| {
        ((came - sent).as_secs_f64(), (seen - sent).as_secs_f64())
    };
    laid.into_iter().zip(seen).map(spans).unzip()
}

type Summary = fn(&[f64]) -> f64;

pub fn growth(sheet: &mut Sheet) {
    let edits = sheet.pick(10_000, 1_000);
    let node = Node::start(10);
    let edit = |number| {
        node.edit(number);
        let files = node.open_files() as f64;
        [
            node.fact("status", "RssAnon"),
            files,
            node.fact("status", "Threads"),
        ]
    };
    let inside = || (1..=edits).map(edit).collect::<Vec<_>>();
    let samples = node.cluster.plane.enter(inside);
    // The first tenth warms the allocator up.
    let tenths: Vec<_> = samples.chunks(edits / 10).skip(1).collect();
    // A sample may fall inside a pass, which has files of its own open. A leak raises the least.
    let least: Summary = |counts| counts.iter().copied().fold(f64::INFINITY, f64::min);
    let measures = [
        ("private memory", "KiB more", DRIFT, median as Summary),
        ("open files", "more", 0.0, least),
        ("threads", "more", 0.0, median),
    ];
    for (at, (name, unit, allowed, summary)) in measures.into_iter().enumerate() {
        let column = |tenth: &&[[f64; 3]]| summary(&Vec::from_iter(tenth.iter().map(|s| s[at])));
        let levels: Vec<_> = tenths.iter().map(column).collect();
        sheet.note(&format!("{name}, in each later tenth: {levels:?}"));
        let grown = levels[levels.len() - 1] - levels[0];
        let what = format!("{name} after {edits} edits");
        sheet.judge(&what, grown, unit, Goal::AtMost(allowed));
    }
}
