//! The node's stored state, as one pass has it open.

use super::cluster::{self, Identity};
use crate::{
    config::Settings,
    deadline::Deadline,
    host::{facts, lock, systemctl::Systemd, write},
    plan::boot::Boot,
    store::{
        cache::{CACHE, Cache},
        state_dir::{Loaded, StateDir},
    },
};
use anyhow::{Context, Result};
use std::{fs::File, rc::Rc};

pub const BOOT: &str = "boot";

/// Runs once for each start of systemd, so its run tells a soft reboot.
const ONCE_A_BOOT: &str = "systemd-tmpfiles-setup.service";

pub struct Shelves {
    pub disk: StateDir,
    pub run: StateDir,
}

impl Shelves {
    pub fn new(settings: &Settings) -> Self {
        let run = settings.layout.run_dir();
        Self {
            disk: StateDir::new(settings.state_dir.clone(), Some(run.join("spare"))),
            run: StateDir::new(run, None),
        }
    }
}

/// Takes the lock that every change to the node and its state is made under.
pub fn lock(settings: &Settings, deadline: Deadline) -> Result<File> {
    let dir = settings.layout.run_dir();
    std::fs::create_dir_all(&dir).with_context(|| format!("cannot make {}", dir.display()))?;
    lock::take(&dir.join("lock"), deadline)
}

pub struct Node<'a> {
    pub settings: &'a Settings,
    pub shelves: &'a Shelves,
    pub boot: Boot,
    pub cache: Cache,
    /// What the shelves hold; `None` if that has to be written in any case.
    saved_boot: Option<Rc<Boot>>,
    saved_cache: Option<Rc<Cache>>,
}

impl<'a> Node<'a> {
    /// Only with the lock held may this be `writable`.
    pub fn open(settings: &'a Settings, shelves: &'a Shelves, writable: bool) -> Result<Self> {
        let (mut boot, saved_boot) = with_saved::<Boot>(shelves.run.load(BOOT));
        let id = facts::boot_id(&settings.layout, writable)?;
        if boot.id != id {
            boot = Boot::new(id);
        }
        let systemd = Systemd::of(&settings.layout, Deadline::after(settings.deadline));
        if let Some(userspace) = systemd.and_then(|systemd| systemd.invocation(ONCE_A_BOOT))
            && boot
                .userspace
                .replace(userspace.clone())
                .is_some_and(|earlier| earlier != userspace)
        {
            boot.restart_userspace();
        }
        let (cache, saved_cache) = with_saved(shelves.disk.load(CACHE));
        Ok(Self {
            settings,
            shelves,
            boot,
            cache,
            saved_boot,
            saved_cache,
        })
    }

    pub fn save_boot(&mut self) -> Result<()> {
        if self.saved_boot.as_deref() != Some(&self.boot) {
            let boot = Rc::new(self.boot.clone());
            // It holds no file's content, and `status` needs no privilege.
            self.shelves.run.save(BOOT, boot.clone(), 0o644, false)?;
            self.saved_boot = Some(boot);
        }
        Ok(())
    }

    pub fn cache_changed(&self) -> bool {
        self.saved_cache.as_deref() != Some(&self.cache)
    }

    pub fn save_cache(&mut self) -> Result<()> {
        if self.cache_changed() {
            let erase = self.saved_cache.as_deref().is_none_or(Cache::holds_values);
            let cache = Rc::new(self.cache.clone());
            self.shelves.disk.save(CACHE, cache.clone(), 0o600, erase)?;
            self.saved_cache = Some(cache);
        }
        Ok(())
    }

    /// Whether the state directory itself is lost at the next boot.
    pub fn is_forgetful(&self) -> bool {
        write::is_in_memory(&self.settings.state_dir)
    }

    /// Whether the cache is of another cluster than the one that is configured now.
    pub fn cache_is_foreign(&self) -> bool {
        self.cache.cluster.is_some()
            && self.settings.has_cluster()
            && self.cache.is_foreign(&cluster::ca_pins(self.settings))
    }

    /// Works out who this node is, and notes a certified name in the cache.
    pub fn identify(&mut self) -> Identity {
        let (settings, foreign) = (self.settings, self.cache_is_foreign());
        if settings.node_name.is_none() && settings.has_cluster() {
            let remembered = self.cache.certified_name.take().filter(|_| !foreign);
            self.cache.certified_name = cluster::certified_node_name(settings).or(remembered);
        }
        let fixed = settings
            .node_name
            .as_ref()
            .or(self.cache.certified_name.as_ref());
        let name = fixed
            .cloned()
            .unwrap_or_else(|| facts::hostname(&settings.layout));
        // A hostname may be the image's own for now, so it keeps the labels of the Node that was known.
        let known = self
            .cache
            .node
            .as_ref()
            .filter(|(node, _)| !foreign && fixed.is_none_or(|fixed| fixed == node));
        let defaults = || {
            facts::well_known_labels(&name)
                .into_iter()
                .chain(settings.node_labels.clone())
                .collect()
        };
        Identity {
            fallback_labels: known.map_or_else(defaults, |(_, labels)| labels.clone()),
            name,
            scope: settings.layout.scope,
            uid: nix::unistd::geteuid().as_raw(),
            boot_id: self.boot.id.clone(),
            container_start: facts::container_start(&settings.layout),
            system_uuid: facts::system_uuid(&settings.layout),
        }
    }
}

fn with_saved<T: Clone + Default>(loaded: Loaded<T>) -> (T, Option<Rc<T>>) {
    let value = loaded.value.unwrap_or_default();
    (T::clone(&value), (!loaded.stale).then_some(value))
}
