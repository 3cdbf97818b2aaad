//! An administrator's client that keeps its connection, so that a request costs only the server's time.

use std::io::{BufRead, BufReader};
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use ureq::http::{Request, Response};
use ureq::tls::{Certificate, ClientCert, PrivateKey, RootCerts, TlsConfig};
use ureq::{Agent, Body};

use crate::ControlPlane;

pub const UNITS: &str = "/apis/core.systemd.warmmetal.tech/v1/units";
pub const REPORTS: &str = "/apis/bootunit.dev/v1alpha1/unitreports";

/// It reaches the server only from inside [`crate::Sandbox::enter`].
pub struct Api {
    agent: Agent,
    url: String,
}

impl Api {
    pub fn new(plane: &ControlPlane) -> Self {
        let admin = plane.client_certificate("bench", &["system:masters"]);
        let read = |path| std::fs::read(path).expect("the lab wrote it");
        let certificate = |path| Certificate::from_pem(&read(path)).expect("it is PEM");
        let key = PrivateKey::from_pem(&read(&admin.key)).expect("it is PEM");
        let client = ClientCert::new_with_certs(&[certificate(&admin.cert)], key);
        #[expect(deprecated, reason = "it is the provider that bootunit has")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let tls = TlsConfig::builder()
            .unversioned_rustls_crypto_provider(provider)
            .root_certs(RootCerts::new_with_certs(&[certificate(&plane.ca().cert)]))
            .client_cert(Some(client));
        let config = Agent::config_builder()
            .proxy(None)
            .http_status_as_error(false)
            .timeout_global(Some(Duration::from_secs(300)))
            .tls_config(tls.build());
        Self {
            agent: config.build().into(),
            url: plane.url(),
        }
    }

    pub fn get(&self, path: &str) -> Value {
        let text = BufReader::new(self.send("GET", path, "").into_reader());
        serde_json::from_reader(text).expect("the server speaks JSON")
    }

    /// The objects of a collection.
    pub fn list(&self, path: &str) -> Vec<Value> {
        serde_json::from_value(self.get(path)["items"].take()).expect("it is a list")
    }

    pub fn create(&self, collection: &str, objects: impl IntoIterator<Item = Value>) {
        for object in objects {
            drain(self.send("POST", collection, &object.to_string()));
        }
    }

    /// Merges `patch` into a Unit.
    pub fn edit(&self, name: &str, patch: &str) {
        drain(self.send("PATCH", &format!("{UNITS}/{name}"), patch));
    }

    /// An array is a JSON patch, and an object is merged in.
    pub fn patch(&self, path: &str, patch: &Value) {
        drain(self.send("PATCH", path, &patch.to_string()));
    }

    pub fn patch_if_there(&self, path: &str, patch: &Value) {
        let reply = self.try_send("PATCH", path, &patch.to_string());
        let status = reply.status();
        assert!(
            status.is_success() || status == 404,
            "PATCH {path}: {status}"
        );
        drain(reply.into_body());
    }

    pub fn delete(&self, path: &str) {
        drain(self.send("DELETE", path, ""));
    }

    /// The events of all Units from now on, unparsed.
    pub fn watch(&self) -> impl Iterator<Item = String> + Send + use<> {
        let list = self.get(&format!("{UNITS}?limit=1"));
        let version = list["metadata"]["resourceVersion"].as_str();
        let version = version.expect("a list has a version");
        let path = format!("{UNITS}?watch=1&resourceVersion={version}");
        let stream = BufReader::new(self.send("GET", &path, "").into_reader());
        stream.lines().map_while(Result::ok)
    }

    fn try_send(&self, method: &str, path: &str, body: &str) -> Response<Body> {
        let kind = match method {
            "PATCH" if body.starts_with('[') => "application/json-patch+json",
            "PATCH" => "application/merge-patch+json",
            _ => "application/json",
        };
        let request = Request::builder()
            .method(method)
            .uri(format!("{}{path}", self.url))
            .header("Content-Type", kind)
            .body(body);
        let reply = self.agent.run(request.expect("the request is well formed"));
        reply.unwrap_or_else(|error| panic!("{method} {path}: {error}"))
    }

    fn send(&self, method: &str, path: &str, body: &str) -> Body {
        let reply = self.try_send(method, path, body);
        let status = reply.status();
        let mut body = reply.into_body();
        assert!(
            status.is_success(),
            "{method} {path}: {status}: {}",
            body.read_to_string().unwrap_or_default()
        );
        body
    }
}

/// A connection is used again only if its reply was read.
fn drain(mut body: Body) {
    body.read_to_vec().expect("the reply is whole");
}
