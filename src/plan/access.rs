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
    let mode = if claims
        .iter()
        .any(|claim| claim.secret && claim.mode.is_none())
    {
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
