//! The certificate authorities that a server is verified against, and their kubeadm pins.

use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::server::ParsedCertificate;
use rustls::{RootCertStore, pki_types::CertificateDer, pki_types::pem::PemObject};

use super::{Error, Files, Result, meta::sha256_hex};

/// One or more CA certificates.
#[derive(Clone)]
pub(super) struct Authority(Vec<CertificateDer<'static>>);

impl Authority {
    pub fn from_file(files: Files, path: &Path) -> Result<Self> {
        let pem = files.read("the CA file", path)?;
        Self::from_pem(&pem, &path.display().to_string())
    }

    pub fn from_pem(pem: &[u8], origin: &str) -> Result<Self> {
        let found: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem).collect();
        Err(Error::config(match found {
            Ok(certificates) if !certificates.is_empty() => return Ok(Self(certificates)),
            Ok(_) => format!("{origin} holds no CA certificate in PEM form"),
            Err(why) => format!("the CA certificate in {origin} is damaged: {why}"),
        }))
    }

    /// Each certificate's `sha256:<hex>`, as `kubeadm join` takes it.
    pub fn pins(&self) -> Vec<String> {
        self.0.iter().filter_map(pin).collect()
    }

    /// Only the certificates that match a pin: a bundle must not smuggle in another.
    pub fn pinned(&self, pins: &[String]) -> Result<Self> {
        let matches = |pin: String| pins.iter().any(|wanted| wanted.eq_ignore_ascii_case(&pin));
        let mut kept = self.0.clone();
        kept.retain(|ca| pin(ca).is_some_and(matches));
        if kept.is_empty() {
            let wanted = pins.join(", ");
            let found = self.pins().join(", ");
            return Err(Error::untrusted(format!(
                "the CA certificate does not match the pin: caCertHash is {wanted}, and the CA's hash is {found}; \
                 check that the server is the right cluster's"
            )));
        }
        Ok(Self(kept))
    }

    pub fn roots(&self) -> Result<RootCertStore> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(self.0.iter().cloned());
        if roots.is_empty() {
            let why = "the CA certificate is not a valid X.509 certificate";
            return Err(Error::config(why));
        }
        Ok(roots)
    }

    pub fn to_pem(&self) -> String {
        let mut pem = String::new();
        for certificate in &self.0 {
            pem += "-----BEGIN CERTIFICATE-----\n";
            for line in certificate.chunks(48) {
                BASE64_STANDARD.encode_string(line, &mut pem);
                pem.push('\n');
            }
            pem += "-----END CERTIFICATE-----\n";
        }
        pem
    }
}

fn pin(certificate: &CertificateDer<'_>) -> Option<String> {
    let parsed = ParsedCertificate::try_from(certificate).ok()?;
    let key = parsed.subject_public_key_info();
    Some(format!("sha256:{}", sha256_hex(&key)))
}
