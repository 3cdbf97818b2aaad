//! One way to prove who we are: a client certificate, a bearer token, or both.

use std::sync::Arc;

use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{InconsistentKeys, RootCertStore, pki_types::pem::PemObject, sign::CertifiedKey};
use ureq::http::HeaderValue;

use super::{BootstrapToken, Error, Result};

#[derive(Clone)]
pub(super) struct Credential {
    pub certificate: Option<Arc<CertifiedKey>>,
    pub headers: Vec<(&'static str, HeaderValue)>,
    /// Names it in messages.
    pub name: String,
    /// What to do when the server rejects it.
    pub fix: &'static str,
}

impl PartialEq for Credential {
    fn eq(&self, other: &Self) -> bool {
        let chains = [self, other].map(|it| it.certificate.as_ref().map(|pair| &pair.cert));
        chains[0] == chains[1] && self.headers == other.headers
    }
}

impl Credential {
    pub fn new(name: impl Into<String>, fix: &'static str) -> Self {
        Self {
            certificate: None,
            headers: Vec::new(),
            name: name.into(),
            fix,
        }
    }

    pub fn of_token(token: &BootstrapToken) -> Result<Self> {
        let fix = "it has expired or was deleted, or the cluster takes no bootstrap tokens; \
                   `bootunit install` makes a new one and tries it";
        Self::new(format!("the bootstrap token {}", token.id()), fix).with_token(&token.expose())
    }

    pub fn is_empty(&self) -> bool {
        self.certificate.is_none() && self.headers.is_empty()
    }

    pub fn with_token(self, token: &str) -> Result<Self> {
        self.with_header("authorization", &format!("Bearer {}", token.trim()))
    }

    pub fn with_header(mut self, header: &'static str, value: &str) -> Result<Self> {
        let name = &self.name;
        let fault = format!("{name} has a line break or a control character in it");
        let mut value = HeaderValue::from_str(value).map_err(|_| Error::config(fault))?;
        value.set_sensitive(true);
        self.headers.push((header, value));
        Ok(self)
    }

    pub fn with_certificate(mut self, certificate_pem: &[u8], key_pem: &[u8]) -> Result<Self> {
        let broken = |why: &str| Error::config(format!("cannot use {}: {why}", self.name));
        let chain: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(certificate_pem).collect();
        let chain = chain.unwrap_or_default();
        if chain.is_empty() {
            return Err(broken("there is no whole certificate in PEM form"));
        }
        let key = PrivateKeyDer::from_pem_slice(key_pem)
            .map_err(|_| broken("there is no unencrypted private key in PEM form"))?;
        let key = rustls::crypto::ring::sign::any_supported_type(&key).map_err(|_| {
            broken("its key is not RSA (2048 bits or more), P-256, P-384 or Ed25519")
        })?;
        let pair = CertifiedKey::new(chain, key);
        // Any other failure is an X.509 v1 certificate: rustls can't read it, but the server can.
        if pair.keys_match() == Err(InconsistentKeys::KeyMismatch.into()) {
            return Err(broken("the certificate does not match its key"));
        }
        self.certificate = Some(Arc::new(pair));
        Ok(self)
    }

    /// The node that this certificate was issued to, if it is a kubelet's.
    pub fn node_name(&self) -> Option<String> {
        // A trust anchor is the one form in which rustls shows a certificate's subject.
        let mut store = RootCertStore::empty();
        let certificate = self.certificate.as_ref()?.cert.first()?;
        store.add(certificate.clone()).ok()?;
        let name = common_name(&store.roots.first()?.subject)?;
        name.strip_prefix("system:node:").map(str::to_owned)
    }
}

/// The CN in a DER subject: its OID, a string tag, a length, and the text.
fn common_name(subject: &[u8]) -> Option<&str> {
    const OID: [u8; 5] = [0x06, 0x03, 0x55, 0x04, 0x03];
    let found = subject.windows(OID.len()).position(|bytes| bytes == OID)?;
    let (length, text) = match subject.get(found + OID.len() + 1..)? {
        [0x81, length, text @ ..] => (usize::from(*length), text),
        [0x82, high, low, text @ ..] => (usize::from(u16::from_be_bytes([*high, *low])), text),
        [length, text @ ..] => (usize::from(*length), text),
        [] => return None,
    };
    std::str::from_utf8(text.get(..length)?).ok()
}

#[cfg(test)]
mod tests {
    use super::common_name;

    #[test]
    fn common_names_of_every_length_are_found() {
        for (length, encoded) in [(2, &[2][..]), (200, &[0x81, 200]), (265, &[0x82, 1, 9])] {
            let name = "n".repeat(length);
            let subject = [
                &[0x31, 0, 0x30, 0, 6, 3, 0x55, 4, 3, 0x0c],
                encoded,
                name.as_bytes(),
                b"rest",
            ]
            .concat();
            assert_eq!(common_name(&subject), Some(name.as_str()));
            assert_eq!(common_name(&subject[..subject.len() - 5]), None);
        }
    }
}
