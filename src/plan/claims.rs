//! Who gets which path and which sysctl. The older Unit wins.

use crate::unit::{Bytes, Strategy, SysctlKey};
use anyhow::{Result, bail};
use std::{
    collections::BTreeMap,
    ops::Bound,
    path::{Path, PathBuf},
};

/// What one Unit wants at one path.
#[derive(Clone, Debug)]
pub struct Claim {
    pub unit: String,
    pub wanted: Wanted,
    pub strategy: Strategy,
    pub mode: Option<u32>,
    pub uid: Option<u32>,
    pub gid: Option<u32>,
    /// Where it gives no mode or owner, those of the file that it replaces stay.
    pub inherits: bool,
    pub secret: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Wanted {
    Content(Bytes),
    Symlink(Bytes),
    Directory,
}

impl Claim {
    fn agrees_with(&self, other: &Self) -> bool {
        let attributes = [
            (self.mode, other.mode),
            (self.uid, other.uid),
            (self.gid, other.gid),
        ];
        self.strategy == other.strategy
            && (self.strategy != Strategy::Replace || self.wanted == other.wanted)
            && attributes
                .iter()
                .all(|(a, b)| a.is_none() || b.is_none() || a == b)
    }
}

#[derive(Default)]
pub struct Claims {
    pub files: BTreeMap<PathBuf, Vec<Claim>>,
    /// Each sysctl's value, and the Units that want it.
    pub sysctls: BTreeMap<SysctlKey, (String, Vec<String>)>,
}

impl Claims {
    /// Grants all of a Unit's claims, or none. Call it for the oldest Unit first.
    pub fn grant(
        &mut self,
        unit: &str,
        files: Vec<(PathBuf, Claim)>,
        sysctl: &BTreeMap<SysctlKey, String>,
    ) -> Result<()> {
        let mut own = Self::default();
        for (path, claim) in files {
            self.check(&path, &claim)?;
            own.check(&path, &claim)?;
            own.files.entry(path).or_default().push(claim);
        }
        for (key, value) in sysctl {
            if let Some((set, owners)) = self.sysctls.get(key).filter(|(set, _)| set != value) {
                bail!(
                    "the older Unit {} sets the sysctl {} to {set}",
                    owners.join(", "),
                    key.path()
                );
            }
        }
        for (path, claims) in own.files {
            self.files
                .entry(path)
                .or_insert_with(|| Vec::with_capacity(1))
                .extend(claims);
        }
        for (key, value) in sysctl {
            let (_, owners) = self
                .sysctls
                .entry(key.clone())
                .or_insert((value.clone(), Vec::new()));
            owners.push(unit.to_owned());
        }
        Ok(())
    }

    fn check(&self, path: &Path, claim: &Claim) -> Result<()> {
        let at = |path| self.files.get::<Path>(path).into_iter().flatten();
        let is_leaf = |claim: &&Claim| claim.wanted != Wanted::Directory;
        let same = at(path).find(|other| !claim.agrees_with(other));
        let above = || path.ancestors().skip(1).flat_map(at).find(is_leaf);
        let below = || {
            let (next, claims) = self
                .files
                .range::<Path, _>((Bound::Excluded(path), Bound::Unbounded))
                .next()?;
            claims
                .first()
                .filter(|_| next.starts_with(path) && is_leaf(&claim))
        };
        match same.or_else(above).or_else(below) {
            Some(rival) if rival.unit == claim.unit => {
                bail!("{} clashes with another file of this Unit", path.display())
            }
            Some(rival) => bail!(
                "{} clashes with the older Unit {}, which wins",
                path.display(),
                rival.unit
            ),
            None => Ok(()),
        }
    }
}
