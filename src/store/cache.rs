//! The cache on disk: a line that names its packs, and then the rest with hashes for its texts.
//!
//! The packs are written before a generation names them, and deleted once none does. The previous
//! generation never names one that the current doesn't, so what the cache forgets is erased.

use super::envelope::{Content, FORMAT, Unreadable};
use super::migrate;
use super::packs::{self, Pack};
use super::state_dir::{self, StateDir};
use crate::state::cache::Cache;
use crate::unit::pool::{self, Pool};
use anyhow::Result;
use std::cell::RefCell;
use std::collections::BTreeSet;
use std::io::BufRead;
use std::path::Path;
use std::rc::Rc;

const CACHE: &str = "cache";

pub struct CacheStore {
    state_dir: Rc<StateDir>,
    /// What the directory holds; `None` if it has to be written in any case.
    saved: Option<Cache>,
    packs: Vec<Pack>,
}

impl CacheStore {
    pub fn new(state_dir: Rc<StateDir>) -> Self {
        Self {
            state_dir,
            saved: None,
            packs: Vec::new(),
        }
    }

    pub fn load(&mut self) -> Cache {
        let decode = |path: &Path, content: &Content| decode(&self.state_dir, path, content);
        let loaded = self.state_dir.load(CACHE, &decode);
        let (cache, packs) = loaded.value.unwrap_or_default();
        let is_sound = !loaded.stale && packs.iter().all(Pack::is_whole);
        self.saved = is_sound.then(|| cache.clone());
        self.packs = packs;
        cache
    }

    pub fn has_changed(&self, cache: &Cache) -> bool {
        self.saved.as_ref() != Some(cache)
    }

    pub fn save(&mut self, cache: &Cache) -> Result<()> {
        if self.has_changed(cache) {
            self.write(cache)?;
        }
        // With no change too, since the pass that made the last one may have been killed here.
        self.tidy();
        Ok(())
    }

    fn write(&mut self, cache: &Cache) -> Result<()> {
        // A failed revision's output may quote a value.
        let erase = self.saved.take().is_none_or(|it| it.holds_values());
        let (json, pool) = pool::to_json(cache)?;
        let written = RefCell::default();
        self.state_dir.save_with(CACHE, |path| {
            let packs = packs::write(&packs::beside(path), &pool, &self.packs)?;
            let names = BTreeSet::from_iter(packs.iter().map(|pack| &pack.name));
            let drops_any = self.packs.iter().any(|pack| !names.contains(&pack.name));
            let payload = [&serde_json::to_vec(&names)?[..], b"\n", &json].concat();
            state_dir::write(path, &payload, 0o600, erase || drops_any)?;
            written.replace(packs);
            Ok(())
        })?;
        self.packs = written.take();
        self.saved = Some(cache.clone());
        Ok(())
    }

    fn tidy(&self) {
        let state_dir = &self.state_dir;
        let is_in_fallback = state_dir.is_in_fallback(Path::new(CACHE));
        for place in state_dir.places() {
            let dir = packs::beside(&place.join(CACHE));
            if !state_dir.is_own(place) {
                let needed = if is_in_fallback { &self.packs[..] } else { &[] };
                packs::tidy(state_dir, &dir, needed);
            } else if !is_in_fallback && !state_dir.is_read_only() {
                // A cache that couldn't be replaced still needs its packs.
                packs::tidy(state_dir, &dir, &self.packs);
            }
        }
    }

    pub fn remove(&mut self) -> Result<()> {
        self.state_dir.remove(CACHE)?;
        self.saved = None;
        self.packs.clear();
        self.tidy();
        for place in self.state_dir.places() {
            // It stays if it holds anything.
            let _ = std::fs::remove_dir(packs::beside(&place.join(CACHE)));
        }
        Ok(())
    }
}

fn decode(
    state_dir: &StateDir,
    path: &Path,
    content: &Content,
) -> Result<(Cache, Vec<Pack>), Unreadable> {
    if content.format != FORMAT {
        return Ok((migrate::cache(&content.payload)?, Vec::new()));
    }
    let mut rest = &content.payload[..];
    let mut line = Vec::new();
    rest.read_until(b'\n', &mut line)?;
    let dir = packs::beside(path);
    let mut pool = Pool::new();
    let mut packs = Vec::new();
    for name in serde_json::from_slice::<Vec<String>>(&line)? {
        packs.push(packs::read(state_dir, &dir, &name, &mut pool)?);
    }
    Ok((pool::from_json(rest, pool)?, packs))
}
