//! The commands that a user waits for at a workstation, each beside a program that reads as much.

use std::path::Path;
use std::process::Command;
use std::time::Instant;

use lab::api::REPORTS;
use lab::{Output, Run};
use serde_json::json;

use crate::sheet::{Goal, Sheet, paired, times};
use crate::workload::{Cluster, Service, TMPFS, bare};

pub fn run(sheet: &mut Sheet) {
    for (nodes, units) in [(5, 5), sheet.pick((500, 50), (50, 50))] {
        cluster(sheet, nodes, units);
    }
    for units in [20, 2_000] {
        check(sheet, units);
    }
    for megabytes in [20, 200] {
        bake(sheet, megabytes);
    }
}

/// Each closure does the work once, and checks it.
fn race(sheet: &mut Sheet, what: &str, ours: impl Fn(), peer: (&str, impl Fn()), most: f64) {
    let (name, theirs) = peer;
    let contestants: [&dyn Fn(); 2] = [&ours, &theirs];
    let mut seconds = [Vec::new(), Vec::new()];
    for round in 0..sheet.pick(5, 1) {
        for at in [round % 2, 1 - round % 2] {
            let began = Instant::now();
            contestants[at]();
            seconds[at].push(began.elapsed().as_secs_f64());
        }
    }
    let [ours, theirs] = &seconds;
    sheet.note(&format!(
        "{what}: {}; {name} {}",
        times(ours),
        times(theirs)
    ));
    sheet.judge(
        what,
        paired(ours, theirs),
        &format!("times {name}"),
        Goal::AtMost(most),
    );
}

fn expect(output: &Output, code: i32, words: &str) {
    assert!(
        output.status == code && output.stdout.contains(words),
        "no {words:?} in {output}"
    );
}

fn cluster(sheet: &mut Sheet, nodes: usize, units: usize) {
    let cluster = Cluster::new(units);
    populate(&cluster, nodes);
    let plane = &cluster.plane;
    let edited = plane.fresh_path("edited");
    for (number, service) in Service::first(units).enumerate() {
        let text = service.unit().to_string();
        let edit = text.replace("service-0 ", "edited ");
        lab::write(edited.join(format!("{number}.json")), edit);
    }
    let last = format!("node-{}", nodes - 1);
    let get = || {
        let everything = ["get", "-o", "json", "nodes,units,unitreports"];
        expect(&plane.kubectl(&everything), 0, &last);
    };
    let names = Vec::from_iter((0..units).map(|number| format!("bench-{number}")));
    let wait = Vec::from_iter(["wait"].into_iter().chain(names.iter().map(String::as_str)));
    let diff = ["diff", "-f", &edited.to_string_lossy()];
    let commands = [
        (
            &["status", "--cluster"][..],
            0,
            format!("{nodes}/{nodes}"),
            0.4,
        ),
        (&diff[..], 1, format!("on {nodes} nodes"), 1.0),
        (&wait[..], 0, format!("{nodes} nodes"), 1.0),
    ];
    for (args, code, words, most) in commands {
        let what = format!("`{}`, {nodes} nodes with {units} Units", args[0]);
        let ours = || expect(&plane.as_admin(args), code, &words);
        race(sheet, &what, ours, ("`kubectl get`", get), most);
    }
}

/// One node really applies the Units, and the others get a copy of its report.
fn populate(cluster: &Cluster, nodes: usize) {
    let plane = &cluster.plane;
    let api = &cluster.api;
    let ready = json!({"conditions": [{"type": "Ready", "status": "True"}]});
    let names = Vec::from_iter((0..nodes).map(|number| format!("node-{number}")));
    let objects = names
        .iter()
        .map(|name| json!({"metadata": {"name": name}, "status": ready}));
    plane.enter(|| api.create("/api/v1/nodes", objects));
    let root = plane.fresh_path("root");
    let kubeconfig = root.join("etc/kubernetes/kubelet.conf");
    let certificate = plane.node_certificate("node-0");
    lab::write(
        &kubeconfig,
        plane.ca().kubeconfig(&plane.url(), Some(&certificate)),
    );
    let mut apply = plane.bootunit();
    apply.args(["apply", "--root"]).arg(&root);
    apply.arg("--kubeconfig").arg(kubeconfig).run().ok();
    plane.enter(|| {
        let report = api.get(&format!("{REPORTS}/node-0"));
        let copy = |name: &String| {
            let mut copy = report.clone();
            copy["metadata"] = json!({"name": name, "labels": {"bootunit.dev/node": name}});
            copy["status"]["node"] = json!(name);
            copy
        };
        api.create(REPORTS, names[1..].iter().map(copy));
    });
}

fn check(sheet: &mut Sheet, units: usize) {
    let dir = Path::new(TMPFS).join(format!("bootunit-check-{units}"));
    for service in Service::first(units) {
        let [(path, definition), (config, content)] = service.files();
        let block = |text: String| text.replace('\n', "\n        ");
        let yaml = format!(
            "apiVersion: core.systemd.warmmetal.tech/v1\nkind: Unit\nmetadata:\n  name: {}\n\
             spec:\n  unit:\n    path: {path}\n    definition: |\n        {}\n    \
             config:\n      {config}: |\n        {}\n",
            service.name(),
            block(definition),
            block(content),
        );
        lab::write(dir.join(service.name() + ".yaml"), yaml);
    }
    let last = format!("bench-{}.service", units - 1);
    let ours = || {
        let mut check = bare(lab::binary());
        expect(&check.args(["check", "--strict"]).arg(&dir).run(), 0, &last);
    };
    let theirs = || {
        let mut kubectl = bare(lab::program("kubectl"));
        kubectl.args(["label", "--local", "-o", "name", "read=yes", "-f"]);
        expect(&kubectl.arg(&dir).run(), 0, &last);
    };
    race(
        sheet,
        &format!("`check`, {units} Units"),
        ours,
        ("kubectl", theirs),
        0.3,
    );
}

/// The initrd has this size once it is compressed, and about twice that before.
fn bake(sheet: &mut Sheet, megabytes: usize) {
    let dir = Path::new(TMPFS).join(format!("bootunit-bake-{megabytes}"));
    lab::write(dir.join("root/usr/lib/systemd/systemd"), "");
    let sh = |script: &str| {
        let mut shell = Command::new("sh");
        shell.args(["-ec", script]).current_dir(&dir);
        shell.env("BOOTUNIT", lab::binary()).run().ok();
    };
    sh(&format!(
        "head -c {} /dev/urandom | basenc --base16 >root/data
         (cd root; find . | cpio --quiet -o -H newc) | gzip -1 >in.gz; rm -r root",
        megabytes * 850_000
    ));
    let ours = || sh("\"$BOOTUNIT\" bake --initrd in.gz --out out.gz; test -s out.gz; rm out.gz");
    let theirs = || sh("gzip -t in.gz; cp in.gz out.gz; test -s out.gz; rm out.gz");
    let what = format!("`bake --initrd`, {megabytes} MB");
    race(sheet, &what, ours, ("`gzip -t` and `cp`", theirs), 1.5);
    sh("rm in.gz");
}
