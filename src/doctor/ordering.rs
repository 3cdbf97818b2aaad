//! Whether kubelet waits for bootunit, and bootunit's own services are on.

use super::Diagnosis;
use crate::config::{Layout, Settings, regular_file};
use crate::deadline::Deadline;
use crate::host::systemd::Systemd;
use crate::unit::{GATE_DROP_IN, Scope};
use anyhow::Result;
use std::collections::BTreeMap;

const CHECK: &str = "ordering";
const GATE: &str = "bootunit.service";
const SERVICES: [&str; 2] = ["bootunit-replay.service", "bootunit-watch.service"];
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
    match look(&KUBELETS).and_then(|kubelets| Ok((kubelets, look(&[GATE])?, look(&SERVICES)?))) {
        Ok((kubelets, gate, services)) => judge(diagnosis, layout, &kubelets, &gate, &services),
        Err(error) => diagnosis.fail(
            CHECK,
            format!("cannot ask systemd: {error:#}"),
            "run this on the node, or give --root",
        ),
    }
}

fn judge(
    diagnosis: &mut Diagnosis,
    layout: &Layout,
    kubelets: &[Facts],
    gate: &[Facts],
    services: &[Facts],
) {
    let own = gate.iter().chain(services);
    if layout.root.is_some() && !own.clone().chain(kubelets).any(|unit| unit.installed) {
        return diagnosis.skip(
            CHECK,
            "this tree has neither kubelet's nor bootunit's systemd units",
        );
    }
    for Facts { name, gated, .. } in kubelets.iter().filter(|unit| unit.installed) {
        let message = format!(
            "{name} is not ordered after bootunit, so it may start before the Units are applied"
        );
        match (gated, has_drop_in(layout, name)) {
            (true, _) => diagnosis.ok(CHECK, format!("{name} starts after {GATE}")),
            (false, true) => {
                let fix = format!(
                    "run `systemctl daemon-reload`, and see with `systemctl cat {name}` that nothing overrides {GATE_DROP_IN}"
                );
                diagnosis.fail(CHECK, message, fix);
            }
            (false, false) => diagnosis.fail(
                CHECK,
                message,
                format!("bake the image with `bootunit bake --before {name}`"),
            ),
        }
    }
    if !diagnosis.has(CHECK) {
        match KUBELETS.iter().find(|name| has_drop_in(layout, name)) {
            Some(name) => diagnosis.ok(
                CHECK,
                format!("{name} is not installed yet, and will start after {GATE}"),
            ),
            None => diagnosis.fail(
                CHECK,
                format!("kubelet will not be ordered after bootunit: it has no {GATE_DROP_IN}"),
                BAKE,
            ),
        }
    }
    let missing: Vec<_> = own
        .filter(|unit| !unit.installed)
        .map(|unit| unit.name)
        .collect();
    if !missing.is_empty() {
        let fix = format!("unmask it if it is masked; {BAKE}");
        diagnosis.fail(
            CHECK,
            format!("missing or masked: {}", missing.join(", ")),
            fix,
        );
    }
    for Facts {
        name,
        enabled,
        active,
        ..
    } in services.iter().filter(|unit| unit.installed)
    {
        if !enabled {
            diagnosis.fail(
                CHECK,
                format!("{name} is not enabled"),
                format!("run `systemctl enable --now {name}`"),
            );
        } else if *active == Some(false) {
            diagnosis.warn(
                CHECK,
                format!("{name} is not active"),
                format!("see `journalctl -b -u {name}`, then start it"),
            );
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
    let values: BTreeMap<_, _> = keys
        .into_iter()
        .zip(systemd.properties(name, &keys)?)
        .collect();
    let lists = |key: &str, word: &str| {
        values.get(key).is_some_and(|value| {
            value == word
                || value
                    .as_array()
                    .is_some_and(|words| words.iter().any(|it| it == word))
        })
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
    let texts = [
        unit.clone(),
        find(layout, &format!("{name}.d/{GATE_DROP_IN}")),
    ];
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

fn has_drop_in(layout: &Layout, name: &str) -> bool {
    find(layout, &format!("{name}.d/{GATE_DROP_IN}")).is_some()
}

/// The text of the first such file in systemd's directories, unless that one masks the others.
fn find(layout: &Layout, name: &str) -> Option<String> {
    let dirs = layout.systemd_dirs();
    let dir = dirs
        .iter()
        .find(|dir| layout.inside(dir).join(name).symlink_metadata().is_ok())?;
    String::from_utf8(regular_file::read(&layout.inside(dir.join(name))).ok()?)
        .ok()
        .filter(|text| !text.is_empty())
}

fn is_gated(lists: impl Fn(&str, &str) -> bool) -> bool {
    lists("After", GATE) && (lists("Wants", GATE) || lists("Requires", GATE))
}

/// Whether a `key=` line of a unit file has `word`.
fn lists(text: &str, key: &str, word: &str) -> bool {
    let settings = text.lines().filter_map(|line| line.split_once('='));
    settings
        .filter(|(name, _)| name.trim() == key)
        .any(|(_, value)| value.split_whitespace().any(|it| it == word))
}
