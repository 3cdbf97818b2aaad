//! Reads kubeconfigs as kubectl does: merged, by context, with paths relative to their file.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::{Authority, Credential, Error, Files, Result, Server, items};
use crate::unit::{Bytes, yaml};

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
            let shown = path.display();
            let document = yaml::parse(&files.read("the kubeconfig", path)?).map_err(|why| {
                Error::config(format!("cannot read the kubeconfig {shown}: {why:#}"))
            })?;
            documents.push((path.clone(), document));
        }
        Ok(Self { files, documents })
    }

    /// The CA inside a kubeconfig that came over the network, and so may name no file.
    pub fn embedded_authority(text: &str) -> Option<Authority> {
        let document = yaml::parse(text.as_bytes()).ok()?;
        let data = document["clusters"][0]["cluster"]["certificate-authority-data"].as_str()?;
        Authority::from_pem(&Bytes::from_base64(data).ok()?, "cluster-info").ok()
    }

    /// The cluster and the user of `context`, or of the current one.
    pub fn select(&self, context: Option<&str>) -> Result<(Entry<'_>, Option<Entry<'_>>)> {
        let mut documents = self.documents.iter();
        let files = Vec::from_iter(documents.clone().map(|(file, _)| file.to_string_lossy()));
        let place = format!("the kubeconfig {}", files.join(", "));
        let find = |kind: &str, name: &str| {
            let found = self.entries(kind).find(|(found, _)| *found == name);
            let missing = || Error::config(format!("there is no {kind} {name:?} in {place}"));
            found.map(|(_, entry)| entry).ok_or_else(missing)
        };
        let current = documents.find_map(|(_, document)| text(document, "current-context"));
        let contexts: Vec<_> = self.entries("context").collect();
        let context = match (context.or(current), contexts.as_slice()) {
            (Some(name), _) => find("context", name)?,
            (None, [(_, only)]) => *only,
            _ => return Err(Error::config(format!("{place} has no current-context"))),
        };
        let cluster = find("cluster", context.text("cluster").unwrap_or_default())?;
        let user = context.text("user").map(|name| find("user", name));
        Ok((cluster, user.transpose()?))
    }

    fn entries(&self, kind: &str) -> impl Iterator<Item = (&str, Entry<'_>)> {
        self.documents.iter().flat_map(move |(file, document)| {
            let named = items(&document[format!("{kind}s")]).iter();
            named.filter_map(move |item| {
                let entry = Entry {
                    file,
                    fields: &item[kind],
                    files: self.files,
                };
                Some((text(item, "name")?, entry))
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

    /// The content of the file that `key` names.
    fn file(&self, key: &str) -> Result<Option<Vec<u8>>> {
        let what = format!("the kubeconfig's {key}");
        let read = |path| self.files.read(&what, &self.path(path));
        self.text(key).map(read).transpose()
    }

    /// The bytes of `<key>-data`, or else of the file that `<key>` names.
    fn bytes(&self, key: &str) -> Result<Option<Vec<u8>>> {
        match self.text(&format!("{key}-data")).map(Bytes::from_base64) {
            Some(Ok(bytes)) => Ok(Some(bytes.to_vec())),
            Some(Err(_)) => Err(self.mistake(&format!("{key}-data is not base64"))),
            None => self.file(key),
        }
    }

    pub fn mistake(&self, what: &str) -> Error {
        Error::config(format!("in the kubeconfig {}, {what}", self.file.display()))
    }

    /// A cluster's address. What was set by hand wins.
    pub fn server(&self, address: Option<&str>, proxy: Option<&str>) -> Result<Server> {
        let address = address.or(self.text("server"));
        let address = address.ok_or_else(|| self.mistake("the cluster has no server"))?;
        let proxy = proxy.or(self.text("proxy-url"));
        Server::new(address, self.text("tls-server-name"), proxy)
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
        let credential = Credential::new(name, "it has expired, or is another cluster's");
        let credential = match (self.bytes("client-certificate")?, self.bytes("client-key")?) {
            (Some(certificate), Some(key)) => credential.with_certificate(&certificate, &key)?,
            (None, None) => credential,
            _ => return Err(self.mistake("client-certificate and client-key must come together")),
        };
        let provided = self.fields["auth-provider"]["config"]["id-token"].as_str();
        match (self.file("tokenFile")?, self.text("token").or(provided)) {
            (Some(bytes), _) => credential.with_token(&String::from_utf8_lossy(&bytes)),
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
        let groups = items(&self.fields["as-groups"]);
        for group in groups.iter().filter_map(Value::as_str) {
            credential = credential.with_header("impersonate-group", group)?;
        }
        Ok(credential)
    }
}

/// A field that is a string, and not an empty one.
pub(super) fn text<'a>(fields: &'a Value, key: &str) -> Option<&'a str> {
    fields.get(key)?.as_str().filter(|text| !text.is_empty())
}
