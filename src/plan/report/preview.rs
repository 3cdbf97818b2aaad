//! Puts a plan into words, for `--dry-run`, for `diff` and for a paused Unit.

use crate::plan::files::action::{Action, Work};
use crate::plan::planner::Plan;
use crate::state::ledger::{Body, Ledger, Shape, Version};
use crate::state::node::NodeState;
use crate::state::service::PendingAction;
use crate::unit::{Change, OnChange};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

pub(super) fn change(action: &str, target: impl ToString) -> Change {
    Change {
        action: action.to_owned(),
        target: target.to_string(),
        diff: String::new(),
    }
}

/// All that `plan` would do.
pub fn changes(plan: &Plan, ledger: &Ledger) -> Vec<Change> {
    let writes = plan.files.iter().filter(|action| action.writes());
    let mut changes = Vec::from_iter(writes.map(|action| describe(action, ledger)));
    changes.sort_unstable_by(|a, b| a.target.cmp(&b.target));
    for module in plan.kernel.modules.keys() {
        changes.push(change("load", module));
    }
    for sysctl in &plan.kernel.sysctls {
        changes.push(change("set", format!("{}={}", sysctl.key, sysctl.value)));
    }
    for (_, run) in &plan.runs {
        changes.push(change("apply", run.path.display()));
    }
    changes.extend(plan.reload.then(|| change("reload", "systemd")));
    for (name, pending) in &plan.intent.pending {
        changes.extend(verb(*pending).map(|verb| change(verb, name)));
    }
    changes
}

/// How much an outline says of a file.
#[derive(Clone, Copy, PartialEq)]
pub enum Detail {
    Paths,
    Diffs,
}

/// The same for each of `units` by itself, and without what is pending in any case.
pub fn outlines<'a>(
    plan: &Plan,
    state: &NodeState,
    units: impl Iterator<Item = &'a String>,
    detail: Detail,
) -> BTreeMap<String, Vec<Change>> {
    let mut outlines = BTreeMap::from_iter(units.map(|name| (name.clone(), Vec::new())));
    let mut add = |units: &mut dyn Iterator<Item = &String>, change: Change| {
        for unit in units {
            if let Some(outline) = outlines
                .get_mut(unit)
                .filter(|it| it.last() != Some(&change))
            {
                outline.push(change.clone());
            }
        }
    };
    let mut writes = Vec::from_iter(plan.files.iter().filter(|action| action.writes()));
    writes.sort_unstable_by_key(|action| action.path.to_string_lossy());
    for action in &writes {
        let change = match detail {
            Detail::Paths => change(file_verb(action), action.path.display()),
            Detail::Diffs => describe(action, &state.ledger),
        };
        add(&mut action.units(), change);
    }
    for (module, owners) in &plan.kernel.modules {
        add(&mut owners.iter(), change("load", module));
    }
    for sysctl in &plan.kernel.sysctls {
        let record = state.boot.sysctls.get(&sysctl.record);
        let mut units = sysctl
            .owners
            .iter()
            .chain(record.iter().flat_map(|it| &it.owners));
        add(
            &mut units,
            change("set", format!("{}={}", sysctl.key, sysctl.value)),
        );
    }
    for (unit, run) in &plan.runs {
        add(&mut [unit].into_iter(), change("apply", run.path.display()));
    }
    for (name, outline) in &mut outlines {
        let followed = plan.intent.units.get(name).map(|it| &it.follows);
        let earlier = state.boot.units.get(name).map(|it| &it.role);
        let earlier = earlier
            .iter()
            .flat_map(|it| it.restart.iter().chain(it.unit.iter().map(|it| &it.name)));
        let services = BTreeSet::from_iter(followed.into_iter().flatten().chain(earlier));
        let asked = services.into_iter().filter_map(|service| {
            let before = state.boot.services.get(service).and_then(|it| it.pending());
            let after = plan
                .intent
                .pending
                .get(service)
                .filter(|it| Some(**it) != before)?;
            Some((service, *after))
        });
        let asked = Vec::from_iter(asked);
        let alters_a_unit = asked.iter().any(|(_, it)| it.altered);
        outline.extend((plan.reload && alters_a_unit).then(|| change("reload", "systemd")));
        outline.extend(
            asked
                .into_iter()
                .filter_map(|(it, asked)| Some(change(verb(asked)?, it))),
        );
    }
    outlines
}

fn verb(pending: PendingAction) -> Option<&'static str> {
    Some(match (pending.refresh, pending.start || pending.resume) {
        _ if pending.stop => "stop",
        (Some(OnChange::Reload), true) => "reload-or-start",
        (Some(OnChange::Reload), false) => "reload-if-running",
        (Some(_), true) => "restart-or-start",
        (Some(_), false) => "restart-if-running",
        (None, true) => "start",
        (None, false) => return None,
    })
}

fn file_verb(action: &Action) -> &'static str {
    match (
        &action.work,
        &action.found.shape.body,
        &action.target().shape.body,
    ) {
        (_, _, Body::Absent) => "remove",
        (Work::Release(_), ..) => "restore",
        (_, Body::Absent, _) => "create",
        _ => "change",
    }
}

fn describe(action: &Action, ledger: &Ledger) -> Change {
    let entry = ledger.files.get(&action.path);
    let secret = matches!(&action.work, Work::Lay { step, .. } if step.secret)
        || entry.is_some_and(|entry| entry.secret || entry.original_is_secret);
    let old = &action.found;
    let new = action.target();
    let verb = file_verb(action);
    let path = action.path.display().to_string();
    let before = summary(&old.shape);
    let after = summary(&new.shape);
    let mut diff = format!("--- {path}\t{before}\n+++ {path}\t{after}\n");
    match (text(old), text(new)) {
        _ if old.shape.body == new.shape.body => {}
        _ if secret => diff += "(not shown: it holds a Secret's value)\n",
        (Some(old), Some(new)) => {
            // Only a line feed ends a line. A lone carriage return is part of one.
            let [old, new] = [old, new].map(|text| Vec::from_iter(text.split_inclusive('\n')));
            let lines = similar::TextDiff::configure()
                .timeout(Duration::from_secs(1))
                .newline_terminated(true)
                .diff_slices(&old, &new);
            diff += &lines.unified_diff().to_string();
        }
        _ if old.bytes().and(new.bytes()).is_none() => {
            diff += "(not shown: it is a download, or over 1 MiB)\n"
        }
        _ => diff += "(not shown: it is no text)\n",
    }
    Change {
        diff,
        ..change(verb, path)
    }
}

fn text(version: &Version) -> Option<&str> {
    let text = str::from_utf8(version.bytes()?);
    text.ok().filter(|text| !text.contains('\0'))
}

fn summary(Shape { body, meta }: &Shape) -> String {
    let kind = match body {
        Body::Absent => return "absent".to_owned(),
        Body::Symlink(target) => return format!("link to {}", String::from_utf8_lossy(target)),
        Body::File(_) => "file",
        Body::Directory => "directory",
    };
    format!("{kind} {:04o} {}:{}", meta.mode, meta.uid, meta.gid)
}
