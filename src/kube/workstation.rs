//! An operator's access to the cluster: the same one that kubectl would use.

use std::{env, net::IpAddr, path::PathBuf};

use super::{Authority, Client, Credential, Error, Files, Kubeconfig, Result, exec::Plugin};
use super::{resolve::bare_host, web::proxy_url};
use crate::config::Layer;

/// Where Debian, Fedora, SUSE and macOS keep the public CAs, for a cluster that names none.
const SYSTEM_BUNDLES: [&str; 4] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];

impl Client {
    /// Reads the kubeconfig, and runs its `exec` plugin if it has one. Nothing is sent yet.
    /// What the `flags` and the `context` leave out comes from kubectl's defaults.
    pub fn for_workstation(flags: &Layer, context: Option<&str>) -> Result<Self> {
        let kubeconfig = Kubeconfig::load(Files::Workstation, &files(flags)?)?;
        let (cluster, user) = kubeconfig.select(context)?;
        let mut server = cluster.server(flags.server.as_deref(), flags.proxy.as_deref())?;
        if server.proxy.is_none()
            && let Some(proxy) = proxy_of_environment(&server.url)
        {
            server = cluster.server(flags.server.as_deref(), Some(&proxy))?;
        }
        let Some(authority) = cluster.authority()?.or_else(system_authority) else {
            return Err(cluster.mistake("the cluster has no certificate-authority"));
        };
        let fix = "give the kubeconfig's context a user";
        let mut credential = Credential::new("an anonymous request", fix);
        if let Some(user) = user {
            credential = user.credential()?;
            if credential.is_empty() {
                let plugin = Plugin::of(&user, &cluster, &server, &authority)?;
                return Self::with_plugin(server, authority, plugin);
            }
            credential = user.impersonate(credential)?;
        }
        Self::new(server, authority, vec![credential])
    }
}

/// `HTTPS_PROXY`, as kubectl reads it: never for this machine itself, and with no `ALL_PROXY`.
fn proxy_of_environment(server: &str) -> Option<String> {
    let uri = server.parse().ok()?;
    let host = bare_host(&uri)?;
    let is_local = host == "localhost" || host.parse().is_ok_and(|it: IpAddr| it.is_loopback());
    let variable = |name: &str| {
        env::var(name)
            .ok()
            .filter(|_| !name.eq_ignore_ascii_case("all_proxy"))
    };
    proxy_url(&uri, variable).filter(|_| !is_local)
}

fn files(flags: &Layer) -> Result<Vec<PathBuf>> {
    if let Some(file) = &flags.kubeconfig {
        return Ok(vec![file.clone()]);
    }
    let wanted: Vec<PathBuf> = match env::var_os("KUBECONFIG").filter(|list| !list.is_empty()) {
        Some(list) => env::split_paths(&list).collect(),
        None => Vec::from_iter(env::home_dir().map(|home| home.join(".kube/config"))),
    };
    let (found, missing): (Vec<_>, Vec<_>) = wanted.into_iter().partition(|file| file.exists());
    if found.is_empty() {
        let places = Vec::from_iter(missing.iter().map(|file| file.to_string_lossy())).join(" or ");
        return Err(Error::config(format!(
            "there is no kubeconfig at {places}; pass --kubeconfig or set KUBECONFIG"
        )));
    }
    Ok(found)
}

fn system_authority() -> Option<Authority> {
    let chosen = env::var_os("SSL_CERT_FILE").map(PathBuf::from);
    let mut bundles = chosen.into_iter().chain(SYSTEM_BUNDLES.map(PathBuf::from));
    bundles.find_map(|file| Authority::from_file(Files::Workstation, &file).ok())
}
