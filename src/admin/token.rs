//! The nodes' bootstrap token, as a Secret in `kube-system`.

use super::manifests::{self, PART_OF};
use super::{Progress, poll, probe, soon};
use crate::kube::{BootstrapToken, Client, Kind, paths};
use crate::unit::Bytes;
use anyhow::{Context, Result, bail};
use serde::Deserialize;
use serde_json::json;
use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

pub const GROUP: &str = "system:bootstrappers:bootunit";
pub const SECRETS: &str = "/api/v1/namespaces/kube-system/secrets";

const DEFAULT_TTL: Duration = Duration::from_secs(24 * 3600);

/// How long the server's caches may take to learn of a token and its rights.
const TOKEN_PATIENCE: Duration = Duration::from_secs(15);

/// A token's Secret.
#[derive(Deserialize)]
pub struct Secret {
    #[serde(default)]
    data: BTreeMap<String, Bytes>,
}

impl Secret {
    fn text(&self, key: &str) -> Option<&str> {
        std::str::from_utf8(self.data.get(key)?).ok()
    }

    /// Whether this is a token of bootunit's group, and of no other.
    pub fn is_ours(&self) -> bool {
        self.text("auth-extra-groups") == Some(GROUP)
    }

    /// As the server reads it: none is never, and one that can't be read has passed.
    fn expiry(&self) -> Option<SystemTime> {
        let text = self.text("expiration").filter(|text| !text.is_empty())?;
        Some(humantime::parse_rfc3339(text).unwrap_or(SystemTime::UNIX_EPOCH))
    }
}

/// Returns a token that works, and when it expires, in RFC 3339.
///
/// Images may hold the `earlier` one, so it is kept while it is valid, and only a `ttl` that was
/// asked for shortens its life. One that expired or was revoked is never brought back.
pub fn ensure(
    client: &Client,
    earlier: Option<BootstrapToken>,
    ttl: Option<Duration>,
) -> Result<(BootstrapToken, Option<String>)> {
    let now = SystemTime::now();
    let span = ttl.unwrap_or(DEFAULT_TTL);
    let mut expiry = (!span.is_zero()).then(|| now + span);
    let secret = earlier.as_ref().map(|token| valid_secret(client, token));
    let earlier = earlier.zip(secret.transpose()?.flatten());
    let is_new = earlier.is_none();
    if let (Some((_, secret)), None) = (&earlier, ttl) {
        expiry = secret.expiry().zip(expiry).map(|(old, new)| old.max(new));
    }
    let token = match earlier {
        Some((token, _)) => token,
        None => BootstrapToken::generate()?,
    };
    let expiry = expiry.map(|time| humantime::format_rfc3339_seconds(time).to_string());
    let description = "Lets nodes pull their Units. Made by `bootunit install`.";
    let data = [
        ("description", description),
        ("token-id", token.id()),
        ("token-secret", token.secret()),
        ("usage-bootstrap-authentication", "true"),
        ("auth-extra-groups", GROUP),
        // Empty, as opposed to absent, so that it replaces what another manager set.
        ("expiration", expiry.as_deref().unwrap_or_default()),
    ];
    let data = data.map(|(key, text)| (key, Bytes::from(text)));
    let secret = json!({
        "apiVersion": "v1", "kind": "Secret", "type": "bootstrap.kubernetes.io/token",
        "metadata": {"name": name(&token), "namespace": "kube-system", "labels": {PART_OF.0: PART_OF.1}},
        "data": BTreeMap::from(data),
    });
    manifests::apply(client, &secret)?;
    let tried = try_out(client, &token);
    if tried.is_err() && is_new {
        // Otherwise it would start to work whenever bootstrap tokens are turned on.
        let _ = client.delete(&paths::object(SECRETS, &name(&token)), soon());
    }
    tried.map(|()| (token, expiry))
}

/// Waits until the server lets `token` read the Units.
fn try_out(client: &Client, token: &BootstrapToken) -> Result<()> {
    let node = client.with_token(token)?;

    let mut unknown = false;
    let progress = poll(TOKEN_PATIENCE, || {
        let Err(error) = probe(&node, paths::UNITS) else {
            return Ok(Progress::Done(()));
        };
        unknown = error.kind == Kind::Unauthorized;
        Ok(Progress::Waiting(error.to_string()))
    })?;
    match progress {
        Progress::Done(()) => Ok(()),
        Progress::Waiting(_) if unknown => bail!(
            "the manifests are installed, but {} rejects a valid bootstrap token, so no node could use one: \
             its API server lacks --enable-bootstrap-token-auth, as on EKS. Turn that on, or run \
             `bootunit install --no-token` and give the nodes a `kubeconfig` with a certificate or a token",
            client.server()
        ),
        Progress::Waiting(why) => bail!("the token cannot read the Units: {why}"),
    }
}

fn name(token: &BootstrapToken) -> String {
    format!("bootstrap-token-{}", token.id())
}

/// The Secret of `token`, if the server still accepts that token.
fn valid_secret(client: &Client, token: &BootstrapToken) -> Result<Option<Secret>> {
    let found = client.find::<Secret>(&paths::object(SECRETS, &name(token)), soon());
    let found = found.context("cannot look up the earlier token")?;
    Ok(found.filter(|secret| {
        secret.is_ours()
            && secret.text("token-secret") == Some(token.secret())
            && secret.expiry().is_none_or(|end| end > SystemTime::now())
    }))
}
