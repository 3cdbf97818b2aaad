//! Which version of a file comes back when its Units go.

use super::brought::Ours;
use super::merge;
use crate::plan::observed::{Backup, Lost, Observed};
use crate::state::ledger::{Body, Content, Entry, Laid, Meta, Shape, Version};
use crate::unit::{Bytes, Lists, Strategy};

/// Another writer's version of a file, without bootunit's part. It is the original from now on.
#[derive(Clone, Debug)]
pub struct Adopted {
    pub version: Version,
    /// It was made of a version with a Secret's value, which may still be in it.
    pub secret: bool,
    /// It was not made of the original until now, whose content is therefore in no file any more.
    pub displaces: bool,
}

impl Adopted {
    pub fn plain(version: Version) -> Self {
        Self {
            version,
            secret: false,
            displaces: false,
        }
    }
}

fn is_shared(laid: &&Laid) -> bool {
    laid.strategy != Strategy::Replace
}

/// The backup of an entry's original, which is empty unless that is a file.
pub fn backup(entry: &Entry, observed: &Observed) -> Result<Backup, Lost> {
    match (&entry.original.body, &entry.copy) {
        (Body::File(_), Some(copy)) => observed.backup(copy),
        (Body::File(_), None) => Err(Lost {
            message: "its copy is missing".to_owned(),
            for_good: true,
        }),
        _ => Ok(Backup::default()),
    }
}

/// What a shared file held before our part was put into it.
pub fn base(entry: &Entry, observed: &Observed) -> Result<Bytes, Lost> {
    observed.bytes(&backup(entry, observed)?.content)
}

fn trace(name: &str, observed: &Observed) -> Result<Bytes, Lost> {
    observed.bytes(&observed.backup(name)?.content)
}

/// Whether someone has removed a shared file that had an original, and has put no other in its place.
pub fn is_removed(entry: &Entry, found: &Version) -> bool {
    let is_alone = |laid: &Laid| {
        laid.shape.body == found.shape.body && laid.sharing.as_ref().is_some_and(|it| it.is_alone)
    };
    matches!(entry.original.body, Body::File(_))
        && entry.laid.last().filter(is_shared).is_some()
        && (found.shape.body == Body::Absent || entry.laid.iter().any(is_alone))
}

/// Whether `found` has all that we last put into a shared file.
pub fn has_our_part(entry: &Entry, found: &Version, observed: &Observed) -> bool {
    let is_intact = |laid: &Laid| {
        let trace = trace(laid.trace.as_ref()?, observed).ok()?;
        let base = base(entry, observed).ok()?;
        let text = observed.bytes(found.content.as_ref()?).ok()?;
        Some(merge::take_out(laid.strategy, Lists::Replace, [&base, &trace, &text]).1)
    };
    entry.laid.last().and_then(is_intact) == Some(true)
}

/// The version to leave at a path that no Unit wants any more.
pub fn restore(entry: &Entry, found: &Version, observed: &Observed) -> Result<Adopted, Lost> {
    if is_removed(entry, found) {
        return Ok(Adopted {
            displaces: true,
            ..Adopted::plain(Version::absent(observed.new_file))
        });
    }
    if let Some(theirs) = adopt(Some(entry), found, observed) {
        // Without these, our part of a shared file would pass for theirs.
        for name in entry.laid.iter().filter_map(|laid| laid.trace.as_ref()) {
            trace(name, observed)
                .and(base(entry, observed))
                .and(observed.bytes_of(found))?;
        }
        return Ok(theirs);
    }
    let shape = entry.original.clone();
    Ok(Adopted::plain(match (&shape.body, &found.shape.body) {
        (original, present) if original == present => Version {
            shape,
            ..found.clone()
        },
        // A directory of ours goes with the others that we made, once it is empty.
        (_, Body::Directory) => found.clone(),
        // Someone had deleted their directory, or nothing else could have been laid here.
        (Body::Directory, _) => Version::absent(found.shape.meta),
        _ => {
            let Backup { content, xattrs } = backup(entry, observed)?;
            // A shared file has had its attributes all along, and others may have changed them.
            let shared = entry.laid.iter().all(|laid| is_shared(&laid));
            let xattrs = found.xattrs.clone().filter(|_| shared).or(xattrs);
            Version {
                shape,
                content: Some(content),
                xattrs,
            }
        }
    }))
}

/// The version to restore, if what is found makes that another than the entry's.
pub fn adopt(entry: Option<&Entry>, found: &Version, observed: &Observed) -> Option<Adopted> {
    let Some(entry) = entry else {
        return Some(Adopted::plain(found.clone()));
    };
    let shape = &found.shape;
    // A deletion leaves nothing to keep, so it doesn't displace the original.
    if entry.laid.is_empty() || shape.body == Body::Absent || shape.same(&entry.original) {
        return None;
    }
    let exact = entry.laid.iter().find(|laid| laid.shape.same(shape));
    let by_content = || entry.laid.iter().find(|laid| laid.shape.body == shape.body);
    let Some(ours) = exact.or_else(by_content) else {
        let is_theirs = copied(entry, found, observed) == Copied::Nothing;
        return is_theirs.then(|| without_our_part(entry, found, observed));
    };
    // Of a shared file, the mode and owner are the other writers' too.
    let meta = rebase(found.shape.meta, ours.shape.meta, entry.original.meta);
    if !is_shared(&ours) || meta == entry.original.meta {
        return None;
    }
    let body = entry.original.body.clone();
    Some(Adopted::plain(Version {
        shape: Shape { body, meta },
        content: Some(backup(entry, observed).ok()?.content),
        xattrs: found.xattrs.clone(),
    }))
}

/// What another writer's version of a replaced file has from ours.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Copied {
    /// It becomes the original.
    Nothing,
    /// It is kept aside.
    Lines,
    /// It is kept nowhere.
    Secret,
}

pub fn copied(entry: &Entry, found: &Version, observed: &Observed) -> Copied {
    let body = &found.shape.body;
    let is_replacement =
        |laid: &Laid| !is_shared(&laid) && matches!(laid.shape.body, Body::File(_));
    if !entry.laid.iter().any(is_replacement)
        || !matches!(body, Body::File(_))
        || entry.has_laid(body)
        || entry.original.body == *body
    {
        return Copied::Nothing;
    }
    let some = if entry.secret {
        Copied::Secret
    } else {
        Copied::Lines
    };
    if entry.was_held {
        return some;
    }
    let has_original = ![Body::Absent, Body::of(b"")].contains(&entry.original.body);
    let Some(brought) = &entry.brought else {
        // What can't be compared may have anything in it.
        return if has_original || entry.secret {
            some
        } else {
            Copied::Nothing
        };
    };
    let is_large = matches!(found.content, Some(Content::Stored(_)));
    if brought.secret.is_empty() && (is_large || brought.plain.is_empty()) {
        return Copied::Nothing;
    }
    let Ok(text) = observed.bytes_of(found) else {
        return some;
    };
    let original = base(entry, observed).unwrap_or_default();
    let secret = Ours::new(&brought.secret, &original);
    if secret.has_line_in(&text) || secret.has_word_in(&text) {
        return Copied::Secret;
    }
    let start = text
        .get(..brought.length)
        .filter(|it| !original.starts_with(it));
    let extends_ours = start.is_some_and(|start| entry.has_laid(&Body::of(start)));
    let plain = Ours::new(&brought.plain, &original);
    // Only an original shows which of our lines the host has too. Without one, a single line would
    // make a program's own config pass for an edit of ours, and it would go with the Unit.
    let has_our_lines = if has_original {
        plain.has_line_in(&text)
    } else {
        plain.makes_up_half_of(&text)
    };
    if extends_ours || has_our_lines {
        some
    } else {
        Copied::Nothing
    }
}

fn without_our_part(entry: &Entry, found: &Version, observed: &Observed) -> Adopted {
    let replaced = !entry.laid.iter().all(|laid| is_shared(&laid));
    let mut adopted = Adopted {
        version: found.clone(),
        secret: entry.secret && replaced,
        displaces: (replaced || found.content.is_none()) && found.shape.body != entry.original.body,
    };
    let Version { shape, content, .. } = &mut adopted.version;
    let Some(content) = content else {
        return adopted;
    };
    for laid in entry.laid.iter().rev().filter(is_shared) {
        let trace = laid.trace.as_deref().map(|name| trace(name, observed));
        let (Ok(base), Some(Ok(trace)), Ok(whole)) =
            (base(entry, observed), trace, observed.bytes(content))
        else {
            adopted.secret |= entry.secret;
            continue;
        };
        let lists = laid.sharing.as_ref().map(|it| it.lists).unwrap_or_default();
        let (mut rest, is_intact) = merge::take_out(laid.strategy, lists, [&base, &trace, &whole]);
        adopted.secret |= entry.secret && !is_intact;
        let secret = entry
            .brought
            .as_ref()
            .map(|it| Ours::new(&it.secret, &base));
        if let Some(secret) = secret.filter(|it| !it.is_empty()) {
            // Once the writer has edited our part, even a common word is likely to be from that.
            let is_copy = |text: &[u8]| {
                secret.has_rare_word_in(text) || (!is_intact && secret.has_word_in(text))
            };
            rest = merge::take_out_copies(laid.strategy, &base, &rest, &is_copy);
        }
        adopted.displaces |= merge::loses_comments(laid.strategy, &base, &rest);
        shape.meta = rebase(found.shape.meta, laid.shape.meta, entry.original.meta);
        shape.body = match entry.original.body {
            Body::Absent if merge::is_blank(laid.strategy, &rest) => Body::Absent,
            _ => Body::of(&rest),
        };
        *content = Content::Held(rest);
    }
    adopted.secret &= shape.body != Body::Absent;
    if adopted.secret {
        shape.meta = found.shape.meta;
    }
    adopted
}

/// `found`, with whatever is still as we `laid` it put back to the `original`'s.
fn rebase(found: Meta, laid: Meta, original: Meta) -> Meta {
    let pick = |found, laid, original| if found == laid { original } else { found };
    Meta {
        mode: pick(found.mode, laid.mode, original.mode),
        uid: pick(found.uid, laid.uid, original.uid),
        gid: pick(found.gid, laid.gid, original.gid),
    }
}

#[cfg(test)]
mod tests {
    use crate::plan::testing::*;

    #[test]
    fn what_another_writer_did_outlasts_the_unit() {
        let replace = "content: ours";
        let append = "content: ours, strategy: Append";
        for (fields, theirs, left) in [
            (replace, Some(("new", 0o600)), ("new", 0o600)),
            (replace, Some(("ours", 0o600)), ("old\n", 0o644)),
            (replace, None, ("old\n", 0o644)),
            (
                append,
                Some(("old\nours\nnew\n", 0o644)),
                ("old\nnew\n", 0o644),
            ),
            (append, Some(("old\nours\n", 0o600)), ("old\n", 0o600)),
        ] {
            let mut world = World::default();
            world.write("/etc/x", "old\n", 0o644);
            world.put("a", &file("/etc/x", fields)).settle();
            match theirs {
                Some((content, mode)) => drop(world.write("/etc/x", content, mode)),
                None => world.disk.clear(),
            }
            world.delete("a").settle();
            assert_eq!(
                (world.read("/etc/x").unwrap(), world.mode("/etc/x")),
                left,
                "{theirs:?}"
            );
        }
    }
}
