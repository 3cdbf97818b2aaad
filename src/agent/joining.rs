//! Holds the cluster's Units back from a node that kubelet has yet to register.
//!
//! A node that uses kubelet's credentials gets them in the middle of `kubeadm join`. Its labels are
//! not known then, and a restart of kubelet would fail whoever expects the Node, as minikube does.

use crate::cluster::{Cause, NoView, View};
use crate::deadline::Deadline;
use std::time::Duration;

/// kubelet tries to register at least every 7 s.
const PATIENCE: Duration = Duration::from_secs(15);

#[derive(Clone, Copy)]
pub enum Joining {
    No,
    /// The way to the API server is yet to come with kubelet.
    AwaitsAccess,
    AwaitsNode(Deadline),
}

impl Joining {
    /// Gives what a pass is to have of `view`.
    pub fn admit(&mut self, view: Option<Result<View, NoView>>) -> Option<Result<View, NoView>> {
        *self = match (*self, &view) {
            (_, Some(Err(none))) if none.cause == Cause::BeforeKubelet => Self::AwaitsAccess,
            (_, Some(Ok(view))) if view.snapshot.labels.is_some() => Self::No,
            (Self::AwaitsAccess, Some(Ok(_))) => Self::AwaitsNode(Deadline::after(PATIENCE)),
            (Self::AwaitsNode(end), _) if end.expired() => Self::No,
            (unchanged, _) => unchanged,
        };
        if let (Self::AwaitsNode(_), Some(Ok(_))) = (self, &view) {
            return Some(Err(NoView {
                message: "kubelet has yet to register this node".to_owned(),
                cause: Cause::BeforeKubelet,
            }));
        }
        view
    }

    /// For how much longer the Node is waited for.
    pub fn remaining(self) -> Option<Duration> {
        match self {
            Self::AwaitsNode(end) => Some(end.remaining()),
            Self::No | Self::AwaitsAccess => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_wait_ends_though_there_is_no_view_any_more() {
        let mut joining = Joining::AwaitsNode(Deadline::after(Duration::ZERO));
        assert!(joining.admit(None).is_none());
        assert_eq!(joining.remaining(), None);
    }
}
