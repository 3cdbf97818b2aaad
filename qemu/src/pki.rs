//! A certificate authority, by way of `openssl`.

use std::path::{Path, PathBuf};
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::{Run, files, host};

/// A certificate and its key, as PEM files.
#[derive(Clone, Debug)]
pub struct Certificate {
    pub cert: PathBuf,
    pub key: PathBuf,
}

impl Certificate {
    /// A new authority, in `stem.crt` and `stem.key`.
    pub fn authority(stem: &Path) -> Self {
        host::need(host::API);
        let usage = "keyUsage=critical,digitalSignature,keyCertSign";
        let extensions = ["basicConstraints=critical,CA:TRUE", usage];
        Self::make(stem, "/CN=kubernetes", &extensions, None)
    }

    /// A client's certificate, signed by this authority.
    pub fn issue_client(&self, stem: &Path, user: &str, groups: &[&str]) -> Self {
        let groups: String = groups.iter().map(|group| format!("/O={group}")).collect();
        let extensions = ["basicConstraints=CA:FALSE", "extendedKeyUsage=clientAuth"];
        Self::make(
            stem,
            &format!("{groups}/CN={user}"),
            &extensions,
            Some(self),
        )
    }

    /// A server's certificate, signed by this authority, for names like `IP:127.0.0.1,DNS:x`.
    pub fn issue_server(&self, stem: &Path, names: &str) -> Self {
        let names = format!("subjectAltName={names}");
        let extensions = [
            "basicConstraints=CA:FALSE",
            "extendedKeyUsage=serverAuth",
            &names,
        ];
        Self::make(stem, "/CN=kube-apiserver", &extensions, Some(self))
    }

    fn make(stem: &Path, subject: &str, extensions: &[&str], issuer: Option<&Self>) -> Self {
        let cert = stem.with_extension("crt");
        let key = stem.with_extension("key");
        let mut openssl = Command::new("openssl");
        openssl.args([
            "req",
            "-config",
            "/dev/null",
            "-x509",
            "-days",
            "365",
            "-noenc",
        ]);
        openssl.args(["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1"]);
        openssl.args(["-subj", subject]);
        openssl.arg("-out").arg(&cert).arg("-keyout").arg(&key);
        for extension in extensions {
            openssl.args(["-addext", extension]);
        }
        if let Some(issuer) = issuer {
            openssl
                .arg("-CA")
                .arg(&issuer.cert)
                .arg("-CAkey")
                .arg(&issuer.key);
        }
        openssl.run().ok();
        Self { cert, key }
    }

    /// The certificate and then the key, as kubelet keeps them in one file.
    pub fn pem(&self) -> String {
        files::read(&self.cert) + &files::read(&self.key)
    }

    /// The pin that kubeadm prints for this authority: `sha256:` and its public key's hash.
    pub fn pin(&self) -> String {
        let script = r#"openssl pkey -in "$0" -pubout -outform der | sha256sum"#;
        let line = Command::new("sh")
            .args(["-c", script])
            .arg(&self.key)
            .run()
            .ok();
        format!("sha256:{}", &line[..64])
    }

    /// A kubeconfig that needs no other file, for a server that this authority signed.
    pub fn kubeconfig(&self, server: &str, user: Option<&Certificate>) -> String {
        let user = user.map(|user| {
            let cert = data(&user.cert);
            let key = data(&user.key);
            format!("client-certificate-data: {cert}\n    client-key-data: {key}")
        });
        self.kubeconfig_for(server, user.as_deref())
    }

    /// [`Self::kubeconfig`], for the bearer of a token.
    pub fn token_kubeconfig(&self, server: &str, token: &str) -> String {
        self.kubeconfig_for(server, Some(&format!("token: {token}")))
    }

    /// `user` is the fields of the one user, as YAML.
    pub(crate) fn kubeconfig_for(&self, server: &str, user: Option<&str>) -> String {
        let ca = data(&self.cert);
        let cluster = format!(
            "apiVersion: v1
kind: Config
clusters:
- name: lab
  cluster:
    server: {server}
    certificate-authority-data: {ca}
"
        );
        let Some(user) = user else { return cluster };
        format!(
            "{cluster}users:
- name: lab
  user:
    {user}
contexts:
- name: lab
  context: {{cluster: lab, user: lab}}
current-context: lab
"
        )
    }
}

fn data(path: &Path) -> String {
    BASE64_STANDARD.encode(files::read(path))
}
