//! What is to stand at one path, given the claims on it, the ledger's entry, and what stands there.

use super::access::{access, opens_up};
use super::claim::{Claim, Wanted};
use super::merge;
use super::observed::Observed;
use super::original::{self, Adopted};
use crate::state::ledger::{Body, Content, Entry, Meta, Shape, Version};
use crate::unit::{Bytes, Strategy};
use anyhow::{Context, Result, bail};

#[derive(Debug)]
pub struct Step {
    pub adopted: Option<Adopted>,
    pub target: Version,
    pub strategy: Strategy,
    /// For a shared file, the record of what is put into it.
    pub trace: Option<Bytes>,
    /// The target may hold a Secret's value.
    pub secret: bool,
    /// What a shared file holds already stays: some Unit has a part in it that can't be told now.
    pub additive: bool,
    /// The mode of the file that it replaces, if by default the target is more readable than that.
    pub opens_up: Option<u32>,
}

pub fn lay(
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
        secret: claims.iter().any(|claim| claim.secret),
        additive,
        opens_up: None,
    };
    let bare = |body, base| Version::bare(body, access(claims, base, None));
    step.target = match (&first.wanted, &found.shape.body) {
        (Wanted::Directory, Body::Directory) if original.body == Body::Directory => {
            bare(Body::Directory, original.meta)
        }
        (Wanted::Directory, Body::Directory | Body::Absent) => {
            bare(Body::Directory, Meta { mode: 0o755, ..new })
        }
        (Wanted::Directory, _) => bail!("it exists, and is not a directory"),
        (_, Body::Directory) => bail!("it is a directory"),
        (Wanted::Symlink(target), _) => {
            bare(Body::Symlink(target.clone()), Meta { mode: 0o777, ..new })
        }
        (Wanted::Content(content), _) if first.strategy == Strategy::Replace => {
            let replaces = matches!(original.body, Body::File(_));
            let inherits = replaces && claims.iter().any(|claim| claim.inherits);
            let body = if in_place {
                found.shape.body.clone()
            } else {
                content.body()
            };
            let mut target = bare(body, if inherits { original.meta } else { new });
            target.content = Some(content.clone());
            let by_default = replaces && claims.iter().all(|claim| claim.mode.is_none());
            step.opens_up = (by_default && opens_up(original.meta, target.shape.meta))
                .then_some(original.meta.mode);
            target
        }
        (Wanted::Content(_), _) => share(&mut step, claims, entry, found, &original, observed)?,
    };
    Ok(step)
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
        Wanted::Content(Content::Held(part)) => Some(&**part),
        _ => None,
    });
    let base = base.as_ref().unwrap_or(&present);
    let shared = merge::put_in(step.strategy, base, &Vec::from_iter(parts), &present)?;
    let meta = match original.body {
        Body::Symlink(_) => observed.new_file,
        _ => original.meta,
    };
    step.trace = Some(shared.trace);
    step.secret |= ceiling.is_some();
    Ok(Version {
        shape: Shape {
            body: Body::of(&shared.content),
            meta: access(claims, meta, ceiling),
        },
        content: Some(Content::Held(shared.content)),
        xattrs: found.xattrs.clone(),
    })
}

#[cfg(test)]
mod tests {
    use crate::plan::testing::*;

    #[test]
    fn a_file_gets_its_content_and_mode_and_gives_both_back() {
        for (fields, content, mode) in [
            ("content: ours", "ours", 0o644),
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
            assert_eq!(
                world.status("a").contains("had mode 0640"),
                fields == "content: ours"
            );
            world.delete("a").settle();
            assert_eq!(world.disk, before, "{fields}");
        }
    }
}
