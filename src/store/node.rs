//! Loads and saves a node's state.

use super::cache::CacheStore;
use super::envelope::{Content, FORMAT, Unreadable};
use super::ledger::{LEDGER, LedgerStore};
use super::state_dir::{StateDir, json};
use super::{backups, migrate, reserve};
use crate::config::Settings;
use crate::deadline::Deadline;
use crate::host::files::frozen::Probe;
use crate::host::files::reconcile::reconcile;
use crate::host::files::write::Writer;
use crate::host::{Host, facts, lock};
use crate::state::boot::Boot;
use crate::state::cache::Cache;
use crate::state::history::History;
use crate::state::ledger::Ledger;
use crate::state::node::NodeState;
use anyhow::{Context, Result};
use std::collections::BTreeSet;
use std::fs::File;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

pub const BOOT: &str = "boot";

/// The names that `bootunit disable` has taken off this node.
const DISABLED: &str = "disabled";

/// Runs once for each start of systemd, so its run tells a soft reboot.
const ONCE_A_BOOT: &str = "systemd-tmpfiles-setup.service";

/// Guards every change to the node and its state, but for [`DISABLED`].
const LOCK: &str = "lock";

/// Guards [`DISABLED`] alone, so that `disable` needs nothing of a pass that is stuck.
const DISABLED_LOCK: &str = "lock-disabled";

/// Takes the lock of a pass.
pub fn lock(settings: &Settings, deadline: Deadline) -> Result<File> {
    take_lock(settings, LOCK, deadline)
}

fn take_lock(settings: &Settings, name: &str, deadline: Deadline) -> Result<File> {
    let dir = settings.layout.run_dir();
    std::fs::create_dir_all(&dir).with_context(|| format!("cannot make {}", dir.display()))?;
    lock::take(&dir.join(name), deadline)
}

/// Says who has the lock of a pass, unless that comes free by the deadline.
pub fn lock_warning(settings: &Settings, deadline: Deadline) -> Option<String> {
    let path = settings.layout.run_dir().join(LOCK);
    let holder = lock::lasting_holder(&path, deadline)?;
    Some(format!(
        "{holder} holds {}, and no other pass can run until it lets go or is ended",
        path.display()
    ))
}

pub struct NodeStore<'a> {
    pub settings: &'a Settings,
    pub disk: Rc<StateDir>,
    run: Rc<StateDir>,
    pub ledger: LedgerStore,
    probe: Rc<Probe>,
    cache: CacheStore,
    /// What the directory holds; `None` if that has to be written in any case.
    saved_boot: Option<Boot>,
}

impl<'a> NodeStore<'a> {
    pub fn new(settings: &'a Settings) -> Self {
        let run = settings.layout.run_dir();
        let probe = Rc::new(Probe::new(&settings.layout));
        let dir = settings.state_dir.clone();
        let fallback = run.join("spare");
        let disk = Rc::new(StateDir::new(dir, Some(fallback), probe.clone()));
        let run = Rc::new(StateDir::new(run, None, probe.clone()));
        Self {
            settings,
            ledger: LedgerStore::new(disk.clone(), run.clone()),
            cache: CacheStore::new(disk.clone()),
            disk,
            run,
            probe,
            saved_boot: None,
        }
    }

    /// The state without its ledger. Only with the lock held may this be `writable`.
    pub fn load(&mut self, host: &Host, writable: bool) -> Result<NodeState> {
        if writable {
            reserve::spare_some(&host.layout);
        }
        let boot = self.run.load(BOOT, &decode_boot);
        let mut state = NodeState {
            boot: boot.value.unwrap_or_default(),
            cache: self.cache.load(),
            ..NodeState::default()
        };
        self.saved_boot = (!boot.stale).then(|| state.boot.clone());
        let systemd = host.systemd.as_ref();
        let userspace = systemd.and_then(|systemd| systemd.invocation(ONCE_A_BOOT));
        let boot_id = facts::boot_id(&host.layout, writable)?;
        state.boot.enter(boot_id, userspace);
        Ok(state)
    }

    /// Holds room for as long as some change may yet be undone.
    pub fn keep_room(&self, cache: &Cache) {
        let may_go_back = |it: &History| it.change().open().is_some() || it.trouble().is_some();
        if cache.units.values().any(may_go_back) {
            reserve::keep(&self.settings.layout, cache.units.len());
        } else {
            reserve::give_up(&self.settings.layout);
        }
    }

    /// For a plan that changes files or reloads systemd, as going back does.
    pub fn make_room(&self) {
        reserve::give_up_if_needed(&self.settings.layout);
    }

    pub fn load_ledger(&mut self) -> Ledger {
        let lasting = self.ledger.disk.load();
        let volatile = self.ledger.run.load();
        reconcile(lasting, volatile, &self.writer())
    }

    /// A view of the node's files that is good until they change.
    pub fn writer(&self) -> Writer<'a> {
        Writer::new(&self.settings.layout, self.probe.clone())
    }

    /// Whether a pass has saved the boot's record since it was loaded.
    pub fn is_overtaken(&self) -> bool {
        let saved = self.saved_boot.as_ref();
        let present = || self.run.load(BOOT, &decode_boot).value.unwrap_or_default();
        saved.is_some_and(|saved| *saved != present())
    }

    pub fn save_boot(&mut self, boot: &Boot) -> Result<()> {
        if self.saved_boot.as_ref() != Some(boot) {
            // It holds no file's content, and `status` needs no privilege.
            self.run.save(BOOT, boot, 0o644, false)?;
            self.saved_boot = Some(boot.clone());
        }
        Ok(())
    }

    pub fn has_changed(&self, cache: &Cache) -> bool {
        self.cache.has_changed(cache)
    }

    pub fn save_cache(&mut self, cache: &Cache) -> Result<()> {
        self.cache.save(cache)
    }

    /// With `mend`, they are saved again if their file is damaged or in the fallback.
    pub fn disabled(&self, mend: bool) -> BTreeSet<String> {
        let loaded = self.disk.load(DISABLED, &json);
        if mend
            && loaded.stale
            && let Err(error) = self.edit_disabled(|_| false, Deadline::after(Duration::ZERO))
        {
            self.disk.warn(format!("{error:#}"));
        }
        loaded.value.unwrap_or_default()
    }

    /// It doesn't need the lock of a pass.
    pub fn set_disabled(&self, name: &str, disabled: bool, deadline: Deadline) -> Result<()> {
        if disabled {
            self.edit_disabled(|names| names.insert(name.to_owned()), deadline)
        } else {
            self.edit_disabled(|names| names.remove(name), deadline)
        }
    }

    /// `edit` says whether it has changed the names.
    fn edit_disabled(
        &self,
        edit: impl FnOnce(&mut BTreeSet<String>) -> bool,
        deadline: Deadline,
    ) -> Result<()> {
        let _lock = take_lock(self.settings, DISABLED_LOCK, deadline)?;
        let loaded = self.disk.load(DISABLED, &json);
        let mut names = loaded.value.unwrap_or_default();
        if edit(&mut names) || loaded.stale {
            self.disk.save(DISABLED, &names, 0o600, true)?;
        }
        Ok(())
    }

    pub fn take_warnings(&self) -> Vec<String> {
        [self.disk.take_warnings(), self.run.take_warnings()].concat()
    }

    pub fn is_unreadable(&self) -> bool {
        self.disk.is_read_only() || self.run.is_read_only()
    }

    /// Says where each version is kept that won't come back because of another program's change.
    pub fn superseded(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for dir in [&self.disk, &self.run] {
            for (copies, outcome) in [
                (
                    backups::superseded(dir),
                    "so its first original won't come back",
                ),
                (backups::edited(dir), "and that edit was undone"),
            ] {
                for (path, copy) in copies {
                    lines.push(format!(
                        "another program changed {}, {outcome}; `tail -n +3 {}` prints that, until you delete it",
                        path.display(),
                        copy.display()
                    ));
                }
            }
        }
        lines
    }

    /// For `reset`. What is still needed, as for a file that can't be restored, stays.
    pub fn remove(&mut self, state: &NodeState) -> Result<()> {
        reserve::give_up(&self.settings.layout);
        self.cache.remove()?;
        self.disk.remove(DISABLED)?;
        if state.ledger.files.is_empty() && state.ledger.parked.is_empty() {
            self.disk.remove(LEDGER)?;
            self.run.remove(LEDGER)?;
        }
        if state.ledger.files.is_empty() && state.boot.services.is_empty() {
            self.run.remove(BOOT)?;
        }
        Ok(())
    }
}

fn decode_boot(path: &Path, content: &Content) -> Result<Boot, Unreadable> {
    if content.format == FORMAT {
        json(path, content)
    } else {
        Ok(migrate::boot(&content.payload)?)
    }
}
