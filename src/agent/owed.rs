//! Works out what systemd is owed for a change of files, before the files change.

use super::{
    desired::Desired,
    node::Node,
    reload,
    survey::{Survey, Work},
};
use crate::{
    config::Layout,
    deadline::Deadline,
    host::{systemctl::Systemd, tree::split},
    plan::{
        boot::Role,
        ledger::Body,
        wish::{self, Change, Context},
    },
    unit::{Source, Spec, UnitName},
};
use anyhow::Result;
use std::{collections::BTreeSet, path::PathBuf, time::Duration};

/// systemd's unit directories, as the ledger spells them.
fn unit_dirs(layout: &Layout) -> Vec<PathBuf> {
    let resolve = |dir: PathBuf| {
        dir.canonicalize()
            .ok()
            .filter(|_| layout.root.is_none())
            .unwrap_or(dir)
    };
    layout.systemd_dirs().into_iter().map(resolve).collect()
}

/// The units whose files are among `paths`.
pub fn unit_files<'a>(
    layout: &Layout,
    paths: impl Iterator<Item = &'a PathBuf>,
) -> BTreeSet<UnitName> {
    let dirs = unit_dirs(layout);
    let files = paths
        .map(|path| split(path))
        .filter(|(dir, _)| dirs.iter().any(|known| known == dir));
    files
        .filter_map(|(_, name)| name.to_str()?.to_owned().try_into().ok())
        .collect()
}

/// Records what systemd is owed once the survey's files are in place, and saves that.
pub fn prepare(
    node: &mut Node,
    desired: &Desired,
    survey: &Survey,
    laid: BTreeSet<UnitName>,
) -> Result<()> {
    record(node, desired, survey, laid);
    if survey.actions.is_empty() {
        Ok(())
    } else {
        node.save_boot()
    }
}

pub fn record(node: &mut Node, desired: &Desired, survey: &Survey, laid: BTreeSet<UnitName>) {
    let layout = &node.settings.layout;
    let writes = || survey.actions.iter().filter(|action| action.writes());
    let touched: BTreeSet<_> = writes()
        .flat_map(|action| action.owners.iter().chain(&action.former))
        .collect();
    let known: BTreeSet<_> = node
        .boot
        .units
        .keys()
        .chain(&desired.gone)
        .chain(desired.choices.keys())
        .cloned()
        .collect();
    let mut changes = Vec::new();
    for name in known.iter().filter(|name| !desired.is_frozen(name)) {
        let next = desired.choices.get(name).and_then(|choice| choice.taken());
        let in_effect = node.boot.units.get(name).map_or("", |run| &run.revision);
        let past = node
            .cache
            .units
            .get(name)
            .and_then(|history| history.current.as_ref());
        let files_changed = touched.contains(name);
        if !files_changed
            && next.map_or(in_effect.is_empty() && past.is_none(), |next| {
                next.revision.id == in_effect
            })
        {
            continue;
        }
        if let Some(next) = next.filter(|next| next.revision.id != in_effect) {
            next.spec
                .warnings()
                .for_each(|warning| log::warn!("Unit {name}: {warning}"));
        }
        let past = past.filter(|past| {
            in_effect.is_empty() && next.is_none_or(|next| next.revision.id != past.id)
        });
        changes.push(Change {
            name,
            next: next.map(|next| (next.revision.id.as_str(), Role::from(&*next.spec))),
            remembered: past
                .and_then(|past| past.spec.parse().ok())
                .map(|spec| Role::from(&*spec))
                .unwrap_or_default(),
            files_changed,
            unconditional: next.is_some_and(|next| is_unconditional(&next.spec)),
        });
    }
    let systemd = Systemd::of(layout, Deadline::after(Duration::ZERO));
    let protected = |name: &UnitName| systemd.is_some_and(|systemd| systemd.is_protected(name));
    wish::record(
        &mut node.boot,
        changes,
        &Context {
            protected: &protected,
            laid,
            vanishing: vanishing(layout, survey),
        },
    );
    if systemd.is_some() {
        reload::record(&mut node.boot, layout, &unit_dirs(layout), survey);
    } else {
        node.boot.services.clear();
    }
}

fn is_unconditional(spec: &Spec) -> bool {
    spec.files.iter().all(|file| match &file.source {
        Source::Content(content) => !content.windows(9).any(|word| word == b"Condition"),
        _ => false,
    })
}

/// The units that lose their only file.
fn vanishing(layout: &Layout, survey: &Survey) -> BTreeSet<UnitName> {
    let removals = survey.actions.iter().filter(
        |action| matches!(&action.work, Work::Release(left) if left.shape.body == Body::Absent),
    );
    // A link is an alias or a mask, and the unit itself stays.
    let removed: BTreeSet<_> = removals
        .filter(|action| matches!(action.found.shape.body, Body::File(_)))
        .map(|action| &action.path)
        .collect();
    let dirs = unit_dirs(layout);
    let remains = |path: PathBuf| {
        survey.claims.files.contains_key(&path)
            || (!removed.contains(&path) && path.symlink_metadata().is_ok())
    };
    let mut names = unit_files(layout, removed.iter().copied());
    names.retain(|name| !dirs.iter().any(|dir| remains(dir.join(name.as_str()))));
    names
}
