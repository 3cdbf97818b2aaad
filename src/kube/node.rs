//! A node's access to the cluster, put together from its settings and from what kubelet has.

use std::path::Path;

use super::{Authority, Credential, Files, Kubeconfig, Server, discovery::discover};
use super::{BootstrapToken, Client, Error, Result};
use crate::{config::Settings, deadline::Deadline, unit::yaml};

/// Holds the certificate and its key. kubelet points this link at a new file when it rotates them.
const KUBELET_CERTIFICATE: &str = "/var/lib/kubelet/pki/kubelet-client-current.pem";

/// Where each distribution keeps kubelet's certificate. A `.crt` has its key beside it in a `.key`.
pub const KUBELET_CERTIFICATES: [&str; 4] = [
    KUBELET_CERTIFICATE,
    "/var/lib/k0s/kubelet/pki/kubelet-client-current.pem",
    "/var/lib/rancher/k3s/agent/client-kubelet.crt",
    "/var/lib/rancher/rke2/agent/client-kubelet.crt",
];

impl Client {
    /// Reads the address, the CA and the credentials as they are now. Only a pin needs the network.
    pub fn for_node(settings: &Settings, deadline: Deadline) -> Result<Self> {
        let inherited = Inherited::read(settings);
        let server = server(settings, &inherited)?;
        let credentials = credentials(settings, &inherited)?;
        let pins = &settings.ca_cert_hashes;
        let authority = match local_authority(settings, &inherited) {
            Ok(authority) if pins.is_empty() => authority,
            Ok(authority) => authority.pinned(pins)?,
            Err(error) if pins.is_empty() => return Err(error),
            Err(_) => discover(&server, pins, deadline)?,
        };
        Self::new(server, authority, credentials)
    }

    /// Whether the address or the credentials have changed since this client was made.
    pub fn is_outdated(&self, settings: &Settings) -> bool {
        let inherited = Inherited::read(settings);
        server(settings, &inherited).is_ok_and(|server| server.url != self.server())
            || credentials(settings, &inherited).is_ok_and(|now| !now.iter().eq(self.credentials()))
    }
}

/// The pins of the CAs that the settings name, without the network. Empty if they can't be read.
pub fn ca_pins(settings: &Settings) -> Vec<String> {
    if !settings.ca_cert_hashes.is_empty() {
        return settings.ca_cert_hashes.clone();
    }
    let authority = local_authority(settings, &Inherited::read(settings));
    authority.map(|it| it.pins()).unwrap_or_default()
}

/// The node's name in kubelet's client certificate, if there is one.
pub fn certified_node_name(settings: &Settings) -> Option<String> {
    let inherited = Inherited::read(settings).ok();
    let inherited = inherited.and_then(|it| it.credential?.ok()?.node_name());
    inherited.or_else(|| kubelet_certificates(settings).find_map(|it| it.ok()?.node_name()))
}

/// What the `kubeconfig` setting gives. Each part fails alone, since another setting may stand in for it.
#[derive(Default)]
struct Inherited {
    server: Option<Server>,
    authority: Option<Result<Authority>>,
    credential: Option<Result<Credential>>,
}

impl Inherited {
    fn read(settings: &Settings) -> Result<Self> {
        let Some(file) = &settings.kubeconfig else {
            return Ok(Self::default());
        };
        // A kubeconfig that is the node's own names the node's paths.
        let files = match &settings.layout.root {
            Some(root) if file.starts_with(root) => Files::Root(&settings.layout),
            _ => Files::Node,
        };
        let kubeconfig = Kubeconfig::load(files, std::slice::from_ref(file))?;
        let (cluster, user) = kubeconfig.select(None)?;
        let credential = user.map(|user| {
            let credential = user.credential()?;
            if credential.is_empty() {
                let what = "the user has no certificate or token; a node runs no exec plugin";
                return Err(user.mistake(what));
            }
            user.impersonate(credential)
        });
        Ok(Self {
            server: Some(cluster.server(settings.server.as_deref(), settings.proxy.as_deref())?),
            authority: cluster.authority().transpose(),
            credential,
        })
    }
}

fn server(settings: &Settings, inherited: &Result<Inherited>) -> Result<Server> {
    let named = inherited.as_ref().map(|it| it.server.clone());
    match (named, &settings.server) {
        (Ok(Some(server)), _) => Ok(server),
        (_, Some(address)) => Server::new(address, None, settings.proxy.as_deref()),
        (Err(error), None) => Err(error.clone()),
        (Ok(None), None) => Err(Error::config("no server and no kubeconfig is set")),
    }
}

fn local_authority(settings: &Settings, inherited: &Result<Inherited>) -> Result<Authority> {
    if let Some(file) = &settings.ca_file {
        return Authority::from_file(Files::Node, file);
    }
    let named = inherited.as_ref().map_err(Error::clone)?.authority.clone();
    let missing = "there is no CA to verify the server by: set caFile or caCertHash";
    named.unwrap_or_else(|| Err(Error::config(missing)))
}

/// Those that can be read, the best first.
fn credentials(settings: &Settings, inherited: &Result<Inherited>) -> Result<Vec<Credential>> {
    let mut found = match inherited {
        Ok(inherited) => Vec::from_iter(inherited.credential.clone()),
        Err(error) => vec![Err(error.clone())],
    };
    found.extend(kubelet_certificates(settings));
    found.extend(settings.token_file.as_deref().map(token));
    let mut usable = Vec::new();
    let mut faults = Vec::new();
    for credential in found {
        match credential {
            Ok(credential) => usable.push(credential),
            Err(fault) => faults.push(fault.to_string()),
        }
    }
    if usable.is_empty() && faults.is_empty() {
        return Err(Error::config(format!(
            "there is no credential: no tokenFile is set (`bootunit install` makes one), \
             and kubelet has not written {KUBELET_CERTIFICATE}"
        )));
    }
    if usable.is_empty() {
        return Err(Error::config(faults.join("; ")));
    }
    for fault in faults {
        log::debug!("passing over a credential: {fault}");
    }
    // A certificate outlives a token, but may report only for the node that it names.
    usable.sort_by_cached_key(|credential| {
        let names = credential.node_name().zip(settings.node_name.as_ref());
        let is_anothers = names.is_some_and(|(certified, wanted)| certified != *wanted);
        (is_anothers, credential.certificate.is_none())
    });
    usable.dedup();
    Ok(usable)
}

fn kubelet_certificates(settings: &Settings) -> impl Iterator<Item = Result<Credential>> {
    let exists = |path: &&str| settings.layout.inside(path).exists();
    let present = KUBELET_CERTIFICATES.into_iter().filter(exists);
    present.map(|path| kubelet_credential(settings, path))
}

fn kubelet_credential(settings: &Settings, path: &str) -> Result<Credential> {
    let read = |what, path: &str| Files::Node.read(what, &settings.layout.inside(path));
    let name = "kubelet's certificate";
    let certificate = read(name, path)?;
    let key = match path.strip_suffix(".crt") {
        Some(stem) => read("kubelet's key", &format!("{stem}.key"))?,
        // A second read of the same file might come after a rotation.
        None => certificate.clone(),
    };
    let credential = Credential::new(name, "it has expired, or is another cluster's");
    credential.with_certificate(&certificate, &key)
}

fn token(path: &Path) -> Result<Credential> {
    let bytes = Files::Node.read("the token file", path)?;
    let token = BootstrapToken::parse(&yaml::decode(&bytes).unwrap_or_default())
        .map_err(|error| Error::config(format!("the token file {}: {error}", path.display())))?;
    Credential::of_token(&token)
}
