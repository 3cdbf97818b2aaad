//! The API's verbs, over whichever of its credentials the server accepts.

use std::io::Read;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};
use ureq::BodyReader;
use ureq::http::Method;

use super::credential::Credential;
use super::session::{Call, Server, Session};
use super::tls::Tls;
use super::trust::Authority;
use super::{BootstrapToken, Error, Kind, Result, paths};
use crate::deadline::Deadline;
use crate::unit::escape;

/// The most that one object may take as JSON. etcd stores 1.5 MB by default, and escapes can sextuple that.
pub(super) const OBJECT_LIMIT: u64 = 16 << 20;

const JSON: &str = "application/json";

/// A connection to one cluster. Clones share their connections.
#[derive(Clone)]
pub struct Client(Arc<Inner>);

struct Inner {
    url: String,
    authority: Authority,
    /// In order of preference.
    sessions: Vec<Session>,
    /// The one that last worked.
    current: AtomicUsize,
}

impl Client {
    pub(super) fn new(
        server: Server,
        authority: Authority,
        credentials: Vec<Credential>,
    ) -> Result<Self> {
        let session = |credential: Credential| {
            let tls = Tls::verified(&server.tls_name, &authority, credential.certificate.clone())?;
            Ok(Session::new(server.clone(), tls, credential))
        };
        let sessions = credentials
            .into_iter()
            .map(session)
            .collect::<Result<_>>()?;
        Ok(Self(Arc::new(Inner {
            url: server.url,
            authority,
            sessions,
            current: AtomicUsize::new(0),
        })))
    }

    fn with_sessions(&self, sessions: Vec<Session>) -> Self {
        let (url, authority) = (self.0.url.clone(), self.0.authority.clone());
        Self(Arc::new(Inner {
            url,
            authority,
            sessions,
            current: AtomicUsize::new(0),
        }))
    }

    /// The server's URL.
    pub fn server(&self) -> &str {
        &self.0.url
    }

    /// The CA that the server is verified against.
    pub fn ca_pem(&self) -> String {
        self.0.authority.to_pem()
    }

    /// The `sha256:<hex>` pin of each certificate in that CA.
    pub fn ca_pins(&self) -> Vec<String> {
        self.0.authority.pins()
    }

    /// A client for each credential alone, with the credential's name.
    pub fn each_credential(&self) -> Vec<(String, Self)> {
        let alone = |session: &Session| {
            (
                session.credential.name.clone(),
                self.with_sessions(vec![session.clone()]),
            )
        };
        self.0.sessions.iter().map(alone).collect()
    }

    /// A client of the same server that has only `token`.
    pub fn with_token(&self, token: &BootstrapToken) -> Result<Self> {
        let session = self.0.sessions.first();
        let server = session
            .ok_or_else(|| Error::config("there is no credential"))?
            .server
            .clone();
        let credential = Credential::of_token(token)?;
        Self::new(server, self.0.authority.clone(), vec![credential])
    }

    /// The same client with connections of its own, which [`Self::hang_up`] ends alone.
    pub fn detached(&self) -> Self {
        let detached = self.with_sessions(self.0.sessions.iter().map(Session::detached).collect());
        detached
            .0
            .current
            .store(self.0.current.load(Ordering::Relaxed), Ordering::Relaxed);
        detached
    }

    /// Whether one is a clone of the other.
    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    pub(super) fn credentials(&self) -> impl Iterator<Item = &Credential> {
        self.0.sessions.iter().map(|session| &session.credential)
    }

    /// Fails the calls in flight on any thread, and all later ones.
    pub fn hang_up(&self) {
        self.0.sessions.iter().for_each(Session::hang_up);
    }

    pub fn get<T: DeserializeOwned>(&self, path: &str, deadline: Deadline) -> Result<T> {
        self.call(&Call::get(path), deadline)
    }

    /// Like [`Self::get`], but a missing object is `None`. A missing CRD is still an error.
    pub fn find<T: DeserializeOwned>(&self, path: &str, deadline: Deadline) -> Result<Option<T>> {
        match self.get(path, deadline) {
            Err(error) if error.kind == Kind::NotFound => Ok(None),
            other => other.map(Some),
        }
    }

    /// Creates `object` in the collection at `path`.
    pub fn create(&self, path: &str, object: &Value, deadline: Deadline) -> Result<Value> {
        self.write(Method::POST, path, JSON, object, deadline)
    }

    pub fn replace(&self, path: &str, object: &Value, deadline: Deadline) -> Result<Value> {
        self.write(Method::PUT, path, JSON, object, deadline)
    }

    pub fn merge_patch(&self, path: &str, patch: &Value, deadline: Deadline) -> Result<Value> {
        self.write(
            Method::PATCH,
            path,
            "application/merge-patch+json",
            patch,
            deadline,
        )
    }

    /// Server-side apply as the manager `bootunit`, taking over any field that another manager owns.
    pub fn apply(&self, path: &str, object: &Value, deadline: Deadline) -> Result<Value> {
        self.apply_json(path, object.to_string(), deadline)
    }

    /// [`Self::apply`] for a large object, which would take many times its text as a [`Value`].
    pub fn apply_json<T: DeserializeOwned>(
        &self,
        path: &str,
        json: String,
        deadline: Deadline,
    ) -> Result<T> {
        let path = paths::with_query(path, &[("fieldManager", "bootunit"), ("force", "true")]);
        // The server parses this as YAML, which refuses some characters and takes others for line breaks.
        let body = Some((
            "application/apply-patch+yaml",
            escape::json(&json).into_bytes(),
        ));
        self.call(
            &Call {
                method: Method::PATCH,
                path: &path,
                body,
            },
            deadline,
        )
    }

    /// Deletes an object and, in the background, what it owns. Returns whether it was there.
    pub fn delete(&self, path: &str, deadline: Deadline) -> Result<bool> {
        self.delete_with(path, &json!({}), deadline)
    }

    /// Like [`Self::delete`], but a [`Kind::Conflict`] if the object is no longer at `version`.
    pub fn delete_version(&self, path: &str, version: &str, deadline: Deadline) -> Result<bool> {
        self.delete_with(path, &json!({"resourceVersion": version}), deadline)
    }

    fn delete_with(&self, path: &str, preconditions: &Value, deadline: Deadline) -> Result<bool> {
        let options = json!({"propagationPolicy": "Background", "preconditions": preconditions});
        let call = Call {
            method: Method::DELETE,
            path,
            body: Some((JSON, options.to_string().into_bytes())),
        };
        match self.call::<IgnoredAny>(&call, deadline) {
            Err(error) if matches!(error.kind, Kind::NotFound | Kind::NoResource) => Ok(false),
            other => other.map(|_| true),
        }
    }

    fn write(
        &self,
        method: Method,
        path: &str,
        kind: &'static str,
        body: &Value,
        deadline: Deadline,
    ) -> Result<Value> {
        self.call(
            &Call {
                method,
                path,
                body: Some((kind, body.to_string().into_bytes())),
            },
            deadline,
        )
    }

    fn call<T: DeserializeOwned>(&self, call: &Call, deadline: Deadline) -> Result<T> {
        let body = read_object(self.server(), self.open(call, deadline)?)?;
        serde_json::from_slice(&body).map_err(|why| Error::bad_reply(self.server(), why))
    }

    /// Sends `call`, and again after each pause that the server asks for and the deadline allows.
    pub(super) fn open(&self, call: &Call, deadline: Deadline) -> Result<BodyReader<'static>> {
        loop {
            let error = match self.open_once(call, deadline) {
                Ok(body) => return Ok(body),
                Err(error) => error,
            };
            let Kind::Busy(pause) = error.kind else {
                return Err(error);
            };
            // Clients that were turned away together must not come back together.
            let pause = pause.mul_f64(1.0 + fastrand::f64() / 2.0);
            if pause + Duration::from_millis(100) >= deadline.remaining() {
                return Err(error);
            }
            std::thread::sleep(pause);
        }
    }

    /// Tries the credential that last worked, and the others after a 401 or a 403.
    pub(super) fn open_once(&self, call: &Call, deadline: Deadline) -> Result<BodyReader<'static>> {
        let Inner {
            sessions, current, ..
        } = &*self.0;
        let mut refusals = Vec::new();
        let in_turn = sessions
            .iter()
            .enumerate()
            .cycle()
            .skip(current.load(Ordering::Relaxed));
        for (index, session) in in_turn.take(sessions.len()) {
            match session.send(call, deadline) {
                Err(error) if matches!(error.kind, Kind::Unauthorized | Kind::Forbidden) => {
                    refusals.push(error)
                }
                other => {
                    current.store(index, Ordering::Relaxed);
                    return other;
                }
            }
        }
        let known = refusals.iter().any(|error| error.kind == Kind::Forbidden);
        let message = refusals
            .iter()
            .map(Error::to_string)
            .collect::<Vec<_>>()
            .join("; ");
        Err(Error::new(
            if known {
                Kind::Forbidden
            } else {
                Kind::Unauthorized
            },
            message,
        ))
    }
}

/// Reads a reply that holds one object.
pub(super) fn read_object(server: &str, body: impl Read) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    body.take(OBJECT_LIMIT + 1)
        .read_to_end(&mut bytes)
        .map_err(|error| Error::transport(server, error.into()))?;
    if bytes.len() as u64 > OBJECT_LIMIT {
        return Err(too_large(server));
    }
    Ok(bytes)
}

pub(super) fn too_large(server: &str) -> Error {
    Error::new(
        Kind::Limit,
        format!(
            "{server} sent an object past the limit of {} MiB",
            OBJECT_LIMIT >> 20
        ),
    )
}
