//! Runs a kubeconfig's `exec` plugin, which prints a token or a certificate.

use std::io::IsTerminal;
use std::process::{Command, Stdio};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde_json::{Value, json};

use super::kubeconfig::{Entry, text};
use super::{Authority, Credential, Error, Result, Server, items};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Plugin {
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

/// Runs the plugin of `user`. It may ask its user to log in, so no deadline applies.
pub fn run(user: &Entry, cluster: &Entry, server: &Server, ca: &Authority) -> Result<Credential> {
    let exec = &user.fields["exec"];
    if exec.is_null() {
        return Err(user.mistake("the user has no certificate, token or exec plugin"));
    }
    let plugin = Plugin::deserialize(exec)
        .map_err(|why| user.mistake(&format!("exec is malformed: {why}")))?;
    let name = format!("the exec plugin `{}`", plugin.command);
    let fault = |what: &str| Error::config(format!("{name} {what}"));
    let mode = plugin.interactive_mode.as_deref();
    let interactive = mode != Some("Never") && std::io::stdin().is_terminal();
    if !interactive && mode == Some("Always") {
        return Err(fault("needs a terminal on standard input"));
    }
    let wants_cluster = plugin.provide_cluster_info == Some(true);
    let about_cluster = wants_cluster.then(|| describe(cluster, server, ca));
    let request = json!({
        "apiVersion": plugin.api_version,
        "kind": "ExecCredential",
        "spec": {"interactive": interactive, "cluster": about_cluster},
    });
    let program = if plugin.command.contains('/') {
        user.path(&plugin.command)
    } else {
        plugin.command.into()
    };
    let mut command = Command::new(program);
    command.args(plugin.args.unwrap_or_default());
    for Variable { name, value } in plugin.env.unwrap_or_default() {
        command.env(name, value);
    }
    command.env("KUBERNETES_EXEC_INFO", request.to_string());
    command.stdin(Stdio::null());
    if interactive {
        command.stdin(Stdio::inherit());
    }
    let output = command.stderr(Stdio::inherit()).output().map_err(|why| {
        let hint = plugin.install_hint.map(|hint| format!("\n{hint}"));
        let hint = hint.unwrap_or_default();
        Error::config(format!("cannot run {name}: {why}{hint}"))
    })?;
    if !output.status.success() {
        return Err(fault(&format!("failed: {}", output.status)));
    }

    let reply: Value = serde_json::from_slice(&output.stdout).unwrap_or_default();
    let field = |key| text(&reply["status"], key);
    let mut credential = Credential::new(format!("the credential from {name}"), "log in again");
    if let Some((certificate, key)) = field("clientCertificateData").zip(field("clientKeyData")) {
        credential = credential.with_certificate(certificate.as_bytes(), key.as_bytes())?;
    }
    if let Some(token) = field("token") {
        credential = credential.with_token(token)?;
    }
    if credential.is_empty() {
        let what = "printed no ExecCredential with a token or a certificate";
        return Err(fault(what));
    }
    Ok(credential)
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
