//! What systemd's signals have told: how jobs ended, and which units changed.

use super::bus::{self, Message, text};
use super::endings::Endings;
use crate::state::systemd::JobResult;
use rustbus::wire::unmarshal::traits::Variant;
use std::collections::{BTreeMap, BTreeSet, HashMap};

#[derive(Default)]
pub struct Signals {
    /// By job id.
    pub results: BTreeMap<u32, JobResult>,
    /// The object paths of the units that have changed.
    pub changed: BTreeSet<String>,
    pub endings: Endings,
    /// The last two changes. Just before a job ends, systemd sends one for each of its unit's interfaces.
    latest: [Option<Message>; 2],
}

impl Signals {
    pub fn hear(&mut self, signal: Message) {
        match signal.dynheader.member.as_deref() {
            Some("PropertiesChanged") => {
                self.changed.extend(signal.dynheader.object.clone());
                self.endings.hear(&signal);
                self.latest = [self.latest[1].take(), Some(signal)];
            }
            Some("JobRemoved") => {
                let body = bus::body(&signal);
                let path = Some(unit_path(text(&body[2])));
                let latest = self.latest.iter().flatten();
                let mut changes = latest.filter(|it| it.dynheader.object == path);
                let result = match job_result(text(&body[3])) {
                    JobResult::Done if changes.any(shows_skip) => JobResult::Skipped,
                    result => result,
                };
                self.results
                    .extend(body[0].as_u64().map(|id| (id as u32, result)));
                self.changed.extend(path);
            }
            _ => {}
        }
    }
}

/// A job whose unit has a condition that isn't met is `done`, like one that ran.
fn shows_skip(change: &Message) -> bool {
    let Ok((_, properties)) = change.body.parser().get2::<&str, HashMap<&str, Variant>>() else {
        return false;
    };
    let get = |name| properties.get(name);
    let failed = get("ConditionResult").is_some_and(|it| it.get() == Ok(false));
    let tested = get("ConditionTimestampMonotonic").is_some_and(|it| it.get() != Ok(0_u64));
    (failed && tested) || get("Result").is_some_and(|it| it.get() == Ok("exec-condition"))
}

pub fn job_result(word: &str) -> JobResult {
    match word {
        "done" | "once" | "skipped" | "invalid" => JobResult::Done,
        "canceled" => JobResult::Canceled,
        "assert" => JobResult::AssertionFailed,
        "dependency" => JobResult::DependencyFailed(Vec::new()),
        "collected" | "" => JobResult::Unknown,
        _ => JobResult::Failed,
    }
}

/// A unit's object path.
pub fn unit_path(name: &str) -> String {
    let escaped = name.bytes().enumerate().map(|(at, byte)| match byte {
        b'0'..=b'9' if at > 0 => char::from(byte).to_string(),
        b'a'..=b'z' | b'A'..=b'Z' => char::from(byte).to_string(),
        _ => format!("_{byte:02x}"),
    });
    let label = String::from_iter(escaped);
    format!("/org/freedesktop/systemd1/unit/{label}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_units_path_is_escaped_as_systemd_does() {
        for (name, label) in [
            ("a1.service", "a1_2eservice"),
            ("9p-x@y_z.mount", "_39p_2dx_40y_5fz_2emount"),
        ] {
            assert_eq!(
                unit_path(name),
                format!("/org/freedesktop/systemd1/unit/{label}")
            );
        }
    }
}
