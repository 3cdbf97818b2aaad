//! The directory that `install` leaves for `bake --node-config`: `config.yaml`, `ca.crt`, `token` and a receipt.

use crate::config::{RECEIPT, Receipt, regular_file};
use crate::kube::{BootstrapToken, Client};
use crate::unit::yaml;
use anyhow::{Context, Result};
use serde_json::{Map, Value};
use std::fs::{DirBuilder, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::{net::IpAddr, time::Duration};

pub struct NodeConfig {
    dir: PathBuf,
    /// The address that nodes are to use, if one was asked for.
    server: Option<String>,
    /// What `config.yaml` says already. The user may have added to it.
    earlier: Map<String, Value>,
}

impl NodeConfig {
    /// Reads what is in `dir`, which need not exist.
    pub fn open(dir: &Path, server: Option<&str>) -> Result<Self> {
        let file = dir.join("config.yaml");
        let earlier = match regular_file::read(&file) {
            Ok(bytes) => crate::config::check(&bytes).and_then(|_| yaml::parse(&bytes)),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Value::Null),
            Err(error) => Err(error.into()),
        };
        let file = file.display();
        let refusal = || format!("will not replace {file}; mend it, or choose another --out");
        let earlier = earlier.with_context(refusal)?;
        Ok(Self {
            dir: dir.to_owned(),
            server: server.map(crate::config::parse_server).transpose()?,
            earlier: earlier.as_object().cloned().unwrap_or_default(),
        })
    }

    pub(super) fn make_directory(&self) -> Result<()> {
        let mut builder = DirBuilder::new();
        let made = builder.recursive(true).mode(0o700).create(&self.dir);
        made.with_context(|| format!("cannot make {}", self.dir.display()))
    }

    /// The server in `config.yaml`, if the user chose it and the cluster is still the same.
    fn users_server(&self, client: &Client) -> Option<&str> {
        let server = self.earlier.get("server")?.as_str()?;
        let ca = regular_file::text(&self.dir.join("ca.crt"))?;
        let from_kubeconfig = match Receipt::read(&self.dir) {
            Some(receipt) => receipt.server_from_kubeconfig.as_deref() == Some(server),
            // An earlier version left no receipt, and nobody chooses a loopback address for nodes.
            None => is_loopback(server) || server == client.server(),
        };
        (ca == client.ca_pem() && !from_kubeconfig).then_some(server)
    }

    /// Makes a token or keeps that of an earlier run, writes the files, and returns what to tell the user.
    pub(super) fn write(&self, client: &Client, ttl: Option<Duration>) -> Result<String> {
        let earlier = regular_file::text(&self.dir.join("token"));
        let earlier = earlier.and_then(|text| BootstrapToken::parse(&text).ok());
        let (token, expiry) = super::token::ensure(client, earlier, ttl)?;
        let chosen = self.server.as_deref().or(self.users_server(client));
        let server = chosen.unwrap_or(client.server());
        let receipt = Receipt {
            server_from_kubeconfig: chosen.is_none().then(|| server.to_owned()),
            token_id: token.id().to_owned(),
            token_expires: expiry,
        };
        if self.server.is_none() && is_loopback(server) {
            log::warn!(
                "other machines cannot reach {server}; give --server the address that nodes should use, \
                 or --no-token if they have kubelet's kubeconfig, as minikube's do"
            );
        } else if self.server.is_none() && server != client.server() {
            log::info!("kept the server that config.yaml had; --server changes it");
        }
        let mut settings = self.earlier.clone();
        settings.insert("server".into(), server.into());
        settings.insert("caFile".into(), "ca.crt".into());
        settings.insert("tokenFile".into(), "token".into());
        self.replace("token", &(token.expose() + "\n"), 0o600)?;
        // Leaving it alone keeps the user's comments.
        if settings != self.earlier {
            self.replace("config.yaml", &to_yaml(&settings), 0o644)?;
        }
        let json = serde_json::to_string_pretty(&receipt)? + "\n";
        self.replace(RECEIPT, &json, 0o644)?;
        // Last, because the next run keeps config.yaml's server only if this CA is the cluster's.
        self.replace("ca.crt", &client.ca_pem(), 0o644)?;
        let dir = self.dir.display();
        Ok(format!(
            "{}\nwrote config.yaml, ca.crt and token to {dir}, for nodes that reach {server}\n\
             next: `bootunit bake --iso IN --out OUT --node-config {dir}`\n",
            receipt.token_life()
        ))
    }

    fn replace(&self, name: &str, text: &str, mode: u32) -> Result<()> {
        let path = self.dir.join(name);
        let mut draft = tempfile::Builder::new();
        draft.permissions(Permissions::from_mode(mode));
        let write = || -> io::Result<_> {
            let mut file = draft.tempfile_in(&self.dir)?;
            file.write_all(text.as_bytes())?;
            Ok(file.persist(&path).map(drop)?)
        };
        write().with_context(|| format!("cannot write {}", path.display()))
    }
}

fn to_yaml(settings: &Map<String, Value>) -> String {
    let line = |(key, value): (&String, &Value)| match value.as_str() {
        Some(plain @ ("ca.crt" | "token")) => format!("{key}: {plain}\n"),
        Some(url) if key == "server" && !url.contains(['#', ' ']) => format!("{key}: {url}\n"),
        _ => format!("{key}: {value}\n"),
    };
    settings.iter().map(line).collect()
}

fn is_loopback(server: &str) -> bool {
    let uri: Option<ureq::http::Uri> = server.parse().ok();
    let host = uri.as_ref().and_then(|uri| uri.host()).unwrap_or_default();
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
    host == "localhost" || address.is_ok_and(|address| address.is_loopback())
}
