//! Decides whether systemd has to reload, which takes longer than all else in a small pass.
//!
//! systemd reads a unit's file when it first needs the unit. So a file for a name that it has
//! never heard of needs no reload, and on a root that is new at each boot that is the usual case.

use super::{action::Action, observed::System, select::Choices};
use crate::state::boot::Boot;
use crate::state::ledger::Body;
use crate::unit::UnitName;
use std::collections::BTreeSet;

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

/// What systemd has yet to be told of.
#[derive(Debug, PartialEq)]
pub struct Unread {
    pub changes: bool,
    /// The units with a first file.
    pub new_units: BTreeSet<UnitName>,
}

pub fn unread(actions: &[Action], choices: &Choices, boot: &Boot, system: &System) -> Unread {
    let mut unread = Unread {
        changes: boot.reload,
        new_units: boot.new_units.clone(),
    };
    // A unit with no file anywhere can only come from a generator, whichever file that reads.
    let needs_generator = |owner: &String| {
        let taken = choices.units.get(owner).and_then(|choice| choice.taken());
        taken
            .and_then(|taken| taken.spec.unit.as_ref())
            .is_some_and(|unit| {
                !unit.defined
                    && !unit.mask
                    && !system.has_file_for(unit.name.template().as_ref().unwrap_or(&unit.name))
            })
    };
    for action in actions.iter().filter(|action| action.changes()) {
        // Templates and instances stand for other names too. Another file of the name may be an
        // alias, whose unit is in memory under its true name.
        let is_new = |name: &UnitName| {
            matches!(action.target().shape.body, Body::File(_))
                && !name.as_str().contains('@')
                && action.before.shape.body == Body::Absent
                && !system.generated.contains(name.as_str())
                && system
                    .dirs_with(name.as_str())
                    .all(|dir| action.path.starts_with(dir))
        };
        if let Some(name) = system.unit_at(&action.path).filter(is_new) {
            unread.new_units.insert(name);
        } else {
            let path = action.path.to_string_lossy();
            unread.changes |= system.is_in_unit_dir(&action.path)
                || READ_AT_RELOAD.iter().any(|part| path.contains(part))
                || action.owners.iter().any(needs_generator);
        }
    }
    unread
}

impl Unread {
    /// `None` while systemd can't be asked. A unit that another names is in memory even with no
    /// file, and stays so until a reload.
    pub fn needs_reload(&self, system: &System) -> Option<bool> {
        if self.changes {
            return Some(true);
        }
        let units: Vec<_> = self
            .new_units
            .iter()
            .map(|name| system.units.get(name))
            .collect();
        units
            .into_iter()
            .try_fold(false, |any, unit| Some(any || unit?.in_memory))
    }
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
                .put("a", &file(path, "content: x"))
                .settle();
            assert_eq!(effects.contains("reload"), reloads, "{path}");
        }
    }
}
