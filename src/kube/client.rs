//! The API's verbs, over whichever of its credentials the server accepts.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::{io::Read, sync::Arc, time::Duration};

use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};
use ureq::{BodyReader, http::Method};

use super::{Authority, Call, Credential, Server, Session, Tls};
use super::{BootstrapToken, Error, Kind, Metadata, Result, paths};
use super::{exec::Plugin, login::Login};
use crate::{deadline::Deadline, unit::escape};

/// The most that one object may take as JSON. etcd stores 1.5 MB by default, and escapes can sextuple that.
pub(super) const OBJECT_LIMIT: u64 = 16 << 20;

const JSON: &str = "application/json";
const METADATA: &str =
    "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";
const MERGE: &str = "application/merge-patch+json";
const JSON_PATCH: &str = "application/json-patch+json";
const STRATEGIC: &str = "application/strategic-merge-patch+json";
const APPLY: &str = "application/apply-patch+yaml";

/// A connection to one cluster. Clones share their connections.
#[derive(Clone)]
pub struct Client {
    server: Arc<Server>,
    authority: Arc<Authority>,
    /// In order of preference.
    sessions: Arc<[Session]>,
    /// The one that last worked.
    current: Arc<AtomicUsize>,
    /// Takes the place of `sessions` on a workstation whose kubeconfig has an `exec` plugin.
    login: Option<Arc<Login>>,
}

impl Client {
    pub(super) fn new(server: Server, ca: Authority, credentials: Vec<Credential>) -> Result<Self> {
        let mut sessions = Vec::new();
        for credential in credentials {
            let tls = Tls::verified(&server.tls_name, &ca, &credential)?;
            sessions.push(Session::new(server.clone(), tls, credential));
        }
        Ok(Self {
            sessions: sessions.into(),
            server: Arc::new(server),
            authority: Arc::new(ca),
            current: Arc::default(),
            login: None,
        })
    }

    pub(super) fn with_plugin(server: Server, ca: Authority, plugin: Plugin) -> Result<Self> {
        let login = Login::new(plugin, server.clone(), ca.clone())?;
        Ok(Self {
            login: Some(Arc::new(login)),
            ..Self::new(server, ca, Vec::new())?
        })
    }

    fn with_sessions(&self, sessions: Vec<Session>, current: usize) -> Self {
        Self {
            sessions: sessions.into(),
            current: Arc::new(current.into()),
            ..self.clone()
        }
    }

    /// The server's URL.
    pub fn server(&self) -> &str {
        &self.server.url
    }

    /// The CA that the server is verified against.
    pub fn ca_pem(&self) -> String {
        self.authority.to_pem()
    }

    /// The `sha256:<hex>` pin of each certificate in that CA.
    pub fn ca_pins(&self) -> Vec<String> {
        self.authority.pins()
    }

    /// A client for each credential alone, with the credential's name.
    pub fn each_credential(&self) -> Vec<(String, Self)> {
        let alone = |session: &Session| {
            let client = self.with_sessions(vec![session.clone()], 0);
            (session.credential.name.clone(), client)
        };
        self.sessions.iter().map(alone).collect()
    }

    /// A client with only the certificate of the node `name`, if this one has that.
    pub fn certified_as(&self, name: &str) -> Option<Self> {
        let is_its = |it: &&Session| it.credential.node_name().as_deref() == Some(name);
        let session = self.sessions.iter().find(is_its)?;
        Some(self.with_sessions(vec![session.clone()], 0))
    }

    /// A client of the same server that has only `token`.
    pub fn with_token(&self, token: &BootstrapToken) -> Result<Self> {
        let server = Server::clone(&self.server);
        let ca = Authority::clone(&self.authority);
        Self::new(server, ca, vec![Credential::of_token(token)?])
    }

    /// The same client with connections of its own, which [`Self::hang_up`] ends alone.
    pub fn detached(&self) -> Self {
        let sessions = self.sessions.iter().map(Session::detached).collect();
        self.with_sessions(sessions, self.current.load(Ordering::Relaxed))
    }

    /// Whether one is a clone of the other.
    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.current, &other.current)
    }

    pub(super) fn credentials(&self) -> impl Iterator<Item = &Credential> {
        self.sessions.iter().map(|session| &session.credential)
    }

    /// Fails the calls in flight on any thread, and all later ones. It is for a node's client,
    /// and leaves those of an `exec` plugin alone.
    pub fn hang_up(&self) {
        self.sessions.iter().for_each(Session::hang_up);
    }

    pub fn get<T: DeserializeOwned>(&self, path: &str, deadline: Deadline) -> Result<T> {
        self.call(&Call::get(path), deadline)
    }

    /// Like [`Self::get`], but a missing object is `None`. A missing CRD is still an error.
    pub fn find<T: DeserializeOwned>(&self, path: &str, deadline: Deadline) -> Result<Option<T>> {
        if_found(self.get(path, deadline))
    }

    /// Like [`Self::find`], but the server leaves the rest of the object out.
    pub fn find_metadata(&self, path: &str, deadline: Deadline) -> Result<Option<Metadata>> {
        #[derive(Deserialize)]
        struct Partial {
            metadata: Metadata,
        }
        let call = Call {
            accept: METADATA,
            ..Call::get(path)
        };
        let object = if_found(self.call::<Partial>(&call, deadline))?;
        Ok(object.map(|it| it.metadata))
    }

    /// Creates `object` in the collection at `path`.
    pub fn create(&self, path: &str, object: &Value, deadline: Deadline) -> Result<Value> {
        self.call(&Call::new(Method::POST, path, JSON, object), deadline)
    }

    pub fn replace(&self, path: &str, object: &Value, deadline: Deadline) -> Result<Value> {
        self.call(&Call::new(Method::PUT, path, JSON, object), deadline)
    }

    pub fn merge_patch(&self, path: &str, patch: &Value, deadline: Deadline) -> Result<Value> {
        self.call(&Call::new(Method::PATCH, path, MERGE, patch), deadline)
    }

    pub fn json_patch(&self, path: &str, steps: &Value, deadline: Deadline) -> Result<()> {
        let call = Call::new(Method::PATCH, path, JSON_PATCH, steps);
        self.call::<IgnoredAny>(&call, deadline).map(drop)
    }

    /// Merges lists too, such as a Node's conditions by their type. Only built-in kinds take it.
    pub fn strategic_patch(&self, path: &str, patch: &Value, deadline: Deadline) -> Result<()> {
        let call = Call::new(Method::PATCH, path, STRATEGIC, patch);
        self.call::<IgnoredAny>(&call, deadline).map(drop)
    }

    /// Server-side apply as the manager `bootunit`, taking over any field that another manager owns.
    /// It takes text, because a large object would take many times as much memory as a [`Value`].
    pub fn apply<T: DeserializeOwned>(&self, path: &str, json: &str, by: Deadline) -> Result<T> {
        let path = paths::with_query(path, &[("fieldManager", "bootunit"), ("force", "true")]);
        // The server parses this as YAML, which refuses some characters and takes others for line breaks.
        let yaml = escape::json(json);
        self.call(&Call::new(Method::PATCH, &path, APPLY, &yaml), by)
    }

    /// Deletes an object and, in the background, what it owns. Returns whether it was there.
    pub fn delete(&self, path: &str, deadline: Deadline) -> Result<bool> {
        self.delete_if(path, &json!({}), deadline)
    }

    /// Like [`Self::delete`], but a [`Kind::Conflict`] if the object fails the `preconditions`.
    pub fn delete_if(&self, path: &str, preconditions: &Value, deadline: Deadline) -> Result<bool> {
        let options = json!({"propagationPolicy": "Background", "preconditions": preconditions});
        let call = Call::new(Method::DELETE, path, JSON, &options);
        match self.call::<IgnoredAny>(&call, deadline) {
            Err(error) if matches!(error.kind, Kind::NotFound | Kind::NoResource) => Ok(false),
            other => other.map(|_| true),
        }
    }

    fn call<T: DeserializeOwned>(&self, call: &Call, deadline: Deadline) -> Result<T> {
        let body = read_object(self.server(), self.open(call, deadline)?)?;
        serde_json::from_slice(&body).map_err(|why| Error::bad_reply(self.server(), why))
    }

    /// Sends `call`, and again after each pause that the server asks for and the deadline allows.
    pub(super) fn open(&self, call: &Call, deadline: Deadline) -> Result<BodyReader<'static>> {
        loop {
            let reply = self.open_once(call, deadline);
            let Err(Kind::Busy(pause)) = reply.as_ref().map_err(|error| error.kind) else {
                return reply;
            };
            // Clients that were turned away together must not come back together.
            let pause = pause.mul_f64(1.0 + fastrand::f64() / 2.0);
            if pause + Duration::from_millis(100) >= deadline.remaining() {
                return reply;
            }
            std::thread::sleep(pause);
        }
    }

    /// Tries the credential that last worked, and the others after a 401 or a 403.
    pub(super) fn open_once(&self, call: &Call, deadline: Deadline) -> Result<BodyReader<'static>> {
        if let Some(login) = &self.login {
            return login.send(call, deadline);
        }
        let mut refusals = Vec::new();
        let first = self.current.load(Ordering::Relaxed);
        let in_turn = self.sessions.iter().enumerate().cycle().skip(first);
        for (index, session) in in_turn.take(self.sessions.len()) {
            match session.send(call, deadline) {
                Err(error) if error.is_refusal() => refusals.push(error),
                other => {
                    self.current.store(index, Ordering::Relaxed);
                    return other;
                }
            }
        }
        Err(Error::of_refusals(&refusals))
    }
}

fn if_found<T>(reply: Result<T>) -> Result<Option<T>> {
    match reply {
        Err(error) if error.kind == Kind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// Reads a reply that holds one object.
pub(super) fn read_object(server: &str, body: impl Read) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let read = body.take(OBJECT_LIMIT + 1).read_to_end(&mut bytes);
    read.map_err(|error| Error::transport(server, error.into()))?;
    if bytes.len() as u64 > OBJECT_LIMIT {
        return Err(too_large(server));
    }
    Ok(bytes)
}

pub(super) fn too_large(server: &str) -> Error {
    let limit = OBJECT_LIMIT >> 20;
    let message = format!("{server} sent an object past the limit of {limit} MiB");
    Error::new(Kind::Limit, message)
}
