//! Reads kubeconfigs as kubectl does: merged, by context, with paths relative to their file.

use std::path::{Path, PathBuf};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value;

use super::credential::Credential;
use super::files::Files;
use super::session::Server;
use super::trust::Authority;
use super::{Error, Result};
use crate::unit::yaml;

/// One or more files. The first to define a name, or the current context, wins.
pub(super) struct Kubeconfig<'a> {
    files: Files<'a>,
    documents: Vec<(PathBuf, Value)>,
}

/// A cluster or a user, with the file that defines it.
#[derive(Clone, Copy)]
pub(super) struct Entry<'a> {
    pub fields: &'a Value,
    file: &'a Path,
    files: Files<'a>,
}

impl<'a> Kubeconfig<'a> {
    pub fn load(files: Files<'a>, paths: &[PathBuf]) -> Result<Self> {
        let mut documents = Vec::new();
        for path in paths {
            let document = yaml::parse(&files.read("the kubeconfig", path)?).map_err(|why| {
                Error::config(format!(
                    "cannot read the kubeconfig {}: {why:#}",
                    path.display()
                ))
            })?;
            documents.push((path.clone(), document));
        }
        Ok(Self { files, documents })
    }

    /// The CA inside a kubeconfig that came over the network, and so may name no file.
    pub fn embedded_authority(text: &str) -> Option<Authority> {
        let document = yaml::parse(text.as_bytes()).ok()?;
        let data = document
            .pointer("/clusters/0/cluster/certificate-authority-data")?
            .as_str()?;
        Authority::from_pem(&decode(data)?, "cluster-info").ok()
    }

    /// The cluster and the user of `context`, or of the current one.
    pub fn select(&self, context: Option<&str>) -> Result<(Entry<'_>, Option<Entry<'_>>)> {
        let files = || {
            self.documents
                .iter()
                .map(|(file, _)| file.display().to_string())
                .collect::<Vec<_>>()
                .join(", ")
        };
        let find = |kind: &str, name: &str| {
            self.entries(kind)
                .find_map(|(found, entry)| (found == name).then_some(entry))
                .ok_or_else(|| {
                    Error::config(format!(
                        "there is no {kind} {name:?} in the kubeconfig {}",
                        files()
                    ))
                })
        };
        let current = || {
            self.documents
                .iter()
                .find_map(|(_, document)| text(document, "current-context"))
        };
        let context = match context.or_else(current) {
            Some(name) => find("context", name)?,
            None => match self.entries("context").collect::<Vec<_>>().as_slice() {
                [(_, only)] => *only,
                _ => {
                    return Err(Error::config(format!(
                        "the kubeconfig {} has no current-context",
                        files()
                    )));
                }
            },
        };
        let cluster = find("cluster", context.text("cluster").unwrap_or_default())?;
        Ok((
            cluster,
            context
                .text("user")
                .map(|name| find("user", name))
                .transpose()?,
        ))
    }

    fn entries(&self, kind: &str) -> impl Iterator<Item = (&str, Entry<'_>)> {
        self.documents.iter().flat_map(move |(file, document)| {
            let list = document
                .get(format!("{kind}s"))
                .and_then(Value::as_array)
                .into_iter()
                .flatten();
            list.filter_map(move |item| {
                let fields = item.get(kind).unwrap_or(&Value::Null);
                Some((
                    text(item, "name")?,
                    Entry {
                        file,
                        fields,
                        files: self.files,
                    },
                ))
            })
        })
    }
}

impl<'a> Entry<'a> {
    pub fn text(&self, key: &str) -> Option<&'a str> {
        text(self.fields, key)
    }

    pub fn path(&self, path: &str) -> PathBuf {
        self.files.locate(self.file, Path::new(path))
    }

    /// The bytes of `<key>-data`, or else of the file that `<key>` names.
    fn bytes(&self, key: &str) -> Result<Option<Vec<u8>>> {
        match (self.text(&format!("{key}-data")), self.text(key)) {
            (Some(data), _) => decode(data)
                .map(Some)
                .ok_or_else(|| self.mistake(&format!("{key}-data is not base64"))),
            (None, Some(path)) => self
                .files
                .read(&format!("the kubeconfig's {key}"), &self.path(path))
                .map(Some),
            (None, None) => Ok(None),
        }
    }

    pub fn mistake(&self, what: &str) -> Error {
        Error::config(format!("in the kubeconfig {}, {what}", self.file.display()))
    }

    /// A cluster's address. What was set by hand wins.
    pub fn server(&self, address: Option<&str>, proxy: Option<&str>) -> Result<Server> {
        let address = address
            .or(self.text("server"))
            .ok_or_else(|| self.mistake("the cluster has no server"))?;
        Server::new(
            address,
            self.text("tls-server-name"),
            proxy.or(self.text("proxy-url")),
        )
    }

    /// A cluster's CA, if it names one.
    pub fn authority(&self) -> Result<Option<Authority>> {
        match self.bytes("certificate-authority")? {
            Some(pem) => Authority::from_pem(&pem, &format!("the kubeconfig {}", self.file.display())).map(Some),
            None if self.fields.get("insecure-skip-tls-verify") == Some(&Value::Bool(true)) => Err(self.mistake(
                "insecure-skip-tls-verify is set, but bootunit always verifies the server; set certificate-authority",
            )),
            None => Ok(None),
        }
    }

    /// A user's certificate and token. An `exec` plugin is not run.
    pub fn credential(&self) -> Result<Credential> {
        let name = format!("the credential in {}", self.file.display());
        let mut credential = Credential::new(name, "it has expired, or is another cluster's");
        match (self.bytes("client-certificate")?, self.bytes("client-key")?) {
            (Some(certificate), Some(key)) => {
                credential = credential.with_certificate(&certificate, &key)?
            }
            (None, None) => {}
            _ => return Err(self.mistake("client-certificate and client-key must come together")),
        }
        let provided = self
            .fields
            .pointer("/auth-provider/config/id-token")
            .and_then(Value::as_str);
        match (self.text("tokenFile"), self.text("token").or(provided)) {
            (Some(file), _) => credential.with_token(&String::from_utf8_lossy(
                &self
                    .files
                    .read("the kubeconfig's tokenFile", &self.path(file))?,
            )),
            (None, Some(token)) => credential.with_token(token),
            (None, None) => Ok(credential),
        }
    }

    /// Makes `credential` act as the user and groups that this entry impersonates.
    pub fn impersonate(&self, mut credential: Credential) -> Result<Credential> {
        for (key, header) in [("as", "impersonate-user"), ("as-uid", "impersonate-uid")] {
            if let Some(value) = self.text(key) {
                credential = credential.with_header(header, value)?;
            }
        }
        let groups = self
            .fields
            .get("as-groups")
            .and_then(Value::as_array)
            .into_iter()
            .flatten();
        groups
            .filter_map(Value::as_str)
            .try_fold(credential, |it, group| {
                it.with_header("impersonate-group", group)
            })
    }
}

fn text<'a>(fields: &'a Value, key: &str) -> Option<&'a str> {
    fields.get(key)?.as_str().filter(|text| !text.is_empty())
}

fn decode(data: &str) -> Option<Vec<u8>> {
    BASE64_STANDARD
        .decode(data.split_whitespace().collect::<String>())
        .ok()
}
