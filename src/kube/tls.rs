//! TLS under ureq with our own rustls configuration, since ureq's panics on a mismatched key.

use std::io::{Read, Write};
use std::{sync::Arc, time::Duration};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::sign::SingleCertAndKey;
use rustls::{ClientConfig, ClientConnection, DigitallySignedStruct, SignatureScheme, StreamOwned};
use ureq::unversioned::transport::time::Instant;
use ureq::unversioned::transport::{
    Buffers, ConnectionDetails, Connector, Either, LazyBuffers, NextTimeout, Transport,
    TransportAdapter,
};

use super::{Authority, Credential, Error, Result};

type Io<T> = Result<T, ureq::Error>;

/// Wraps each connection to the API server.
#[derive(Clone, Debug)]
pub(super) struct Tls {
    config: Arc<ClientConfig>,
    name: ServerName<'static>,
}

impl Tls {
    /// Verifies the server against `authority`, and shows it the credential's certificate.
    pub fn verified(name: &str, authority: &Authority, credential: &Credential) -> Result<Self> {
        let builder = builder()?.with_root_certificates(authority.roots()?);
        let config = match credential.certificate.clone() {
            Some(key) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(key))),
            None => builder.with_no_client_auth(),
        };
        Self::new(name, config)
    }

    /// Verifies the server against the machine's CA bundle.
    pub fn public(name: &str) -> Result<Self> {
        let mut roots = rustls::RootCertStore::empty();
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        if roots.is_empty() {
            let why = "this node has no CA bundle, such as /etc/ssl/certs/ca-certificates.crt";
            return Err(Error::config(why));
        }
        Self::new(
            name,
            builder()?
                .with_root_certificates(roots)
                .with_no_client_auth(),
        )
    }

    /// Only for a probe, and for fetching the CA that a pin then vouches for. No credential may go over this.
    pub fn unverified(name: &str) -> Result<Self> {
        let builder = builder()?.dangerous();
        let builder = builder.with_custom_certificate_verifier(Arc::new(AnyServer));
        Self::new(name, builder.with_no_client_auth())
    }

    fn new(name: &str, config: ClientConfig) -> Result<Self> {
        let fault = format!("the server's name {name:?} is no host name or IP address");
        let name = ServerName::try_from(name.to_owned()).map_err(|_| Error::config(fault))?;
        let config = Arc::new(config);
        Ok(Self { config, name })
    }
}

#[allow(
    deprecated,
    reason = "ring has no post-quantum key exchange, but the alternative is a large C library"
)]
fn provider() -> crypto::CryptoProvider {
    use crypto::ring::kx_group::{SECP256R1, SECP384R1, X25519};
    crypto::CryptoProvider {
        // The first is the one that is tried, and P-384 costs both ends far more.
        kx_groups: vec![X25519, SECP256R1, SECP384R1],
        ..crypto::ring::default_provider()
    }
}

fn builder() -> Result<rustls::ConfigBuilder<ClientConfig, rustls::WantsVerifier>> {
    ClientConfig::builder_with_provider(Arc::new(provider()))
        .with_safe_default_protocol_versions()
        .map_err(|why| Error::config(format!("cannot set TLS up: {why}")))
}

impl<In: Transport> Connector<In> for Tls {
    type Out = Either<In, Stream>;

    fn connect(&self, details: &ConnectionDetails, chained: Option<In>) -> Io<Option<Self::Out>> {
        let Some(transport) = chained else {
            return Ok(None);
        };
        // The hop to a proxy is plain HTTP.
        if !details.needs_tls() {
            return Ok(Some(Either::A(transport)));
        }
        let mut connection = ClientConnection::new(self.config.clone(), self.name.clone())
            .map_err(std::io::Error::other)?;
        let mut socket = TransportAdapter::new(transport.boxed(), details.current_time.clone());
        // The timeout dates from before the TCP connection was made.
        let spent = match details.now {
            Instant::Exact(start) => start.elapsed(),
            _ => Duration::ZERO,
        };
        let mut timeout = details.timeout;
        timeout.after = timeout.after.saturating_sub(spent).into();
        socket.set_timeout(timeout);
        connection.complete_io(&mut socket)?;
        let config = details.config;
        let buffers = LazyBuffers::new(config.input_buffer_size(), config.output_buffer_size());
        let stream = StreamOwned::new(connection, socket);
        Ok(Some(Either::B(Stream { buffers, stream })))
    }
}

pub(super) struct Stream {
    buffers: LazyBuffers,
    stream: StreamOwned<ClientConnection, TransportAdapter>,
}

impl std::fmt::Debug for Stream {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("TLS stream")
    }
}

impl Transport for Stream {
    fn buffers(&mut self) -> &mut dyn Buffers {
        &mut self.buffers
    }

    fn transmit_output(&mut self, amount: usize, timeout: NextTimeout) -> Io<()> {
        self.stream.sock.set_timeout(timeout);
        let output = self.buffers.output().get(..amount).unwrap_or_default();
        self.stream.write_all(output)?;
        // rustls keeps a failed write to itself until the next call.
        Ok(self.stream.flush()?)
    }

    fn await_input(&mut self, timeout: NextTimeout) -> Io<bool> {
        self.stream.sock.set_timeout(timeout);
        let amount = self.stream.read(self.buffers.input_append_buf())?;
        self.buffers.input_appended(amount);
        Ok(amount > 0)
    }

    fn is_open(&mut self) -> bool {
        self.stream.sock.get_mut().is_open()
    }

    fn is_tls(&self) -> bool {
        true
    }
}

/// A signature by a key that nobody vouches for proves nothing, so that isn't verified either.
/// Doing so would refuse certificates that kubelet takes, such as those of X.509 version 1.
#[derive(Debug)]
struct AnyServer;

type Verdict<T> = Result<T, rustls::Error>;

impl ServerCertVerifier for AnyServer {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Verdict<ServerCertVerified> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Verdict<HandshakeSignatureValid> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Verdict<HandshakeSignatureValid> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        let mut schemes = provider()
            .signature_verification_algorithms
            .supported_schemes();
        schemes.push(SignatureScheme::ECDSA_NISTP521_SHA512);
        schemes
    }
}
