//! A node's settings: merged from its files, the kernel command line and flags, and validated once.

mod layer;
mod layout;
mod receipt;
pub mod regular_file;

pub use layer::{Layer, check, parse_duration, parse_server};
pub use layout::{Layout, resolve_in};
pub use receipt::{RECEIPT, Receipt};

use crate::unit::{Labels, Scope};
use anyhow::{Result, bail};
use std::path::{Path, PathBuf};
use std::time::Duration;

/// Every path in here is one that this process opens as it is: `--root` is already applied.
#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    pub layout: Layout,
    /// `https://HOST[:PORT][/PATH]`, with no slash at the end.
    pub server: Option<String>,
    /// As set, or else the systemd credential `bootunit.token`, or else `token` beside the config.
    pub token_file: Option<PathBuf>,
    pub ca_file: Option<PathBuf>,
    /// Each is `sha256:` and 64 lower-case hex digits.
    pub ca_cert_hashes: Vec<String>,
    pub kubeconfig: Option<PathBuf>,
    pub proxy: Option<String>,
    pub node_name: Option<String>,
    pub node_labels: Labels,
    pub deadline: Duration,
    pub confirm_timeout: Duration,
    pub state_dir: PathBuf,
    pub require_sync: bool,
    /// The Units named by `bootunit.disable=` on the kernel command line.
    pub disabled: Vec<String>,
    /// `bootunit.off` is on the kernel command line.
    pub off: bool,
    /// The main config file, whether or not it exists.
    pub config_file: PathBuf,
    /// What is wrong with the config. Only [`Self::salvage`] lets that pass.
    pub mistake: Option<String>,
    own_paths: Vec<PathBuf>,
    /// What `--config` and the other flags said.
    given: (Option<PathBuf>, Layer),
}

impl Settings {
    /// Merges, weakest first: the image's fragments, the config file, the kernel command line, `flags`.
    pub fn load(layout: Layout, config: Option<&Path>, flags: Layer) -> Result<Self> {
        let settings = Self::salvage(layout, config, flags)?;
        if let Some(mistake) = settings.mistake {
            bail!(mistake);
        }
        Ok(settings)
    }

    /// Like [`Self::load`], for what a boot can't do without: it goes on with the settings that
    /// are sound. Only a wrong flag is an error.
    pub fn salvage(layout: Layout, config: Option<&Path>, flags: Layer) -> Result<Self> {
        let mut mistakes = Vec::new();
        let config_file =
            config.map_or_else(|| layout.config_dir().join("config.yaml"), Path::to_owned);
        let mut merged = Layer::default();
        for fragment in layout.config_fragments() {
            merged = merged.under(Layer::read(&fragment, &layout, &mut mistakes));
        }
        // A link that leads nowhere is a config that is out of reach, and not the lack of one.
        if config.is_some() || config_file.symlink_metadata().is_ok() {
            merged = merged.under(Layer::read(&config_file, &layout, &mut mistakes));
        }
        if layout.scope == Scope::System {
            let line = regular_file::read(&layout.inside("/proc/cmdline")).unwrap_or_default();
            merged = merged.under(Layer::from_kernel(&String::from_utf8_lossy(&line), &layout));
        }
        let given = (config.map(Path::to_owned), flags.clone());
        let layer = merged.under(flags);
        layer.check_values()?;
        let has_ca = layer.ca_file.is_some() || !layer.ca_cert_hash.is_empty();
        let is_unverified = layer.server.is_some() && !has_ca && layer.kubeconfig.is_none();
        // An earlier mistake may be the reason why the CA is missing.
        if is_unverified && mistakes.is_empty() {
            let mistake = "a server is set, but nothing to verify it by: set caFile (--ca-file) or caCertHash (--ca-cert-hash)";
            mistakes.push(mistake.to_owned());
        }
        let state_dir = layer.state_dir.unwrap_or(layout.default_state_dir());
        let mut own_paths = Vec::from(layout.units_dirs());
        own_paths.extend([layout.run_dir(), layout.config_dir()]);
        own_paths.extend([state_dir.clone(), config_file.clone()]);
        let pins = layer.ca_cert_hash.iter();
        let default_token = || find_token(&layout, &config_file);
        Ok(Self {
            server: layer.server.as_deref().map(parse_server).transpose()?,
            token_file: layer.token_file.or_else(default_token),
            ca_file: layer.ca_file,
            ca_cert_hashes: pins.map(|pin| pin.to_ascii_lowercase()).collect(),
            kubeconfig: layer.kubeconfig,
            proxy: layer.proxy,
            node_name: layer.node_name,
            node_labels: layer.node_labels.unwrap_or_default(),
            deadline: parse_duration(layer.deadline.as_deref().unwrap_or("10s"))?,
            confirm_timeout: parse_duration(layer.confirm_timeout.as_deref().unwrap_or("2m"))?,
            state_dir,
            require_sync: layer.require_sync.unwrap_or_default(),
            disabled: layer.disabled,
            off: layer.off,
            config_file,
            mistake: (!mistakes.is_empty()).then(|| mistakes.join("; ")),
            own_paths: own_paths.iter().map(|it| layout::canonical(it)).collect(),
            given,
            layout,
        })
    }

    /// The settings as their files have them now.
    pub fn reload(&self) -> Result<Self> {
        let (config, flags) = &self.given;
        Self::load(self.layout.clone(), config.as_deref(), flags.clone())
    }

    /// The config, the credentials and the state, which no Unit may write to.
    pub fn own_paths(&self) -> &[PathBuf] {
        &self.own_paths
    }

    /// Whether there is a cluster to ask. With a mistake there is none, since the setting that
    /// was lost may have been the node's name or the proxy.
    pub fn has_cluster(&self) -> bool {
        self.names_cluster() && self.mistake.is_none()
    }

    pub fn names_cluster(&self) -> bool {
        self.server.is_some() || self.kubeconfig.is_some()
    }
}

/// Where a command that is run by hand finds the credential that systemd gives to the services.
const CREDENTIAL_DIRS: [&str; 6] = [
    "/run/credentials/@system",
    "/etc/credstore",
    "/run/credstore",
    "/usr/local/lib/credstore",
    "/usr/lib/credstore",
    // The only place where an encrypted one can be read.
    "/run/credentials/bootunit-watch.service",
];

/// The systemd credential `bootunit.token`, or else `token` beside the config.
fn find_token(layout: &Layout, config_file: &Path) -> Option<PathBuf> {
    let own = std::env::var_os("CREDENTIALS_DIRECTORY");
    let mut places = Vec::from_iter(own.map(|dir| Path::new(&dir).join("bootunit.token")));
    if layout.scope == Scope::System {
        places.extend(CREDENTIAL_DIRS.map(|dir| layout.inside(format!("{dir}/bootunit.token"))));
    }
    places.push(layout.behind(&config_file.with_file_name("token")));
    places.into_iter().find(|path| path.exists())
}
