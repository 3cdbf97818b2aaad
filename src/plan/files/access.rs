//! Who may read and run a file. Its mode and owner are decided here, and nowhere else.

use super::claim::Claim;
use super::links::{Links, Resolver};
use crate::plan::observed::Observed;
use crate::state::ledger::{ACL, Body, Meta};
use std::path::Path;

const PRIVATE: u32 = 0o600;
const SET_ID: u32 = 0o6000;

/// The mode and owner of a file with these claims.
///
/// `base` is what it has where they say nothing. `ceiling` is given while it may still hold the
/// value of a Secret that no claim brings: it then gets no permission beyond that.
pub fn access(claims: &[Claim], base: Meta, ceiling: Option<Meta>) -> Meta {
    let base = ceiling.unwrap_or(base);
    let given = |field: fn(&Claim) -> Option<u32>| claims.iter().find_map(field);
    let uid = given(|claim| claim.uid).unwrap_or(base.uid);
    let gid = given(|claim| claim.gid).unwrap_or(base.gid);
    // Only the Unit that brings a Secret can open it to others.
    let is_private = |claim: &Claim| claim.secret && claim.mode.is_none();
    let mode = if claims.iter().any(is_private) {
        PRIVATE
    } else if let Some(mode) = given(|claim| claim.mode) {
        mode
    } else if (uid, gid) == (base.uid, base.gid) || claims.iter().any(Claim::is_directory) {
        base.mode
    } else {
        // Or else a user's program would become root's, and still be setuid.
        base.mode & !SET_ID
    };
    let mode = ceiling.map_or(mode, |ceiling| mode & (ceiling.mode | !0o077));
    Meta { mode, uid, gid }
}

/// What a file takes over from the one that it replaces, which has `original`.
pub fn inherited(original: Meta, observed: &Observed) -> Meta {
    let mode = original.mode & !SET_ID;
    let ours = observed.new_file;
    if ours.uid == 0 {
        return Meta { mode, ..original };
    }
    // A user can't give a file away, nor to a group that they aren't in.
    if original.gid == ours.gid || observed.own_groups.contains(&original.gid) {
        return Meta {
            mode,
            uid: ours.uid,
            gid: original.gid,
        };
    }
    let for_all = mode & 0o007;
    Meta {
        mode: mode & (!0o070 | for_all << 3),
        ..ours
    }
}

/// A new directory below a user's own belongs to that user.
pub fn new_directory(path: &Path, observed: &Observed) -> Meta {
    let new = observed.new_file;
    let mut above = path.ancestors().skip(1).filter(|it| it.parent().is_some());
    let nearest = above.find_map(|dir| {
        observed
            .file(dir)
            .ok()
            .filter(|it| it.shape.body == Body::Directory)
    });
    let owner = nearest
        .map(|it| it.shape.meta)
        .filter(|it| new.uid == 0 && it.uid != 0);
    Meta {
        mode: 0o755,
        ..owner.unwrap_or(new)
    }
}

/// What a file takes over from the link at `path` to `target`: no more readers than that led to.
pub fn behind_link(path: &Path, target: &Path, observed: &Observed) -> Meta {
    let new = observed.new_file;
    let target = path.parent().unwrap_or(path).join(target);
    let Ok(target) = Resolver::new(observed, &Links::new()).resolve(&target, true) else {
        return Meta {
            mode: PRIVATE,
            ..new
        };
    };
    let found = observed.file(&target).ok();
    let Some(found) = found.filter(|it| matches!(it.shape.body, Body::File(_))) else {
        return new;
    };
    let is_closed = |dir: &Path| {
        let dir = observed.file(dir);
        dir.is_ok_and(|it| it.shape.body == Body::Directory && it.shape.meta.mode & 0o001 == 0)
    };
    let mut own_dirs = target
        .ancestors()
        .skip(1)
        .filter(|it| !path.starts_with(it));
    let has_acl = found.xattrs.is_some_and(|it| it.contains_key(ACL));
    let meta = found.shape.meta;
    if own_dirs.any(is_closed) || has_acl {
        let mode = meta.mode & 0o700;
        inherited(Meta { mode, ..meta }, observed)
    } else if meta.mode & 0o044 == 0o044 {
        // Its owner, as for `resolv.conf`, could not write to the link, and gains no such right.
        let mode = new.mode | (meta.mode & 0o111);
        Meta { mode, ..new }
    } else {
        inherited(meta, observed)
    }
}

/// Whether a file goes from `old` to `new` only in what none of its claims gives.
pub fn differs_by_default(claims: &[Claim], old: Meta, new: Meta) -> bool {
    claims.iter().all(|claim| {
        (claim.mode.is_none() || old.mode == new.mode)
            && (claim.uid.is_none() || old.uid == new.uid)
            && (claim.gid.is_none() || old.gid == new.gid)
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::files::claim::Wanted;
    use crate::unit::Strategy;

    #[test]
    fn only_the_unit_that_brings_a_secret_can_open_it_to_others() {
        let claim = |mode, uid, secret| Claim {
            unit: String::new(),
            named: None,
            wanted: Wanted::Content(Default::default()),
            strategy: Strategy::Append,
            lists: Default::default(),
            mode,
            uid,
            gid: None,
            lacks_account: None,
            secret,
        };
        let meta = |mode| Meta {
            mode,
            uid: 1000,
            gid: 1000,
        };
        let plain = claim(None, None, false);
        let open = claim(Some(0o644), None, false);
        for (claims, base, ceiling, mode) in [
            (vec![plain.clone()], 0o4755, None, 0o4755),
            (vec![claim(None, Some(0), false)], 0o6755, None, 0o755),
            (
                vec![claim(Some(0o4755), Some(0), false)],
                0o644,
                None,
                0o4755,
            ),
            (
                vec![open.clone(), claim(None, None, true)],
                0o644,
                None,
                0o600,
            ),
            (vec![claim(Some(0o640), None, true)], 0o600, None, 0o640),
            (vec![plain], 0o644, Some(0o600), 0o600),
            (vec![open], 0o644, Some(0o640), 0o640),
        ] {
            assert_eq!(
                access(&claims, meta(base), ceiling.map(meta)).mode,
                mode,
                "{claims:?}"
            );
        }
    }

    #[test]
    fn a_user_keeps_only_a_group_of_their_own_and_gives_no_other_its_rights() {
        let meta = |mode, uid, gid| Meta { mode, uid, gid };
        let observed = Observed {
            new_file: meta(0o644, 1000, 1000),
            own_groups: vec![20],
            ..Observed::default()
        };
        for (original, kept) in [
            (meta(0o640, 1000, 20), meta(0o640, 1000, 20)),
            (meta(0o640, 1000, 30), meta(0o600, 1000, 1000)),
            (meta(0o664, 0, 0), meta(0o644, 1000, 1000)),
        ] {
            assert_eq!(inherited(original, &observed), kept);
        }
    }
}
