//! What is to stand at one path, given the claims on it, the ledger's entry, and what stands there.

use super::access::{access, behind_link, inherited, new_directory};
use super::brought;
use super::claim::{Claim, Wanted};
use super::links;
use super::merge::{self, Part};
use super::original::{self, Adopted};
use crate::plan::observed::Observed;
use crate::state::ledger::{
    ACL, Body, Brought, Content, Entry, Meta, Shape, Sharing, Version, Xattrs,
};
use crate::unit::{Bytes, Lists, Strategy, digest};
use anyhow::{Context, Result, bail};
use std::collections::HashSet;
use std::path::{Path, PathBuf};

#[derive(Debug)]
pub struct Step {
    pub adopted: Option<Adopted>,
    pub target: Version,
    pub strategy: Strategy,
    /// For a shared file, the record of what is put into it.
    pub trace: Option<Bytes>,
    pub sharing: Option<Sharing>,
    /// Each list that has lost items of the file's own, with the Unit that sets it.
    pub shortened: Vec<(String, String)>,
    /// The target may hold a Secret's value.
    pub secret: bool,
    /// What a shared file holds already stays: some Unit has a part in it that can't be told now.
    pub additive: bool,
    /// The entry's field of that name, if it changes.
    pub brought: Option<Brought>,
    /// The entry's field of that name.
    pub behind_link: Option<Meta>,
    /// The entry's field of that name.
    pub named: Option<PathBuf>,
}

impl Step {
    pub fn is_alone(&self) -> bool {
        self.sharing.as_ref().is_some_and(|it| it.is_alone)
    }
}

pub fn lay(
    path: &Path,
    claims: &[Claim],
    entry: Option<&Entry>,
    found: &Version,
    additive: bool,
    observed: &Observed,
) -> Result<Step> {
    let first = claims.first().context("no Unit wants it")?;
    let new = observed.new_file;
    // What is wanted already is ours, even if the ledger could not be told of it.
    let in_place = match (&first.wanted, &found.shape.body) {
        (Wanted::Content(_), _) if first.strategy != Strategy::Replace => false,
        (Wanted::Content(ours), body) => match (ours, &found.content) {
            (Content::Held(ours), Some(Content::Held(theirs))) => ours == theirs,
            (_, theirs) => theirs.is_some() && ours.body() == *body,
        },
        (Wanted::Symlink(ours), Body::Symlink(target)) => ours == target,
        _ => false,
    };
    let adopted = match entry {
        Some(_) if in_place => None,
        _ => original::adopt(entry, found, observed),
    };
    let recorded = entry.map_or(&found.shape, |entry| &entry.original);
    let original = adopted.as_ref().map_or(recorded, |it| &it.version.shape);
    let original = original.clone();
    let mut step = Step {
        adopted,
        target: Version::absent(new),
        strategy: first.strategy,
        trace: None,
        sharing: None,
        shortened: Vec::new(),
        secret: claims.iter().any(|claim| claim.secret),
        additive,
        brought: None,
        behind_link: None,
        named: first.named.clone(),
    };
    let bare = |body, base| Version::bare(body, access(claims, base, None));
    step.target = match (&first.wanted, &found.shape.body) {
        (Wanted::Directory, Body::Directory) if original.body == Body::Directory => {
            bare(Body::Directory, original.meta)
        }
        (Wanted::Directory, Body::Directory | Body::Absent) if !original.body.needs_copy() => {
            bare(Body::Directory, new_directory(path, observed))
        }
        (Wanted::Directory, _) => bail!("it exists, and is not a directory"),
        (_, Body::Directory) => bail!("it is a directory"),
        (Wanted::Absent, _) => Version::absent(new),
        (Wanted::Symlink(target), _) => {
            bare(Body::Symlink(target.clone()), Meta { mode: 0o777, ..new })
        }
        (Wanted::Content(content), _) if first.strategy == Strategy::Replace => {
            let recorded = entry.filter(|_| step.adopted.is_none());
            step.behind_link = links::target(&original.body).map(|target| {
                let recorded = recorded.and_then(|entry| entry.behind_link);
                recorded.unwrap_or_else(|| behind_link(path, &target, observed))
            });
            let taken_over = match original.body {
                _ if step.secret => None,
                Body::File(_) => Some(inherited(original.meta, observed)),
                _ => step.behind_link,
            };
            let body = if in_place {
                found.shape.body.clone()
            } else {
                content.body()
            };
            let mut target = bare(body, taken_over.unwrap_or(new));
            target.content = Some(content.clone());
            // The group's bits of a mode mean something else beside an ACL, so the two go together.
            let keeps_mode = taken_over.is_some() && claims.iter().all(|it| it.mode.is_none());
            if keeps_mode && !target.shape.same(&found.shape) {
                target.xattrs = Some(original_acl(&step, entry, found, observed));
            }
            target
        }
        (Wanted::Content(_), _) => share(&mut step, claims, entry, found, &original, observed)?,
    };
    let is_on_record = entry.is_some_and(|entry| {
        entry.brought.is_some()
            && entry.has_laid(&step.target.shape.body)
            && (entry.secret || !step.secret)
    });
    if !is_on_record && step.target.content.is_some() {
        let earlier = entry.and_then(|entry| entry.brought.as_ref());
        step.brought = Some(brought::record(claims, earlier, observed));
    }
    Ok(step)
}

/// The original's ACL, as all of a file's attributes. With none, the file gets none from its
/// directory either.
fn original_acl(
    step: &Step,
    entry: Option<&Entry>,
    found: &Version,
    observed: &Observed,
) -> Xattrs {
    let xattrs = match (&step.adopted, entry) {
        (Some(adopted), _) => adopted.version.xattrs.clone(),
        (None, Some(entry)) => match original::backup(entry, observed) {
            Ok(backup) => backup.xattrs,
            Err(_) => found.xattrs.clone(),
        },
        (None, None) => None,
    };
    let mut xattrs = xattrs.unwrap_or_default();
    xattrs.retain(|name, _| name == ACL);
    xattrs
}

/// The target for a file that others write too. Gives `step` its trace.
fn share(
    step: &mut Step,
    claims: &[Claim],
    entry: Option<&Entry>,
    found: &Version,
    original: &Shape,
    observed: &Observed,
) -> Result<Version> {
    let present = observed.bytes_of(found)?;
    let base = match (&step.adopted, entry) {
        _ if step.additive => None,
        (Some(adopted), _) => Some(observed.bytes_of(&adopted.version)?),
        (None, Some(entry)) => original::base(entry, observed).ok(),
        (None, None) => None,
    };
    let original_is_secret = step.adopted.as_ref().is_some_and(|it| it.secret)
        || entry.is_some_and(|entry| entry.original_is_secret);
    let was_secret = entry.is_some_and(|entry| entry.secret);
    let ceiling = match (&base, &found.content) {
        (None, Some(_)) => was_secret.then_some(found.shape.meta),
        _ => original_is_secret.then_some(original.meta),
    };
    let parts = claims.iter().filter_map(|claim| match &claim.wanted {
        Wanted::Content(Content::Held(text)) => Some(Part {
            text,
            lists: claim.lists,
        }),
        _ => None,
    });
    let parts = Vec::from_iter(parts);
    let base = base.as_ref().unwrap_or(&present);
    let is_secret = step.secret || was_secret || original_is_secret;
    let put_in = |base: &[u8]| match merge::put_in(step.strategy, base, &parts, &present) {
        // An error about one Unit's part may quote another's, or what an earlier one left in the file.
        Err(error) if is_secret => Err(merge::redact_merge(error)),
        other => other,
    };
    let mut shared = put_in(base)?;
    let is_alone = !step.additive && entry.is_some_and(|entry| original::is_removed(entry, found));
    if is_alone {
        shared = merge::Shared {
            trace: shared.trace,
            ..put_in(b"")?
        };
    }
    let sharing = sharing(&parts, is_alone);
    let earlier = entry.and_then(|entry| entry.laid.last()?.sharing.as_ref());
    let is_edit = earlier.is_some_and(|earlier| earlier.parts != sharing.parts);
    // Another writer's layout starts no fight.
    let content = if shared.is_present && !is_edit {
        present.clone()
    } else {
        shared.content
    };
    let unit = |index: usize| claims.get(index).filter(|it| !it.secret).map(|it| &it.unit);
    let shortened = shared.shortened.into_iter();
    step.shortened
        .extend(shortened.filter_map(|(at, list)| Some((unit(at)?.clone(), list))));
    step.sharing = Some(sharing);
    let meta = match original.body {
        Body::Symlink(_) => observed.new_file,
        _ => original.meta,
    };
    step.trace = Some(shared.trace);
    step.secret |= ceiling.is_some();
    Ok(Version {
        shape: Shape {
            body: Body::of(&content),
            meta: access(claims, meta, ceiling),
        },
        content: Some(Content::Held(content)),
        xattrs: found.xattrs.clone(),
    })
}

fn sharing(parts: &[Part], is_alone: bool) -> Sharing {
    let mut seen = HashSet::new();
    let texts = parts.iter().map(|part| part.text);
    let distinct = Vec::from_iter(texts.filter(|text| seen.insert(*text)));
    let adds = parts.iter().any(|part| part.lists == Lists::Add);
    Sharing {
        parts: format!("{:.16}", digest(&distinct)),
        lists: if adds { Lists::Add } else { Lists::Replace },
        is_alone,
    }
}

#[cfg(test)]
mod tests {
    use crate::plan::testing::*;

    #[test]
    fn a_file_gets_its_content_and_mode_and_gives_both_back() {
        for (fields, content, mode) in [
            ("content: ours", "ours", 0o640),
            ("content: ours, mode: '0755'", "ours", 0o755),
            (
                "content: ours, strategy: Append",
                "{\"a\": 1}\nours\n",
                0o640,
            ),
            (
                "content: '{\"a\": 2}', strategy: MergeJson",
                "{\"a\": 2}",
                0o640,
            ),
            ("secretKeyRef: {name: s, key: k}", "hush", 0o600),
        ] {
            let mut world = World::default();
            world
                .cluster
                .values
                .insert("Secret/s/k".into(), "hush".into());
            let before = world.write("/etc/x", "{\"a\": 1}", 0o640).disk.clone();
            world.put("a", &file("/etc/x", fields)).settle();
            assert_eq!(
                (world.read("/etc/x"), world.mode("/etc/x")),
                (Some(content), mode)
            );
            assert_eq!(world.status("a"), "Applied");
            world.delete("a").settle();
            assert_eq!(world.disk, before, "{fields}");
        }
    }

    #[test]
    fn a_mode_that_only_an_upgrade_changes_restarts_nothing_and_an_edit_of_it_does() {
        let spec = |fields| format!("{}, restart: [h.service]", file("/etc/x", fields));
        for is_rebooted in [false, true] {
            let mut world = World::default();
            world.host("h.service").write("/etc/x", "theirs", 0o600);
            world.put("a", &spec("content: ours")).settle();
            // As version 0.3.0 left it.
            let entry = world.state.ledger.files.values_mut().next().unwrap();
            entry.laid[0].shape.meta.mode = 0o644;
            entry.brought = None;
            world.write("/etc/x", "ours", 0o644);
            if is_rebooted {
                world.state.boot = Default::default();
            }
            assert_eq!(world.settle(), "+/etc/x");
            assert_eq!(world.mode("/etc/x"), 0o600);
            for (fields, mode) in [
                ("content: ours, mode: '0644'", 0o644),
                ("content: ours", 0o600),
            ] {
                assert_eq!(
                    world.put("a", &spec(fields)).settle(),
                    "+/etc/x, Restart h.service"
                );
                assert_eq!(world.mode("/etc/x"), mode);
            }
        }
    }
}
