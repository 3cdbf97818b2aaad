//! Says where a revision does nothing, though nothing has failed.

use crate::plan::observed::System;
use crate::state::node::NodeState;
use crate::state::signs::Sign;
use crate::unit::{File, Source, Spec, UnitName};

/// What is read before bootunit runs, and what nothing can make the node read again.
const READ_AT_BOOT: [&str; 10] = [
    "/etc/cloud/",
    "/etc/crypttab",
    "/etc/default/grub",
    "/etc/hostname",
    "/etc/kernel/cmdline",
    "/etc/locale.conf",
    "/etc/machine-id",
    "/etc/modules",
    "/etc/selinux/config",
    "/etc/vconsole.conf",
];

/// systemd's own services that a boot starts before bootunit, by how their files' paths begin.
const READ_AT_START: [(&str, &str); 5] = [
    ("/etc/systemd/journald.conf", "systemd-journald.service"),
    ("/etc/systemd/logind.conf", "systemd-logind.service"),
    ("/etc/systemd/network/", "systemd-networkd.service"),
    ("/etc/systemd/resolved.conf", "systemd-resolved.service"),
    ("/etc/systemd/timesyncd.conf", "systemd-timesyncd.service"),
];

pub fn of(spec: &Spec, system: &System, state: &NodeState) -> Vec<String> {
    let mut notes = spec.unstarted();
    // Until its kubelet is back, a node may yet be given units, as by `minikube start`.
    let is_set_up =
        state.boot.signs.has_held(Sign::Kubelet) || !state.cache.held.has(Sign::Kubelet);
    let restarted = spec.restart.iter();
    for name in restarted.filter(|it| is_set_up && is_unknown(it, system)) {
        notes.push(format!(
            "{name} was not restarted, since this node has no such unit"
        ));
    }
    for file in &spec.files {
        let path = file.path.to_string_lossy();
        let is_it = |it: &&str| path == *it || (it.ends_with('/') && path.starts_with(it));
        if READ_AT_BOOT.iter().any(is_it) && !is_read_by_own_service(file, spec) {
            notes.push(format!(
                "{path} has no effect yet, since it is read before bootunit runs in a boot"
            ));
        }
        // udev reads a link's file, for each new interface.
        let mut readers = READ_AT_START.iter().filter(|_| !path.ends_with(".link"));
        let reader = readers.find(|(start, _)| path.starts_with(start));
        let mut named = spec
            .restart
            .iter()
            .chain(spec.unit.iter().map(|it| &it.name));
        if let Some((_, service)) = reader
            && !named.any(|name| name.as_str() == *service)
        {
            notes.push(format!(
                "{path} has no effect until {service} restarts; name that in `restart`"
            ));
        }
    }
    notes
}

/// A unit may run with no file, as a transient one does.
fn is_unknown(name: &UnitName, system: &System) -> bool {
    let mut files = [Some(name.clone()), name.template()].into_iter().flatten();
    !files.any(|file| system.has_file_for(&file))
        && (name.is_template() || system.units.get(name).is_some_and(|it| it.is_down()))
}

/// Whether the Unit runs something of its own that names `file`.
fn is_read_by_own_service(file: &File, spec: &Spec) -> bool {
    let path = file.path.to_string_lossy();
    let names_it = |other: &File| matches!(&other.source, Source::Content(text) if String::from_utf8_lossy(text).contains(&*path));
    spec.unit.is_some() && spec.files.iter().any(names_it)
}
