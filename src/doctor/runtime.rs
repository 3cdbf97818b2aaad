//! Whether the container runtime that kubelet uses serves the CRI.

use super::Diagnosis;
use crate::config::Settings;
use crate::deadline::Deadline;
use crate::host::systemd::Systemd;
use crate::host::{cri, runtime};
use crate::state::time::Moment;
use crate::unit::{Scope, UnitName};

const CHECK: &str = "runtime";

pub fn check(diagnosis: &mut Diagnosis, settings: &Settings) {
    let layout = &settings.layout;
    let deadline = Deadline::after(settings.deadline);
    let systemd = Systemd::of(layout, deadline).filter(|_| layout.scope == Scope::System);
    let Some((mut systemd, runtime)) = systemd.zip(runtime::in_use(layout)) else {
        return;
    };
    let names = Vec::from_iter(runtime.services.iter().map(UnitName::as_str));
    let name = names.join(" ");
    match systemd.describe(&names) {
        Ok(units) if units.iter().all(|unit| unit.is_active()) => {}
        Ok(_) => return diagnosis.skip(CHECK, format!("{name} is not running")),
        Err(error) => return diagnosis.skip(CHECK, format!("{error:#}")),
    }
    match cri::ask(&runtime.socket, deadline) {
        Ok(()) => diagnosis.ok(CHECK, format!("{name} serves the CRI")),
        Err(cri::Error::Silent(why)) => {
            diagnosis.warn(CHECK, why, format!("see `systemctl status {name}`"));
        }
        Err(cri::Error::Unimplemented) => {
            let mut message = format!("{name} is up, and serves no CRI");
            for service in &runtime.services {
                let complaints = systemd
                    .complaints(service, Moment::START)
                    .unwrap_or_default();
                message.extend(complaints.lines().flat_map(|line| ["; ", line]));
            }
            let fix = "mend its config, which must not disable the CRI, and restart it";
            diagnosis.fail(CHECK, message, fix);
        }
    }
}
