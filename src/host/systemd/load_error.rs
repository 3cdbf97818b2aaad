//! Finds out why systemd can't load a unit.

use super::bus::text;
use super::manager::{Systemd, property};
use crate::unit::Scope;
use anyhow::Result;
use serde_json::Value;

impl Systemd {
    /// For a unit whose `LoadState` is `load_state`. `id` is its true name.
    pub(super) fn load_error(
        &mut self,
        id: &str,
        path: &str,
        load_state: &str,
    ) -> Result<Option<String>> {
        let error = match load_state {
            // `LoadError` doesn't say which setting. Only the journal does.
            "bad-setting" => {
                let logged = self.logged_bad_setting(id);
                Some(logged.unwrap_or_else(|| "it has a bad setting".to_owned()))
            }
            "error" => {
                let errors = self.ask_all([property(path, "Unit", "LoadError")])?;
                let message = errors.first().map_or("", |error| text(&error[1]));
                // As in "Unit a.service failed to load properly, please adjust ...: Bad message".
                let cause = message.rsplit(": ").next().unwrap_or(message);
                Some(cause.trim_end_matches('.').to_owned())
            }
            _ => None,
        };
        if let Some(error) = &error {
            log::debug!("{id} can't be loaded: {error}");
        }
        Ok(error)
    }

    fn logged_bad_setting(&self, id: &str) -> Option<String> {
        let field = match self.scope {
            Scope::System => "UNIT",
            Scope::User => "USER_UNIT",
        };
        let errors = self.manager_entries(&[format!("{field}={id}"), "PRIORITY=3".to_owned()]);
        errors.iter().rev().find_map(|it| bad_setting_in(it, id))
    }
}

/// The bad setting that an error in the journal tells of, if it is about one.
fn bad_setting_in(entry: &Value, id: &str) -> Option<String> {
    // systemd would quote the line, which may be a Secret's.
    if let Some(file) = entry["CONFIG_FILE"].as_str() {
        let line = text(&entry["CONFIG_LINE"]);
        return Some(format!("line {line} of {file} is invalid"));
    }
    let message = text(&entry["MESSAGE"]).strip_prefix(&format!("{id}: "))?;
    let reason = message.strip_suffix(" Refusing.");
    let reason = reason.or(message.strip_suffix(", refusing."))?;
    let cause = reason.split(", which ").next().unwrap_or(reason);
    Some(cause.trim_end_matches('.').to_owned())
}
