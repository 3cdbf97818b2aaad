//! Asks systemd about its units.

use super::{
    manager::{MANAGER, Systemd, call, call_with, property},
    signals::unit_path,
};
use crate::{
    host::command::Unfinished,
    state::systemd::{Activity, UnitProperties},
    unit::UnitName,
};
use anyhow::{Result, ensure};
use serde_json::Value;

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn items(value: &Value) -> impl Iterator<Item = &Value> + Clone {
    value.as_array().into_iter().flatten()
}

impl Systemd {
    /// The properties of each unit. None is loaded for this: systemd would go on believing that
    /// one whose file is yet to be laid has none.
    ///
    /// It fails during a shutdown, when the end of a unit says nothing of any edit.
    pub fn describe(&mut self, names: &[&str]) -> Result<Vec<UnitProperties>> {
        let paths = self.ask_all(names.iter().map(|name| call("GetUnit", &[name])))?;
        let mut units = vec![UnitProperties::default(); names.len()];
        let loaded = names
            .iter()
            .zip(&paths)
            .zip(&mut units)
            .filter_map(|((name, path), unit)| Some((*name, path.as_str()?, unit)));
        let mut loaded: Vec<_> = loaded.collect();
        if !loaded.is_empty() {
            // The count comes first, so that a death between the two shows in the next one.
            let counts = loaded
                .iter()
                .map(|(_, path, _)| property(path, "Service", "NRestarts"));
            let list = call_with(
                "ListUnitsByNames",
                Vec::from_iter(loaded.iter().map(|(name, ..)| *name)),
            );
            let mut counts = self.ask_all(counts.chain([list]))?;
            let rows = counts.pop().unwrap_or_default();
            ensure!(
                items(&rows).count() == loaded.len(),
                "systemd did not list its units"
            );
            for (((name, _, unit), row), count) in loaded.iter_mut().zip(items(&rows)).zip(counts) {
                // An alias is listed by its unit's true name.
                let id = text(&row[0]);
                self.aliases
                    .extend((id != *name).then(|| ((*name).to_owned(), id.to_owned())));
                **unit = UnitProperties {
                    in_memory: true,
                    activity: activity(id, text(&row[3]), text(&row[4])),
                    job: row[7].as_u64().filter(|id| *id > 0).map(|id| id as u32),
                    invocation: self.invocation(id),
                    restarts: count.as_u64().unwrap_or_default() as u32,
                    ..UnitProperties::default()
                };
            }
        }
        loaded.retain(|(.., unit)| !unit.is_active());
        let details = loaded.iter().flat_map(|(name, path, _)| {
            let kind = name.rsplit('.').next().unwrap_or_default();
            let kind = kind.replacen(
                |_| true,
                &kind.get(..1).unwrap_or_default().to_uppercase(),
                1,
            );
            [
                (&*kind, "Result"),
                ("Service", "ExecMainStatus"),
                ("Unit", "InactiveExitTimestampMonotonic"),
            ]
            .map(|(interface, name)| property(path, interface, name))
        });
        let state = (!names.is_empty()).then(|| property(MANAGER, "Manager", "SystemState"));
        let details = self.ask_all(details.chain(state))?;
        let is_stopping = details.last().is_some_and(|state| state == "stopping");
        ensure!(
            !is_stopping,
            Unfinished("systemd is shutting down".to_owned())
        );
        for ((.., unit), [result, status, started_at]) in
            loaded.into_iter().zip(details.as_chunks().0)
        {
            unit.started_at = started_at.as_u64().unwrap_or_default();
            unit.cause = match (text(result), status.as_i64()) {
                ("exit-code", Some(status @ 1..)) => format!("exit-code {status}"),
                (result, _) => result.to_owned(),
            };
        }
        Ok(units)
    }

    /// Some properties of a unit, which is loaded if it has to be.
    pub fn properties(&mut self, name: &str, properties: &[&str]) -> Result<Vec<Value>> {
        self.ask_all(
            properties
                .iter()
                .map(|it| property(&unit_path(name), "Unit", it)),
        )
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
        let names =
            items(&rows).filter_map(|row| UnitName::try_from(text(&row[0]).to_owned()).ok());
        Ok(names
            .filter(|name| name.template().as_ref() == Some(template))
            .collect())
    }

    pub fn is_enabled(&mut self, name: &UnitName) -> Result<bool> {
        let state = self.properties(name.as_str(), &["UnitFileState"])?;
        Ok(state.iter().any(|state| text(state).starts_with("enabled")))
    }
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
