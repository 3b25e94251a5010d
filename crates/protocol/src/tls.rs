//! TLS with a certificate that the manager makes for itself and that each ticket pins.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use rcgen::{CertificateParams, KeyPair};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, PrivatePkcs8KeyDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, ServerConfig, SignatureScheme};
use serde::{Deserialize, Serialize};
use tokio::net::TcpStream;
pub use tokio_rustls::TlsAcceptor;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use crate::{Fingerprint, Secret, Stream, Wire};

/// The name on every manager's certificate. Clients go by its fingerprint instead.
const SERVER_NAME: &str = "rota";

/// A manager's certificate and private key.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    certificate: Bytes,
    key: Bytes,
}

impl Identity {
    /// Makes a new key, and a certificate that it signs.
    pub fn generate() -> io::Result<Self> {
        // The default is P-384; see `provider`.
        let key =
            KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).map_err(io::Error::other)?;
        let certificate = CertificateParams::new([SERVER_NAME.to_owned()])
            .and_then(|params| params.self_signed(&key))
            .map_err(io::Error::other)?;
        Ok(Self { certificate: certificate.der().to_vec().into(), key: key.serialize_der().into() })
    }

    pub fn fingerprint(&self) -> Fingerprint {
        Fingerprint(blake3::hash(&self.certificate).into())
    }

    /// A secret that every manager of the cluster can work out from `purpose`, and nobody else.
    pub fn secret_for(&self, purpose: &[u8]) -> Secret {
        let key = blake3::derive_key("rota 2026 secrets of a cluster", &self.key);
        blake3::keyed_hash(&key, purpose).into()
    }

    pub fn server_config(&self) -> io::Result<ServerConfig> {
        let chain = vec![CertificateDer::from(self.certificate.to_vec())];
        let key = PrivatePkcs8KeyDer::from(self.key.to_vec());
        server_config(chain, key.into())
    }
}

/// A server's configuration, from one PEM text that holds a chain of certificates and its private
/// key.
pub fn server_config_from_pem(pem: &[u8]) -> io::Result<ServerConfig> {
    let chain =
        CertificateDer::pem_slice_iter(pem).collect::<Result<_, _>>().map_err(io::Error::other)?;
    let key = PrivateKeyDer::from_pem_slice(pem)
        .map_err(|error| io::Error::other(format!("no private key: {error}")))?;
    server_config(chain, key)
}

fn server_config(
    chain: Vec<CertificateDer<'static>>,
    key: PrivateKeyDer<'static>,
) -> io::Result<ServerConfig> {
    ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .map_err(io::Error::other)?
        .with_no_client_auth()
        .with_single_cert(chain, key)
        .map_err(io::Error::other)
}

#[allow(deprecated, reason = "ring has no post-quantum key exchange, but it builds without cmake")]
fn provider() -> Arc<crypto::CryptoProvider> {
    // A server picks P-384 if it has it, and that is too slow for a large cluster to rejoin at once.
    let kx_groups = vec![crypto::ring::kx_group::X25519, crypto::ring::kx_group::SECP256R1];
    Arc::new(crypto::CryptoProvider { kx_groups, ..crypto::ring::default_provider() })
}

/// Connects to a peer, which must show the certificate with this fingerprint.
pub async fn connect(address: &str, fingerprint: Fingerprint) -> io::Result<Wire> {
    let stream = TcpStream::connect(address).await?;
    stream.set_nodelay(true)?;
    handshake(stream, fingerprint).await.map(Wire::new)
}

async fn handshake<S: Stream>(stream: S, fingerprint: Fingerprint) -> io::Result<TlsStream<S>> {
    let algorithms = provider().signature_verification_algorithms;
    let config = ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .map_err(io::Error::other)?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(Pinned { fingerprint, algorithms }))
        .with_no_client_auth();
    let name = ServerName::try_from(SERVER_NAME).map_err(io::Error::other)?;
    TlsConnector::from(Arc::new(config)).connect(name, stream).await
}

/// Trusts one certificate, under any name and at any date, from whoever holds its key.
#[derive(Debug)]
struct Pinned {
    fingerprint: Fingerprint,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Pinned {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if blake3::hash(certificate) != self.fingerprint.0 {
            return Err(rustls::Error::General("its certificate is not the ticket's".to_owned()));
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_handshake_takes_one_round_on_cheap_curves() {
        let identity = Identity::generate().unwrap();
        let (near, far) = tokio::io::duplex(1 << 16);
        let acceptor = TlsAcceptor::from(Arc::new(identity.server_config().unwrap()));
        let (client, _server) =
            tokio::try_join!(handshake(near, identity.fingerprint()), acceptor.accept(far))
                .unwrap();
        let connection = client.get_ref().1;
        assert_eq!(connection.handshake_kind(), Some(rustls::HandshakeKind::Full));
        assert_eq!(
            connection.negotiated_key_exchange_group().unwrap().name(),
            rustls::NamedGroup::X25519
        );
        assert_eq!(
            KeyPair::try_from(&identity.key[..]).unwrap().algorithm(),
            &rcgen::PKCS_ECDSA_P256_SHA256
        );
    }
}
