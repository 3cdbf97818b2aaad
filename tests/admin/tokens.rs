//! Clusters that need no token, take none, or need one for good.

use std::fs;

use lab::{ControlPlane, Run};

use crate::install::{install, life};
use crate::support::*;

fn tokens(plane: &ControlPlane) -> usize {
    plane.fetch(TOKENS).unwrap()["items"]
        .as_array()
        .unwrap()
        .len()
}

#[test]
fn without_bootstrap_tokens_install_says_why_and_no_token_works() {
    let plane = &ControlPlane::start_with(&["--enable-bootstrap-token-auth=false".into()]);
    let out = plane.fresh_path("out");
    says(
        &install(plane, &out, &[]),
        1,
        &["--enable-bootstrap-token-auth", "--no-token"],
    );
    assert_eq!((fs::read_dir(&out).unwrap().count(), tokens(plane)), (0, 0));

    let output = admin_command(plane, &["install", "--no-token"])
        .current_dir(&out)
        .run();
    says(&output, 0, &["next: `kubectl apply"]);
    assert_eq!(output.stderr, "");
    assert_eq!((fs::read_dir(&out).unwrap().count(), tokens(plane)), (0, 0));
    Caller::Node(plane.node_certificate("n1")).await_access(plane, UNITS);
    for flag in ["--out=x", "--token-ttl=1h", "--server=a.example"] {
        says(
            &admin(plane, &["install", "--no-token", flag]),
            2,
            &["--no-token"],
        );
    }
}

#[test]
fn install_and_bake_say_when_the_token_ends() {
    let (plane, _) = installed();
    let out = plane.fresh_path("out");
    let bake = || {
        let mut bake = plane.bootunit();
        bake.args(["bake", "--dir"]).arg(plane.fresh_path("root"));
        bake.arg("--node-config").arg(&out).run()
    };
    let said = install(plane, &out, &[]).ok();
    let line = said
        .lines()
        .find(|line| line.starts_with("token "))
        .unwrap();
    says(
        &bake(),
        0,
        &[line, "expires at 20", "no disk", "--token-ttl 0"],
    );

    let mut receipt: serde_json::Value =
        serde_json::from_str(&read(out.join("install.json"))).unwrap();
    receipt["tokenExpires"] = "2020-01-01T00:00:00Z".into();
    lab::write(out.join("install.json"), receipt.to_string());
    says(&bake(), 0, &["warning: token", "expired at 2020"]);
    lab::write(out.join("token"), "abcdef.0123456789abcdef");
    says(&bake(), 0, &["not known", "no disk"]);
}

#[test]
fn the_guides_commands_for_nodes_with_no_disk_give_a_token_that_lasts() {
    let (plane, _) = installed();
    let guide =
        read(repository("docs/guides/no-disks.md")).replace("https://10.0.0.5:6443", &plane.url());
    let line = guide
        .lines()
        .find(|line| line.starts_with("bootunit install"))
        .unwrap();
    let words: Vec<_> = line
        .split_whitespace()
        .skip(1)
        .take_while(|word| *word != "#")
        .collect();
    let dir = plane.fresh_path("cwd");
    fs::create_dir(&dir).unwrap();
    says(
        &admin_command(plane, &words).current_dir(&dir).run(),
        0,
        &["never expires"],
    );
    let out = dir.join("node");
    assert_eq!(life(plane, &out), None);
    Caller::token(&out).get(plane, UNITS).passes();
}
