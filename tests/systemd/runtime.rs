//! Whether the real containerd serves the CRI, as `doctor` finds it.

use crate::node::*;
use lab::{Containerd, Shell, Systemd, wait_for_some};
use serde_json::Value;

const CONFIG: &str = "/etc/containerd/config.toml";

/// A container can't mount an overlay on its root, and must load no module.
pub const SOUND: &str = "version = 2\n\
    disabled_plugins = ['io.containerd.snapshotter.v1.aufs']\n\
    [plugins.'io.containerd.grpc.v1.cri'.containerd]\nsnapshotter = 'native'\n";

/// containerd refuses the two together, and stays up.
const CLASH: &str = "[plugins.'io.containerd.grpc.v1.cri'.registry]\nconfig_path = '/etc/certs.d'\n\
    mirrors.'example.invalid'.endpoint = ['https://mirror.example.invalid']\n";

fn finding(node: &Node, flags: &str) -> Value {
    let diagnosis = node.run(&format!("bootunit doctor -o json {flags}")).json();
    let mut checks = diagnosis["checks"].as_array().unwrap().iter();
    checks.find(|it| it["check"] == "runtime").unwrap().clone()
}

/// The result and the message, once containerd has started with `config`.
fn verdict_on(node: &Node, config: &str) -> String {
    node.write(CONFIG, config);
    node.sh("systemctl reset-failed; systemctl restart containerd");
    wait_for_some("containerd to answer", || {
        let found = finding(node, "");
        let result = found["result"].as_str()?;
        let message = found["message"].as_str()?;
        (result != "warning").then(|| format!("{result}: {message}"))
    })
}

pub fn with_containerd(image: Image, version: Containerd) -> Image {
    image
        .with(|image| {
            image.prepare(|root| {
                std::fs::create_dir_all(root.join("opt")).unwrap();
                std::fs::copy(version.program(), root.join("opt/containerd")).unwrap();
            })
        })
        .file(
            "/usr/lib/systemd/system/containerd.service",
            "[Service]\nType=notify\nExecStart=/opt/containerd\n",
        )
}

fn a_lost_cri_is_told_from_a_sound_and_a_frozen_one(version: Containerd) {
    let node = with_containerd(Image::new(Systemd::V257).kubelet(), version).boot();
    assert_eq!(finding(&node, "")["result"], "skipped");

    let lost = verdict_on(&node, &format!("{SOUND}{CLASH}"));
    let bare = "failed: containerd.service is up, and serves no CRI";
    assert!(lost.starts_with(bare), "{lost}");
    assert!(lost.contains("failed to load plugin"), "{lost}");
    assert!(lost.contains("`mirrors` cannot be set"), "{lost}");
    assert!(!lost.contains("devmapper"), "{lost}");

    // This run has no complaint, and the earlier one's doesn't count.
    let disabled = SOUND.replace("aufs'", "aufs', 'io.containerd.grpc.v1.cri'");
    assert_eq!(verdict_on(&node, &disabled), bare);

    assert_eq!(
        verdict_on(&node, SOUND),
        "ok: containerd.service serves the CRI"
    );

    node.sh("systemctl kill --signal=STOP containerd");
    let frozen = finding(&node, "--deadline 3s");
    node.sh("systemctl kill --signal=CONT containerd");
    assert_eq!(frozen["result"], "warning");
    assert!(
        frozen["message"].to_string().contains("timed out"),
        "{frozen}"
    );
}

#[test]
fn containerd_1_with_no_cri_is_told_from_a_sound_and_a_frozen_one() {
    a_lost_cri_is_told_from_a_sound_and_a_frozen_one(Containerd::V1_7);
}

#[test]
fn containerd_2_with_no_cri_is_told_from_a_sound_and_a_frozen_one() {
    a_lost_cri_is_told_from_a_sound_and_a_frozen_one(Containerd::V2);
}
