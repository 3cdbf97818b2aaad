//! A file's `url` with its `sha256`.

use super::digest;
use anyhow::{Result, ensure};
use std::fmt;
use ureq::http::Uri;

pub const MAX_DOWNLOAD_BYTES: u64 = 1 << 30;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Download {
    pub url: String,
    /// In lower case.
    pub sha256: String,
}

impl Download {
    pub fn new(url: String, sha256: &str) -> Result<Self> {
        let is_web = |uri: Uri| {
            let has_host = uri.host().is_some_and(|host| !host.is_empty());
            has_host && matches!(uri.scheme_str(), Some("http" | "https"))
        };
        ensure!(
            url.parse().is_ok_and(is_web),
            "url: it is no http:// or https:// URL"
        );
        ensure!(
            sha256.len() == 64 && sha256.bytes().all(|digit| digit.is_ascii_hexdigit()),
            "sha256: {sha256:?} is not 64 hex digits, as `sha256sum` prints them"
        );
        let sha256 = sha256.to_ascii_lowercase();
        Ok(Self { url, sha256 })
    }

    /// Stands for it where anyone may read.
    pub fn id(&self) -> String {
        format!(
            "{:.16}",
            digest(&[self.url.as_bytes(), self.sha256.as_bytes()])
        )
    }
}

/// The URL without its password and its query, which may be a signature.
impl fmt::Display for Download {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let uri: Uri = self.url.parse().unwrap_or_default();
        let authority = uri.authority().map_or("", |it| it.as_str());
        let host = authority.rsplit('@').next().unwrap_or_default();
        write!(
            f,
            "{}://{host}{}",
            uri.scheme_str().unwrap_or_default(),
            uri.path()
        )
    }
}
