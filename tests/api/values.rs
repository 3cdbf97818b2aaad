//! Files from Secrets and ConfigMaps.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use lab::{Run, wait_for};
use serde_json::{Value, json};

use crate::tap::Tap;
use crate::team::{Team, assert_mentions, text};

pub const SECRETS: &str = "/api/v1/namespaces/bootunit-system/secrets";
pub const CONFIG_MAPS: &str = "/api/v1/namespaces/bootunit-system/configmaps";

/// Creates or changes the team's Secret, whose one key is `key`.
pub fn put_secret(team: &Team, value: &str) {
    let secret = json!({"metadata": {"name": team.name}, "stringData": {"key": value}});
    if team
        .plane
        .request("PATCH", &format!("{SECRETS}/{}", team.name), Some(&secret))
        .0
        != 200
    {
        team.plane.create(SECRETS, &secret);
    }
}

pub fn from_secret(team: &Team) -> Value {
    json!({"files": [{"path": "/etc/motd", "secretKeyRef": {"name": team.name, "key": "key"}}]})
}

/// Whether `text` has `secret` in it: plain, as JSON's numbers, or in base64 at any offset.
fn reveals(text: &[u8], secret: &str) -> bool {
    let encoded = (0..3).map(|skip| BASE64_STANDARD.encode(&secret.as_bytes()[skip..skip + 9]));
    let numbers = json!(secret.as_bytes()).to_string().replace(['[', ']'], "");
    let text = String::from_utf8_lossy(text);
    encoded
        .chain([secret.to_owned(), numbers])
        .any(|form| text.contains(&form))
}

pub fn files_with(secret: &str, dir: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(dir)
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path());
    let found = paths.flat_map(|path| match fs::read(&path) {
        Ok(bytes) => Vec::from_iter(reveals(&bytes, secret).then_some(path)),
        Err(_) => files_with(secret, &path),
    });
    found.collect()
}

#[test]
fn values_are_laid_byte_for_byte_and_followed() {
    let team = Team::new("values");
    let node = team.node(1);
    let tap = Tap::before(&node);
    let _watch = node.watch();
    team.say("plain");
    node.await_motd("plain");
    let asked = tap.count(|it| it.path.starts_with(SECRETS) || it.path.starts_with(CONFIG_MAPS));
    assert_eq!(asked, 0);

    put_secret(&team, "one\r\n");
    let map = json!({"metadata": {"name": "values"}, "data": {"text": "dGV4dA=="}, "binaryData": {"bytes": "AP8="}});
    team.plane.create(CONFIG_MAPS, &map);
    let mut spec = from_secret(&team);
    for key in ["text", "bytes"] {
        let file = json!({"path": format!("/etc/{key}"), "configMapKeyRef": {"name": "values", "key": key}});
        spec["files"].as_array_mut().unwrap().push(file);
    }
    team.put(spec);
    node.await_phase("Applied");
    assert_eq!(node.motd(), "one\r\n");
    assert_eq!(node.read("/etc/text").unwrap(), "dGV4dA==");
    assert_eq!(fs::read(node.path("/etc/bytes")).unwrap(), [0, 255]);
    let modes =
        ["/etc/motd", "/etc/text"].map(|path| node.path(path).metadata().unwrap().mode() & 0o777);
    assert_eq!(modes, [0o600, 0o644]);

    put_secret(&team, "two");
    node.await_motd("two");
    team.patch(
        &format!("{CONFIG_MAPS}/values"),
        json!({"data": {"text": "new"}}),
    );
    wait_for("the ConfigMap's edit", || {
        node.read("/etc/text").as_deref() == Some("new")
    });
}

#[test]
fn a_missing_secret_keeps_what_is_laid_across_a_reboot_until_it_is_back() {
    let plane = lab::ControlPlane::start();
    let team = Team::alone(&plane, "missing");
    let node = team.node(1);
    put_secret(&team, "kept");
    team.put(from_secret(&team));
    let watch = node.watch();
    node.await_phase("Applied");

    team.delete(&format!("{SECRETS}/missing"));
    wait_for("the error", || !team.error().is_empty());
    assert_mentions(&team.error(), &["Secret bootunit-system/missing"]);
    assert_eq!(node.motd(), "kept");
    drop(watch);
    node.reboot();
    node.command(&["apply", "--offline"]).run();
    assert_eq!(node.motd(), "kept");

    let _watch = node.watch();
    put_secret(&team, "back");
    node.await_motd("back");
    wait_for("the error to go", || team.error().is_empty());
}

#[test]
fn a_secrets_value_is_in_no_log_status_or_diff() {
    let plane = lab::ControlPlane::start();
    let team = Team::alone(&plane, "discreet");
    let node = team.node(1);
    let secrets = ["first-s3cr3t-value", "second-s3cr3t-value"];
    let mut said = String::new();
    let mut run_everything = || {
        for args in [
            &["apply", "--dry-run"][..],
            &["apply", "--dry-run", "-o", "json"],
            &["apply"],
            &["status"],
            &["status", "-o", "json"],
        ] {
            said += &node
                .command(args)
                .env("BOOTUNIT_LOG", "trace")
                .env("RUST_LOG", "trace")
                .run()
                .to_string();
        }
        said += &format!("{} {}", node.report(), team.get(&team.unit_path()));
    };
    team.put(from_secret(&team));
    for secret in secrets {
        put_secret(&team, secret);
        run_everything();
        assert_eq!(node.motd(), secret);
    }
    // The parser's complaint must not quote it.
    let mut merged = from_secret(&team);
    merged["files"][0]["strategy"] = "MergeJson".into();
    team.put(merged);
    run_everything();
    assert_ne!(team.error(), "");
    // Nor may the old side of a diff.
    team.say("public");
    run_everything();
    team.put(from_secret(&team));
    run_everything();
    team.delete(&team.unit_path());
    run_everything();

    assert_mentions(&said, &["/etc/motd"]);
    for secret in [secrets[0], secrets[1], &team.token()[7..23]] {
        assert!(!reveals(said.as_bytes(), secret), "{secret} is in:\n{said}");
    }
}

#[test]
fn a_value_is_stored_only_where_and_while_a_unit_refers_to_it() {
    let team = Team::new("erased");
    let node = team.node(1);
    let bystander = Team::new("bystander").node(1);
    let [old, new] = ["0ld-value-to-erase", "n3w-value-to-erase"];
    put_secret(&team, old);
    team.put(from_secret(&team));
    node.pull();
    bystander.pull();
    assert!(!files_with(old, &node.path("/var")).is_empty());
    assert_eq!(files_with(old, &bystander.path("/")), Vec::<PathBuf>::new());

    put_secret(&team, new);
    assert_eq!(text(&node.pull()["units"][0]["phase"]), "Applied");
    assert_eq!(files_with(old, &node.path("/")), Vec::<PathBuf>::new());
    team.delete(&team.unit_path());
    node.pull();
    assert_eq!(files_with(new, &node.path("/")), Vec::<PathBuf>::new());
}
