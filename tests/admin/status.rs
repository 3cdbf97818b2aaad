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
NODE  UNIT  PHASE    MESSAGE
n1    a     Applied
n2    b     Pending  has not reported this revision
n2    own   Applied  (local)
n3    a     Pending  no report; is bootunit-watch running there?
n4    -     -        no report
-     c     -        selects no node";
    assert_eq!(admin(plane, &["status", "--cluster"]).ok(), table);

    pass("n2");
    let output = admin(plane, &["status", "--cluster", "-o", "json"]);
    says(&output, 1, &["JSON"]);
    let nodes = &output.json()["nodes"];
    assert_eq!(
        nodes[0]["units"],
        json!([{"name": "a", "phase": "Applied", "message": "", "good": true}])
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
        &[r"(local) a\u{1b}[2J\nb"],
    );
}
