//! Asks whether the API server answers at all, on a new connection.

use super::{Call, Client};
use crate::config::Settings;
use crate::deadline::Deadline;

/// Whether the API server answers with any HTTP status, after a name lookup and a TLS handshake.
/// A connection alone proves nothing, since a TCP balancer accepts one with no server behind it.
pub fn answers_anew(settings: &Settings, deadline: Deadline) -> bool {
    // A trial may outlast the config that named a server, and must not wait for none.
    if !settings.names_cluster() {
        return true;
    }
    let client = Client::for_node(settings, deadline);
    let reply = client.and_then(|client| client.open_once(&Call::get("/version"), deadline));
    let Err(error) = reply else { return true };
    log::debug!("asking the API server on a new connection: {error}");
    error.is_status()
}
