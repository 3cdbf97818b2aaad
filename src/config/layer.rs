//! One source of settings: a config file, the kernel command line, or the flags.

use super::{Layout, regular_file};
use crate::unit::{Labels, check_object_name, yaml};
use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use std::path::{Path, PathBuf};
use std::time::Duration;

const MAX_CONFIG_BYTES: u64 = 1 << 20;

#[derive(Clone, Debug, Default, PartialEq, Deserialize, clap::Args)]
#[serde(
    default,
    deny_unknown_fields,
    rename_all = "camelCase",
    expecting = "settings, such as `server: ...`"
)]
pub struct Layer {
    /// The API server, as https://HOST:PORT
    #[arg(long, value_name = "URL")]
    pub server: Option<String>,
    /// A file that holds the bootstrap token
    #[arg(long, value_name = "FILE")]
    pub token_file: Option<PathBuf>,
    /// The cluster's CA certificate
    #[arg(long, value_name = "FILE")]
    pub ca_file: Option<PathBuf>,
    /// The CA's pin, as `kubeadm token create --print-join-command` prints it
    #[arg(long, value_name = "sha256:HEX", value_delimiter = ',')]
    #[serde(deserialize_with = "one_or_many")]
    pub ca_cert_hash: Vec<String>,
    /// A kubeconfig to take the server and credentials from
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// This node's name [default: from kubelet's certificate, or the hostname]
    #[arg(long, value_name = "NAME")]
    pub node_name: Option<String>,
    #[arg(skip)]
    pub node_labels: Option<Labels>,
    /// The longest that one pass may take [default: 10s]
    #[arg(long, value_name = "TIME")]
    #[serde(deserialize_with = "text_or_number")]
    pub deadline: Option<String>,
    /// How long a vital sign may be down, and a good edit may still be undone [default: 2m]
    #[arg(long, value_name = "TIME")]
    #[serde(deserialize_with = "text_or_number")]
    pub confirm_timeout: Option<String>,
    /// Where the cache and the originals are kept [default: /var/lib/bootunit]
    #[arg(long, value_name = "DIR")]
    pub state_dir: Option<PathBuf>,
    /// An HTTP proxy to reach the API server through
    #[arg(long, value_name = "URL")]
    pub proxy: Option<String>,
    /// Hold kubelet until there is a set of Units from the API or the cache
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pub require_sync: Option<bool>,
    #[arg(skip)]
    #[serde(skip)]
    pub disabled: Vec<String>,
    #[arg(skip)]
    #[serde(skip)]
    pub off: bool,
}

/// Parses and checks a config file's content, leaving its paths as they are written.
pub fn check(bytes: &[u8]) -> Result<Layer> {
    if bytes.len() as u64 > MAX_CONFIG_BYTES {
        bail!("over the limit of 1 MiB for a config file");
    }
    check_document(yaml::parse(bytes)?)
}

fn check_document(document: Value) -> Result<Layer> {
    let layer: Layer = match document {
        Value::Null => Layer::default(),
        Value::Array(_) => bail!("a list, where settings are expected, such as `server: ...`"),
        value if value.get("token").is_some() => {
            bail!("token: put the token in a file, and name that as tokenFile")
        }
        value => yaml::typed(value, "")?,
    };
    layer.check_values()?;
    Ok(layer)
}

/// The settings that are sound by themselves in a file with a mistake. The replay can't find its
/// cache without `stateDir`, so a file that isn't even YAML is read line by line.
fn salvage(bytes: &[u8]) -> Layer {
    let mut parts = Vec::new();
    if let Ok(Value::Object(settings)) = yaml::parse(bytes) {
        for setting in settings {
            parts.push(check_document(Value::from_iter([setting])));
        }
    } else {
        let lines = bytes.split(|byte| *byte == b'\n');
        let outermost = lines.filter(|line| line.first().is_some_and(u8::is_ascii_alphabetic));
        parts.extend(outermost.map(check));
    }
    let sound = parts.into_iter().flatten();
    sound.fold(Layer::default(), Layer::under)
}

impl Layer {
    /// Reads what is sound in a config file, and adds what is wrong with it to `mistakes`. Its
    /// absolute paths are the node's; the others start at its directory.
    pub(super) fn read(file: &Path, layout: &Layout, mistakes: &mut Vec<String>) -> Self {
        let shown = file.display();
        let layer = match regular_file::head(&layout.behind(file), MAX_CONFIG_BYTES + 1) {
            Ok(bytes) => check(&bytes).unwrap_or_else(|error| {
                mistakes.push(format!("{shown}: {error:#}"));
                salvage(&bytes)
            }),
            Err(error) => {
                mistakes.push(format!("cannot read {shown}: {error}"));
                Self::default()
            }
        };
        layer.map_paths(|path| match file.parent() {
            Some(dir) if path.is_relative() => dir.join(path),
            _ => layout.inside(path),
        })
    }

    /// A mistake here is only logged: it can't be mended without a reboot, and must not cost this boot.
    pub fn from_kernel(line: &str, layout: &Layout) -> Self {
        let mut merged = Self::default();
        let mut quoted = false;
        let words = line.split(|c: char| {
            quoted ^= c == '"';
            !quoted && c.is_whitespace()
        });
        for word in words.map(|word| word.replace('"', "")) {
            let Some(setting) = word.strip_prefix("bootunit.") else {
                continue;
            };
            let mut parts = setting.splitn(2, '=');
            let key = parts.next().unwrap_or_default();
            match Self::from_kernel_word(key, parts.next()) {
                Ok(layer) => merged = merged.under(layer),
                Err(error) => {
                    log::warn!("ignoring bootunit.{key} on the kernel command line: {error:#}")
                }
            }
        }
        merged.map_paths(|path| layout.inside(path))
    }

    fn from_kernel_word(key: &str, value: Option<&str>) -> Result<Self> {
        let text = || value.map(str::to_owned).context("it needs a value");
        let list = || text().map(|text| text.split(',').map(str::to_owned).collect());
        let switch = || match value {
            None | Some("1" | "true" | "yes" | "on") => Ok(true),
            Some("0" | "false" | "no" | "off") => Ok(false),
            Some(_) => bail!("it takes 1 or 0"),
        };
        let mut layer = Self::default();
        match key.replace(['-', '_'], "").to_ascii_lowercase().as_str() {
            "server" => layer.server = Some(text()?),
            "tokenfile" => layer.token_file = Some(text()?.into()),
            "cafile" => layer.ca_file = Some(text()?.into()),
            "cacerthash" => layer.ca_cert_hash = list()?,
            "kubeconfig" => layer.kubeconfig = Some(text()?.into()),
            "nodename" => layer.node_name = Some(text()?),
            "deadline" => layer.deadline = Some(text()?),
            "confirmtimeout" => layer.confirm_timeout = Some(text()?),
            "statedir" => layer.state_dir = Some(text()?.into()),
            "proxy" => layer.proxy = Some(text()?),
            "requiresync" => layer.require_sync = Some(switch()?),
            "disable" => layer.disabled = list()?,
            "off" => layer.off = switch()?,
            "token" => bail!("every user can read it there; use tokenFile or a systemd credential"),
            _ => bail!("there is no such setting"),
        }
        layer.check_values()?;
        Ok(layer)
    }

    /// Checks each value by itself.
    pub fn check_values(&self) -> Result<()> {
        self.server.as_deref().map(parse_server).transpose()?;
        if let Some(deadline) = &self.deadline {
            parse_duration(deadline).context("deadline")?;
        }
        if let Some(timeout) = &self.confirm_timeout {
            parse_duration(timeout).context("confirmTimeout")?;
        }
        if let Some(name) = &self.node_name {
            check_object_name(name).context("nodeName")?;
        }
        for (key, path) in [
            ("tokenFile", &self.token_file),
            ("caFile", &self.ca_file),
            ("kubeconfig", &self.kubeconfig),
            ("stateDir", &self.state_dir),
        ] {
            ensure!(*path != Some(PathBuf::new()), "{key}: the path is empty");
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

    fn map_paths(mut self, map: impl Fn(&Path) -> PathBuf) -> Self {
        let paths = [
            &mut self.token_file,
            &mut self.ca_file,
            &mut self.kubeconfig,
            &mut self.state_dir,
        ];
        for path in paths.into_iter().flatten() {
            *path = map(path);
        }
        self
    }

    /// This layer with `top` laid over it. A CA and a pin are one setting: `top`'s replaces both.
    pub(super) fn under(mut self, top: Self) -> Self {
        if top.ca_file.is_some() || !top.ca_cert_hash.is_empty() {
            self.ca_file = top.ca_file;
            self.ca_cert_hash = top.ca_cert_hash;
        }
        Self {
            server: top.server.or(self.server),
            token_file: top.token_file.or(self.token_file),
            kubeconfig: top.kubeconfig.or(self.kubeconfig),
            node_name: top.node_name.or(self.node_name),
            node_labels: top.node_labels.or(self.node_labels),
            deadline: top.deadline.or(self.deadline),
            confirm_timeout: top.confirm_timeout.or(self.confirm_timeout),
            state_dir: top.state_dir.or(self.state_dir),
            proxy: top.proxy.or(self.proxy),
            require_sync: top.require_sync.or(self.require_sync),
            disabled: [self.disabled, top.disabled].concat(),
            off: self.off || top.off,
            ..self
        }
    }
}

fn one_or_many<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    match Value::deserialize(deserializer)? {
        Value::Null => Ok(Vec::new()),
        Value::String(one) => Ok(vec![one]),
        many => serde_json::from_value(many).map_err(serde::de::Error::custom),
    }
}

fn text_or_number<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    Ok(match Value::deserialize(deserializer)? {
        Value::Null => None,
        Value::String(text) => Some(text),
        other => Some(other.to_string()),
    })
}

/// Takes a URL, or `HOST:PORT` as `kubeadm join` has it.
pub fn parse_server(server: &str) -> Result<String> {
    let address = server.strip_prefix("https://").unwrap_or(server);
    let address = address.trim_end_matches('/');
    if address.contains("://") {
        bail!("server: {server} must be an https:// address");
    }
    let url = format!("https://{address}");
    if !url.parse().is_ok_and(|uri| is_address(&uri)) {
        bail!("server: {server:?} is no address, such as https://HOST:6443");
    }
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
    let seconds = text.parse().ok().map(Duration::from_secs);
    let span = seconds.or(humantime::parse_duration(text).ok());
    let span = span.filter(|span| !span.is_zero());
    span.with_context(|| format!("{text:?} is no span of time, such as 10s"))
}
