//! Runs the scenarios of the simulation's model of systemd on the real one, so that the model can't drift.

#[path = "../../src/sim/scenarios.rs"]
mod scenarios;

use crate::node::{Image, Node};
use lab::{Shell, Systemd, wait_for};
use scenarios::{SCENARIOS, Scenario, Step};

on_each_systemd![systemd_does_what_the_table_says];

/// It says when it has read its config, so that the next step can't change that under it.
const PROGRAM: &str = r#"
config=$(cat "/etc/$1/config")
touch "/run/read-$INVOCATION_ID"
case $config in
    '#fails.') exit 1 ;;
    '#dies.') sleep 1; exit 1 ;;
    '#hangs.') ;;
    *) systemd-notify --ready ;;
esac
exec sleep infinity
"#;

fn state(node: &Node, name: &str) -> (String, u32) {
    let shown = node.sh(&format!("systemctl show -p ActiveState,SubState,Job,NRestarts,ConditionResult,ConditionTimestampMonotonic {name}"));
    let value = |key: &str| {
        shown
            .lines()
            .find_map(|line| line.strip_prefix(key))
            .unwrap_or("")
    };
    let is_skipped =
        value("ConditionResult=") == "no" && value("ConditionTimestampMonotonic=") != "0";
    let activity = match value("SubState=") {
        "dead" if is_skipped => "skipped",
        sub @ ("running" | "auto-restart") => sub,
        _ => value("ActiveState="),
    };
    let job = if value("Job=").is_empty() { "" } else { "+job" };
    (
        format!("{activity}{job}"),
        value("NRestarts=").parse().unwrap(),
    )
}

fn run(node: &Node, scenario: &Scenario) {
    let Scenario { name, settings, .. } = scenario;
    let path = format!("/etc/systemd/system/{name}.service");
    let config = format!("/etc/{name}/config");
    node.sh(&format!("mkdir /etc/{name} {path}.d; touch {config}"));
    let file = format!(
        "[Unit]\nStartLimitIntervalSec=0\n[Service]\nNotifyAccess=all\n{settings}\n\
         ExecStart=/bin/sh /etc/program {name}\n"
    );
    node.write(&path, file);
    // systemd forgets a stopped unit that nothing names, and the node's services are enabled.
    node.sh(&format!("systemctl add-wants multi-user.target {name}"));
    let mut run = String::new();
    for (index, step) in scenario.steps.iter().enumerate() {
        let place = format!("{name}, step {index}: {step:?}");
        match *step {
            Step::Configure(text) => node.write(&config, text),
            Step::DropIn(section, line) => {
                node.write(
                    &format!("{path}.d/a.conf"),
                    format!("[{section}]\n{line}\n"),
                );
                node.sh("systemctl daemon-reload");
            }
            Step::Ask(verb) | Step::Refuses(verb) => {
                run = node.run_id(name);
                let answer = node.run(&format!("systemctl --no-block {verb} {name}"));
                assert_eq!(
                    answer.success(),
                    matches!(step, Step::Ask(_)),
                    "{place}: {answer}"
                );
            }
            Step::Kill => drop(node.sh(&format!("kill -KILL {}", node.property(name, "MainPID")))),
            Step::CancelJob => {
                drop(node.sh(&format!("systemctl cancel {}", node.property(name, "Job"))))
            }
            Step::ResetFailed => drop(node.sh(&format!("systemctl reset-failed {name}"))),
            Step::Becomes(wanted, restarts) => wait_for(&place, || {
                let has_read = || {
                    node.run(&format!("test -e /run/read-{}", node.run_id(name)))
                        .success()
                };
                state(node, name) == (wanted.to_owned(), restarts)
                    && (matches!(wanted, "inactive" | "skipped") || has_read())
            }),
            Step::IsSameRun(is_same) => assert_eq!(node.run_id(name) == run, is_same, "{place}"),
        }
    }
}

fn systemd_does_what_the_table_says(systemd: Systemd) {
    let node = Image::new(systemd).file("/etc/program", PROGRAM).boot();
    for scenario in SCENARIOS {
        run(&node, scenario);
    }
}
