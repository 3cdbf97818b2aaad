//! Who may read and run a file. Its mode and owner are decided here, and nowhere else.

use super::claim::Claim;
use crate::state::ledger::Meta;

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

/// Whether `laid` lets the group or others read what `original` kept from them.
pub fn opens_up(original: Meta, laid: Meta) -> bool {
    laid.mode & !original.mode & 0o044 != 0
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{plan::claim::Wanted, unit::Strategy};

    #[test]
    fn only_the_unit_that_brings_a_secret_can_open_it_to_others() {
        let claim = |mode, uid, secret| Claim {
            unit: String::new(),
            wanted: Wanted::Content(Default::default()),
            strategy: Strategy::Append,
            mode,
            uid,
            gid: None,
            inherits: false,
            lacks_account: None,
            secret,
        };
        let meta = |mode| Meta {
            mode,
            uid: 1000,
            gid: 1000,
        };
        let (plain, open) = (claim(None, None, false), claim(Some(0o644), None, false));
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
}
