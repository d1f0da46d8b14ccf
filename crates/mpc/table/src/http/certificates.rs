//! A server's two certificates: one for its own key, which commands pin, and one for browsers.

use std::sync::Arc;

use rcgen::{CertificateParams, DnType, KeyPair};
use rustls::crypto::aws_lc_rs;
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use veilram_error::{Error, Result};
use veilram_http::CertificateFiles;
use veilram_system::files::replace;

use crate::folder::{SELF_SIGNED, ServerFolder};
use crate::format::PINNED_NAME;
use crate::options::ServeOptions;

#[derive(Debug)]
pub(crate) struct Certificates {
    pinned: Arc<CertifiedKey>,
    for_browsers: CertificateFiles,
}

impl ResolvesServerCert for Certificates {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        match hello.server_name() {
            Some(PINNED_NAME) => Some(self.pinned.clone()),
            _ => self.for_browsers.resolve(hello),
        }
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
        Ok(Self { pinned, for_browsers: CertificateFiles::load(files)? })
    }

    pub fn reload(&self) -> Result<()> {
        self.for_browsers.reload()
    }
}
