//! Why a node has no view of the cluster, and whether that is anything to warn of.

use crate::config::Settings;
use crate::host::facts;
use crate::kube::{Error, Kind};

#[derive(Clone, Debug, PartialEq)]
pub struct NoView {
    pub message: String,
    pub cause: Cause,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cause {
    /// The way to the API server comes with this node's kubelet, which may not be up yet.
    BeforeKubelet,
    /// This node's own API server refuses it, as it does until `bootunit install` has run.
    NotInstalled,
    Fault,
}

impl NoView {
    pub fn of(error: &Error, settings: &Settings) -> Self {
        let hosted = facts::hosts_api_server(&settings.layout);
        let unwritten = settings.kubeconfig.iter().any(|file| !file.exists());
        let cause = match error.kind {
            Kind::Config if unwritten => Cause::BeforeKubelet,
            _ if hosted && error.is_transient() => Cause::BeforeKubelet,
            Kind::Forbidden | Kind::NoResource if hosted => Cause::NotInstalled,
            _ => Cause::Fault,
        };
        Self {
            message: error.to_string(),
            cause,
        }
    }

    /// Whether every healthy node goes through this. `synced` says that this one has had a view.
    pub fn is_normal(&self, synced: bool) -> bool {
        self.cause == Cause::BeforeKubelet || (self.cause == Cause::NotInstalled && !synced)
    }
}
