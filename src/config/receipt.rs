//! What `install` notes beside the nodes' files, for its next run and for `bake`. No node reads it.

use super::regular_file;
use serde::{Deserialize, Serialize};
use std::{path::Path, time::SystemTime};

pub const RECEIPT: &str = "install.json";

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Receipt {
    /// The server that it took from the kubeconfig. Any other in `config.yaml` is the user's.
    pub server_from_kubeconfig: Option<String>,
    pub token_id: String,
    /// In RFC 3339. `None` is never.
    pub token_expires: Option<String>,
}

impl Receipt {
    pub fn read(dir: &Path) -> Option<Self> {
        serde_json::from_slice(&regular_file::read(&dir.join(RECEIPT)).ok()?).ok()
    }

    pub fn token_has_expired(&self) -> bool {
        let end = self.token_expires.as_deref().map(humantime::parse_rfc3339);
        matches!(end, Some(Ok(end)) if end <= SystemTime::now())
    }

    /// Says when the token ends, and what happens then.
    pub fn token_life(&self) -> String {
        let id = &self.token_id;
        let Some(end) = &self.token_expires else {
            return format!(
                "token {id} never expires, so nodes with no disk can use it at every boot; to revoke it, \
                 run `kubectl -n kube-system delete secret bootstrap-token-{id}`"
            );
        };
        if self.token_has_expired() {
            format!(
                "token {id} expired at {end}, so a node that boots without kubelet's certificate gets no \
                 Units; run `bootunit install` for a new one, and bake again"
            )
        } else {
            format!(
                "token {id} expires at {end}. From then on, a node that boots without kubelet's certificate, \
                 as one with no disk always does, gets no Units before kubelet; `bootunit install --token-ttl 0` \
                 with the same --out makes it last for good"
            )
        }
    }
}
