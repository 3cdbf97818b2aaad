//! What paused Units cost. Each plan takes all Units, so one for each would be quadratic.

use crate::root::*;
use lab::Run;
use serde_json::json;

/// How many plans a pass makes for so many paused Units, and how many of those it previews.
fn plans_and_previews(units: usize, flags: &[&str]) -> (usize, usize) {
    let root = Root::new();
    for number in 0..units {
        let files = [file(&format!("/etc/file-{number}"), "")];
        let spec = json!({"files": files, "paused": true});
        root.unit(&format!("unit-{number}"), spec);
    }
    let mut command = root.command(&["apply", "-o", "json", "--deadline=2m"]);
    let output = command.args(flags).env("BOOTUNIT_LOG", "debug").run();
    let report = output.json();
    let entries = report["units"].as_array().unwrap();
    assert_eq!(entries.len(), units);
    let previewed = entries.iter().filter(|it| it["changes"][0].is_object());
    let plans = output.stderr.matches("making a plan").count();
    (plans, previewed.count())
}

#[test]
fn a_thousand_paused_units_take_no_more_plans_than_one_and_the_gate_previews_none() {
    let (plans, _) = plans_and_previews(1, &[]);
    assert_eq!(plans_and_previews(1000, &[]), (plans, 1000));

    let (at_the_gate, previews) = plans_and_previews(1000, &["--gate"]);
    assert!(at_the_gate < plans, "{at_the_gate} of {plans}");
    assert_eq!(previews, 0);
}
