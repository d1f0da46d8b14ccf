//! `--metrics`, for the vault's and the library's servers.

use std::sync::Arc;

use veilram_error::Result;
use veilram_http::{Figure, Monitor, Server};
use veilram_store::{Meter, Observed, Store};
use veilram_tls::ConnectionCounts;

use crate::output::note;

#[derive(clap::Args)]
pub struct MonitorArgs {
    /// Serve /healthz and /metrics here, over plain HTTP and to anyone, so keep it on a private network
    #[arg(long, value_name = "HOST:PORT")]
    metrics: Option<String>,
    #[arg(skip)]
    meter: Arc<Meter>,
}

impl MonitorArgs {
    /// Has the store's traffic counted, if there are to be metrics.
    pub fn watch(&self, store: Arc<dyn Store>) -> Arc<dyn Store> {
        if self.metrics.is_some() { Observed::wrap(store, self.meter.clone()) } else { store }
    }

    /// Starts the server, if it was asked for. It runs until it is dropped.
    pub fn start(
        &self,
        prefix: &'static str,
        connections: Arc<ConnectionCounts>,
        check_health: impl Fn() -> Result<()> + Send + Sync + 'static,
    ) -> Result<Option<Server>> {
        let Some(listen) = &self.metrics else { return Ok(None) };
        let meter = self.meter.clone();
        let figures = move || {
            let ([open, accepted, failed], traffic) = (connections.get(), meter.traffic());
            vec![
                ("open_connections", "The connections that are open", Figure::Level(open)),
                ("connections", "The connections that were accepted", Figure::Total(accepted)),
                ("failed_connections", "Those that have failed", Figure::Total(failed)),
                (
                    "store_requests",
                    "Reads and writes of the store",
                    Figure::Total(traffic.requests),
                ),
                ("store_read_bytes", "Bytes from the store", Figure::Total(traffic.read_bytes)),
                ("store_written_bytes", "Bytes to the store", Figure::Total(traffic.written_bytes)),
            ]
        };
        let server = Server::start(
            listen,
            None,
            Monitor { prefix, check_health: Arc::new(check_health), figures: Box::new(figures) },
        )?;
        note(format_args!("health and metrics are at http://{}", server.address));
        Ok(Some(server))
    }
}
