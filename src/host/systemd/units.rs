//! Asks systemd about its units.

use super::bus::{Message, items, number, text};
use super::endings::cause;
use super::manager::{MANAGER, Systemd, call, call_with, property};
use super::signals::unit_path;
use crate::host::command::Unfinished;
use crate::state::systemd::{Activity, BootProgress, UnitProperties};
use crate::state::time::Moment;
use crate::unit::UnitName;
use anyhow::{Result, bail};
use serde_json::Value;

impl Systemd {
    pub fn boot_progress(&mut self) -> Result<BootProgress> {
        let names = ["FinishTimestampMonotonic", "SystemState"];
        let values = self.ask_all(names.map(|name| property(MANAGER, "Manager", name)))?;
        Ok(BootProgress {
            finished_at: values
                .first()
                .and_then(Value::as_u64)
                .filter(|at| *at > 0)
                .map(Moment),
            is_stopping: values.last().is_some_and(|it| it == "stopping"),
        })
    }

    /// The properties of each unit. None is loaded for this: systemd would go on believing that
    /// one whose file is yet to be laid has none.
    ///
    /// It fails during a shutdown, when the end of a unit says nothing of any edit.
    pub fn describe(&mut self, names: &[&str]) -> Result<Vec<UnitProperties>> {
        let paths = self.ask_all(names.iter().map(|name| call("GetUnit", &[name])))?;
        let mut units = vec![UnitProperties::default(); names.len()];
        let mut loaded = Vec::new();
        for ((name, path), unit) in names.iter().zip(&paths).zip(&mut units) {
            loaded.extend(path.as_str().map(|path| (*name, path, unit)));
        }
        if !loaded.is_empty() {
            // The count comes first, so that a death between the two shows in the next one.
            let paths = loaded.iter().map(|(_, path, _)| path);
            let counts = paths.map(|path| property(path, "Service", "NRestarts"));
            let names = Vec::from_iter(loaded.iter().map(|(name, ..)| *name));
            let mut counts = self.ask_all(counts.chain([call_with("ListUnitsByNames", names)]))?;
            let rows = counts.pop().unwrap_or_default();
            if items(&rows).count() != loaded.len() {
                bail!("systemd did not list its units");
            }
            for (((name, path, unit), row), count) in
                loaded.iter_mut().zip(items(&rows)).zip(counts)
            {
                // An alias is listed by its unit's true name.
                let id = text(&row[0]);
                self.aliases
                    .extend((id != *name).then(|| ((*name).to_owned(), id.to_owned())));
                **unit = UnitProperties {
                    in_memory: true,
                    activity: activity(id, text(&row[3]), text(&row[4])),
                    job: row[7].as_u64().filter(|id| *id > 0).map(|id| id as u32),
                    invocation: self.invocation(id),
                    restarts: number(&count),
                    load_error: self.load_error(id, path, text(&row[2]))?,
                    ..UnitProperties::default()
                };
            }
        }
        loaded.retain(|(.., unit)| !unit.is_active());
        let details = loaded
            .iter()
            .flat_map(|(name, path, _)| detail_calls(name, path));
        let state = (!names.is_empty()).then(|| property(MANAGER, "Manager", "SystemState"));
        let details = self.ask_all(details.chain(state))?;
        if details.last().is_some_and(|state| state == "stopping") {
            bail!(Unfinished("systemd is shutting down".to_owned()));
        }
        let (details, _) = details.as_chunks();
        for ((.., unit), details) in loaded.into_iter().zip(details) {
            let [result, status, started_at, is_met, tested_at] = details;
            unit.is_skipped = is_met == false && tested_at.as_u64().is_some_and(|at| at > 0);
            unit.started_at = Moment(started_at.as_u64().unwrap_or_default());
            unit.cause = cause(text(result), status.as_i64());
        }
        Ok(units)
    }

    /// Some properties of a unit, which is loaded if it has to be.
    pub fn properties(&mut self, name: &str, properties: &[&str]) -> Result<Vec<Value>> {
        let path = unit_path(name);
        self.ask_all(properties.iter().map(|it| property(&path, "Unit", it)))
    }

    /// The units that `name` has one of these kinds of dependency on, such as `Requires`.
    pub fn related(&mut self, name: &str, kinds: &[&str]) -> Result<Vec<(String, UnitProperties)>> {
        let lists = self.properties(name, kinds)?;
        let names: Vec<_> = lists.iter().flat_map(items).map(text).collect();
        let units = self.describe(&names)?;
        Ok(names.into_iter().map(str::to_owned).zip(units).collect())
    }

    /// The instances of `template` that are in memory.
    pub fn instances(&mut self, template: &UnitName) -> Result<Vec<UnitName>> {
        let mut list = call_with("ListUnitsByPatterns", Vec::<&str>::new());
        list.body.push_param(vec![template.pattern()])?;
        let rows = self.ask(list)?;
        let names = items(&rows).flat_map(|row| UnitName::try_from(text(&row[0]).to_owned()));
        let instances = names.filter(|name| name.template().as_ref() == Some(template));
        Ok(instances.collect())
    }

    /// The units that `name` starts. A socket with `Accept=yes` has none.
    pub fn triggers(&mut self, name: &UnitName) -> Result<Vec<UnitName>> {
        let lists = self.properties(name.as_str(), &["Triggers"])?;
        let names = lists.iter().flat_map(items).map(|it| text(it).to_owned());
        Ok(names.flat_map(UnitName::try_from).collect())
    }

    /// When the unit last went from one state to another.
    pub fn changed_at(&mut self, name: &UnitName) -> Result<Moment> {
        let at = self.properties(name.as_str(), &["StateChangeTimestampMonotonic"])?;
        Ok(Moment(
            at.first().and_then(Value::as_u64).unwrap_or_default(),
        ))
    }

    pub fn is_enabled(&mut self, name: &UnitName) -> Result<bool> {
        let state = self.properties(name.as_str(), &["UnitFileState"])?;
        Ok(state.iter().any(|state| text(state).starts_with("enabled")))
    }
}

/// The calls for how a unit's last run ended, when it began, and whether its last start was skipped.
fn detail_calls(name: &str, path: &str) -> [Message; 5] {
    let mut interface = name.rsplit('.').next().unwrap_or_default().to_owned();
    if let Some(initial) = interface.get_mut(..1) {
        initial.make_ascii_uppercase();
    }
    [
        property(path, &interface, "Result"),
        property(path, "Service", "ExecMainStatus"),
        property(path, "Unit", "InactiveExitTimestampMonotonic"),
        property(path, "Unit", "ConditionResult"),
        property(path, "Unit", "ConditionTimestampMonotonic"),
    ]
}

fn activity(name: &str, active: &str, sub: &str) -> Activity {
    match active {
        _ if sub.contains("auto-restart") => Activity::AwaitingRestart,
        "active" | "reloading" | "refreshing" if name.ends_with(".service") && sub != "exited" => {
            Activity::Running
        }
        "active" | "reloading" | "refreshing" => Activity::Active,
        "activating" => Activity::Activating,
        "deactivating" | "maintenance" => Activity::Deactivating,
        "failed" => Activity::Failed,
        _ => Activity::Inactive,
    }
}
