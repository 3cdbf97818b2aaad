//! `apply --dry-run`: the plan that a pass would carry out, with diffs. Nothing is written.

use super::apply::Runner;
use super::pass::Pass;
use crate::config::Settings;
use crate::plan::action::{Action, Work};
use crate::plan::desired::Trigger;
use crate::state::health::report;
use crate::state::ledger::{Body, Ledger, Shape, Version};
use crate::state::node::{Effect, Results};
use crate::state::service::PendingAction;
use crate::state::unit::State;
use crate::store::local::Local;
use crate::unit::{OnChange, Report};
use anyhow::Result;
use serde::Serialize;
use std::collections::BTreeSet;
use std::time::Duration;

#[derive(Serialize)]
pub struct Preview {
    #[serde(flatten)]
    pub report: Report,
    pub changes: Vec<Change>,
}

#[derive(Serialize)]
pub struct Change {
    pub action: &'static str,
    /// A path, a systemd unit, a module or a sysctl.
    pub target: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub diff: String,
}

fn change(action: &'static str, target: impl ToString) -> Change {
    Change {
        action,
        target: target.to_string(),
        diff: String::new(),
    }
}

pub fn preview(settings: &Settings, offline: bool, given: &Local) -> Result<Preview> {
    let mut runner = Runner::start(settings, Trigger::DryRun);
    runner.input.extra = Some(given);
    if !offline {
        runner.pull()?;
    }
    let mut pass = Pass::open(settings, &mut runner.host, &runner.input)?;
    let (mut plan, now) = pass.observe_and_plan();

    let writes = || plan.files.iter().filter(|action| action.writes());
    let mut changes = Vec::from_iter(writes().map(|action| describe(action, &pass.state.ledger)));
    changes.sort_by(|a, b| a.target.cmp(&b.target));
    for module in plan.kernel.modules.keys() {
        changes.push(change("load", module));
    }
    for sysctl in &plan.kernel.sysctls {
        changes.push(change("set", format!("{}={}", sysctl.key, sysctl.value)));
    }
    changes.extend(plan.reload.then(|| change("reload", "systemd")));
    for (name, pending) in &plan.intent.pending {
        changes.extend(verb(*pending).map(|verb| change(verb, name)));
    }

    let changing: BTreeSet<_> = writes().flat_map(|action| &action.owners).collect();
    for (name, unit) in &mut plan.intent.units {
        if changing.contains(name) || matches!(unit.effect, Effect::Lay { fresh: true, .. }) {
            unit.obstacle
                .get_or_insert(State::Postponed("would be applied".to_owned()));
        }
    }
    pass.state.update(&plan.intent, Results::default(), now);
    pass.state.reassess();
    let report = report(&pass.state.boot);
    Ok(Preview { report, changes })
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

fn describe(action: &Action, ledger: &Ledger) -> Change {
    let entry = ledger.files.get(&action.path);
    let secret = matches!(&action.work, Work::Lay { step, .. } if step.secret)
        || entry.is_some_and(|entry| entry.secret || entry.original_is_secret);
    let (old, new) = (&action.found, action.target());
    let verb = match (&action.work, &old.shape.body, &new.shape.body) {
        (_, _, Body::Absent) => "remove",
        (Work::Release(_), ..) => "restore",
        (_, Body::Absent, _) => "create",
        _ => "change",
    };
    let path = action.path.display().to_string();
    let (before, after) = (summary(&old.shape), summary(&new.shape));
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
        _ => diff += "(not shown: it is no text)\n",
    }
    Change {
        diff,
        ..change(verb, path)
    }
}

fn text(version: &Version) -> Option<&str> {
    let text = str::from_utf8(version.content.as_deref().unwrap_or_default());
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
