//! TLS 1.3 with raw public keys (RFC 7250). Each side accepts the keys that it pins, and no other.

use std::sync::Arc;

use parking_lot::Mutex;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{AlwaysResolvesClientRawPublicKeys, Resumption};
use rustls::crypto::{CryptoProvider, aws_lc_rs, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{AlwaysResolvesServerRawPublicKeys, NoServerSessionStorage};
use rustls::{
    CertificateError, ClientConfig, ClientConnection, Connection, DigitallySignedStruct,
    DistinguishedName, Error, ServerConfig, ServerConnection, SignatureScheme, version,
};

use crate::{Identity, PublicKey};

/// The keys that one side of a connection accepts.
#[derive(Debug)]
pub struct Pins {
    /// The accepted keys. With `None`, any key that is proved gets through, and the caller judges
    /// it.
    accepted: Option<Vec<PublicKey>>,
    /// The last key that was turned down, for the error message.
    pub refused: Mutex<Option<PublicKey>>,
    provider: Arc<CryptoProvider>,
}

impl Pins {
    /// Accepts these keys, or with `None` any key.
    pub fn new(accepted: impl Into<Option<Vec<PublicKey>>>) -> Arc<Self> {
        let accepted = accepted.into();
        let mut provider = aws_lc_rs::default_provider();
        // The faster cipher comes first, since the protocols above it have 128-bit security too.
        provider.cipher_suites = vec![
            aws_lc_rs::cipher_suite::TLS13_AES_128_GCM_SHA256,
            aws_lc_rs::cipher_suite::TLS13_CHACHA20_POLY1305_SHA256,
        ];
        Arc::new(Self { accepted, refused: Mutex::default(), provider: Arc::new(provider) })
    }

    /// Starts the side of a connection that dials.
    pub fn client(self: &Arc<Self>, identity: &Identity) -> Result<Connection, Error> {
        let own = AlwaysResolvesClientRawPublicKeys::new(identity.signer.clone());
        let mut config = ClientConfig::builder_with_provider(self.provider.clone())
            .with_protocol_versions(&[&version::TLS13])?
            .dangerous()
            .with_custom_certificate_verifier(self.clone())
            .with_client_cert_resolver(Arc::new(own));
        config.resumption = Resumption::disabled();
        // The key names the peer. An address in this place sends no name at all.
        let name = ServerName::from(std::net::Ipv4Addr::UNSPECIFIED);
        Ok(ClientConnection::new(Arc::new(config), name)?.into())
    }

    /// Starts the side of a connection that listens.
    pub fn server(self: &Arc<Self>, identity: &Identity) -> Result<Connection, Error> {
        let own = AlwaysResolvesServerRawPublicKeys::new(identity.signer.clone());
        let mut config = ServerConfig::builder_with_provider(self.provider.clone())
            .with_protocol_versions(&[&version::TLS13])?
            .with_client_cert_verifier(self.clone())
            .with_cert_resolver(Arc::new(own));
        config.session_storage = Arc::new(NoServerSessionStorage {});
        config.send_tls13_tickets = 0;
        Ok(ServerConnection::new(Arc::new(config))?.into())
    }

    fn check(&self, presented: &CertificateDer<'_>) -> Result<(), Error> {
        let key = PublicKey::from_spki(presented).ok_or(CertificateError::BadEncoding)?;
        if self.accepted.as_ref().is_none_or(|accepted| accepted.contains(&key)) {
            return Ok(());
        }
        *self.refused.lock() = Some(key);
        Err(CertificateError::ApplicationVerificationFailure.into())
    }
}

/// The methods that both verifiers have.
macro_rules! raw_key_methods {
    () => {
        fn verify_tls12_signature(
            &self,
            _: &[u8],
            _: &CertificateDer<'_>,
            _: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            Err(rustls::PeerIncompatible::Tls12NotOffered.into())
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            key: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            let algorithms = &self.provider.signature_verification_algorithms;
            verify_tls13_signature_with_raw_key(message, &key[..].into(), signature, algorithms)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            vec![SignatureScheme::ED25519]
        }

        fn requires_raw_public_keys(&self) -> bool {
            true
        }
    };
}

impl ServerCertVerifier for Pins {
    fn verify_server_cert(
        &self,
        key: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.check(key).map(|()| ServerCertVerified::assertion())
    }

    raw_key_methods!();
}

impl ClientCertVerifier for Pins {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        key: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.check(key).map(|()| ClientCertVerified::assertion())
    }

    raw_key_methods!();
}
