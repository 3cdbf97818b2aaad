//! A node's `config.yaml` and the files that it names.
//!
//! Nothing else in the directory is baked: it may be one that holds an administrator's keys too.

use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use log::{info, warn};

use super::{ImageTree, input, services};
use crate::config::{self, Receipt};
use crate::kube::{BootstrapToken, items};
use crate::unit::yaml;

const ON_NODE: &str = "/etc/bootunit";
const TOKEN: Option<&str> = Some("a token");

/// Adds the config in `dir`, as `install --out` wrote it. If that has a token, says when it ends.
pub fn add(tree: &mut ImageTree, dir: &Path) -> Result<Option<String>> {
    let file = dir.join("config.yaml");
    ensure!(
        file.is_file(),
        "there is no {}; --node-config takes the directory that `bootunit install --out` wrote",
        file.display()
    );
    let bytes = input::read(&file)?;
    let config = config::check(&bytes).with_context(|| file.display().to_string())?;
    // A proxy's URL may hold a password.
    let is_private = config.proxy.is_some_and(|url| url.contains('@'));
    let mode = if is_private { 0o600 } else { 0o644 };
    tree.file("etc/bootunit/config.yaml", mode, bytes);
    if let Some(state_dir) = &config.state_dir {
        services::await_state_dir(tree, &Path::new(ON_NODE).join(state_dir));
    }

    let mut files = Files { tree, dir };
    let implied = dir.join("token").exists().then(|| PathBuf::from("token"));
    let token = match config.token_file.or(implied) {
        Some(path) => files.add("tokenFile", &path, TOKEN)?,
        None => None,
    };
    if let Some(path) = config.ca_file {
        files.add("caFile", &path, None)?;
    }
    if let Some(path) = config.kubeconfig {
        files.add_kubeconfig(&path)?;
    }
    Ok(token.and_then(|token| token_life(dir, &token)))
}

/// Whether [`add`] may have written the image's file `path`.
pub fn is_part(path: &str) -> bool {
    path.starts_with("etc/bootunit/") || path.ends_with(services::STATE_DIR_DROP_IN)
}

/// Says when the token expires. If it has expired already, that is logged as a warning instead.
fn token_life(dir: &Path, token: &[u8]) -> Option<String> {
    let token = BootstrapToken::parse(&yaml::decode(token).unwrap_or_default()).ok();
    let is_about_it = |receipt: &Receipt| token.is_some_and(|it| it.id() == receipt.token_id);
    match Receipt::read(dir).filter(is_about_it) {
        Some(receipt) if receipt.token_has_expired() => {
            warn!("{}", receipt.token_life());
            None
        }
        Some(receipt) => Some(receipt.token_life()),
        None => Some(
            "when the token expires is not known here; `kubeadm token list` shows it. From then on, a node \
             that boots without kubelet's certificate, as one with no disk always does, gets no Units before kubelet"
                .to_owned(),
        ),
    }
}

struct Files<'a> {
    tree: &'a mut ImageTree,
    dir: &'a Path,
}

impl Files<'_> {
    /// Adds the file that `setting` names and returns its bytes, unless it is the node's own.
    /// `kind` is given for a credential.
    fn add(&mut self, setting: &str, path: &Path, kind: Option<&str>) -> Result<Option<Vec<u8>>> {
        let relative = match path.strip_prefix(ON_NODE) {
            Ok(below) if self.dir.join(below).exists() => below,
            _ if path.is_relative() => path,
            _ => {
                let path = path.display();
                info!("{setting}: {path} is not baked; the node must have it");
                return Ok(None);
            }
        };
        let name = normalise(relative).with_context(|| format!("{setting}: {}", path.display()))?;
        let source = self.dir.join(&name);
        let bytes = input::read(&source).with_context(|| setting.to_owned())?;
        if bytes.trim_ascii().is_empty() {
            bail!("{setting}: {} is empty", source.display());
        }
        let target = format!("etc/bootunit/{name}");
        match kind {
            Some(kind) => self.tree.credential(&target, kind, bytes.clone()),
            None => self.tree.file(&target, 0o644, bytes.clone()),
        }
        Ok(Some(bytes))
    }

    fn add_kubeconfig(&mut self, path: &Path) -> Result<()> {
        let Some(bytes) = self.add("kubeconfig", path, Some("a kubeconfig"))? else {
            return Ok(());
        };
        let kubeconfig = yaml::parse(&bytes).with_context(|| path.display().to_string())?;
        let beside = path.parent().unwrap_or(path);
        for (list, item, key, credential) in [
            ("clusters", "cluster", "certificate-authority", None),
            ("users", "user", "client-certificate", None),
            ("users", "user", "client-key", Some("a private key")),
            ("users", "user", "tokenFile", TOKEN),
        ] {
            let setting = format!("the kubeconfig's {key}");
            for entry in items(&kubeconfig[list]) {
                if let Some(named) = entry[item][key].as_str().filter(|it| !it.is_empty()) {
                    self.add(&setting, &beside.join(named), credential)?;
                }
            }
        }
        Ok(())
    }
}

fn normalise(path: &Path) -> Result<String> {
    let mut parts = Vec::new();
    for component in path.components() {
        match component {
            Component::Normal(part) => parts.push(part.to_string_lossy()),
            Component::CurDir => {}
            _ if parts.pop().is_some() => {}
            _ => bail!("it lies outside the config's directory; move it inside"),
        }
    }
    Ok(parts.join("/"))
}
