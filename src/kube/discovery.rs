//! Finds the cluster's CA in `cluster-info`, as `kubeadm join` does, and checks it against a pin.

use serde_json::Value;

use super::client::read_object;
use super::{Authority, Call, Credential, Error, Kind, Kubeconfig, Result, Server, Session, Tls};
use crate::deadline::Deadline;

const CLUSTER_INFO: &str = "/api/v1/namespaces/kube-public/configmaps/cluster-info";

pub(super) fn discover(server: &Server, pins: &[String], deadline: Deadline) -> Result<Authority> {
    let anonymous = Credential::new("an anonymous request", "anonymous access is off");
    let tls = Tls::unverified(&server.tls_name)?;
    let session = Session::new(server.clone(), tls, anonymous);
    let body = session.send(&Call::get(CLUSTER_INFO), deadline);
    let body = body.map_err(|error| match error.kind {
        Kind::Unauthorized | Kind::Forbidden | Kind::NotFound | Kind::NoResource => Error::untrusted(format!(
            "caCertHash needs kube-public/cluster-info, readable by anyone; use caFile instead ({error})"
        )),
        _ => error,
    })?;
    let info: Value = serde_json::from_slice(&read_object(&server.url, body)?).unwrap_or_default();
    let text = info["data"]["kubeconfig"].as_str().unwrap_or_default();
    let offered = Kubeconfig::embedded_authority(text).ok_or_else(|| {
        Error::untrusted("kube-public/cluster-info holds no CA certificate; use caFile instead")
    })?;
    offered.pinned(pins)
}
