//! `status --cluster`.

use lab::ControlPlane;
use lab::Run;
use serde_json::json;

use crate::support::*;
use crate::wait::broken_spec;

#[test]
fn status_shows_each_unit_on_each_node_as_of_now() {
    let plane = &ControlPlane::start();
    let config = plane.install();
    for (node, team) in [("n1", "a"), ("n2", "b"), ("n3", "a"), ("n4", "none")] {
        add_node(plane, node, team);
    }
    for team in ["a", "b", "c"] {
        plane.create(UNITS, &unit(team, team_spec(team, "1")));
    }
    let local = unit("own", json!({"files": [{"path": "/own", "content": ""}]}));
    lab::write(
        plane.dir().join("n2/etc/bootunit/units.d/own.json"),
        local.to_string(),
    );
    let pass = |name| {
        node_command(plane, &config, &plane.dir().join(name), name)
            .arg("apply")
            .run()
    };
    pass("n1").ok();
    pass("n2").ok();
    patch(
        plane,
        &format!("{UNITS}/b"),
        json!({"spec": broken_spec("b")}),
    );

    let table = "\
UNIT  GOOD  CAUSES
a     1/2   n3: Pending: no report; is bootunit-watch running there?
b     0/1   n2: Pending: has not reported this revision
c     0/0   selects no node

NODE  UNIT  PHASE    MESSAGE
n2    b     Pending  has not reported this revision
n3    -     -        no report; is bootunit-watch running there?
n4    -     -        no report; is bootunit-watch running there?";
    assert_eq!(admin(plane, &["status", "--cluster"]).ok(), table);
    let healthy = [
        "n1    a     Applied\n",
        "n2    own   Applied  (only on the node)",
    ];
    says(
        &admin(plane, &["status", "--cluster", "--all"]),
        0,
        &healthy,
    );

    pass("n2");
    let output = admin(plane, &["status", "--cluster", "-o", "json"]);
    says(&output, 1, &["JSON"]);
    let nodes = &output.json()["nodes"];
    let since = nodes[0]["units"][0]["since"].as_str().unwrap();
    assert_eq!(
        nodes[0]["units"],
        json!([{"name": "a", "phase": "Applied", "message": "", "good": true, "since": since, "inEffect": 1}])
    );
    assert_eq!(nodes[0]["version"], env!("CARGO_PKG_VERSION"));
    assert_eq!(
        (&nodes[1]["node"], &nodes[1]["units"][0]["phase"]),
        (&json!("n2"), &json!("Failed"))
    );
    assert_eq!(nodes[2]["reported"], false);
    assert_eq!(output.json()["unselected"], json!(["c"]));

    let noisy = json!([{"name": "x", "phase": "Applied", "message": "a\u{1b}[2J\nb"}]);
    plane.create(REPORTS, &report("n4", noisy));
    says(
        &admin(plane, &["status", "--cluster"]),
        1,
        &[r"(on trial) (only on the node) a\u{1b}[2J\nb"],
    );
}

#[test]
fn status_shows_what_needs_attention_and_marks_a_silent_node() {
    let (plane, _) = installed();
    plane.create(UNITS, &unit("shown", team_spec("shown", "1")));
    for number in [1, 2, 3, 10] {
        add_node(plane, &format!("shown{number}"), "shown");
        crate::wait::pass(&format!("shown{number}")).ok();
    }
    let set = |path: String, status| patch(plane, &path, json!({"status": status}));
    let silent = json!({"conditions": [{"type": "Ready", "status": "Unknown"}]});
    set(format!("{NODES}/shown10/status"), silent);
    set(
        format!("{NODES}/shown3/status"),
        json!({"nodeInfo": {"bootID": "later"}}),
    );
    let mut units = plane.fetch(&format!("{REPORTS}/shown2")).unwrap()["status"]["units"].clone();
    units[0]["good"] = json!(false);
    set(format!("{REPORTS}/shown2"), json!({"units": units}));

    let status = |flags: &[&str]| admin(plane, &[&["status", "--cluster"], flags].concat());
    let table = "\
UNIT   GOOD  CAUSES
shown  2/4   shown2: Applied, and has yet to prove good; shown3: Pending: the report is of another boot

NODE     UNIT   PHASE    MESSAGE
shown1   shown  Applied
shown2   shown  Applied  (on trial)
shown3   -      -        the report is of another boot
shown3   shown  Pending  the report is of another boot
shown10  -      -        its Node is NotReady
shown10  shown  Applied  (as last reported)";
    assert_eq!(status(&["--unit", "shown"]).ok(), table);
    let one = "UNIT   GOOD  CAUSES\nshown  1/1\n\nNODE    UNIT   PHASE    MESSAGE\nshown1  shown  Applied";
    assert_eq!(status(&["--node", "shown1"]).ok(), one);
    let json = status(&["--node", "shown10", "-o", "json"]).json();
    assert_eq!(json["nodes"][0]["notReady"], true);
    assert_eq!(
        (&json["units"][0]["good"], &json["units"][0]["selected"]),
        (&json!(1), &json!(1))
    );
    says(
        &status(&["--node", "nowhere"]),
        1,
        &["no Node or UnitReport nowhere"],
    );
    says(&status(&["--unit", "nothing"]), 1, &["no Unit nothing"]);
}
