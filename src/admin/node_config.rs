//! The directory that `install` leaves for `bake --node-config`: `config.yaml`, `ca.crt` and `token`.

use crate::kube::{BootstrapToken, Client};
use crate::unit::yaml;
use anyhow::{Context, Result};
use serde_json::{Map, Value};
use std::fs::{self, DirBuilder, OpenOptions};
use std::io::{ErrorKind, Write};
use std::net::IpAddr;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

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
        let earlier = match fs::read(&file) {
            Ok(bytes) => crate::config::check(&bytes).and_then(|_| yaml::parse(&bytes)),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Value::Null),
            Err(error) => Err(error.into()),
        };
        let earlier = earlier.with_context(|| {
            format!(
                "will not replace {}; mend it, or choose another --out",
                file.display()
            )
        })?;
        Ok(Self {
            dir: dir.to_owned(),
            server: server.map(crate::config::parse_server).transpose()?,
            earlier: earlier.as_object().cloned().unwrap_or_default(),
        })
    }

    pub(super) fn make_directory(&self) -> Result<()> {
        let made = DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&self.dir);
        made.with_context(|| format!("cannot make {}", self.dir.display()))
    }

    /// The token of an earlier run.
    pub(super) fn token(&self) -> Option<BootstrapToken> {
        BootstrapToken::parse(&fs::read_to_string(self.dir.join("token")).ok()?).ok()
    }

    /// Writes the three files, and returns what to tell the user.
    pub(super) fn write(&self, client: &Client, token: &BootstrapToken) -> Result<String> {
        let ca = client.ca_pem();
        let same_cluster = fs::read_to_string(self.dir.join("ca.crt")).is_ok_and(|old| old == ca);
        let kept = self
            .earlier
            .get("server")
            .and_then(Value::as_str)
            .filter(|_| same_cluster);
        let server = self.server.as_deref().or(kept).unwrap_or(client.server());
        if self.server.is_none() && is_loopback(server) {
            log::warn!(
                "other machines cannot reach {server}; give --server the address that nodes should use"
            );
        } else if self.server.is_none() && server != client.server() {
            log::info!("kept the server that config.yaml had; --server changes it");
        }
        let mut settings = self.earlier.clone();
        for (key, value) in [
            ("server", server),
            ("caFile", "ca.crt"),
            ("tokenFile", "token"),
        ] {
            settings.insert(key.into(), value.into());
        }
        self.replace("token", &(token.expose() + "\n"), 0o600)?;
        // Leaving it alone keeps the user's comments.
        if settings != self.earlier {
            self.replace("config.yaml", &to_yaml(&settings), 0o644)?;
        }
        // Last, since it vouches for the server in config.yaml.
        self.replace("ca.crt", &ca, 0o644)?;
        let dir = self.dir.display();
        Ok(format!(
            "wrote config.yaml, ca.crt and token to {dir}, for nodes that reach {server}\n"
        ))
    }

    fn replace(&self, name: &str, text: &str, mode: u32) -> Result<()> {
        let path = self.dir.join(name);
        let draft = self.dir.join(format!(".{name}.{:08x}", fastrand::u32(..)));
        let file = OpenOptions::new()
            .write(true)
            .create_new(true)
            .mode(mode)
            .open(&draft);
        file.and_then(|mut file| file.write_all(text.as_bytes()))
            .and_then(|()| fs::rename(&draft, &path))
            .inspect_err(|_| drop(fs::remove_file(&draft)))
            .with_context(|| format!("cannot write {}", path.display()))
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
