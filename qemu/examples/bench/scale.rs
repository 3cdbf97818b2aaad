//! Ten times the Units, the files or the lines of a merge: what that does to the cost of a pass.

use std::{fs, path::Path, time::Instant};

use lab::Run;
use serde_json::{Value, json};

use crate::resources::pull;
use crate::sheet::{Goal, LINEAR, Sheet, digits, median, paired, times};
use crate::workload::{Cluster, TMPFS, assert_applied, bare, unit};

const SHARED: &str = "/etc/shared";

pub fn run(sheet: &mut Sheet) {
    pulled(sheet);
    let file = |number| json!({"path": format!("/etc/files/{number}"), "content": key(number)});
    local(sheet, "files in one Unit", 500, |count| {
        (String::new(), vec![Vec::from_iter((0..count).map(file))])
    });
    for strategy in ["Append", "MergeJson", "MergeToml", "MergeYaml"] {
        let part =
            |keys| json!({"path": SHARED, "strategy": strategy, "content": text(strategy, keys)});
        local(sheet, &format!("lines of {strategy}"), 2_000, |count| {
            (text(strategy, count..2 * count), vec![vec![part(0..count)]])
        });
        local(
            sheet,
            &format!("Units on one file, by {strategy}"),
            100,
            |count| {
                let units = (0..count).map(|number| vec![part(number..number + 1)]);
                (text(strategy, count..2 * count), units.collect())
            },
        );
    }
}

fn key(number: usize) -> String {
    format!("key-{number}-")
}

fn text(strategy: &str, keys: std::ops::Range<usize>) -> String {
    let line = |key| match strategy {
        "MergeToml" => format!("{key} = 1\n"),
        _ => format!("\"{key}\": 1\n"),
    };
    let lines = Vec::from_iter(keys.map(key).map(line));
    match strategy {
        "MergeJson" => format!("{{{}}}", lines.join(",")),
        _ => lines.concat(),
    }
}

/// For a count, `work` gives the host's own shared file, and the `files` of each local Unit.
fn local(
    sheet: &mut Sheet,
    what: &str,
    few: usize,
    work: impl Fn(usize) -> (String, Vec<Vec<Value>>),
) {
    let root = Path::new(TMPFS).join("bootunit-scale");
    let sample = |count| {
        let (shared, units) = work(count);
        lab::write(root.join(&SHARED[1..]), shared);
        for (number, files) in units.iter().enumerate() {
            let unit = unit(&format!("u{number}"), &json!({"files": files}));
            lab::write(
                root.join(format!("etc/bootunit/units.d/{number}.json")),
                unit.to_string(),
            );
        }
        let mut command = bare(lab::binary());
        command.args(["apply", "-o", "json", "--deadline=2m", "--root"]);
        let began = Instant::now();
        let output = command.arg(&root).run();
        let took = began.elapsed();
        assert_applied(&output.json(), "local", units.len());
        let read = |path: String| fs::read_to_string(root.join(path)).unwrap_or_default();
        let laid = read(SHARED[1..].into()) + &read(format!("etc/files/{}", count - 1));
        assert!(
            laid.contains(&key(count - 1)),
            "the last of the {what} is missing"
        );
        fs::remove_dir_all(&root).expect("the root is ours");
        took.as_secs_f64()
    };
    let pairs = (0..sheet.pick(7, 1)).map(|_| (sample(few), sample(10 * few)));
    let (small, large): (Vec<_>, Vec<_>) = pairs.unzip();
    let what = format!("from {few} to {} {what}", 10 * few);
    sheet.note(&format!("{what}: {} and {}", times(&small), times(&large)));
    sheet.judge(
        &what,
        paired(&large, &small),
        "times the time",
        Goal::AtMost(LINEAR),
    );
}

fn pulled(sheet: &mut Sheet) {
    let counts = sheet.pick([500, 5_000], [100, 1_000]);
    let clusters = counts.map(Cluster::new);
    let mut seconds = [vec![], vec![]];
    let mut mebibytes = [vec![], vec![]];
    for round in 0..sheet.pick(7, 3) {
        for at in [round % 2, 1 - round % 2] {
            let cost = pull(&clusters[at], counts[at]);
            seconds[at].push(cost.seconds);
            mebibytes[at].push(cost.mebibytes);
        }
    }
    for (at, count) in counts.into_iter().enumerate() {
        let time = times(&seconds[at]);
        let peak = digits(median(&mebibytes[at]));
        sheet.note(&format!("{count} Units: {time}, peak {peak} MiB"));
    }
    let what = format!("from {} to {} Units", counts[0], counts[1]);
    for (unit, [few, many]) in [("times the time", seconds), ("times the memory", mebibytes)] {
        sheet.judge(&what, paired(&many, &few), unit, Goal::AtMost(LINEAR));
    }
}
