//! Turns the Units' files into claims on resolved paths, and settles who gets which.

use super::{
    desired::{Candidate, Desired},
    survey::Surveyor,
};
use crate::{
    host::{accounts, tree::Links},
    plan::{
        claims::{Claim, Claims, Wanted},
        ledger::Body,
    },
    unit::{Bytes, File, HostPath, Source, Strategy, parse_json_object},
};
use anyhow::{Context, Result, ensure};
use std::{ffi::OsStr, os::unix::ffi::OsStrExt, path::PathBuf};

/// Links that lead through links that are laid in the same pass, to this depth.
const MAX_SUPPOSITIONS: usize = 4;

impl Surveyor<'_> {
    /// A path has to lead to its file once the pass is over, so it is resolved by the links that
    /// the pass leaves. Those depend on the claims in turn.
    pub(super) fn grant(&self, desired: &mut Desired) -> Claims {
        let mut supposed = Links::new();
        for _ in 0..MAX_SUPPOSITIONS {
            let claims = self.grant_with(supposed.clone(), desired);
            let changing = self.changing_links(&claims, desired);
            if changing == supposed {
                return claims;
            }
            supposed = changing;
        }
        self.grant_with(Links::new(), desired)
    }

    /// The paths at which `claims` make, change or take back a link.
    fn changing_links(&self, claims: &Claims, desired: &Desired) -> Links {
        let target = |bytes: &Bytes| Some(PathBuf::from(OsStr::from_bytes(bytes)));
        let is_link = |body: &Body| matches!(body, Body::Symlink(_));
        let mut links = Links::new();
        for (path, entry) in &self.ledger.files {
            if (is_link(&entry.original.body)
                || entry.laid.iter().any(|laid| is_link(&laid.shape.body)))
                && !entry.owners.iter().any(|owner| desired.is_frozen(owner))
                && self
                    .tree
                    .observe(path)
                    .is_ok_and(|found| entry.has_laid(&found.shape.body))
            {
                let original = match &entry.original.body {
                    Body::Symlink(to) => target(to),
                    _ => None,
                };
                links.insert(path.clone(), original);
            }
        }
        for (path, claim) in claims
            .files
            .iter()
            .filter_map(|(path, all)| Some((path, all.first()?)))
        {
            match &claim.wanted {
                Wanted::Symlink(to) => drop(links.insert(path.clone(), target(to))),
                Wanted::Content(_) if claim.strategy == Strategy::Replace => {
                    links.entry(path.clone()).and_modify(|link| *link = None);
                }
                _ => {}
            }
        }
        links.retain(|path, link| self.tree.outer(path).read_link().ok() != *link);
        links
    }

    /// Gives each Unit, oldest first, the best of its revisions that clashes with no other.
    fn grant_with(&self, links: Links, desired: &mut Desired) -> Claims {
        self.tree.suppose(links);
        let mut claims = Claims::default();
        let mut choices: Vec<_> = desired.choices.iter_mut().collect();
        choices.sort_by(|(_, a), (_, b)| a.created.cmp(&b.created));
        for (name, choice) in choices {
            choice.taken = choice.candidates.iter_mut().position(|candidate| {
                if candidate.error.is_none() {
                    let files = self.claims_of(name, candidate);
                    let granted =
                        files.and_then(|files| claims.grant(name, files, &candidate.spec.sysctl));
                    candidate.clash = granted.err().map(|error| format!("{error:#}"));
                }
                candidate.error.is_none() && candidate.clash.is_none()
            });
        }
        claims
    }

    fn claims_of(&self, unit: &str, candidate: &Candidate) -> Result<Vec<(PathBuf, Claim)>> {
        let mut claims = Vec::new();
        for file in &candidate.spec.files {
            claims.push(
                self.claim(unit, file, candidate)
                    .with_context(|| format!("cannot lay {}", file.path.display()))?,
            );
        }
        if let Some(masked) = candidate.spec.unit.as_ref().filter(|unit| unit.mask) {
            let path = self
                .settings
                .layout
                .systemd_admin_dir()
                .join(masked.name.as_str());
            let link = File::plain(
                path.to_string_lossy().into_owned().try_into()?,
                Source::Symlink("/dev/null".to_owned()),
            );
            claims.push(self.claim(unit, &link, candidate)?);
        }
        Ok(claims)
    }

    fn claim(&self, unit: &str, file: &File, candidate: &Candidate) -> Result<(PathBuf, Claim)> {
        let layout = &self.settings.layout;
        let wanted = match &file.source {
            Source::Content(content) => Wanted::Content(content.clone()),
            Source::Value(value) => {
                let content = candidate
                    .revision
                    .values
                    .get(&value.id())
                    .with_context(|| format!("{value} is missing"))?;
                if file.strategy == Strategy::MergeJson {
                    parse_json_object(content)
                        .with_context(|| format!("{value} is no JSON object"))?;
                }
                Wanted::Content(content.clone())
            }
            Source::Symlink(target) => Wanted::Symlink(target.as_str().into()),
            Source::Directory => Wanted::Directory,
        };
        let path = self.tree.resolve(
            &file.path,
            file.strategy != Strategy::Replace || wanted == Wanted::Directory,
        )?;
        HostPath::check_allowed(&path)?;
        ensure!(
            !self.settings.owns(&self.tree.outer(&path)),
            "it is one of bootunit's own files"
        );
        // Under `--root` a user's files stay the user's, or they would differ at every pass.
        let may_give_away = layout.root.is_none() || self.tree.owner.uid == 0;
        let uid = file
            .owner
            .as_ref()
            .map(|name| accounts::user(layout, name))
            .transpose()?
            .filter(|_| may_give_away);
        let gid = file
            .group
            .as_ref()
            .map(|name| accounts::group(layout, name))
            .transpose()?
            .filter(|_| may_give_away);
        let claim = Claim {
            unit: unit.to_owned(),
            wanted,
            strategy: file.strategy,
            mode: file.mode,
            uid,
            gid,
            inherits: file.inherits,
            secret: file.is_secret(),
        };
        Ok((path, claim))
    }
}
