//! Whether kubelet waits for bootunit, and bootunit's own services are on.

use super::Diagnosis;
use crate::config::{Layout, Settings, regular_file};
use crate::deadline::Deadline;
use crate::host::systemd::Systemd;
use crate::kube::items;
use crate::unit::{GATE, GATE_DROP_IN, Scope};
use anyhow::Result;
use std::{collections::BTreeMap, path::PathBuf};

const CHECK: &str = "ordering";
const OWN: [&str; 3] = [GATE, "bootunit-replay.service", "bootunit-watch.service"];
const BAKE: &str = "`bootunit bake` adds it to an image";

/// The services that are, or contain, a kubelet.
const KUBELETS: [&str; 5] = [
    "kubelet.service",
    "k3s.service",
    "k3s-agent.service",
    "rke2-server.service",
    "rke2-agent.service",
];

/// What the checks need to know of a systemd unit.
struct Facts {
    name: &'static str,
    installed: bool,
    enabled: bool,
    /// It pulls the pass in, and waits for it.
    gated: bool,
    /// None where there is no systemd to ask.
    active: Option<bool>,
}

pub fn check(diagnosis: &mut Diagnosis, settings: &Settings) {
    let layout = &settings.layout;
    if layout.scope == Scope::User {
        return diagnosis.skip(CHECK, "a rootless instance runs before no kubelet");
    }
    let mut systemd = Systemd::of(layout, Deadline::after(settings.deadline));
    let mut look = |names: &[&'static str]| -> Result<Vec<Facts>> {
        let one = |name| match &mut systemd {
            Some(systemd) => from_systemd(systemd, name),
            None => Ok(from_files(layout, name)),
        };
        names.iter().copied().map(one).collect()
    };
    match look(&KUBELETS).and_then(|kubelets| Ok((kubelets, look(&OWN)?))) {
        Ok((kubelets, own)) => judge(diagnosis, layout, &kubelets, &own),
        Err(error) => {
            let message = format!("cannot ask systemd: {error:#}");
            diagnosis.fail(CHECK, message, "run this on the node, or give --root");
        }
    }
}

fn judge(diagnosis: &mut Diagnosis, layout: &Layout, kubelets: &[Facts], own: &[Facts]) {
    if layout.root.is_some() && !own.iter().chain(kubelets).any(|unit| unit.installed) {
        let why = "this tree has neither kubelet's nor bootunit's systemd units";
        return diagnosis.skip(CHECK, why);
    }
    for Facts { name, gated, .. } in kubelets.iter().filter(|unit| unit.installed) {
        let message = format!(
            "{name} is not ordered after bootunit, so it may start before the Units are applied"
        );
        if *gated {
            diagnosis.ok(CHECK, format!("{name} starts after {GATE}"));
        } else if drop_in(layout, name).is_some() {
            let fix = format!(
                "run `systemctl daemon-reload`, and see with `systemctl cat {name}` that nothing overrides {GATE_DROP_IN}"
            );
            diagnosis.fail(CHECK, message, fix);
        } else {
            let fix = format!("bake the image with `bootunit bake --before {name}`");
            diagnosis.fail(CHECK, message, fix);
        }
    }
    if !diagnosis.has(CHECK) {
        if let Some(name) = KUBELETS.iter().find(|name| drop_in(layout, name).is_some()) {
            let message = format!("{name} is not installed yet, and will start after {GATE}");
            diagnosis.ok(CHECK, message);
        } else {
            let message =
                format!("kubelet will not be ordered after bootunit: it has no {GATE_DROP_IN}");
            diagnosis.fail(CHECK, message, BAKE);
        }
    }
    let missing = Vec::from_iter(own.iter().filter(|it| !it.installed).map(|it| it.name));
    if !missing.is_empty() {
        let message = format!("missing or masked: {}", missing.join(", "));
        diagnosis.fail(CHECK, message, format!("unmask it if it is masked; {BAKE}"));
    }
    for unit in own.iter().filter(|it| it.installed && it.name != GATE) {
        let name = unit.name;
        if !unit.enabled {
            let fix = format!("run `systemctl enable --now {name}`");
            diagnosis.fail(CHECK, format!("{name} is not enabled"), fix);
        } else if unit.active == Some(false) {
            let fix = format!("see `journalctl -b -u {name}`, then start it");
            diagnosis.warn(CHECK, format!("{name} is not active"), fix);
        }
    }
}

fn from_systemd(systemd: &mut Systemd, name: &'static str) -> Result<Facts> {
    let keys = [
        "LoadState",
        "ActiveState",
        "After",
        "Wants",
        "Requires",
        "WantedBy",
    ];
    let values = BTreeMap::from_iter(keys.into_iter().zip(systemd.properties(name, &keys)?));
    let lists = |key: &str, word: &str| {
        let value = values.get(key);
        value.is_some_and(|value| value == word || items(value).iter().any(|it| it == word))
    };
    Ok(Facts {
        name,
        installed: lists("LoadState", "loaded"),
        // `bake` may enable by a drop-in, which UnitFileState doesn't count.
        enabled: lists("WantedBy", "multi-user.target"),
        gated: is_gated(lists),
        active: Some(lists("ActiveState", "active") || lists("ActiveState", "activating")),
    })
}

fn from_files(layout: &Layout, name: &'static str) -> Facts {
    let unit = find(layout, name);
    let texts = [unit.clone(), drop_in(layout, name)];
    Facts {
        name,
        installed: unit.is_some(),
        enabled: find(layout, &format!("multi-user.target.wants/{name}")).is_some()
            || find(layout, "multi-user.target.d/start-bootunit.conf")
                .is_some_and(|text| lists(&text, "Wants", name)),
        gated: is_gated(|key, word| texts.iter().flatten().any(|text| lists(text, key, word))),
        active: None,
    }
}

fn drop_in(layout: &Layout, name: &str) -> Option<String> {
    find(layout, &format!("{name}.d/{GATE_DROP_IN}"))
}

/// The text of the first such file in systemd's directories, unless that one masks the others.
fn find(layout: &Layout, name: &str) -> Option<String> {
    let has_it = |dir: &PathBuf| layout.inside(dir).join(name).symlink_metadata().is_ok();
    let dir = layout.systemd_dirs().into_iter().find(has_it)?;
    regular_file::text(&layout.inside(dir.join(name))).filter(|text| !text.is_empty())
}

fn is_gated(lists: impl Fn(&str, &str) -> bool) -> bool {
    lists("After", GATE) && (lists("Wants", GATE) || lists("Requires", GATE))
}

/// Whether a `key=` line of a unit file has `word`.
fn lists(text: &str, key: &str, word: &str) -> bool {
    let mut settings = text.lines().filter_map(|line| line.split_once('='));
    settings
        .any(|(name, value)| name.trim() == key && value.split_whitespace().any(|it| it == word))
}
