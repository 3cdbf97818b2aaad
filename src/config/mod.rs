//! A node's settings: merged from its files, the kernel command line and flags, and validated once.

mod layer;
mod layout;
mod receipt;
pub mod regular_file;

pub use layer::{Layer, check};
pub use layout::Layout;
pub use receipt::{RECEIPT, Receipt};

use crate::unit::{Labels, Scope, check_object_name};
use anyhow::{Context, Result, ensure};
use std::{
    path::{Path, PathBuf},
    time::Duration,
};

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
    pub state_dir: PathBuf,
    pub require_sync: bool,
    /// The Units named by `bootunit.disable=` on the kernel command line.
    pub disabled: Vec<String>,
    /// `bootunit.off` is on the kernel command line.
    pub off: bool,
    /// The main config file, whether or not it exists.
    pub config_file: PathBuf,
    own_paths: Vec<PathBuf>,
    /// What `--config` and the other flags said.
    given: (Option<PathBuf>, Layer),
}

impl Settings {
    /// Merges, weakest first: the image's fragments, the config file, the kernel command line, `flags`.
    pub fn load(layout: Layout, config: Option<&Path>, flags: Layer) -> Result<Self> {
        let config_file =
            config.map_or_else(|| layout.config_dir().join("config.yaml"), Path::to_owned);
        let mut merged = Layer::default();
        for fragment in layout.config_fragments() {
            merged = merged.under(Layer::read(&fragment, &layout)?);
        }
        // A link that leads nowhere is a config that is out of reach, and not the lack of one.
        if config.is_some() || config_file.symlink_metadata().is_ok() {
            merged = merged.under(Layer::read(&config_file, &layout)?);
        }
        if layout.scope == Scope::System {
            let line = regular_file::read(&layout.inside("/proc/cmdline")).unwrap_or_default();
            merged = merged.under(Layer::from_kernel(&String::from_utf8_lossy(&line), &layout));
        }
        let given = (config.map(Path::to_owned), flags.clone());
        let settings = Self::validate(merged.under(flags), layout, config_file)?;
        let Self {
            layout,
            state_dir,
            config_file,
            ..
        } = &settings;
        let own = [
            layout.run_dir(),
            layout.config_dir(),
            state_dir.clone(),
            config_file.clone(),
        ];
        let own_paths = own
            .iter()
            .chain(&layout.units_dirs())
            .map(|path| layout::canonical(path))
            .collect();
        Ok(Self {
            given,
            own_paths,
            ..settings
        })
    }

    /// The settings as their files have them now.
    pub fn reload(&self) -> Result<Self> {
        let (config, flags) = &self.given;
        Self::load(self.layout.clone(), config.as_deref(), flags.clone())
    }

    /// Whether `path` is bootunit's own, so that a Unit must not touch it.
    pub fn owns(&self, path: &Path) -> bool {
        self.own_paths.iter().any(|own| path.starts_with(own))
    }

    pub fn has_cluster(&self) -> bool {
        self.server.is_some() || self.kubeconfig.is_some()
    }

    fn validate(layer: Layer, layout: Layout, config_file: PathBuf) -> Result<Self> {
        layer.check_values()?;
        let credential = std::env::var_os("CREDENTIALS_DIRECTORY")
            .map(|dir| Path::new(&dir).join("bootunit.token"));
        let mut usual_tokens = credential
            .into_iter()
            .chain(token_credentials(&layout))
            .chain([layout.behind(&config_file.with_file_name("token"))]);
        let settings = Self {
            server: layer.server.as_deref().map(parse_server).transpose()?,
            token_file: layer
                .token_file
                .or_else(|| usual_tokens.find(|path| path.exists())),
            ca_file: layer.ca_file,
            ca_cert_hashes: layer
                .ca_cert_hash
                .iter()
                .map(|pin| pin.to_ascii_lowercase())
                .collect(),
            kubeconfig: layer.kubeconfig,
            proxy: layer.proxy,
            node_name: layer.node_name,
            node_labels: layer.node_labels.unwrap_or_default(),
            deadline: layer
                .deadline
                .as_deref()
                .map_or(Ok(Duration::from_secs(10)), parse_duration)?,
            state_dir: layer
                .state_dir
                .unwrap_or_else(|| layout.default_state_dir()),
            require_sync: layer.require_sync.unwrap_or_default(),
            disabled: layer.disabled,
            off: layer.off,
            config_file,
            own_paths: Vec::new(),
            given: Default::default(),
            layout,
        };
        let verifiable = settings.ca_file.is_some()
            || !settings.ca_cert_hashes.is_empty()
            || settings.kubeconfig.is_some();
        ensure!(
            settings.server.is_none() || verifiable,
            "a server is set, but nothing to verify it by: set caFile (--ca-file) or caCertHash (--ca-cert-hash)"
        );
        Ok(settings)
    }
}

/// Where a command that is run by hand finds the credential that systemd gives to the services.
fn token_credentials(layout: &Layout) -> Vec<PathBuf> {
    let dirs: &[&str] = match layout.scope {
        Scope::System => &[
            "/run/credentials/@system",
            "/etc/credstore",
            "/run/credstore",
            "/usr/local/lib/credstore",
            "/usr/lib/credstore",
            // The only place where an encrypted one can be read.
            "/run/credentials/bootunit-watch.service",
        ],
        Scope::User => &[],
    };
    let file = |dir| layout.inside(format!("{dir}/bootunit.token"));
    dirs.iter().map(file).collect()
}

impl Layer {
    /// Checks each value by itself.
    pub fn check_values(&self) -> Result<()> {
        self.server.as_deref().map(parse_server).transpose()?;
        self.deadline
            .as_deref()
            .map(parse_duration)
            .transpose()
            .context("deadline")?;
        self.node_name
            .as_deref()
            .map(check_object_name)
            .transpose()
            .context("nodeName")?;
        for (key, path) in [
            ("tokenFile", &self.token_file),
            ("caFile", &self.ca_file),
            ("kubeconfig", &self.kubeconfig),
            ("stateDir", &self.state_dir),
        ] {
            ensure!(
                path.as_deref() != Some(Path::new("")),
                "{key}: the path is empty"
            );
        }
        for pin in &self.ca_cert_hash {
            let digits = pin.to_ascii_lowercase();
            let digits = digits.strip_prefix("sha256:").unwrap_or_default();
            ensure!(
                digits.len() == 64 && digits.chars().all(|c| c.is_ascii_hexdigit()),
                "caCertHash: expected sha256: and 64 hex digits, as kubeadm prints it, found {pin:?}"
            );
        }
        Ok(())
    }
}

/// Takes a URL, or `HOST:PORT` as `kubeadm join` has it.
pub fn parse_server(server: &str) -> Result<String> {
    let address = server
        .strip_prefix("https://")
        .unwrap_or(server)
        .trim_end_matches('/');
    ensure!(
        !address.contains("://"),
        "server: {server} must be an https:// address"
    );
    let url = format!("https://{address}");
    let uri: Option<ureq::http::Uri> = url.parse().ok();
    ensure!(
        uri.is_some_and(|uri| is_address(&uri)),
        "server: {server:?} is no address, such as https://HOST:6443"
    );
    Ok(url)
}

/// `Uri` takes a port that is no number for none, which would mean 443.
fn is_address(uri: &ureq::http::Uri) -> bool {
    let (Some(host), Some(authority)) = (uri.host(), uri.authority()) else {
        return false;
    };
    !host.is_empty() && (uri.port().is_some() || authority.as_str().ends_with(host))
}

/// `10s`, `500ms`, `1h30m`, or a bare number of seconds.
pub fn parse_duration(text: &str) -> Result<Duration> {
    let span = text
        .parse()
        .map(Duration::from_secs)
        .or_else(|_| humantime::parse_duration(text));
    span.ok()
        .filter(|span| !span.is_zero())
        .with_context(|| format!("{text:?} is no span of time, such as 10s"))
}
