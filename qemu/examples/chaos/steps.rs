//! What a history is made of.

use std::fs;
use std::process::Command;

use fastrand::Rng;
use lab::{Run, Shell, api::UNITS as COLLECTION};
use serde_json::json;

use crate::draft::{BAD, Draft, Part, UNITS, pick};
use crate::node::Storage;
use crate::promises::Claims;
use crate::world::World;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Step {
    Edit,
    BadEdit,
    Delete,
    /// Deletes a Unit, and at once makes another of that name.
    Replace,
    Secret,
    ConfigMap,
    Label,
    Retry,
    /// Holds a Unit on one node, or enables it again.
    Hold,
    OtherWriter,
    Kill,
    Reexec,
    Crash,
    /// Cuts a node off from the API server, or lets it back.
    Outage,
    /// Makes `/data` full, read-only or immutable, or mends it.
    Fault,
    Reboot,
    ServerRestart,
}

/// Each with its weight.
pub const STEPS: [(Step, usize); 17] = [
    (Step::Edit, 300),
    (Step::BadEdit, 80),
    (Step::Delete, 40),
    (Step::Replace, 20),
    (Step::Secret, 60),
    (Step::ConfigMap, 30),
    (Step::Label, 40),
    (Step::Retry, 10),
    (Step::Hold, 20),
    (Step::OtherWriter, 80),
    (Step::Kill, 60),
    (Step::Reexec, 15),
    (Step::Crash, 30),
    (Step::Outage, 15),
    (Step::Fault, 40),
    (Step::Reboot, 10),
    (Step::ServerRestart, 1),
];

const DATA: &str = "/run/chaos/data";

impl World<'_> {
    /// Takes the step with `unit` and `node`, as far as it concerns those, and says what it did.
    pub fn take(&mut self, step: Step, unit: usize, node: usize, rng: &mut Rng) -> String {
        self.serial += 1;
        let serial = self.serial;
        match step {
            Step::Edit => self.put(unit, |draft| draft.edit(rng, serial)),
            Step::BadEdit => self.put(unit, |draft| draft.spoil(rng, serial)),
            Step::Delete => self.delete(unit),
            Step::Replace => self.delete(unit) + ", " + &self.put(unit, |it| it.edit(rng, serial)),
            Step::Secret => {
                self.units[unit].secret = serial;
                self.put_secret(unit);
                self.reshuffle(unit);
                format!("u{unit} {serial}")
            }
            Step::ConfigMap => {
                self.units[unit].config_map = serial;
                self.put_config_map(unit);
                self.reshuffle(unit);
                format!("u{unit} {serial}")
            }
            Step::Label => {
                (0..UNITS).for_each(|unit| self.reshuffle(unit));
                let node = &mut self.nodes[node];
                node.zone = if node.zone == "a" { "b" } else { "a" };
                let patch = json!({"metadata": {"labels": {"zone": node.zone}}});
                self.api
                    .patch(&format!("/api/v1/nodes/{}", node.name), &patch);
                format!("{} {}", node.name, node.zone)
            }
            Step::Retry => self.retry(unit),
            Step::Hold if self.marks[node].held.contains_key(&unit) => self.enable(unit, node),
            Step::Hold => self.hold(unit, node),
            Step::OtherWriter => self.write_as_another(unit, node, rng),
            Step::Kill => self.upset(
                node,
                "systemctl kill -s KILL --kill-who=main bootunit-watch bootunit",
            ),
            Step::Reexec => self.upset(node, "systemctl daemon-reexec"),
            Step::Crash => {
                let marks = &mut self.marks[node];
                marks.has_lost_kubelet = true;
                marks.kubelet_has_stayed_up |= self.nodes[node].kubelet_has_stayed_up();
                // Its boot is not over, so a `required` Unit may hold kubelet, and then it needs no turn.
                if !marks.kubelet_has_stayed_up {
                    marks.has_booted = true;
                    marks.booted_into = [true; UNITS];
                }
                self.upset(node, "systemctl kill -s KILL kubelet")
            }
            Step::Outage => {
                let is_cut = !self.nodes[node].relay.is_cut();
                self.nodes[node].relay.cut(is_cut);
                self.marks[node].upsets += 1;
                format!("n{node} {}", if is_cut { "begins" } else { "ends" })
            }
            Step::Fault if self.marks[node].fault.is_some() => self.mend_data(node),
            Step::Fault => self.spoil_data(unit, node, rng),
            Step::Reboot => self.reboot(node, rng.u8(..4) == 0),
            Step::ServerRestart => {
                self.plane.resume();
                self.marks.iter_mut().for_each(|marks| marks.upsets += 1);
                String::new()
            }
        }
    }

    pub fn put(&mut self, unit: usize, change: impl FnOnce(&mut Draft)) -> String {
        let slot = &mut self.units[unit];
        let name = format!("u{unit}");
        let is_new = slot.draft.is_none();
        let draft = slot.draft.get_or_insert_default();
        let on_change = draft.on_change;
        change(draft);
        // A new `onChange` restarts nothing by itself, so the service would keep what it has read.
        if on_change == Some("None") && draft.on_change != on_change && draft.has(Part::Service) {
            draft.parts.insert(Part::Config, self.serial);
        }
        let spec = draft.spec(unit, &self.web);
        if is_new {
            let version = "core.systemd.warmmetal.tech/v1";
            let object = json!({"apiVersion": version, "kind": "Unit", "metadata": {"name": name}, "spec": spec});
            self.api.create(COLLECTION, [object]);
        } else {
            let patch = json!([{"op": "replace", "path": "/spec", "value": spec}]);
            self.api.patch(&format!("{COLLECTION}/{name}"), &patch);
        }
        slot.changes += 1;
        slot.is_reshuffled = false;
        slot.parts.extend(draft.parts.keys());
        for marks in &mut self.marks {
            marks.booted_into[unit] = marks.has_booted;
        }
        format!("{name} {draft:?}")
    }

    pub fn delete(&mut self, unit: usize) -> String {
        if self.units[unit].draft.take().is_some() {
            self.api.delete(&format!("{COLLECTION}/u{unit}"));
            self.units[unit].changes += 1;
        }
        format!("u{unit}")
    }

    /// Makes an edit that every node can take.
    pub fn mend(&mut self, unit: usize) -> String {
        self.serial += 1;
        let serial = self.serial;
        self.put(unit, |draft| draft.make_good(serial))
    }

    /// Does what the operator has to where a node, by design, stays without kubelet.
    pub fn free_kubelet(&mut self, claims: &Claims) -> Option<String> {
        let nodes = self.nodes.iter().zip(&self.marks);
        let mut down = nodes.filter(|(node, marks)| {
            marks.has_lost_kubelet && node.running_with("kubelet", false).is_none()
        });
        let unit = down.find_map(|(node, _)| {
            (0..UNITS).find(|unit| {
                let phase = &claims.entry(*unit, node)["phase"];
                let is_required = self.wanted(*unit, node).is_some_and(|it| it.is("required"));
                // With no disk, the node doesn't know that kubelet stayed up in the boot before.
                let has_booted_into_it = node.storage == Storage::None
                    && node.text(&Part::Kubelet.path(*unit)).contains(BAD);
                (is_required && phase == "RolledBack") || (has_booted_into_it && phase == "Failed")
            })
        })?;
        Some(self.mend(unit))
    }

    fn retry(&mut self, unit: usize) -> String {
        let name = format!("u{unit}");
        if self.units[unit].draft.is_some() {
            self.plane.as_admin(&["retry", &name]).ok();
            self.reshuffle(unit);
        }
        name
    }

    /// It fails for a Unit that the node doesn't have.
    fn hold(&mut self, unit: usize, number: usize) -> String {
        let node = &self.nodes[number];
        node.container.run(&format!("bootunit hold u{unit}"));
        if node.is_held(unit) {
            let marks = &mut self.marks[number];
            marks.held.insert(unit, node.own_files(unit));
            marks
                .by_hand
                .extend([Part::Host, Part::Disk].map(|it| it.path(unit)));
        }
        format!("n{number} u{unit}")
    }

    pub fn enable(&mut self, unit: usize, node: usize) -> String {
        self.marks[node].held.remove(&unit);
        self.units[unit].changes += 1;
        self.upset(node, &format!("bootunit enable u{unit}"));
        format!("n{node} u{unit} ends")
    }

    fn reshuffle(&mut self, unit: usize) {
        self.units[unit].changes += 1;
        self.units[unit].is_reshuffled = true;
    }

    /// It may fail, as when there is nothing to kill.
    fn upset(&mut self, node: usize, command: &str) -> String {
        self.marks[node].upsets += 1;
        self.nodes[node].container.run(command);
        format!("n{node}")
    }

    /// Overwrites a file of the host's, or adds to a shared one.
    fn write_as_another(&mut self, unit: usize, node: usize, rng: &mut Rng) -> String {
        use Part::*;
        let part = pick(rng, &[Host, Disk, Append, SecretAppend, Json, Toml, Yaml]);
        let path = part.path(unit);
        let word = format!("other{}", self.serial);
        let marks = &mut self.marks[node];
        let written = marks.written.entry(path.clone()).or_default();
        let replaces = matches!(part, Host | Disk);
        // After three repairs in ten minutes a Unit gives its file up, and then never settles.
        if replaces && written.len() == 2 {
            return "nothing".into();
        }
        let node = &self.nodes[node];
        node.between_passes(|| {
            let text = node.text(&path);
            let text = match part {
                Host | Disk => format!("{word}\n"),
                Json => text.replacen('{', &format!("{{\n  \"{word}\": 1,"), 1),
                Toml => format!("{word} = 1\n{text}"),
                Yaml => format!("{word}: 1\n{text}"),
                _ => format!("{text}{word}\n"),
            };
            fs::write(node.container.path(&path), text).expect("the file is there");
        });
        written.push(word.clone());
        if !marks.held.contains_key(&unit) {
            marks.by_hand.remove(&path);
        }
        self.units[unit].changes += usize::from(replaces);
        format!("{} {path} {word}", node.name)
    }

    fn spoil_data(&mut self, unit: usize, node: usize, rng: &mut Rng) -> String {
        let container = &self.nodes[node].container;
        let (what, mend) = match rng.u8(..3) {
            0 => {
                container.run(&format!("cat /dev/zero >{DATA}/filler"));
                ("full", format!("rm {DATA}/filler"))
            }
            1 => {
                // The kernel refuses while a pass has a file open.
                container.run(&format!("mount -o remount,ro {DATA}"));
                ("read-only", format!("mount -o remount,rw {DATA}"))
            }
            _ => {
                let file = container.path(&format!("{DATA}/u{unit}"));
                Command::new("chattr").arg("+i").arg(file).run().ok();
                ("immutable", ":".into())
            }
        };
        self.marks[node].fault = Some(mend);
        format!("n{node} u{unit} {what}")
    }

    pub fn mend_data(&mut self, node: usize) -> String {
        if let Some(mend) = self.marks[node].fault.take() {
            let container = &self.nodes[node].container;
            container.sh(&mend);
            let files = (0..UNITS).map(|unit| container.path(&format!("{DATA}/u{unit}")));
            Command::new("chattr").arg("-i").args(files).run().ok();
            // The next try at a write may be a minute away.
            self.upset(node, "systemctl kill -s HUP --kill-who=main bootunit-watch");
        }
        format!("n{node} ends")
    }

    fn reboot(&mut self, number: usize, is_clean: bool) -> String {
        let node = &mut self.nodes[number];
        let marks = &mut self.marks[number];
        if is_clean {
            node.container.shut_down();
        }
        node.container.restart();
        node.await_setup();
        marks.written.retain(|path, _| match node.storage {
            Storage::All => true,
            Storage::State => path.starts_with("/var"),
            Storage::None => false,
        });
        marks.fault = None;
        marks.held.clear();
        marks.starts = 0;
        marks.kubelet_has_stayed_up = false;
        marks.has_booted = true;
        marks.booted_into = [true; UNITS];
        marks.has_lost_kubelet = true;
        // The host's own start, the replay's and the gate's.
        marks.upsets += 3;
        self.register_boot(&self.nodes[number]);
        format!(
            "n{number} {}",
            if is_clean {
                "in good order"
            } else {
                "by a power cut"
            }
        )
    }
}
