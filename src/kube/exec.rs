//! Runs a kubeconfig's `exec` plugin, which prints a token or a certificate.

use std::io::IsTerminal;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::SystemTime;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde_json::{Value, json};

use super::kubeconfig::{Entry, text};
use super::{Authority, Credential, Error, Result, Server, items};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Config {
    api_version: String,
    command: String,
    args: Option<Vec<String>>,
    env: Option<Vec<Variable>>,
    install_hint: Option<String>,
    interactive_mode: Option<String>,
    provide_cluster_info: Option<bool>,
}

#[derive(Deserialize)]
struct Variable {
    name: String,
    value: String,
}

/// A user's plugin, ready to be run as often as needed.
pub(super) struct Plugin {
    /// Names it in messages.
    name: String,
    program: PathBuf,
    config: Config,
    interactive: bool,
    /// The `ExecCredential` that it is given.
    request: String,
    /// What each of its credentials starts from: the headers that impersonate.
    base: Credential,
}

impl Plugin {
    pub fn of(user: &Entry, cluster: &Entry, server: &Server, ca: &Authority) -> Result<Self> {
        let exec = &user.fields["exec"];
        if exec.is_null() {
            return Err(user.mistake("the user has no certificate, token or exec plugin"));
        }
        let config = Config::deserialize(exec)
            .map_err(|why| user.mistake(&format!("exec is malformed: {why}")))?;
        let name = format!("the exec plugin `{}`", config.command);
        let mode = config.interactive_mode.as_deref();
        let interactive = mode != Some("Never") && std::io::stdin().is_terminal();
        if !interactive && mode == Some("Always") {
            let message = format!("{name} needs a terminal on standard input");
            return Err(Error::config(message));
        }
        let wants_cluster = config.provide_cluster_info == Some(true);
        let about_cluster = wants_cluster.then(|| describe(cluster, server, ca));
        let request = json!({
            "apiVersion": config.api_version,
            "kind": "ExecCredential",
            "spec": {"interactive": interactive, "cluster": about_cluster},
        });
        let program = if config.command.contains('/') {
            user.path(&config.command)
        } else {
            PathBuf::from(&config.command)
        };
        let fix = "running the plugin again did not help; check that it logs in to this cluster";
        let base = Credential::new(format!("the credential from {name}"), fix);
        Ok(Self {
            name,
            program,
            config,
            interactive,
            request: request.to_string(),
            base: user.impersonate(base)?,
        })
    }

    /// Returns a credential, and when it expires. The plugin may ask its user to log in, so no
    /// deadline applies.
    pub fn run(&self) -> Result<(Credential, Option<SystemTime>)> {
        let Self { name, config, .. } = self;
        let fault = |what: &str| Error::config(format!("{name} {what}"));
        let mut command = Command::new(&self.program);
        command.args(config.args.iter().flatten());
        for Variable { name, value } in config.env.iter().flatten() {
            command.env(name, value);
        }
        command.env("KUBERNETES_EXEC_INFO", &self.request);
        command.stdin(Stdio::null());
        if self.interactive {
            command.stdin(Stdio::inherit());
        }
        let output = command.stderr(Stdio::inherit()).output().map_err(|why| {
            let hint = config.install_hint.as_ref().map(|hint| format!("\n{hint}"));
            let hint = hint.unwrap_or_default();
            Error::config(format!("cannot run {name}: {why}{hint}"))
        })?;
        if !output.status.success() {
            return Err(fault(&format!("failed: {}", output.status)));
        }

        let reply: Value = serde_json::from_slice(&output.stdout).unwrap_or_default();
        let field = |key| text(&reply["status"], key);
        let pair = field("clientCertificateData").zip(field("clientKeyData"));
        let token = field("token");
        if pair.is_none() && token.is_none() {
            let what = "printed no ExecCredential with a token or a certificate";
            return Err(fault(what));
        }
        let mut credential = self.base.clone();
        if let Some((certificate, key)) = pair {
            credential = credential.with_certificate(certificate.as_bytes(), key.as_bytes())?;
        }
        if let Some(token) = token {
            credential = credential.with_token(token)?;
        }
        // Only a time in UTC is understood. With any other, the server's 401 tells of the expiry.
        let expires = field("expirationTimestamp").map(humantime::parse_rfc3339);
        Ok((credential, expires.and_then(Result::ok)))
    }
}

fn describe(cluster: &Entry, server: &Server, authority: &Authority) -> Value {
    let mut extensions = items(&cluster.fields["extensions"]).iter();
    let own = extensions.find(|it| it["name"] == "client.authentication.k8s.io/exec");
    json!({
        "server": server.url,
        "tls-server-name": cluster.text("tls-server-name"),
        "proxy-url": cluster.text("proxy-url"),
        "certificate-authority-data": BASE64_STANDARD.encode(authority.to_pem()),
        "config": own.and_then(|it| it.get("extension")),
    })
}
