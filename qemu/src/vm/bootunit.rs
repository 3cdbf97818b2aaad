//! What bootunit says of itself in a guest.

use serde_json::Value;

use super::Vm;
use crate::Shell;

impl Vm {
    /// The result of `bootunit status -o json`.
    #[track_caller]
    pub fn status(&self) -> Value {
        self.run("bootunit status -o json").json()
    }

    /// Where the Units came from: `api`, `cache` or `local`.
    #[track_caller]
    pub fn source(&self) -> String {
        self.status()["source"].as_str().unwrap_or_default().into()
    }

    /// A Unit's phase, or nothing if the node doesn't have it.
    #[track_caller]
    pub fn phase(&self, name: &str) -> String {
        let status = self.status();
        let mut units = status["units"].as_array().into_iter().flatten();
        let phase = units
            .find(|unit| unit["name"] == name)
            .and_then(|unit| unit["phase"].as_str());
        phase.unwrap_or_default().into()
    }

    /// Waits until a Unit has this phase.
    #[track_caller]
    pub fn wait_for_phase(&self, name: &str, phase: &str) {
        self.wait_for(&format!("{name} to be `{phase}`"), || {
            self.phase(name) == phase
        });
    }
}
