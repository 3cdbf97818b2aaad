//! Turns the Units' files into claims on resolved paths, and settles who gets which path and
//! which sysctl. The older Unit wins.

use super::claim::{Claim, Wanted};
use super::links::{self, Links, Resolver};
use super::merge;
use crate::plan::observed::{Context, Facts, Observed};
use crate::plan::revisions::select::{Candidate, Choice, Choices};
use crate::plan::system::early::Early;
use crate::plan::system::mounts;
use crate::plan::systemd::alias::true_name;
use crate::state::ledger::{Body, Content, Extent};
use crate::unit::early::{Kind, Program};
use crate::unit::{File, HostPath, Setting, Source, Strategy, SysctlKey};
use anyhow::{Context as _, Result, bail, ensure};
use std::collections::BTreeMap;
use std::ops::Bound;
use std::path::{Path, PathBuf};

/// Links that lead through links that are laid in the same pass, to this depth.
const MAX_SUPPOSITIONS: usize = 4;

#[derive(Default)]
pub struct Claims {
    pub files: BTreeMap<PathBuf, Vec<Claim>>,
    /// The paths, as Units give them, that lead through a link, each with one such Unit.
    passages: BTreeMap<PathBuf, String>,
    /// By key or glob, the Units that want it. Their settings all have one value.
    pub sysctls: BTreeMap<SysctlKey, Vec<(String, Setting)>>,
}

impl Claims {
    pub fn at(&self, path: &Path) -> &[Claim] {
        self.files.get(path).map_or(&[], Vec::as_slice)
    }

    /// Grants all of a Unit's claims, or none. Call it for the oldest Unit first.
    fn grant(
        &mut self,
        unit: &str,
        files: Vec<(PathBuf, Claim)>,
        candidate: &Candidate,
    ) -> Result<()> {
        let mut own = Self::default();
        for (path, claim) in files {
            self.check(&path, &claim)?;
            own.check(&path, &claim)?;
            own.passages
                .extend(claim.named.clone().map(|it| (it, unit.to_owned())));
            own.files.entry(path).or_default().push(claim);
        }
        for (key, ours) in candidate.sysctls() {
            let older = self.sysctls.get(key).and_then(|wanted| wanted.first());
            if let Some((owner, theirs)) = older.filter(|(_, it)| it.value != ours.value) {
                let what = SysctlKey::describe(key.path());
                let value = &theirs.value;
                bail!("the older Unit {owner} sets {what} to {value}");
            }
        }
        self.passages.extend(own.passages);
        for (path, claims) in own.files {
            let granted = self.files.entry(path).or_default();
            granted.reserve_exact(claims.len());
            granted.extend(claims);
        }
        for (key, setting) in candidate.sysctls() {
            let wanted = self.sysctls.entry(key.clone()).or_default();
            wanted.push((unit.to_owned(), setting.clone()));
        }
        Ok(())
    }

    fn check(&self, path: &Path, claim: &Claim) -> Result<()> {
        let mut up_to = self
            .files
            .range::<Path, _>((Bound::Unbounded, Bound::Included(path)));
        // Nothing is granted below a file, so a file above `path` would sort right before it.
        let nearest = up_to.next_back().filter(|(it, _)| path.starts_with(it));
        let same_or_above = nearest.and_then(|(its_path, claims)| {
            if its_path == path {
                claims.iter().find(|other| !claim.agrees_with(other))
            } else {
                claims.first().filter(|other| !other.is_directory())
            }
        });
        let below = || {
            let after = (Bound::Excluded(path), Bound::Unbounded);
            let (next, claims) = self.files.range::<Path, _>(after).next()?;
            let is_buried = next.starts_with(path) && !claim.is_directory();
            claims.first().filter(|_| is_buried)
        };
        // No one takes away a link that another's path leads through.
        let passer = || {
            let from = (Bound::Included(path), Bound::Unbounded);
            let (named, unit) = self.passages.range::<Path, _>(from).next()?;
            (claim.wanted == Wanted::Absent && named.starts_with(path)).then_some(unit)
        };
        let remover = || {
            let on_the_way = claim.named.iter().flat_map(|it| it.ancestors());
            let mut claims = on_the_way.filter_map(|it| self.at(it).first());
            claims.find(|other| other.wanted == Wanted::Absent)
        };
        let rival = same_or_above.or_else(below).or_else(remover);
        let path = path.display();
        match rival.map(|rival| &rival.unit).or_else(passer) {
            Some(unit) if *unit == claim.unit => {
                bail!("{path} clashes with another file of this Unit")
            }
            Some(unit) => bail!("{path} clashes with the older Unit {unit}, which wins"),
            None => Ok(()),
        }
    }
}

/// Takes a revision for each Unit, and returns their claims.
///
/// A path has to lead to its file once the pass is over, so it is resolved by the links that the
/// pass leaves. Those depend on the claims in turn.
pub fn resolve_conflicts(choices: &mut Choices, context: Context) -> Claims {
    let mut supposed = Links::new();
    for _ in 0..MAX_SUPPOSITIONS {
        let claims = grant_all(choices, &supposed, context);
        let changing = changing_links(&claims, choices, context);
        if changing == supposed {
            return claims;
        }
        supposed = changing;
    }
    grant_all(choices, &Links::new(), context)
}

/// The paths at which `claims` make, change or take back a link.
fn changing_links(claims: &Claims, choices: &Choices, context: Context) -> Links {
    let ledger = &context.state.ledger;
    let observed = context.observed;
    let is_link = |body: &Body| matches!(body, Body::Symlink(_));
    let found = |path: &Path| observed.file(path).map_or(Body::Absent, |it| it.shape.body);
    let mut links = Links::new();
    for (path, entry) in &ledger.files {
        let was_laid_as_link = entry.laid.iter().any(|laid| is_link(&laid.shape.body));
        if (was_laid_as_link || is_link(&entry.original.body))
            && !entry.owners.iter().any(|owner| choices.is_frozen(owner))
            && entry.has_laid(&found(path))
        {
            links.insert(path.clone(), links::target(&entry.original.body));
        }
    }
    for (path, all) in &claims.files {
        let Some(claim) = all.first() else { continue };
        match (&claim.wanted, links.get_mut(path)) {
            (Wanted::Symlink(to), _) => {
                links.insert(path.clone(), links::target(&Body::Symlink(to.clone())));
            }
            (Wanted::Content(_), Some(link)) if claim.strategy == Strategy::Replace => *link = None,
            (Wanted::Absent, _) => drop(links.insert(path.clone(), None)),
            _ => {}
        }
    }
    links.retain(|path, link| links::target(&found(path)) != *link);
    links
}

/// Gives each Unit, oldest first, the best of its revisions that conflicts with no other.
fn grant_all(choices: &mut Choices, supposed: &Links, context: Context) -> Claims {
    let mut claims = Claims::default();
    let mut resolver = Resolver::new(context.observed, supposed);
    let mut choices: Vec<_> = choices.units.iter_mut().collect();
    choices.sort_by_cached_key(|(_, it)| (it.yields_to.is_some(), it.created.clone()));
    let mut taken = BTreeMap::new();
    for (name, choice) in choices {
        let successor = choice.yields_to.as_ref();
        if successor.is_some_and(|(unit, id)| id.is_some() && taken.get(unit) == id.as_ref()) {
            choice.taken = None;
            continue;
        }
        choice.taken = choice.candidates.iter_mut().position(|candidate| {
            if candidate.error.is_none() {
                let files = claims_of(name, candidate, &mut resolver, context);
                let files = files.map(|(files, early)| {
                    candidate.early = early;
                    files
                });
                let could_be_laid = files.is_ok();
                let granted = files.and_then(|files| claims.grant(name, files, candidate));
                candidate.is_outranked = could_be_laid && granted.is_err();
                candidate.conflict = granted.err().map(|error| format!("{error:#}"));
            }
            candidate.error.is_none() && candidate.conflict.is_none()
        });
        taken.extend(choice.taken().map(|it| (name, it.revision.id.clone())));
        for (path, claim) in kept_parts(name, choice, &mut resolver, context).unwrap_or_default() {
            if claims.check(&path, &claim).is_ok() {
                claims.files.entry(path).or_default().push(claim);
            }
        }
    }
    claims
}

/// The parts that a Unit which is left as it is has in shared files. It goes on claiming them, or
/// else no other Unit could take its own part out.
fn kept_parts(
    unit: &String,
    choice: &Choice,
    resolver: &mut Resolver,
    Context {
        state, observed, ..
    }: Context,
) -> Option<Vec<(PathBuf, Claim)>> {
    let current = state.cache.current(unit).filter(|_| choice.is_frozen())?;
    let current = Candidate::of(current)?;
    let shared = current
        .spec
        .files
        .iter()
        .filter(|it| it.strategy != Strategy::Replace);
    let parts = shared.filter_map(|file| {
        let path = resolver.resolve(&file.path, true).ok()?;
        let is_kept = state.ledger.files.get(&path)?.owners.contains(unit) && choice.keeps(&path);
        let claim = claim(unit, file, &path, &current, observed).ok()?;
        is_kept.then_some((path, claim))
    });
    Some(parts.collect())
}

fn claims_of(
    unit: &str,
    candidate: &Candidate,
    resolver: &mut Resolver,
    context: Context,
) -> Result<(Vec<(PathBuf, Claim)>, Early)> {
    let observed = context.observed;
    let mut links = Vec::new();
    let own = candidate.spec.unit.as_ref();
    if let Some(masked) = own.filter(|unit| unit.mask) {
        // A mask on an alias would only take that name away.
        let name = true_name(&masked.name, resolver, context);
        links.push((
            observed.mask_dir.join(name.as_str()),
            "/dev/null".to_owned(),
        ));
    } else if let Some((own, system)) = own.zip(observed.system.as_ref())
        && let Some(point) = own.name.mount_point()
        && let Err(error) = mounts::check_point(&point, observed)
        && system
            .units
            .get(&own.name)
            .is_some_and(|it| !it.is_active())
    {
        return Err(error);
    }
    let mut place = |file: &File| {
        let through = file.strategy != Strategy::Replace || file.source == Source::Directory;
        let path = resolver.resolve(&file.path, through)?;
        let claim = claim(unit, file, &path, candidate, observed)?;
        HostPath::check_allowed(&path)?;
        let is_own = observed.own_paths.iter().any(|own| path.starts_with(own));
        ensure!(!is_own, "it is one of bootunit's own files");
        Ok((path, claim))
    };
    let mut place =
        |file: &File| place(file).with_context(|| format!("cannot lay {}", file.path.display()));
    let files = candidate.spec.files.iter().map(&mut place);
    let mut claims = files.collect::<Result<Vec<_>>>()?;
    let early = Early::of(&candidate.spec, &claims, observed)?;
    for (path, target) in links.into_iter().chain(early.links(&observed.mask_dir)) {
        let path = path.to_string_lossy().into_owned().try_into()?;
        claims.push(place(&File::plain(path, Source::Symlink(target)))?);
    }
    Ok((claims, early))
}

/// Whether the rest of a Unit may add the account that `file` is for. Any other unknown name is a
/// typo, for which nothing is laid.
///
/// `sysusers.d` adds it within the pass. A table or a service, as with `useradd`, may not, and must
/// not hold up a file that other Units share.
fn may_add_account(name: &str, file: &File, candidate: &Candidate, observed: &Observed) -> bool {
    let Candidate { spec, revision, .. } = candidate;
    let is_live = observed.system.is_some();
    let runs = is_live && (spec.unit.is_some() || !spec.restart.is_empty());
    let is_alone = file.strategy == Strategy::Replace;
    let may_add = |it: &&File| {
        let is_table = it.path.ends_with("passwd") || it.path.ends_with("group");
        (is_live && Kind::of(&it.path) == Some(Kind::Program(Program::Sysusers)))
            || (is_alone && (runs || is_table))
    };
    let others = spec.files.iter().filter(|it| it.path != file.path);
    let contents = others.filter(may_add).filter_map(|it| match &it.source {
        Source::Content(content) => Some(content),
        Source::Value(value) => revision.values.get(&value.id()),
        _ => None,
    });
    let ends_word = |byte: &u8| !byte.is_ascii_alphanumeric() && !b"-_./".contains(byte);
    let mut words = contents.flat_map(|content| content.split(ends_word));
    words.any(|word| word == name.as_bytes())
}

fn claim(
    unit: &str,
    file: &File,
    path: &Path,
    candidate: &Candidate,
    observed: &Observed,
) -> Result<Claim> {
    let wanted = match &file.source {
        Source::Content(content) => Wanted::Content(Content::Held(content.clone())),
        Source::Value(value) => {
            let content = candidate.revision.values.get(&value.id());
            let content = content.with_context(|| format!("{value} is missing"))?;
            let strategy = file.strategy;
            let mut checked = strategy.check(content);
            if file.is_secret() {
                let subject = format!("its {strategy:?} content");
                checked = checked.map_err(|error| merge::redact(&error, &subject));
            }
            checked.with_context(|| format!("{value} can't be merged"))?;
            Wanted::Content(Content::Held(content.clone()))
        }
        Source::Url(download) => {
            // Only a dry run gets here without it.
            let unknown = || Extent {
                digest: download.sha256.clone(),
                ..Extent::default()
            };
            let extent = observed.download(download).cloned();
            Wanted::Content(Content::Stored(extent.unwrap_or_else(unknown)))
        }
        Source::Symlink(target) => Wanted::Symlink(target.as_str().into()),
        Source::Directory => Wanted::Directory,
        Source::Absent => Wanted::Absent,
    };
    let mut lacks_account = None;
    let mut id = |name: &Option<String>, table: &Facts<String, Option<u32>>, field, lacks| {
        let Some(name) = name else { return Ok(None) };
        let id = table.get(name).copied().unwrap_or(Some(0));
        if id.is_none() {
            let lack = format!("{field} {name}: no such {lacks}");
            ensure!(may_add_account(name, file, candidate, observed), lack);
            lacks_account = Some(lack);
        }
        Ok(id.filter(|_| observed.may_chown))
    };
    let uid = id(&file.owner, &observed.users, "owner", "user in /etc/passwd")?;
    let gid = id(
        &file.group,
        &observed.groups,
        "group",
        "group in /etc/group",
    )?;
    Ok(Claim {
        unit: unit.to_owned(),
        named: (*file.path != *path).then(|| file.path.to_path_buf()),
        wanted,
        strategy: file.strategy,
        lists: file.lists,
        mode: file.mode,
        uid,
        gid,
        lacks_account,
        secret: file.is_secret(),
    })
}

#[cfg(test)]
mod tests {
    use crate::plan::testing::*;

    #[test]
    fn the_older_unit_wins_whatever_its_name() {
        let text = "content: x";
        let added = "content: y, strategy: Append";
        let sysctl = |value| format!("sysctl: {{vm.swappiness: '{value}'}}");
        for (older, younger, status) in [
            (file("/etc/x", text), file("/etc/x", text), "Applied"),
            (file("/etc/x", added), file("/etc/x", added), "Applied"),
            (
                file("/etc/x", text),
                file("/etc/x", "content: y"),
                "Failed /etc/x clashes",
            ),
            (
                file("/etc/x", text),
                file("/etc/x", added),
                "Failed /etc/x clashes",
            ),
            (
                file("/etc/x", text),
                file("/etc/x/y", text),
                "Failed /etc/x/y clashes",
            ),
            (
                file("/etc/x/y", text),
                file("/etc/x", text),
                "Failed /etc/x clashes",
            ),
            (sysctl(1), sysctl(1), "Applied"),
            (sysctl(1), sysctl(2), "Failed the older Unit z sets"),
        ] {
            let mut world = World::default();
            world.sysctls.insert("vm/swappiness".into(), "60".into());
            world.put("z", &older).put("a", &younger).settle();
            assert_eq!(world.status("z"), "Applied");
            assert!(
                world.status("a").starts_with(status),
                "{}",
                world.status("a")
            );
        }
    }
}
