//! What to ask of systemd when Units change.

use super::{
    boot::{Boot, Role},
    service::Wish,
};
use crate::unit::{OnChange, SystemdUnit, UnitName};
use std::collections::BTreeSet;

/// A Unit whose revision, or whose files, are about to change.
pub struct Change<'a> {
    pub name: &'a str,
    /// The revision that comes into effect, and its role. `None` if the Unit goes.
    pub next: Option<(&'a str, Role)>,
    /// Its role in an earlier boot, whose files may still be on the disk.
    pub remembered: Role,
    pub files_changed: bool,
    /// Its definition has no `Condition`.
    pub unconditional: bool,
}

/// What the pass knows about the node's systemd units.
pub struct Context<'a> {
    /// kubelet and the container runtime, which bootunit never starts or stops of its own accord.
    pub protected: &'a dyn Fn(&UnitName) -> bool,
    /// The units whose files bootunit had laid before this pass.
    pub laid: BTreeSet<UnitName>,
    /// The units that will have no file at all after it.
    pub vanishing: BTreeSet<UnitName>,
}

/// Records the changes, and what they call for, in `boot`.
pub fn record(boot: &mut Boot, changes: Vec<Change>, context: &Context) {
    let mut left = Vec::new();
    for change in changes {
        let mut run = boot.units.remove(change.name).unwrap_or_default();
        let before = if run.revision.is_empty() {
            change.remembered
        } else {
            run.role.clone()
        };
        let (revision, role) = change.next.clone().unwrap_or_default();
        let fresh = run.revision != revision;
        if fresh {
            // What the revision before restarted has yet to come through that.
            run.follows.retain(|name| role.restart.contains(name));
        }
        if let Some(unit) = &role.unit {
            let wish = wish_for(boot, &unit.name);
            wish.stop = unit.mask && (fresh || wish.stop);
            wish.start |= fresh && !unit.mask && !unit.name.is_template();
            wish.plain = unit.defined && change.unconditional;
            if change.files_changed && !unit.mask {
                wish.refresh(unit.on_change);
            }
            run.follows.insert(unit.name.clone());
        }
        if change.files_changed {
            for name in role.restart.iter().chain(&before.restart) {
                wish_for(boot, name).refresh(OnChange::Restart);
            }
            run.follows.extend(role.restart.iter().cloned());
        }
        let stays = |old: &SystemdUnit| {
            role.unit
                .as_ref()
                .is_some_and(|new| (&new.name, new.mask) == (&old.name, old.mask))
        };
        left.extend(
            before
                .unit
                .filter(|old| !stays(old))
                .map(|old| (old, change.files_changed)),
        );
        if change.next.is_some() {
            (run.revision, run.role) = (revision.to_owned(), role);
            boot.units.insert(change.name.to_owned(), run);
        }
    }
    retire(boot, left, context);
}

/// Deals with the systemd units that their Units have left.
fn retire(boot: &mut Boot, left: Vec<(SystemdUnit, bool)>, context: &Context) {
    let in_use = boot.units.values().filter_map(|run| run.role.unit.as_ref());
    let in_use: BTreeSet<_> = in_use.map(|unit| (unit.name.clone(), unit.mask)).collect();
    for (
        SystemdUnit {
            name,
            mask,
            on_change,
            ..
        },
        files_changed,
    ) in left
    {
        let ours = context.laid.contains(&name)
            || name.template().is_some_and(|t| context.laid.contains(&t));
        let started = boot
            .services
            .get(&name)
            .is_some_and(|service| service.started);
        let wanted = in_use.contains(&(name.clone(), mask));
        let wish = wish_for(boot, &name);
        if mask {
            (wish.resume, wish.stop) = (!wanted, wish.stop && wanted);
        } else if ours && started && !wanted {
            *wish = Wish {
                stop: true,
                ..Wish::default()
            };
        } else {
            wish.start &= wanted;
            if files_changed {
                wish.refresh(on_change);
            }
        }
    }
    for name in context
        .vanishing
        .iter()
        .filter(|name| !(context.protected)(name))
    {
        let wish = wish_for(boot, name);
        *wish = Wish {
            stop: true,
            start: wish.start && in_use.contains(&(name.clone(), false)),
            ..Wish::default()
        };
    }
}

fn wish_for<'a>(boot: &'a mut Boot, name: &UnitName) -> &'a mut Wish {
    let wish = boot
        .services
        .entry(name.clone())
        .or_default()
        .wish
        .get_or_insert_default();
    wish.retry = false;
    wish
}
