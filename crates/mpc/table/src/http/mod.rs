//! The HTTPS side of a server, which accepts the clients' connections and answers their requests.

mod api;
mod certificates;
mod limits;
mod routes;

use std::sync::Arc;

use veilram_error::Result;
use veilram_http::{Server, tls_config};

use crate::options::ServeOptions;
use crate::service::Service;
use certificates::Certificates;
use routes::Routes;

pub(crate) struct Listener {
    pub server: Server,
    pub certificates: Arc<Certificates>,
}

impl Listener {
    pub fn start(service: Arc<Service>, options: &ServeOptions) -> Result<Self> {
        let certificates = Arc::new(Certificates::new(&service.folder, options)?);
        let wanted = options.listen.as_deref().unwrap_or(service.folder.client_address());
        let routes = Routes::new(service.clone(), options)?;
        let server = Server::start(wanted, Some(tls_config(certificates.clone())?), routes)?;
        Ok(Self { server, certificates })
    }
}
