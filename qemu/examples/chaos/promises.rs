//! The promises, judged by what the disks and systemd show. bootunit's word is only ever the claim.

use std::collections::BTreeMap;

use lab::Shell;
use lab::api::{REPORTS, UNITS as COLLECTION};
use serde_json::Value;

use crate::draft::{BAD, Draft, FILES, Part, SECRET, SYSCTLS, UNITS, stamp, sysctl};
use crate::node::{Node, Tree};
use crate::world::World;

/// Why a promise doesn't hold, or doesn't yet.
pub type Verdict = Result<(), String>;

/// Where Units and other writers put files.
const TARGETS: [&str; 3] = ["/etc", "/var/lib/host", "/data"];
const STATE: [&str; 2] = ["/var/lib/bootunit", "/run/bootunit"];

macro_rules! require {
    ($holds:expr, $($why:tt)*) => {
        if !$holds {
            return Err(format!($($why)*));
        }
    };
}

/// What the cluster says.
pub struct Claims {
    units: Vec<Value>,
    reports: Vec<Value>,
}

/// A node as it is with no Units.
pub struct Beginning {
    files: Tree,
    services: String,
    sysctls: [String; UNITS],
}

impl Claims {
    pub fn read(world: &World) -> Self {
        Self {
            units: world.api.list(COLLECTION),
            reports: world.api.list(REPORTS),
        }
    }

    fn unit(&self, unit: usize) -> &Value {
        let name = format!("u{unit}");
        let found = self.units.iter().find(|it| it["metadata"]["name"] == name);
        found.unwrap_or(&Value::Null)
    }

    /// The node's entry of that name, of whatever generation.
    pub fn entry(&self, unit: usize, node: &Node) -> &Value {
        let report = self
            .reports
            .iter()
            .find(|it| it["metadata"]["name"] == node.name);
        let entries = report.and_then(|it| it["status"]["units"].as_array());
        let found = entries
            .into_iter()
            .flatten()
            .find(|it| it["name"] == format!("u{unit}"));
        found.unwrap_or(&Value::Null)
    }

    pub fn await_a_steady_kubelet(&self) -> bool {
        let mut reports = self.reports.iter();
        reports.any(|it| it.to_string().contains("has yet to run steadily"))
    }

    /// The reason of the Unit's condition `Ready`, if that holds for its generation.
    fn ready(&self, unit: usize) -> Option<&str> {
        let unit = self.unit(unit);
        let conditions = unit["status"]["conditions"].as_array()?;
        let ready = conditions
            .iter()
            .find(|it| it["type"] == "Ready" && it["status"] == "True")?;
        let is_current = unit["status"]["observedGeneration"] == unit["metadata"]["generation"];
        ready["reason"].as_str().filter(|_| is_current)
    }
}

impl World<'_> {
    /// Holds at every moment.
    pub fn no_secret_is_readable(&self) -> Verdict {
        for node in &self.nodes {
            for (path, entry) in node.tree(&["/etc/chaos", "/etc/shared", STATE[0], STATE[1]]) {
                let name = &node.name;
                let mode = entry.mode & 0o7777;
                let leaks = entry.content.contains(SECRET) && mode & 0o077 != 0;
                require!(
                    !leaks,
                    "{name}: {path} has a Secret's value, and the mode {mode:o}"
                );
            }
        }
        Ok(())
    }

    /// Holds at every moment.
    pub fn held_units_stay(&self) -> Verdict {
        for (node, marks) in self.nodes.iter().zip(&self.marks) {
            for (unit, files) in &marks.held {
                let now = node.own_files(*unit);
                let name = &node.name;
                require!(
                    now == *files,
                    "{name}: the held u{unit} has {now:?}, not {files:?}"
                );
            }
        }
        Ok(())
    }

    /// Holds at every moment.
    pub fn nothing_claimed_is_impossible(&self, claims: &Claims) -> Verdict {
        let mut all = claims.units.iter().chain(&claims.reports);
        let leak = all.find(|it| it.to_string().contains(SECRET));
        require!(
            leak.is_none(),
            "the cluster shows a Secret's value: {leak:?}"
        );
        for (unit, slot) in self.units.iter().enumerate() {
            let is_bad = slot.draft.as_ref().is_some_and(|it| it.flaw.is_some());
            require!(
                !is_bad || claims.ready(unit) != Some("Good"),
                "u{unit} is bad, and Ready"
            );
        }
        Ok(())
    }

    /// Holds once the nodes have had their time: each has judged each Unit, and what it says is so.
    pub fn all_is_as_claimed(&self, claims: &Claims) -> Verdict {
        for (node, marks) in self.nodes.iter().zip(&self.marks) {
            let is_up = node.running_with("kubelet", false).is_some();
            require!(is_up, "{}: kubelet is down", node.name);
            if let Some(path) = node.respelled() {
                return Err(format!(
                    "{}: the host's line in {path} has changed",
                    node.name
                ));
            }
            for unit in 0..UNITS {
                let verdict = self.is_as_claimed(claims, unit, node, marks.fault.is_some());
                let entry = claims.entry(unit, node);
                verdict
                    .map_err(|why| format!("{}, u{unit}: {why}; it reports {entry}", node.name))?;
            }
        }
        Ok(())
    }

    /// A node on which an older Unit has the path keeps its turn, and tries again.
    fn is_a_turn_kept(&self, claims: &Claims) -> bool {
        let is_outranked = |unit: usize, node: &Node| {
            self.wanted(unit, node)
                .is_some_and(|it| it.has(Part::Contested))
                && claims.entry(unit, node)["phase"] == "Failed"
        };
        (0..UNITS).any(|unit| self.nodes.iter().any(|node| is_outranked(unit, node)))
    }

    fn may_wait(&self, claims: &Claims, unit: usize, draft: &Draft, node: &Node) -> bool {
        let has_halted = claims.unit(unit)["status"]["rollout"]["failures"].is_array();
        draft.holds_back(node.zone) || has_halted || self.is_a_turn_kept(claims)
    }

    fn is_as_claimed(&self, claims: &Claims, unit: usize, node: &Node, has_fault: bool) -> Verdict {
        let entry = claims.entry(unit, node);
        let metadata = &claims.unit(unit)["metadata"];
        let Some(draft) = self.wanted(unit, node) else {
            // One that another Unit is to replace waits with that, which is judged in its turn.
            let message = entry["message"].as_str().unwrap_or_default();
            if (has_fault && entry["phase"] == "Failed") || message.starts_with("stays until") {
                return Ok(());
            }
            // A deselection is a change too.
            let draft = self.units[unit].draft.as_ref();
            let may_wait = draft.is_some_and(|it| self.may_wait(claims, unit, it, node));
            if !entry.is_null() && (may_wait || self.is_a_turn_kept(claims)) {
                return Ok(());
            }
            require!(entry.is_null(), "it is no longer meant for this node");
            return self.is_in_effect(&Draft::default(), unit, node);
        };
        let is_current =
            entry["uid"] == metadata["uid"] && entry["generation"] == metadata["generation"];
        require!(
            is_current,
            "it has not seen generation {}",
            metadata["generation"]
        );
        if entry["phase"] == "Applied" || claims.ready(unit).is_some() {
            require!(entry["good"] == true, "it has not proved good");
            require!(draft.flaw.is_none(), "it is bad, and called good");
            return self.is_in_effect(draft, unit, node);
        }
        let has_failed = entry["phase"] == "Failed" || entry["phase"] == "RolledBack";
        require!(
            has_failed || self.may_wait(claims, unit, draft, node),
            "nothing explains the wait"
        );
        for part in [Part::Own, Part::Kubelet] {
            let path = part.path(unit);
            require!(
                !node.text(&path).contains(BAD),
                "a bad edit stays in {path}"
            );
        }
        Ok(())
    }

    fn is_in_effect(&self, draft: &Draft, unit: usize, node: &Node) -> Verdict {
        let slot = &self.units[unit];
        let name = format!("u{unit}");
        let wanted = |part| {
            let serial = draft.parts.get(&part)?;
            Some(stamp(
                unit,
                match part {
                    Part::Secret | Part::SecretAppend => slot.secret,
                    Part::ConfigMap => slot.config_map,
                    _ => *serial,
                },
            ))
        };
        let has_only = |text: &str, stamps: &[Option<String>]| {
            let stamps = Vec::from_iter(stamps.iter().flatten());
            text.matches(&format!("({name}:")).count() == stamps.len()
                && stamps.iter().all(|stamp| text.contains(*stamp))
        };
        for part in FILES {
            let path = part.path(unit);
            let text = node.text(&part.path(unit));
            require!(
                has_only(&text, &[wanted(part)]),
                "{path} has {text:?}, not {:?}",
                wanted(part)
            );
        }
        if let Some(own) = node.entry(&Part::Own.path(unit)) {
            let zone = format!("zone={}\n", if draft.is("vars") { node.zone } else { "" });
            let access = (format!("{:04o}", own.mode & 0o7777), own.owner);
            let wanted = (
                draft.mode.unwrap_or("0644").into(),
                draft.owner.unwrap_or(0),
            );
            require!(own.content.ends_with(&zone), "its own file lacks {zone:?}");
            require!(
                access == wanted,
                "its own file has {access:?}, not {wanted:?}"
            );
        }
        require!(
            !draft.has(Part::NodeSecret)
                || node
                    .text(&Part::NodeSecret.path(unit))
                    .ends_with(&node.name),
            "it lacks the node's own Secret"
        );
        let is_absent = node.entry(&Part::Absent.path(unit)).is_none();
        require!(
            is_absent == draft.has(Part::Absent),
            "the host's file is absent: {is_absent}"
        );
        let has_directory = node.entry(&Part::Directory.path(unit)).is_some();
        require!(
            has_directory == draft.has(Part::Directory),
            "its directory is wrong"
        );

        let seen = node.running_with(&name, draft.is_oneshot);
        match seen.as_ref().filter(|_| draft.on_change != Some("None")) {
            Some(seen) if draft.has(Part::Service) => {
                let stamps = [wanted(Part::Service), wanted(Part::Config)];
                require!(
                    has_only(seen, &stamps),
                    "its service has read {seen:?}, not {stamps:?}"
                );
            }
            // With `onChange: None`, a oneshot stays one until something else restarts it.
            _ if draft.has(Part::Service) => require!(
                seen.is_some()
                    || node
                        .services()
                        .contains(&format!("{name}.service loaded active")),
                "its service is down"
            ),
            _ => require!(
                node.running_with(&name, false).is_none(),
                "its service still runs"
            ),
        }
        // Another Unit's rollback may be held up.
        if let Some(seen) = node.running_with("kubelet", false) {
            require!(
                has_only(&seen, &[wanted(Part::Kubelet)]),
                "kubelet has read {seen:?}"
            );
        }
        let is_masked = node.running_with(&format!("spare{unit}"), false).is_none();
        require!(
            is_masked == draft.has(Part::Mask),
            "spare{unit} is down: {is_masked}"
        );
        if let Some(serial) = draft.parts.get(&Part::Sysctl) {
            let value = &sysctls(node)[unit];
            require!(*value == sysctl(*serial), "its sysctl is {value}");
        }
        let has_run = self.jobs_done.contains(&(node.name.clone(), name));
        require!(has_run || !draft.has(Part::Job), "its Job has never run");
        Ok(())
    }

    /// Holds in the end, for Units that nothing is wrong with.
    pub fn all_are_ready(&self, claims: &Claims) -> Verdict {
        self.all_is_as_claimed(claims)?;
        for unit in (0..UNITS).filter(|unit| self.units[*unit].draft.is_some()) {
            let status = &claims.unit(unit)["status"]["conditions"][0];
            require!(
                claims.ready(unit).is_some(),
                "u{unit} is good, and not Ready: {status}"
            );
        }
        Ok(())
    }

    /// Returns how many bad edits it could follow.
    pub fn rollouts_have_halted(&self) -> Result<usize, String> {
        let mut followed = 0;
        for (unit, slot) in self
            .units
            .iter()
            .enumerate()
            .filter(|(_, it)| !it.is_reshuffled)
        {
            let Some(draft) = &slot.draft else { continue };
            let Some(part) = draft.flawed_part() else {
                continue;
            };
            let bad = format!("{BAD}{}", stamp(unit, draft.parts[&part]));
            let running = self
                .nodes
                .iter()
                .zip(&self.marks)
                .filter(|(_, it)| !it.booted_into[unit]);
            let reached =
                running.filter(|(node, _)| node.starts().iter().any(|it| it.seen.contains(&bad)));
            let reached = Vec::from_iter(reached.map(|(node, _)| (&node.name, node.zone)));
            let most = draft.most_reached().unwrap_or(self.nodes.len());
            require!(
                reached.len() <= most && !reached.iter().any(|(_, zone)| draft.holds_back(zone)),
                "{bad} has reached {reached:?}, with a limit of {most}"
            );
            followed += 1;
        }
        Ok(followed)
    }

    /// Judges the starts since the last checkpoint. A change may be laid and then rolled back, and
    /// so may one that was left open then. A start that fails is systemd's to repeat.
    pub fn restarts_are_explained(&self) -> Verdict {
        for (node, marks) in self.nodes.iter().zip(&self.marks) {
            let mut counts = BTreeMap::<_, usize>::new();
            for start in node.starts().into_iter().skip(marks.starts) {
                *counts.entry(start.service).or_default() += usize::from(!start.seen.contains(BAD));
            }
            counts.remove("check");
            for (service, count) in counts {
                let reads = |unit: usize| match service.as_str() {
                    "kubelet" => self.units[unit].parts.contains(&Part::Kubelet),
                    own => own.ends_with(&unit.to_string()),
                };
                // A file that two Units share is a file of each.
                let meet = |a: usize, b: usize| {
                    let mut both = self.units[a].parts.intersection(&self.units[b].parts);
                    a == b || both.any(|part| part.path(a) == part.path(b))
                };
                let concerns = |unit: &usize| (0..UNITS).any(|it| reads(it) && meet(it, *unit));
                let causes = |unit: usize| {
                    self.units[unit].changes + usize::from(marks.unsettled.contains(&unit))
                };
                let most =
                    marks.upsets + 2 * (0..UNITS).filter(concerns).map(causes).sum::<usize>();
                let name = &node.name;
                require!(
                    count <= most,
                    "{name}: {service} has started {count} times, not {most}"
                );
            }
        }
        Ok(())
    }

    /// The inodes and change times of the targets, and how often services have started.
    pub fn footprint(&self) -> Footprint {
        let mut all = self.versions(&TARGETS);
        for node in &self.nodes {
            all.insert(
                format!("{}: the starts", node.name),
                node.starts().len().to_string(),
            );
        }
        all
    }

    /// Likewise, of bootunit's own files and objects.
    pub fn own_footprint(&self) -> Footprint {
        let mut all = self.versions(&STATE);
        let claims = Claims::read(self);
        for object in claims.units.iter().chain(&claims.reports) {
            let metadata = &object["metadata"];
            all.insert(
                metadata["name"].to_string(),
                metadata["resourceVersion"].to_string(),
            );
        }
        all
    }

    fn versions(&self, roots: &[&str]) -> Footprint {
        let of = |node: &Node| {
            let name = node.name.clone();
            let entries = node.tree(roots).into_iter();
            entries.map(move |(path, it)| (format!("{name}: {path}"), format!("{:?}", it.version)))
        };
        self.nodes.iter().flat_map(of).collect()
    }

    pub fn is_as_it_began(&self, beginnings: &[Beginning]) -> Verdict {
        for ((node, marks), began) in self.nodes.iter().zip(&self.marks).zip(beginnings) {
            let name = &node.name;
            let now = Beginning::of(node);
            require!(
                now.services == began.services,
                "{name} runs {}",
                now.services
            );
            require!(
                now.sysctls == began.sysctls,
                "{name} has the sysctls {:?}",
                now.sysctls
            );
            for path in now.files.keys().chain(began.files.keys()) {
                let Some((is, was)) = now.files.get(path).zip(began.files.get(path)) else {
                    return Err(format!("{name}: {path} is left over, or is missing"));
                };
                let mode = is.mode;
                let owner = is.owner;
                let text = &is.content;
                require!(
                    (mode, owner) == (was.mode, was.owner),
                    "{name}: {path} has {mode:o} {owner}"
                );
                let is_right = match marks.written.get(path).map(Vec::as_slice) {
                    None | Some([]) => *text == was.content,
                    Some(others) if path.contains("shared") => {
                        let mut all = [
                            words(&was.content),
                            Vec::from_iter(others.iter().map(|it| &**it)),
                        ]
                        .concat();
                        all.sort();
                        words(text) == all
                    }
                    Some(others) if marks.by_hand.contains(path) => {
                        *text == was.content || others.iter().any(|it| it == text.trim())
                    }
                    Some([.., last]) => text.trim() == last,
                };
                require!(
                    is_right,
                    "{name}: {path} has {text:?}, after {:?}",
                    marks.written.get(path)
                );
            }
            for (path, entry) in node.tree(&STATE) {
                require!(
                    !entry.content.contains(SECRET),
                    "{name}: {path} still has a Secret's value"
                );
            }
        }
        Ok(())
    }
}

pub type Footprint = BTreeMap<String, String>;

pub fn is_unchanged(before: &Footprint, after: &Footprint) -> Verdict {
    let mut all = before.keys().chain(after.keys());
    let changed = all.find(|key| before.get(*key) != after.get(*key));
    changed.map_or(Ok(()), |what| Err(format!("{what} has changed at rest")))
}

impl Beginning {
    pub fn of(node: &Node) -> Self {
        Self {
            files: node.tree(&TARGETS),
            services: node.services(),
            sysctls: sysctls(node),
        }
    }
}

/// From inside, since the kernel answers for the reader's own namespace.
fn sysctls(node: &Node) -> [String; UNITS] {
    let values = node
        .container
        .sh(&format!("cd /proc/sys/kernel; cat {}", SYSCTLS.join(" ")));
    let mut values = values.lines().map(str::to_owned);
    SYSCTLS.map(|_| values.next().unwrap_or_default())
}

/// The keys or the lines of a shared file, sorted.
fn words(text: &str) -> Vec<&str> {
    let all = text.split(|letter: char| !letter.is_alphanumeric());
    let mut words = Vec::from_iter(all.filter(|word| word.starts_with(char::is_alphabetic)));
    words.sort();
    words
}
