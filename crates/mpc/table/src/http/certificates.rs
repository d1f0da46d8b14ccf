//! A server's two certificates: one for its own key, which commands pin, and one for browsers.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::RwLock;
use rcgen::{CertificateParams, DnType, KeyPair};
use rustls::crypto::aws_lc_rs;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, PrivatePkcs8KeyDer};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use rustls::{ServerConfig, version};
use veilram_error::{Error, Result};
use veilram_system::files::{cannot, replace};

use crate::folder::ServerFolder;
use crate::format::PINNED_NAME;
use crate::options::ServeOptions;

/// Browsers do not accept Ed25519, so they get a certificate for a P-256 key. It is kept in this
/// file, so that a user has to accept it only once.
const SELF_SIGNED: &str = "browser.pem";

#[derive(Debug)]
pub(crate) struct Certificates {
    pinned: Arc<CertifiedKey>,
    for_browsers: RwLock<Arc<CertifiedKey>>,
    /// The files that hold the chain and the key for browsers.
    files: [PathBuf; 2],
}

impl ResolvesServerCert for Certificates {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(match hello.server_name() {
            Some(PINNED_NAME) => self.pinned.clone(),
            _ => self.for_browsers.read().clone(),
        })
    }
}

fn failed(cause: impl std::error::Error + Send + Sync + 'static) -> Error {
    Error::other(format!("cannot make a certificate: {cause}")).with_source(cause)
}

fn self_signed(name: &str, key: &KeyPair) -> Result<rcgen::Certificate> {
    let mut parameters = CertificateParams::new([name.into()]).map_err(failed)?;
    parameters.distinguished_name.push(DnType::CommonName, "Veilram table server");
    parameters.self_signed(key).map_err(failed)
}

impl Certificates {
    pub fn new(folder: &ServerFolder, options: &ServeOptions) -> Result<Self> {
        let provider = aws_lc_rs::default_provider();
        let secret = folder.identity.pkcs8();
        let chain = vec![
            self_signed(PINNED_NAME, &KeyPair::try_from(&secret[..]).map_err(failed)?)?
                .der()
                .clone(),
        ];
        let key = PrivatePkcs8KeyDer::from(secret.to_vec()).into();
        let pinned = Arc::new(CertifiedKey::from_der(chain, key, &provider).map_err(failed)?);

        let own = folder.path.join(SELF_SIGNED);
        if options.certificate.is_none() && !own.exists() {
            let host = folder.client_address().rsplit_once(':').map_or("", |(host, _)| host);
            let key = KeyPair::generate().map_err(failed)?;
            replace(
                own.clone(),
                self_signed(host.trim_matches(['[', ']']), &key)?.pem() + &key.serialize_pem(),
            )?;
        }
        let files = options.certificate.clone().unwrap_or([own.clone(), own]);
        Ok(Self { pinned, for_browsers: RwLock::new(read_pem(&files)?.into()), files })
    }

    pub fn reload(&self) -> Result<()> {
        read_pem(&self.files).map(|renewed| *self.for_browsers.write() = renewed.into())
    }

    pub fn config(self: Arc<Self>) -> Result<Arc<ServerConfig>> {
        let builder = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into());
        let builder = builder.with_protocol_versions(&[&version::TLS13]).map_err(failed)?;
        let mut config = builder.with_no_client_auth().with_cert_resolver(self);
        config.alpn_protocols = vec![b"http/1.1".into()];
        Ok(Arc::new(config))
    }
}

fn read_pem([chain_path, key_path]: &[PathBuf; 2]) -> Result<CertifiedKey> {
    let chain_path = chain_path.as_path();
    let key_path = key_path.as_path();
    let read = |path| std::fs::read(path).map_err(cannot("read", path));
    let lacks =
        |path: &Path, what| Error::invalid(format!("{} has no {what} in PEM", path.display()));
    let chain: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&read(chain_path)?).collect();
    let chain = chain
        .ok()
        .filter(|chain| !chain.is_empty())
        .ok_or_else(|| lacks(chain_path, "certificate"))?;
    let key = PrivateKeyDer::from_pem_slice(&read(key_path)?)
        .map_err(|_| lacks(key_path, "unencrypted private key"))?;
    CertifiedKey::from_der(chain, key, &aws_lc_rs::default_provider()).map_err(|cause| {
        let [key, chain] = [key_path, chain_path].map(Path::display);
        Error::invalid(format!("{key} is no usable key for {chain}: {cause}")).with_source(cause)
    })
}
