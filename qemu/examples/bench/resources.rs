//! What bootunit takes of a node: its size, its memory, and its CPU time at rest.

use std::path::Path;
use std::time::{Duration, Instant};
use std::{fs, thread};

use lab::{Run, Web};

use crate::node::Node;
use crate::sheet::{Goal, Sheet, digits};
use crate::workload::{Cluster, Service, TMPFS, assert_applied, bare};

/// GNU time. Its `%M` is the VmHWM that a process had when it ended.
pub const TIME: &str = "/usr/bin/time";

pub fn size(sheet: &mut Sheet) {
    let file = fs::metadata(lab::binary()).expect("the binary exists");
    let megabytes = file.len() as f64 / 1e6;
    sheet.judge("the binary", megabytes, "MB", Goal::AtMost(7.0));
}

pub fn memory(sheet: &mut Sheet) {
    let cluster = Cluster::new(100);
    let peaks = (0..5).map(|_| pull(&cluster, 100).mebibytes);
    let peak = digits(peaks.fold(0.0, f64::max));
    sheet.note(&format!(
        "`apply`, pulling 100 Units, at its peak: {peak} MiB"
    ));
    let what = "`apply`, fetching 200 MB and laying it over a file of 200 MB, at its peak";
    sheet.judge(what, download(), "MiB", Goal::Under(16.0));
}

/// The peak, in MiB.
fn download() -> f64 {
    let root = Path::new(TMPFS).join("bootunit-download");
    let body = vec![1; 200_000_000];
    let sha256 = lab::sha256(&body);
    let tool = root.join("opt/tool");
    let web = Web::serving(Web::listener(), body.clone());
    let unit = format!(
        "{{apiVersion: core.systemd.warmmetal.tech/v1, kind: Unit, metadata: {{name: tool}}, \
         spec: {{files: [{{path: /opt/tool, url: '{}', sha256: '{sha256}'}}]}}}}",
        web.url("/")
    );
    lab::write(root.join("etc/bootunit/units.d/tool.yaml"), unit);
    lab::write(&tool, vec![2; body.len()]);
    let mut command = bare(TIME);
    command.args(["-f", "%M"]).arg(lab::binary());
    let output = command
        .args(["apply", "--deadline=2m", "--root"])
        .arg(&root)
        .run();
    assert!(fs::read(tool).is_ok_and(|laid| laid == body), "{output}");
    fs::remove_dir_all(root).expect("the root is ours");
    peak(&output)
}

fn peak(timed: &lab::Output) -> f64 {
    let kibibytes = timed.stderr.lines().last().map(str::parse::<f64>);
    kibibytes.and_then(Result::ok).expect("time gave it") / 1024.0
}

/// The window is longer than any watch, so that it includes their renewal.
pub fn rest(sheet: &mut Sheet) {
    let node = Node::start(100);
    // The passes that follow a change are over by then.
    thread::sleep(Duration::from_secs(5));
    let began = Instant::now();
    let before = node.cpu_seconds();
    thread::sleep(Duration::from_secs(sheet.pick(90, 10)));
    let share = 100.0 * (node.cpu_seconds() - before) / began.elapsed().as_secs_f64();
    let what = "`watch` at rest, 100 Units";
    sheet.judge(what, share, "% of a core", Goal::AtMost(0.05));
    let own = node.fact("status", "RssAnon") / 1024.0;
    sheet.judge(what, own, "MiB of its own", Goal::AtMost(2.0));
    node.cluster.plane.enter(|| node.edit(1));
}

pub struct Cost {
    pub seconds: f64,
    pub mebibytes: f64,
}

/// Pulls and lays the cluster's `count` services in an empty `--root`, where bootunit runs no
/// other program whose cost could be taken for its own.
pub fn pull(cluster: &Cluster, count: usize) -> Cost {
    let root = Path::new(TMPFS).join("bootunit-pull");
    cluster.configure(&root);
    let mut command = bare(TIME);
    command.args(["-f", "%M"]).arg(lab::binary());
    command.args(["apply", "--gate", "-o", "json", "--deadline=2m", "--root"]);
    let (output, took) = cluster.plane.enter(|| {
        let began = Instant::now();
        (command.arg(&root).run(), began.elapsed())
    });
    assert!(output.success(), "{output}");
    assert_applied(&output.json(), "api", count);
    Service::first(count).for_each(|service| service.assert_laid(&root));
    fs::remove_dir_all(root).expect("the root is ours");
    Cost {
        seconds: took.as_secs_f64(),
        mebibytes: peak(&output),
    }
}

/// The value of `key` in a file of `/proc` with lines like `key: value`.
pub fn fact(file: &str, key: &str) -> String {
    let text = fs::read_to_string(file).unwrap_or_default();
    let line = text.lines().find(|line| line.starts_with(key));
    let value = line.and_then(|line| line.split_once(':'));
    value.map_or("unknown", |(_, value)| value.trim()).into()
}

/// One line on the hardware, and on how busy it is.
pub fn machine() -> String {
    let read = |file| fs::read_to_string(file).unwrap_or_default();
    format!(
        "{} cores of {}, {} of memory, Linux {}, load {}",
        thread::available_parallelism().map_or(1, usize::from),
        fact("/proc/cpuinfo", "model name"),
        fact("/proc/meminfo", "MemTotal"),
        read("/proc/sys/kernel/osrelease").trim(),
        read("/proc/loadavg").split(' ').next().unwrap_or_default(),
    )
}
