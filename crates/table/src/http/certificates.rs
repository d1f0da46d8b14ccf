//! A server's two certificates: one for its own key, which commands pin, and one for browsers.

use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;

use rcgen::{CertificateParams, DnType, KeyPair};
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, PrivatePkcs8KeyDer};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use rustls::{ServerConfig, version};
use veilram_base::files::{cannot, replace};
use veilram_base::{Error, Result};

use crate::format::PINNED_NAME;
use crate::{Folder, ServeOptions};

/// Browsers take no Ed25519, so they get a P-256 key, which is kept so that they need asking once.
const SELF_SIGNED: &str = "browser.pem";

#[derive(Debug)]
struct ByName {
    pinned: Arc<CertifiedKey>,
    other: Arc<CertifiedKey>,
}

impl ResolvesServerCert for ByName {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(
            if hello.server_name() == Some(PINNED_NAME) { &self.pinned } else { &self.other }
                .clone(),
        )
    }
}

fn failed(cause: impl Display) -> Error {
    Error::other(format!("cannot make a certificate: {cause}"))
}

fn self_signed(name: &str, key: &KeyPair) -> Result<rcgen::Certificate> {
    let mut parameters = CertificateParams::new([name.into()]).map_err(failed)?;
    parameters.distinguished_name.push(DnType::CommonName, "Veilram table server");
    parameters.self_signed(key).map_err(failed)
}

pub(super) fn config(folder: &Folder, options: &ServeOptions) -> Result<Arc<ServerConfig>> {
    let (provider, secret) = (Arc::new(aws_lc_rs::default_provider()), folder.identity.pkcs8());
    let chain = vec![
        self_signed(PINNED_NAME, &KeyPair::try_from(&secret[..]).map_err(failed)?)?.der().clone(),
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
    let [chain, key] = options.certificate.clone().unwrap_or([own.clone(), own]);
    let other = Arc::new(read_pem(&chain, &key, &provider)?);

    let builder =
        ServerConfig::builder_with_provider(provider).with_protocol_versions(&[&version::TLS13]);
    let mut config = builder
        .map_err(failed)?
        .with_no_client_auth()
        .with_cert_resolver(Arc::new(ByName { pinned, other }));
    config.alpn_protocols = vec![b"http/1.1".into()];
    Ok(Arc::new(config))
}

fn read_pem(chain_path: &Path, key_path: &Path, provider: &CryptoProvider) -> Result<CertifiedKey> {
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
    CertifiedKey::from_der(chain, key, provider).map_err(|cause| {
        let [key, chain] = [key_path, chain_path].map(Path::display);
        Error::invalid(format!("{key} is no usable key for {chain}: {cause}"))
    })
}
