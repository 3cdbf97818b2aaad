//! A disk that fails or crawls for one Unit stops no other.

use crate::{root::*, strace};
use lab::Run;
use serde_json::json;

fn give(root: &Root, name: &str, required: bool) {
    root.unit(
        name,
        json!({"files": [file(&format!("/opt/{name}/x"), name)], "required": required}),
    );
}

#[test]
fn a_failed_sync_fails_only_its_unit_and_a_required_one_holds_kubelet() {
    let root = Root::new();
    ["a", "b", "c"]
        .into_iter()
        .for_each(|name| give(&root, name, name == "b"));
    let steps = strace::steps(&root.copy(), &["apply"]);
    let syncs = steps
        .iter()
        .filter(|((call, _), line)| call == "fsync" && line.contains("/opt/b"));
    let mut count = 0;
    for (step, line) in syncs {
        let root = root.copy();
        let output = strace::inject(&root, &["apply", "-o", "json"], step, "error=EIO");
        let phases = ["a", "b", "c"].map(|name| unit_in(&output, name)["phase"].clone());
        assert_eq!(phases, ["Applied", "Failed", "Applied"], "{line}");
        assert_eq!(
            ["a", "b", "c"].map(|name| root.exists(&format!("/opt/{name}"))),
            [true, false, true]
        );
        assert_has(
            &root.read("/run/bootunit/required"),
            &["Unit b", "cannot sync"],
        );
        root.apply();
        assert!(!root.exists("/run/bootunit/required"));
        count += 1;
    }
    assert_eq!(count, 2, "the file, and its directory");
}

#[test]
fn on_a_slow_disk_each_pass_makes_progress_and_required_units_come_first() {
    let root = Root::new();
    let names = Vec::from_iter((0..24).map(|n| format!("u{n:02}")));
    names
        .iter()
        .for_each(|name| give(&root, name, name == "u23"));
    let laid = || {
        names
            .iter()
            .filter(|name| root.exists(&format!("/opt/{name}/x")))
            .count()
    };
    let mut passes = 0;
    while laid() < names.len() {
        // Each sync takes a quarter of a second, so the files alone would take the whole deadline.
        let before = laid();
        let mut pass = std::process::Command::new("strace");
        pass.args([
            "-qq",
            "-o",
            "/dev/null",
            "-e",
            "trace=fsync",
            "-e",
            "inject=fsync:delay_exit=250000",
        ]);
        let output = pass
            .arg(lab::binary())
            .args(["apply", "--deadline=6s", "--root"])
            .arg(root.dir())
            .run();
        assert!(laid() > before && root.exists("/opt/u23/x"), "{output}");
        passes += 1;
    }
    assert!(passes > 1);
    root.apply();
}
