//! What one Unit wants at one path.

use crate::state::ledger::Content;
use crate::unit::{Bytes, Lists, Strategy};
use std::path::PathBuf;

#[derive(Clone, Debug)]
pub struct Claim {
    pub unit: String,
    /// The path as the Unit gives it, if a link leads from that to the one that is claimed.
    pub named: Option<PathBuf>,
    pub wanted: Wanted,
    pub strategy: Strategy,
    pub lists: Lists,
    pub mode: Option<u32>,
    pub uid: Option<u32>,
    pub gid: Option<u32>,
    pub secret: bool,
    /// Its owner or group doesn't exist yet, as this says, and the Unit itself may add it.
    pub lacks_account: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Wanted {
    Content(Content),
    Symlink(Bytes),
    Directory,
    Absent,
}

impl Claim {
    pub fn is_directory(&self) -> bool {
        self.wanted == Wanted::Directory
    }

    pub fn agrees_with(&self, other: &Self) -> bool {
        let agree = |ours: Option<u32>, theirs| ours.zip(theirs).is_none_or(|(a, b)| a == b);
        self.strategy == other.strategy
            && (self.strategy != Strategy::Replace || self.wanted == other.wanted)
            && agree(self.mode, other.mode)
            && agree(self.uid, other.uid)
            && agree(self.gid, other.gid)
    }
}
