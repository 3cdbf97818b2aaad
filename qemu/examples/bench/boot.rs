//! What bootunit adds to the way from `basic.target` to kubelet, in a container.

use lab::api::UNITS;
use lab::{Container, Shell, Systemd, wait_for};
use serde_json::{Value, json};

use crate::sheet::{Goal, Sheet, paired, times};
use crate::workload::{Cluster, Service, holds, unit};

const COUNT: usize = 10;

const KUBELET: &str = "[Service]\nExecStart=/bin/sleep infinity\n";

pub fn run(sheet: &mut Sheet) {
    let cluster = Cluster::new(0);
    let units = Service::first(COUNT).map(|service| files_alone(&service));
    cluster.plane.enter(|| cluster.api.create(UNITS, units));
    let mut nodes = [baked(&cluster), copying()];
    let mut seconds = [Vec::new(), Vec::new()];
    // No first boot counts, so bootunit both replays its cache and asks the server.
    for round in 0..sheet.pick(11, 1) {
        for at in [round % 2, 1 - round % 2] {
            // Three boots that don't last would quarantine a Unit.
            wait_for("the boot to last", || {
                !nodes[at]
                    .run("grep -q suspects /var/lib/bootunit/cache")
                    .success()
            });
            nodes[at].reboot();
            seconds[at].push(until_kubelet(&nodes[at]));
        }
    }
    let [ours, theirs] = &seconds;
    sheet.note(&format!(
        "bootunit {}; two oneshots {}",
        times(ours),
        times(theirs)
    ));
    let what = "from basic.target to kubelet, with ten Units";
    sheet.judge(
        what,
        paired(ours, theirs),
        "times two oneshots",
        Goal::AtMost(1.25),
    );
}

/// The service's files with nothing started, since a start would add its own time.
fn files_alone(service: &Service) -> Value {
    let files = service
        .files()
        .map(|(path, content)| json!({"path": path, "content": content}));
    unit(&service.name(), &json!({"files": files}))
}

fn with_kubelet() -> lab::ContainerBuilder {
    let wanted = "[Unit]\nWants=kubelet.service\n";
    Container::builder(Systemd::V252)
        .file("/usr/lib/systemd/system/kubelet.service", KUBELET)
        .file(
            "/usr/lib/systemd/system/multi-user.target.d/kubelet.conf",
            wanted,
        )
}

fn baked(cluster: &Cluster) -> Container {
    with_kubelet()
        .network(&cluster.plane)
        .bake(&["--node-config", &cluster.config.to_string_lossy()])
        .boot()
}

/// One oneshot stands for the replay, and one for the gate.
fn copying() -> Container {
    let copy = "[Service]\nType=oneshot\nExecStart=/bin/cp -r /var/bench/tree/etc /\n";
    let after = |name: &str| format!("[Unit]\nWants={name}.service\nAfter={name}.service\n");
    let mut builder = with_kubelet()
        .file("/usr/lib/systemd/system/first.service", copy)
        .file(
            "/usr/lib/systemd/system/second.service",
            after("first") + copy,
        )
        .file(
            "/usr/lib/systemd/system/kubelet.service.d/copy.conf",
            after("second"),
        );
    for (path, content) in Service::first(COUNT).flat_map(|service| service.files()) {
        builder = builder.file(&format!("/var/bench/tree{path}"), content);
    }
    builder.boot()
}

/// In seconds, by systemd's clock. It checks the work too.
fn until_kubelet(node: &Container) -> f64 {
    for (path, content) in Service::first(COUNT).flat_map(|service| service.files()) {
        assert!(holds(&node.path("/"), &path, &content), "{path} is missing");
    }
    let time = |unit, event| {
        let micros = node.property(unit, &format!("{event}TimestampMonotonic"));
        micros.parse::<f64>().expect("systemd gives a number") / 1e6
    };
    time("kubelet.service", "InactiveExit") - time("basic.target", "ActiveEnter")
}
