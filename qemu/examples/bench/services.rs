//! Services laid and started under real systemd, by bootunit and by each peer in turn.

use lab::{Container, Shell};
use serde_json::Value;

use crate::peers;
use crate::sheet::{Goal, Sheet, paired, times};
use crate::workload::{Cluster, Service, assert_applied};
use lab::api::UNITS;

/// What `bootunit.service` runs. The report to the cluster is `watch`'s, off the boot's path.
const GATE: &str = "bootunit apply --gate -o json";

/// The same with no server, for the Units that are copied to the node first.
const LOCAL_GATE: &str = "bootunit apply --gate -o json --config /dev/null";
const LOCAL_UNITS: &str = "mkdir -p /run/bootunit && cp -r /var/bench/units.d /run/bootunit";

/// bootunit needs no reload for new units, unless a file of one's name is there already.
const SHADOW: &str = ": >/run/systemd/system/bench-0.service";

/// It only fetches the Units, with the node's token.
const LIST: &str =
    "curl -sSf --cacert /etc/bootunit/ca.crt -H \"Authorization: Bearer $(</etc/bootunit/token)\"";

struct Contestant {
    name: &'static str,
    /// What is done before the clock starts.
    setup: &'static str,
    command: String,
    reloads: bool,
    seconds: Vec<f64>,
}

impl Contestant {
    fn new(name: &'static str, command: &str) -> Self {
        Self {
            name,
            setup: ":",
            command: command.into(),
            reloads: true,
            seconds: Vec::new(),
        }
    }

    fn after(self, setup: &'static str) -> Self {
        Self { setup, ..self }
    }

    fn without_reload(self) -> Self {
        Self {
            reloads: false,
            ..self
        }
    }

    /// Takes one sample, by a clock inside the container, and checks the work.
    fn run(&mut self, node: &Container, count: usize) {
        let loaded = || node.sh("systemctl show -p UnitsLoadTimestampMonotonic");
        node.sh(self.setup);
        let first_load = loaded();
        let output = node.sh(&format!(
            "began=$EPOCHREALTIME; {}
             ended=$EPOCHREALTIME; echo; echo $began $ended",
            self.command
        ));
        let (said, figures) = output.rsplit_once('\n').expect("it echoed two lines");
        let figure = |at| {
            let word = figures.split(' ').nth(at).unwrap_or_default();
            word.parse::<f64>().expect("it echoed two numbers")
        };
        self.seconds.push(figure(1) - figure(0));
        Service::first(count).for_each(|service| service.assert_ran(&node.path("/")));
        assert_eq!(
            loaded() != first_load,
            self.reloads,
            "whether {} reloads",
            self.name
        );
        let json = || serde_json::from_str::<Value>(said).expect("it printed JSON");
        match self.command.as_str() {
            GATE => assert_applied(&json(), "api", count),
            LOCAL_GATE => assert_applied(&json(), "local", count),
            list if list.starts_with(LIST) => {
                assert_eq!(json()["items"].as_array().map(Vec::len), Some(count))
            }
            _ => {}
        }
    }
}

pub fn run(sheet: &mut Sheet) {
    for (count, goal) in [(10, 1.05), (100, 0.85)] {
        let all = race(count, sheet.pick(7, 1));
        for one in &all {
            sheet.note(&format!(
                "{count:3} services, {:32} {}",
                one.name,
                times(&one.seconds)
            ));
        }
        let [
            floor,
            ours,
            bare_floor,
            local,
            script,
            ignition,
            cloud_init,
            again,
            local_again,
            list,
        ] = all.each_ref().map(|one| &one.seconds);
        let what = &format!("{count} services, both sides reloading");
        sheet.judge(
            what,
            paired(ours, floor),
            "times the floor",
            Goal::AtMost(goal),
        );
        if count == 10 {
            continue;
        }
        sheet.judge(
            what,
            paired(ours, script),
            "times the script",
            Goal::AtMost(0.45),
        );
        sheet.judge(
            what,
            paired(ours, ignition),
            "times Ignition",
            Goal::Under(1.0),
        );
        let unit = "times as fast as cloud-init";
        sheet.judge(what, paired(cloud_init, ours), unit, Goal::AtLeast(4.0));
        let what = "100 services from local files, neither reloading";
        sheet.judge(
            what,
            paired(local, bare_floor),
            "times the floor",
            Goal::AtMost(1.15),
        );
        let what = "a pass with no change, 100 Units";
        sheet.judge(
            what,
            paired(again, list),
            "times curl's list",
            Goal::AtMost(1.2),
        );
        let what = "a pass with no change, 100 local Units";
        sheet.judge(
            what,
            paired(local_again, floor),
            "times the floor",
            Goal::AtMost(0.03),
        );
    }
}

/// In each round, every contestant gets a fresh boot, and another one goes first.
fn race(count: usize, rounds: usize) -> [Contestant; 10] {
    let cluster = Cluster::new(count);
    let mut node = peers::container(&cluster, count);
    let url = format!("{}{UNITS}", cluster.plane.url());
    let mut all = [
        Contestant::new("the floor", "/var/bench/floor"),
        Contestant::new("bootunit", GATE).after(SHADOW),
        Contestant::new("the floor, no reload", "/var/bench/floor --no-reload").without_reload(),
        Contestant::new("bootunit, local", LOCAL_GATE)
            .after(LOCAL_UNITS)
            .without_reload(),
        Contestant::new("curl and jq", &format!("/var/bench/script {url}")),
        Contestant::new("Ignition", "/var/bench/ignition"),
        Contestant::new("cloud-init", "/var/bench/cloud-init"),
        Contestant::new("bootunit, no change", GATE).without_reload(),
        Contestant::new("bootunit, local, no change", LOCAL_GATE).without_reload(),
        Contestant::new("curl's list", &format!("{LIST} {url}")).without_reload(),
    ];
    let [racers @ .., again, local_again, list] = &mut all;
    for round in 0..rounds {
        for turn in 0..racers.len() {
            node.sh("rm -rf /var/lib/bootunit /var/lib/cloud");
            node.reboot();
            node.sh("! ls /etc/bench /etc/systemd/system/bench-0.service /run/bench-0.seen 2>&- | grep .");
            let racer = &mut racers[(round + turn) % racers.len()];
            racer.run(&node, count);
            let stamps = "stat -c '%n %i %z' /etc/bench/* /etc/systemd/system/* /run/bench-*";
            let before = node.sh(stamps);
            match racer.command.as_str() {
                GATE if round % 2 == 0 => [&mut *again, list]
                    .into_iter()
                    .for_each(|it| it.run(&node, count)),
                GATE => [&mut *list, again]
                    .into_iter()
                    .for_each(|it| it.run(&node, count)),
                LOCAL_GATE => local_again.run(&node, count),
                _ => {}
            }
            assert!(before == node.sh(stamps), "the second pass did work");
        }
    }
    all
}
