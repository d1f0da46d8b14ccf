//! The routes by which a monitor watches a server: `/healthz`, and `/metrics` for Prometheus.

use std::sync::Arc;

use bytes::Bytes;
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::{Request, Response, StatusCode};
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;
use veilram_error::Result;

use crate::connections::LastUse;
use crate::messages::{JSON, METRICS, Refusal, response};
use crate::server::Routes;

/// A metric's value.
pub enum Figure {
    /// A count that only grows.
    Total(u64),
    /// One that goes up and down.
    Level(u64),
}

/// Each metric's name, meaning and value.
type Figures = Vec<(&'static str, &'static str, Figure)>;

/// What a server shows of itself.
pub struct Monitor {
    /// The start of every metric's name.
    pub prefix: &'static str,
    /// Fails while the server cannot serve. It may block.
    pub check_health: Arc<dyn Fn() -> Result<()> + Send + Sync>,
    /// Returns the metrics.
    pub figures: Box<dyn Fn() -> Figures + Send + Sync>,
}

impl Monitor {
    /// The cause may name a path, so only its kind is told.
    async fn health(&self) -> Result<(), Refusal> {
        let check = self.check_health.clone();
        let kind = match tokio::task::spawn_blocking(move || check()).await {
            Ok(Ok(())) => return Ok(()),
            Ok(Err(error)) => error.kind().name(),
            Err(_) => "other",
        };
        Err(Refusal::new(
            StatusCode::SERVICE_UNAVAILABLE,
            "not_serving",
            format!("the server cannot serve: {kind}"),
        ))
    }

    fn render(&self, is_serving: bool) -> String {
        let mut registry = Registry::with_prefix(self.prefix);
        let serving = ("serving", "Whether the server can serve", Figure::Level(is_serving.into()));
        for (name, help, figure) in (self.figures)().into_iter().chain([serving]) {
            match figure {
                Figure::Total(count) => registry.register(name, help, ConstCounter::new(count)),
                Figure::Level(count) => {
                    registry.register(name, help, ConstGauge::new(count as i64))
                }
            }
        }
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &registry)
            .expect("a string takes any text");
        text
    }
}

impl Routes for Monitor {
    type Body = Full<Bytes>;

    async fn respond(&self, request: Request<Incoming>, _: &LastUse) -> Response<Full<Bytes>> {
        let answer = match request.uri().path() {
            "/healthz" => {
                self.health().await.map(|()| response(JSON, r#"{"status":"serving"}"#.into()))
            }
            "/metrics" => Ok(response(METRICS, self.render(self.health().await.is_ok()).into())),
            _ => Err(Refusal::no_route()),
        };
        answer.unwrap_or_else(Refusal::into_response)
    }
}
