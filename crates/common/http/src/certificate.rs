//! A certificate for browsers, from files that can be renewed while the server runs.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::RwLock;
use rustls::crypto::aws_lc_rs;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use rustls::{ServerConfig, version};
use veilram_error::{Error, Result};
use veilram_system::files::cannot;

/// A chain and its key.
#[derive(Debug)]
pub struct CertificateFiles {
    files: [PathBuf; 2],
    current: RwLock<Arc<CertifiedKey>>,
}

impl CertificateFiles {
    /// Reads the chain and the key, both in PEM.
    pub fn load(files: [PathBuf; 2]) -> Result<Self> {
        Ok(Self { current: RwLock::new(read_pem(&files)?.into()), files })
    }

    /// Reads them again. If that fails, the old ones stay in use.
    pub fn reload(&self) -> Result<()> {
        read_pem(&self.files).map(|renewed| *self.current.write() = renewed.into())
    }
}

impl ResolvesServerCert for CertificateFiles {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(self.current.read().clone())
    }
}

/// Returns the settings of a server that speaks TLS 1.3 with these certificates.
pub fn tls_config(certificates: Arc<dyn ResolvesServerCert>) -> Result<Arc<ServerConfig>> {
    let builder = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
        .with_protocol_versions(&[&version::TLS13])
        .map_err(|cause| Error::other(format!("cannot set TLS up: {cause}")).with_source(cause))?;
    let mut config = builder.with_no_client_auth().with_cert_resolver(certificates);
    config.alpn_protocols = vec![b"http/1.1".into()];
    Ok(Arc::new(config))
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
