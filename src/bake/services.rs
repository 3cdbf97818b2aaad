//! bootunit's systemd units from `initramfs/`, and what starts and orders them in an image.

use std::path::Path;

use anyhow::{Result, bail, ensure};

use super::ImageTree;
use crate::unit::{GATE_DROP_IN, OWN_SERVICES, UnitName};

/// Pairs each path in the image with the text of that file below a directory of the checkout.
macro_rules! embed {
    ($dir:literal: $($path:literal),+ $(,)?) => {
        &[$(($path, include_str!(concat!("../../", $dir, "/", $path)))),+]
    };
}

const UNITS: &[(&str, &str)] = embed!("initramfs":
    "usr/lib/systemd/system/bootunit-replay.service",
    "usr/lib/systemd/system/bootunit-required.service",
    "usr/lib/systemd/system/bootunit-watch.service",
    "usr/lib/systemd/system/bootunit.service",
    "usr/lib/systemd/system-preset/00-bootunit.preset",
    "usr/lib/systemd/user/bootunit-watch.service",
);
const MINIKUBE: &[(&str, &str)] = embed!("initramfs/minikube":
    "usr/lib/bootunit/config.d/10-minikube.yaml",
    "usr/lib/systemd/system/bootunit-replay.service.d/minikube.conf",
);
const GATE: &str =
    include_str!("../../initramfs/usr/lib/systemd/system/kubelet.service.d/10-bootunit.conf");

pub const SYSTEM: &str = "usr/lib/systemd/system";
pub const TAKE_OVER: &str = "bootunit-minikube.service";
const REPLAY: &str = "bootunit-replay.service";
const WATCH: &str = "bootunit-watch.service";

/// How the replay and the watcher come to run.
#[derive(Clone, Copy)]
pub enum Start {
    /// As `systemctl enable` has it.
    ByLinks,
    /// For `~/.minikube/files`, which is copied without its links into a node that has
    /// already booted: whatever minikube starts next pulls them in.
    ByDropIns,
}

pub fn add(tree: &mut ImageTree, start: Start, before: &[String], minikube: bool) -> Result<()> {
    let extra = if minikube { MINIKUBE } else { &[] };
    for (path, text) in UNITS.iter().chain(extra) {
        tree.text(path, text);
    }
    for name in before.iter().map(String::as_str).chain(["kubelet"]) {
        let unit = gated_unit(name)?;
        tree.text(&format!("{SYSTEM}/{unit}.d/{GATE_DROP_IN}"), GATE);
    }
    match start {
        Start::ByLinks => {
            for unit in [REPLAY, WATCH] {
                let link = format!("etc/systemd/system/multi-user.target.wants/{unit}");
                tree.link(&link, format!("../../../../{SYSTEM}/{unit}"));
            }
        }
        Start::ByDropIns => {
            let all = format!("{TAKE_OVER} {REPLAY} {WATCH}");
            for (unit, wanted) in [
                ("multi-user.target", &*all),
                ("containerd.service", TAKE_OVER),
                ("crio.service", TAKE_OVER),
                ("docker.service", TAKE_OVER),
                ("bootunit.service", WATCH),
            ] {
                let text =
                    format!("# In place of a link in {unit}.wants.\n[Unit]\nWants={wanted}\n");
                tree.text(&format!("{SYSTEM}/{unit}.d/start-bootunit.conf"), &text);
            }
        }
    }
    Ok(())
}

/// Whether a baked path is one that this module adds for systemd.
pub fn is_for_systemd(path: &str) -> bool {
    path.starts_with("usr/lib/systemd/") || path.starts_with("etc/systemd/")
}

pub const STATE_DIR_DROP_IN: &str = "state-dir.conf";

/// Orders the replay after whichever mount holds a state directory that the config names.
pub fn await_state_dir(tree: &mut ImageTree, state_dir: &Path) {
    let mounts = mount_units(state_dir).join(" ");
    let text =
        format!("[Unit]\n# Any of these may hold the configured stateDir.\nAfter={mounts}\n");
    tree.text(&format!("{SYSTEM}/{REPLAY}.d/{STATE_DIR_DROP_IN}"), &text);
}

/// The mount unit of `path` and of each directory above it, as `systemd-escape` spells them.
fn mount_units(path: &Path) -> Vec<String> {
    let dirs = Vec::from_iter(path.ancestors().filter(|it| it.parent().is_some()));
    let names = dirs
        .into_iter()
        .rev()
        .flat_map(|it| UnitName::of_path(it, "mount"));
    names.map(|it| it.to_string()).collect()
}

/// The full name of the unit that `--before` gives; as for `systemctl`, `.service` is implied.
fn gated_unit(given: &str) -> Result<String> {
    const TYPES: &str = "service socket target timer path mount automount swap device slice scope";
    let is_typed = |(_, kind): &(&str, &str)| TYPES.split(' ').any(|known| known == *kind);
    let typed = given.rsplit_once('.').filter(is_typed);
    let (stem, kind) = typed.unwrap_or((given, "service"));
    let unit = format!("{stem}.{kind}");
    if UnitName::try_from(format!("{stem}.service")).is_err() || unit.len() > 253 {
        bail!("--before {given:?} is no systemd unit's name; give one such as k3s.service");
    }
    // Sockets, mounts and the like come before basic.target, and bootunit's services after it.
    let mut early = "basic sysinit local-fs sockets network network-pre".split(' ');
    ensure!(
        kind == "service" || (kind == "target" && !early.any(|target| target == stem)),
        "--before {unit}: it starts before bootunit can, so the two would wait for each other; \
         name the service that needs the Units"
    );
    ensure!(
        !OWN_SERVICES.contains(&unit.as_str()),
        "--before {unit}: bootunit can't run before itself; name the service that needs the Units"
    );
    Ok(unit)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mount_units_are_escaped_as_systemd_does() {
        assert_eq!(
            mount_units(Path::new("/.a//node-state/v1.2 b/")),
            [
                r"\x2ea.mount",
                r"\x2ea-node\x2dstate.mount",
                r"\x2ea-node\x2dstate-v1.2\x20b.mount"
            ]
        );
    }

    #[test]
    fn a_name_without_a_type_is_a_service() {
        for (given, unit) in [
            ("k3s", "k3s.service"),
            (
                "snap.microk8s.daemon-kubelite",
                "snap.microk8s.daemon-kubelite.service",
            ),
            ("agent@.service", "agent@.service"),
            ("node.target", "node.target"),
        ] {
            assert_eq!(gated_unit(given).unwrap(), unit);
        }
    }
}
