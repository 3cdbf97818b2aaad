//! What to do at one path, given the claims on it, the ledger's entry, and what stands there.

use super::{
    claims::{Claim, Wanted},
    ledger::{Body, Entry, Laid, Meta, Shape},
    merge,
};
use crate::unit::{Bytes, Strategy};
use anyhow::{Result, bail};

/// A shape, with its content if it is a file and that is at hand.
#[derive(Clone, Debug)]
pub struct Version {
    pub shape: Shape,
    pub content: Option<Bytes>,
}

/// Reads a copy from the store, by name.
pub type Kept<'a> = &'a dyn Fn(&str) -> Result<Bytes>;

#[derive(Debug)]
pub struct Step {
    /// The version to restore from now on, if it isn't the entry's.
    pub adopted: Option<Version>,
    pub target: Version,
    pub strategy: Strategy,
    pub trace: Option<Bytes>,
    /// Someone else has changed what was laid.
    pub disturbed: bool,
}

/// Plans for a path that `claims` want. `owner` is whom a new file belongs to. With `additive`,
/// what a shared file holds already stays: some Unit has a part in it that can't be told now.
pub fn lay(
    claims: &[Claim],
    entry: Option<&Entry>,
    found: &Version,
    kept: Kept,
    owner: Meta,
    additive: bool,
) -> Result<Step> {
    let Some(first) = claims.first() else {
        bail!("no Unit wants it")
    };
    // What is wanted already is ours, even if the ledger could not be told of it.
    let unrecorded = entry.is_some()
        && match (&first.wanted, &found.shape.body) {
            (Wanted::Content(ours), _) => {
                first.strategy == Strategy::Replace && found.content.as_ref() == Some(ours)
            }
            (Wanted::Symlink(ours), Body::Symlink(target)) => ours == target,
            _ => false,
        };
    let adopted = if unrecorded {
        None
    } else {
        adopt(entry, found, kept)
    };
    let original = adopted
        .as_ref()
        .map(|version| &version.shape)
        .or(entry.map(|entry| &entry.original));
    let original = original.unwrap_or(&found.shape);
    let given = |field: fn(&Claim) -> Option<u32>| claims.iter().find_map(field);
    let private = claims.iter().any(|claim| claim.secret).then_some(0o600);
    let meta = |base: Meta| Meta {
        mode: given(|claim| claim.mode).or(private).unwrap_or(base.mode),
        uid: given(|claim| claim.uid).unwrap_or(base.uid),
        gid: given(|claim| claim.gid).unwrap_or(base.gid),
    };
    let mut trace = None;
    let (body, meta, content) = match (&first.wanted, &found.shape.body) {
        (Wanted::Directory, Body::Directory) if original.body == Body::Directory => {
            (Body::Directory, meta(original.meta), None)
        }
        (Wanted::Directory, Body::Directory | Body::Absent) => (
            Body::Directory,
            meta(Meta {
                mode: 0o755,
                ..owner
            }),
            None,
        ),
        (Wanted::Directory, _) => bail!("it exists, and is not a directory"),
        (_, Body::Directory) => bail!("it is a directory"),
        (Wanted::Symlink(target), _) => (
            Body::Symlink(target.clone()),
            meta(Meta {
                mode: 0o777,
                ..owner
            }),
            None,
        ),
        (Wanted::Content(content), _) if first.strategy == Strategy::Replace => {
            let in_place = found.content.as_ref() == Some(content);
            let body = if in_place {
                found.shape.body.clone()
            } else {
                Body::of(content)
            };
            let inherits =
                matches!(original.body, Body::File(_)) && claims.iter().any(|claim| claim.inherits);
            let base = if inherits { original.meta } else { owner };
            (body, meta(base), Some(content.clone()))
        }
        (Wanted::Content(_), _) => {
            let present = found.content.clone().unwrap_or_default();
            let base = match &adopted {
                _ if additive => present.clone(),
                Some(adopted) => adopted.content.clone().unwrap_or_default(),
                None => original_content(entry, kept).unwrap_or_else(|_| present.clone()),
            };
            let parts = claims.iter().filter_map(|claim| match &claim.wanted {
                Wanted::Content(part) => Some(&**part),
                _ => None,
            });
            let shared =
                merge::put_in(first.strategy, &base, &parts.collect::<Vec<_>>(), &present)?;
            trace = Some(shared.trace);
            let base = if matches!(original.body, Body::Symlink(_)) {
                owner
            } else {
                original.meta
            };
            (Body::of(&shared.content), meta(base), Some(shared.content))
        }
    };
    let disturbed = entry.is_some_and(|entry| entry.settled && !entry.is_as_laid(&found.shape));
    let target = Version {
        shape: Shape { body, meta },
        content,
    };
    Ok(Step {
        adopted,
        target,
        strategy: first.strategy,
        trace,
        disturbed,
    })
}

/// The version to leave at a path that no Unit wants any more. Fails if its copy is damaged.
pub fn release(entry: &Entry, found: &Version, kept: Kept) -> Result<Version> {
    if let Some(theirs) = adopt(Some(entry), found, kept) {
        // Without these, our part of a shared file would pass for theirs.
        for trace in entry.laid.iter().filter_map(|laid| laid.trace.as_ref()) {
            kept(trace).and_then(|_| original_content(Some(entry), kept))?;
        }
        return Ok(theirs);
    }
    match (&entry.original.body, &found.shape.body) {
        (Body::Directory, Body::Directory) => {}
        // A directory of ours goes with the others that we made, once it is empty.
        (_, Body::Directory) => return Ok(found.clone()),
        // Someone had deleted their directory, or nothing else could have been laid here.
        (Body::Directory, _) => {
            let shape = Shape {
                body: Body::Absent,
                ..found.shape
            };
            return Ok(Version {
                shape,
                content: None,
            });
        }
        (original, present) if original == present => {
            return Ok(Version {
                shape: entry.original.clone(),
                content: found.content.clone(),
            });
        }
        _ => {}
    }
    let content = Some(original_content(Some(entry), kept)?);
    Ok(Version {
        shape: entry.original.clone(),
        content,
    })
}

fn original_content(entry: Option<&Entry>, kept: Kept) -> Result<Bytes> {
    match entry.map(|entry| (&entry.original.body, &entry.copy)) {
        Some((Body::File(_), Some(copy))) => kept(copy),
        Some((Body::File(_), None)) => bail!("its copy is missing"),
        _ => Ok(Bytes::default()),
    }
}

/// The version to restore, if what is found makes that another than the entry's.
fn adopt(entry: Option<&Entry>, found: &Version, kept: Kept) -> Option<Version> {
    let Some(entry) = entry else {
        return Some(found.clone());
    };
    let ours = entry.laid.iter().find(|laid| laid.shape.same(&found.shape));
    let ours = ours.or_else(|| {
        entry
            .laid
            .iter()
            .find(|laid| laid.shape.body == found.shape.body)
    });
    let shared = |laid: &&Laid| laid.strategy != Strategy::Replace;
    // A deletion leaves nothing to keep, so it doesn't displace the original.
    if entry.laid.is_empty()
        || found.shape.body == Body::Absent
        || found.shape.same(&entry.original)
    {
        return None;
    }
    if let Some(ours) = ours {
        // Of a shared file, the mode and owner are the other writers' too.
        let meta = rebase(found.shape.meta, ours.shape.meta, entry.original.meta);
        if !shared(&ours) || meta == entry.original.meta {
            return None;
        }
        let content = Some(original_content(Some(entry), kept).ok()?);
        return Some(Version {
            shape: Shape {
                body: entry.original.body.clone(),
                meta,
            },
            content,
        });
    }
    let Some(mut content) = found.content.clone() else {
        return Some(found.clone());
    };
    let (mut meta, mut blank) = (found.shape.meta, false);
    for laid in entry.laid.iter().rev().filter(shared) {
        if let (Ok(base), Some(Ok(trace))) = (
            original_content(Some(entry), kept),
            laid.trace.as_deref().map(kept),
        ) {
            content = merge::take_out(laid.strategy, &base, &trace, &content);
            blank = merge::is_blank(laid.strategy, &content);
            meta = rebase(found.shape.meta, laid.shape.meta, entry.original.meta);
        }
    }
    let body = if blank && entry.original.body == Body::Absent {
        Body::Absent
    } else {
        Body::of(&content)
    };
    Some(Version {
        shape: Shape { body, meta },
        content: Some(content),
    })
}

/// `found`, with whatever is still as we `laid` it put back to the `original`'s.
fn rebase(found: Meta, laid: Meta, original: Meta) -> Meta {
    let pick = |field: fn(Meta) -> u32| {
        field(if field(found) == field(laid) {
            original
        } else {
            found
        })
    };
    Meta {
        mode: pick(|m| m.mode),
        uid: pick(|m| m.uid),
        gid: pick(|m| m.gid),
    }
}
