//! Works out who this node is.

use crate::config::Settings;
use crate::host::facts;
use crate::kube::{ca_pins, certified_node_name};
use crate::state::cache::Cache;
use crate::state::exchange::Identity;
use crate::state::node::NodeState;

/// Whether the cache is of another cluster than the one that is configured now.
pub fn is_foreign(cache: &Cache, settings: &Settings) -> bool {
    cache.cluster.is_some() && settings.names_cluster() && cache.is_foreign(&ca_pins(settings))
}

/// Notes a certified name in the cache.
pub fn identify(settings: &Settings, NodeState { cache, boot, .. }: &mut NodeState) -> Identity {
    let layout = &settings.layout;
    let foreign = is_foreign(cache, settings);
    if settings.node_name.is_none() && settings.has_cluster() {
        let remembered = cache.certified_name.take().filter(|_| !foreign);
        cache.certified_name = certified_node_name(settings).or(remembered);
    }
    let certified = cache.certified_name.as_ref();
    let fixed = settings.node_name.as_ref().or(certified);
    let name = fixed.cloned().unwrap_or_else(|| facts::hostname(layout));
    let fallback_labels = match &cache.node {
        // A hostname may be the image's own for now, so it keeps the labels of the Node that was known.
        Some((node, labels)) if !foreign && fixed.is_none_or(|it| it == node) => labels.clone(),
        _ => {
            let well_known = facts::well_known_labels(&name).into_iter();
            well_known.chain(settings.node_labels.clone()).collect()
        }
    };
    Identity {
        fallback_labels,
        name,
        scope: layout.scope,
        uid: nix::unistd::geteuid().as_raw(),
        boot_id: boot.id.clone(),
        container_start: facts::container_start(layout),
        system_uuid: facts::system_uuid(layout),
    }
}
