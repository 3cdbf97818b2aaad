//! Decides whether systemd has to reload, which takes longer than all else in a small pass.
//!
//! systemd reads a unit's file when it first needs the unit. So a file for a name that it has
//! never heard of needs no reload, and on a root that is new at each boot that is the usual case.

use crate::plan::files::action::Action;
use crate::plan::observed::System;
use crate::plan::revisions::select::Choices;
use crate::state::ledger::Body;
use crate::state::node::Intent;
use crate::unit::UnitName;

/// Parts of the paths that systemd, or one of its generators, reads when it reloads.
const READ_AT_RELOAD: [&str; 8] = [
    "/systemd/system.conf",
    "/systemd/system-generators/",
    "/etc/fstab",
    "/etc/crypttab",
    "/etc/veritytab",
    "/etc/integritytab",
    "/etc/init.d/",
    "/containers/systemd/",
];

/// Adds to `intent` what systemd has to be told of because of `actions`.
pub fn note_unread(intent: &mut Intent, actions: &[Action], choices: &Choices, system: &System) {
    // A unit with no file anywhere can only come from a generator, whichever file that reads.
    let needs_generator = |owner: &String| {
        let taken = choices.units.get(owner).and_then(|choice| choice.taken());
        let unit = taken.and_then(|taken| taken.spec.unit.as_ref());
        unit.is_some_and(|unit| {
            let file = unit.name.template().unwrap_or_else(|| unit.name.clone());
            !unit.defined && !unit.mask && !system.has_file_for(&file)
        })
    };
    for action in actions.iter().filter(|action| action.changes()) {
        // Templates and instances stand for other names too. Another file of the name may be an
        // alias, whose unit is in memory under its true name.
        let is_new = |name: &UnitName| {
            let mut dirs = system.dirs_with(name.as_str());
            matches!(action.target().shape.body, Body::File(_))
                && !name.as_str().contains('@')
                && action.before.shape.body == Body::Absent
                && !system.generated.contains(name.as_str())
                && dirs.all(|dir| action.path.starts_with(dir))
        };
        if let Some(name) = system.unit_at(&action.path).filter(is_new) {
            intent.new_units.insert(name);
        } else {
            let path = action.path.to_string_lossy();
            intent.reload |= system.is_in_unit_dir(&action.path)
                || READ_AT_RELOAD.iter().any(|part| path.contains(part))
                || action.owners.iter().any(needs_generator);
        }
    }
}

/// `None` while systemd can't be asked. A unit that another names is in memory even with no
/// file, and stays so until a reload.
pub fn needs_reload(intent: &Intent, system: &System) -> Option<bool> {
    if intent.reload {
        return Some(true);
    }
    // All are looked up first, so that one round asks for all that are unknown.
    let units = Vec::from_iter(intent.new_units.iter().map(|name| system.units.get(name)));
    let units: Option<Vec<_>> = units.into_iter().collect();
    Some(units?.iter().any(|unit| unit.in_memory))
}

#[cfg(test)]
mod tests {
    use crate::plan::testing::*;

    #[test]
    fn systemd_reloads_only_for_what_it_has_to_be_told() {
        for (path, reloads) in [
            ("/etc/motd", false),
            ("/etc/systemd/system/new.service", false),
            ("/etc/systemd/system/new@.service", true),
            ("/etc/systemd/system/h.service", true),
            ("/etc/systemd/system/h.service.d/x.conf", true),
            ("/etc/systemd/system.conf.d/x.conf", true),
            ("/etc/fstab", true),
        ] {
            let mut world = World::default();
            let effects = world
                .host("h.service")
                .put("a", &file(path, "content: '# x'"))
                .settle();
            assert_eq!(effects.contains("reload"), reloads, "{path}");
        }
    }
}
