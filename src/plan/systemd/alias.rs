//! Finds the systemd unit that an alias stands for, as `sshd.service` does for `ssh.service`.

use crate::plan::files::links::{self, Resolver};
use crate::plan::observed::Context;
use crate::state::ledger::Body;
use crate::unit::UnitName;
use std::path::{Path, PathBuf};

/// An alias of an alias is followed to this depth.
const MAX_ALIASES: usize = 8;

/// `name` itself, unless it is an alias.
pub fn true_name(name: &UnitName, resolver: &mut Resolver, context: Context) -> UnitName {
    let mut name = name.clone();
    for _ in 0..MAX_ALIASES {
        match aliased(&name, resolver, context) {
            Some(other) => name = other,
            None => break,
        }
    }
    name
}

/// Whether systemd has a unit of this name, and it isn't masked.
pub fn is_available(name: &UnitName, resolver: &mut Resolver, context: Context) -> bool {
    let name = true_name(name, resolver, context);
    let Context { observed, .. } = context;
    let files = [Some(name.clone()), name.template()].into_iter().flatten();
    for file in files {
        for path in places(&file, resolver, context) {
            match observed.file(&path).map(|found| found.shape.body) {
                Ok(Body::Absent) | Err(_) => {}
                Ok(body) => return !links::target(&body).is_some_and(|it| is_mask(&it)),
            }
        }
    }
    let system = observed.system.as_ref();
    system.is_some_and(|system| system.generated.contains(name.as_str()))
}

fn is_mask(target: &Path) -> bool {
    target == Path::new("/dev/null")
}

/// Where a file for `name` may stand, strongest first.
fn places(name: &UnitName, resolver: &mut Resolver, context: Context) -> Vec<PathBuf> {
    let dirs = context.observed.unit_dirs.iter();
    dirs.flat_map(|dir| resolver.resolve(&dir.join(name.as_str()), false))
        .collect()
}

/// The name that the strongest file for `name` links to. A mask is looked under.
fn aliased(name: &UnitName, resolver: &mut Resolver, context: Context) -> Option<UnitName> {
    for path in places(name, resolver, context) {
        let mut body = context.observed.file(&path).ok()?.shape.body;
        if links::target(&body).is_some_and(|it| is_mask(&it)) {
            let entry = context.state.ledger.files.get(&path);
            body = entry.map_or(Body::Absent, |entry| entry.original.body.clone());
        }
        match links::target(&body) {
            Some(target) if is_mask(&target) => {}
            Some(target) => return unit_at(&path.with_file_name(target), name, resolver, context),
            None if body == Body::Absent => {}
            None => return None,
        }
    }
    let template = aliased(&name.template()?, resolver, context)?;
    template.with_instance_of(name)
}

/// The other unit whose file is `target`. A link to a file outside systemd's directories is no alias.
fn unit_at(
    target: &Path,
    alias: &UnitName,
    resolver: &mut Resolver,
    context: Context,
) -> Option<UnitName> {
    let target = resolver.resolve(target, false).ok()?;
    let file = UnitName::try_from(target.file_name()?.to_str()?.to_owned()).ok()?;
    let is_unit_file = places(&file, resolver, context).contains(&target);
    let name = file.with_instance_of(alias).unwrap_or(file);
    (is_unit_file && name != *alias).then_some(name)
}

#[cfg(test)]
mod tests {
    use crate::plan::testing::*;

    #[test]
    fn a_mask_goes_on_the_unit_that_an_alias_stands_for() {
        for (link, target, name, masked) in [
            ("a.service", "b.service", "a.service", "b.service"),
            ("a.service", "../system/c.service", "a.service", "d.service"),
            ("a.service", "/opt/b.service", "a.service", "a.service"),
            ("a@.service", "b@.service", "a@1.service", "b@1.service"),
            ("a@1.service", "a@.service", "a@1.service", "a@1.service"),
        ] {
            let mut world = World::default();
            world.link(&format!("{UNIT_DIR}/{link}"), target, 0);
            world.link(&format!("{UNIT_DIR}/c.service"), "d.service", 0);
            let spec = format!("unit: {{path: {UNIT_DIR}/{name}, mask: true}}");
            let effects = world.put("a", &spec).settle();
            assert_eq!(effects, format!("+{UNIT_DIR}/{masked}, reload"), "{target}");
            assert_eq!(world.settle(), "", "{target}");
        }
    }
}
