//! Looks at the four vital signs. It decides nothing.

use super::sources::Input;
use crate::host::command::work_error;
use crate::host::{Host, facts, kubelet, runtime};
use crate::plan::observed::System;
use crate::state::ledger::{Body, Entry};
use crate::state::node::NodeState;
use crate::state::service::Service;
use crate::state::signs::{Sign, Vitals};
use crate::unit::{Scope, UnitName};
use std::path::PathBuf;

/// `None` for a user's systemd, and where the system's can't be asked.
pub fn look(
    host: &mut Host,
    system: &System,
    input: &Input,
    state: &mut NodeState,
) -> Option<Vitals> {
    let layout = &host.layout;
    let can_ask = layout.scope == Scope::System && state.boot.summary.systemd_error.is_none();
    let systemd = host.systemd.as_mut().filter(|_| can_ask)?;
    let kubelets = system.gated.iter().cloned().flat_map(UnitName::try_from);
    let runtimes = runtime::in_use(layout)
        .into_iter()
        .flat_map(|it| it.services);
    let mut services = Vec::from_iter(runtimes.map(|name| (name, Sign::Runtime)));
    services.extend(kubelets.map(|name| (name, Sign::Kubelet)));
    services.retain(|(name, _)| system.has_file_for(name));

    let unknown = Service::default();
    let known = |name| state.boot.signs.service(name).unwrap_or(&unknown);
    let watched = Vec::from_iter(services.iter().map(|(name, _)| (name, known(name))));
    let news = match systemd.news_of_watched(&watched) {
        Ok(news) => news,
        Err(error) => {
            state.boot.summary.systemd_error = Some(work_error(&error));
            return None;
        }
    };

    let held = &state.cache.held;
    let mut kubelet_files = kubelet::files(layout);
    kubelet_files.retain(|path| !state.ledger.files.get(path).is_some_and(is_made_or_removed));
    let exists = |path: &PathBuf| layout.inside(path).is_file();
    let (kubelet_files, missing) = kubelet_files.into_iter().partition(exists);
    let lacks_a_file = !held.kubelet_files.is_disjoint(&missing)
        || (!held.has(Sign::Kubelet) && kubelet::lacks_its_config(layout));
    let view = input.cluster.as_ref().and_then(|view| view.as_ref().ok());
    let services = services.into_iter().zip(news);
    Some(Vitals {
        services: Vec::from_iter(services.map(|((name, sign), event)| (name, sign, event))),
        kubelet_files,
        kubelet_lacks_a_file: lacks_a_file,
        node_is_ready: view.and_then(|view| view.node_ready),
        hosts_api_server: facts::hosts_api_server(layout),
    })
}

/// Whether it is a Unit's doing that the file exists, or that it doesn't.
fn is_made_or_removed(entry: &Entry) -> bool {
    let is_removed = entry.laid.iter().any(|it| it.shape.body == Body::Absent);
    is_removed || entry.original.body == Body::Absent
}
