//! Services laid and started under real systemd, by bootunit and by each peer in turn.

use lab::{Container, Shell};
use serde_json::Value;

use crate::peers;
use crate::sheet::{Goal, Sheet, digits, median, paired, times};
use crate::workload::{Cluster, Service, assert_applied};
use lab::api::UNITS;

/// What `bootunit.service` runs. The report to the cluster is `watch`'s, off the boot's path.
const GATE: &str = "bootunit apply --gate -o json";

/// bootunit needs no reload for new units, but here a file of one's name is there already.
const RELOADING: &str = "bootunit, reloading";
const SHADOWED: &str = "/run/systemd/system/bench-0.service";

struct Contestant {
    name: &'static str,
    command: String,
    seconds: Vec<f64>,
    /// The peak resident memory of its largest process.
    mebibytes: Vec<f64>,
}

impl Contestant {
    fn new(name: &'static str, command: &str) -> Self {
        Self {
            name,
            command: command.into(),
            seconds: Vec::new(),
            mebibytes: Vec::new(),
        }
    }

    /// Takes one sample, by a clock inside the container, and checks the work.
    fn run(&mut self, node: &Container, count: usize) {
        let output = node.sh(&format!(
            "began=$EPOCHREALTIME; /usr/bin/time -f %M -o /run/peak {}
             ended=$EPOCHREALTIME; echo; echo $began $ended $(</run/peak)",
            self.command
        ));
        let (said, figures) = output.rsplit_once('\n').expect("it echoed two lines");
        let figure = |at| {
            let word = figures.split(' ').nth(at).unwrap_or_default();
            word.parse::<f64>().expect("it echoed three numbers")
        };
        self.seconds.push(figure(1) - figure(0));
        self.mebibytes.push(figure(2) / 1024.0);
        Service::first(count).for_each(|service| service.assert_ran(&node.path("/")));
        if self.command == GATE {
            let report: Value = serde_json::from_str(said).expect("it printed JSON");
            assert_applied(&report, count);
        }
    }
}

pub fn run(sheet: &mut Sheet) {
    for count in [10, 100] {
        let all = race(count, sheet.pick(5, 1));
        let [floor, ours, _, script, _, cloud_init, unchanged] = all.each_ref().map(|c| &c.seconds);
        for one in &all {
            sheet.note(&format!(
                "{count:3} services, {:20} {:26} {:>6} times the floor, peak {} MiB",
                one.name,
                times(&one.seconds),
                digits(paired(&one.seconds, floor)),
                digits(median(&one.mebibytes)),
            ));
        }
        let what = format!("{count} services, laid and started");
        let ratio = paired(ours, floor);
        sheet.judge(&what, ratio, "times the floor", Goal::AtMost(1.25));
        if count == 100 {
            let ratio = paired(ours, script);
            sheet.judge(&what, ratio, "times the script", Goal::Under(1.0));
            let unit = "times as fast as cloud-init";
            sheet.judge(&what, paired(cloud_init, ours), unit, Goal::AtLeast(4.0));
            let (what, ratio) = ("100 services, no change", paired(unchanged, floor));
            sheet.judge(what, ratio, "times the floor", Goal::AtMost(0.05));
        }
    }
}

/// In each round, every contestant gets a fresh boot, and another one goes first.
fn race(count: usize, rounds: usize) -> [Contestant; 7] {
    let cluster = Cluster::new(count);
    let mut node = peers::container(&cluster, count);
    let script = format!("/var/bench/script {}{UNITS}", cluster.plane.url());
    let mut all = [
        Contestant::new("the floor", "/var/bench/floor"),
        Contestant::new("bootunit", GATE),
        Contestant::new(RELOADING, GATE),
        Contestant::new("curl and jq", &script),
        Contestant::new("Ignition", "/var/bench/ignition"),
        Contestant::new("cloud-init", "/var/bench/cloud-init"),
        Contestant::new("bootunit, no change", GATE),
    ];
    let [racers @ .., unchanged] = &mut all;
    for round in 0..rounds {
        for turn in 0..racers.len() {
            node.sh("rm -rf /var/lib/bootunit /var/lib/cloud");
            node.reboot();
            node.sh("! ls /etc/bench /etc/systemd/system/bench-0.service /run/bench-0.seen 2>&- | grep .");
            let racer = &mut racers[(round + turn) % racers.len()];
            if racer.name == RELOADING {
                node.write(SHADOWED, "");
            }
            let loaded = || node.sh("systemctl show -p UnitsLoadTimestampMonotonic");
            let first_load = loaded();
            racer.run(&node, count);
            if racer.command == GATE {
                assert_eq!(loaded() != first_load, racer.name == RELOADING);
            }
            if racer.name == "bootunit" {
                let stamps = "stat -c '%n %i %z' /etc/bench/* /etc/systemd/system/* /run/bench-*";
                let before = node.sh(stamps);
                unchanged.run(&node, count);
                assert!(before == node.sh(stamps), "the second pass did work");
            }
        }
    }
    all
}
