//! `apply --dry-run`: the plan that a pass would carry out, with diffs. Nothing is written.

use super::{
    apply::{self, Budget, Options},
    node::Shelves,
    owed,
    pass::{Input, Pass},
    reload,
    survey::{Action, Work},
};
use crate::{
    config::Settings,
    host::{kernel, systemctl::Systemd},
    plan::{
        boot::Boot,
        claims::Claims,
        ledger::{Body, Shape},
        step::Version,
    },
    store::local::Local,
    unit::{OnChange, Phase, Report},
};
use anyhow::Result;
use serde::Serialize;
use std::{collections::BTreeSet, time::Duration};

#[derive(Serialize)]
pub struct Plan {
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

pub fn plan(settings: &Settings, options: Options, given: &Local) -> Result<Plan> {
    let budget = Budget::start(settings.deadline);
    let mut input = Input {
        extra: Some(given),
        ..Input::offline(budget.work)
    };
    apply::pull(settings, options, budget, &mut input, false)?;
    let shelves = Shelves::new(settings);
    let mut pass = Pass::open(settings, &shelves, &input, false)?;
    let mut desired = pass.choose();
    let survey = pass.files.survey(&pass.node, &mut desired, true);
    let writes = || survey.actions.iter().filter(|action| action.writes());
    let was_secret = |action: &Action| {
        pass.files
            .ledger
            .files
            .get(&action.path)
            .is_some_and(|entry| entry.secret)
    };
    let mut changes: Vec<_> = writes()
        .map(|action| describe(action, action.secret || was_secret(action)))
        .collect();

    let units = &pass.node.boot.units;
    let fresh = desired.taken().filter(|(name, taken)| {
        units
            .get(*name)
            .is_none_or(|run| run.revision != taken.revision.id)
    });
    let changing: BTreeSet<_> = fresh
        .map(|(name, _)| name)
        .chain(writes().flat_map(|action| &action.owners))
        .cloned()
        .collect();
    if settings.layout.root.is_none() {
        let modules: BTreeSet<_> = desired
            .taken()
            .flat_map(|(_, taken)| &taken.spec.kernel_modules)
            .collect();
        let missing = modules
            .into_iter()
            .filter(|module| !pass.node.boot.modules.contains(*module));
        changes.extend(missing.map(|module| change("load", module)));
        changes.extend(sysctl_changes(&pass.node.boot, &survey.claims, |owner| {
            desired.is_frozen(owner)
        }));
    }
    let laid = owed::unit_files(&settings.layout, pass.files.ledger.files.keys());
    owed::record(&mut pass.node, &desired, &survey, laid);
    if let Some(systemd) = Systemd::of(&settings.layout, budget.work)
        && reload::is_needed(&pass.node.boot, systemd).unwrap_or(true)
    {
        changes.push(change("reload", "systemd"));
    }
    changes.extend(job_changes(&pass.node.boot));
    pass.take_stock(&mut desired, &survey, &Default::default());
    for name in changing {
        let run = pass.node.boot.units.entry(name).or_default();
        run.standing
            .obstacle
            .get_or_insert((Phase::Pending, "would be applied".to_owned()));
    }
    pass.judge();
    Ok(Plan {
        report: pass.node.boot.report(),
        changes,
    })
}

fn sysctl_changes(boot: &Boot, claims: &Claims, is_frozen: impl Fn(&str) -> bool) -> Vec<Change> {
    let set = claims.sysctls.iter().filter_map(|(key, (value, _))| {
        let present = kernel::read_sysctl(key.path());
        let recorded = boot
            .sysctls
            .get(key.path())
            .and_then(|record| record.set.as_ref());
        let in_effect =
            present.as_ref() == Some(value) || recorded == Some(&(value.clone(), present));
        (!in_effect).then(|| change("set", format!("{}={value}", key.path())))
    });
    let restored = boot.sysctls.iter().filter(|(key, record)| {
        !claims.sysctls.keys().any(|claimed| claimed.path() == *key)
            && !record.owners.iter().any(|owner| is_frozen(owner))
    });
    set.chain(restored.filter_map(|(key, record)| {
        Some(change(
            "set",
            format!("{key}={}", record.original.as_ref()?),
        ))
    }))
    .collect()
}

fn job_changes(boot: &Boot) -> Vec<Change> {
    let wishes = boot.services.iter().filter_map(|(name, service)| {
        let wish = service.wish?;
        let action = match (wish.refresh, wish.start || wish.resume) {
            _ if wish.stop => "stop",
            (Some(OnChange::Reload), true) => "reload-or-start",
            (Some(OnChange::Reload), false) => "reload-if-running",
            (Some(_), true) => "restart-or-start",
            (Some(_), false) => "restart-if-running",
            (None, true) => "start",
            (None, false) => return None,
        };
        Some(change(action, name))
    });
    wishes.collect()
}

fn describe(action: &Action, secret: bool) -> Change {
    let (old, new) = (&action.found, action.target());
    let verb = match (&action.work, &old.shape.body, &new.shape.body) {
        (_, _, Body::Absent) => "remove",
        (Work::Release(_), ..) => "restore",
        (_, Body::Absent, _) => "create",
        _ => "change",
    };
    let path = action.path.display().to_string();
    let mut diff = format!(
        "--- {path}\t{}\n+++ {path}\t{}\n",
        summary(&old.shape),
        summary(&new.shape)
    );
    match (text(old), text(new)) {
        _ if old.shape.body == new.shape.body => {}
        _ if secret => diff += "(not shown: it holds a Secret's value)\n",
        (Some(old), Some(new)) => {
            let lines = similar::TextDiff::configure()
                .timeout(Duration::from_secs(1))
                .diff_lines(old, new);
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
    str::from_utf8(version.content.as_deref().unwrap_or_default())
        .ok()
        .filter(|text| !text.contains('\0'))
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
