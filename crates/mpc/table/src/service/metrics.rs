//! Counters for Prometheus. They show nothing that a server does not see anyway.

use std::sync::atomic::AtomicU64;
use std::time::Duration;

use hyper::StatusCode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Metric, Registry};

use crate::format::TableSize;

pub(crate) struct Metrics {
    registry: Registry,
    serving: Gauge,
    capacity: Gauge,
    responses: Family<[(&'static str, u16); 1], Counter>,
    operations: Counter,
    batches: Histogram,
    pauses: Histogram,
    longest_pause: Gauge<f64, AtomicU64>,
}

fn add<M: Metric + Clone>(registry: &mut Registry, name: &str, help: &str, metric: M) -> M {
    registry.register(name, help, metric.clone());
    metric
}

impl Metrics {
    pub fn new() -> Self {
        let mut registry = Registry::with_prefix("veilram_table");
        let all = &mut registry;
        let seconds = |least| Histogram::new(exponential_buckets(least, 2.0, 12));
        Self {
            serving: add(
                all,
                "serving",
                "Whether the three servers are together",
                Gauge::default(),
            ),
            capacity: add(all, "capacity", "The most entries", Gauge::default()),
            responses: add(all, "responses", "HTTP responses by status", Family::default()),
            operations: add(
                all,
                "operations",
                "Operations of all kinds together",
                Counter::default(),
            ),
            batches: add(
                all,
                "batch_seconds",
                "The time of a batch, with its sync",
                seconds(0.0005),
            ),
            pauses: add(
                all,
                "pause_seconds",
                "Pauses for a load, or for the switch to a snapshot",
                seconds(0.01),
            ),
            longest_pause: add(
                all,
                "longest_pause_seconds",
                "The longest of those",
                Gauge::default(),
            ),
            registry,
        }
    }

    pub fn count_response(&self, status: StatusCode) {
        self.responses.get_or_create(&[("status", status.as_u16())]).inc();
    }

    pub fn count_batch(&self, operations: usize, time: Duration) {
        self.operations.inc_by(operations as u64);
        self.batches.observe(time.as_secs_f64());
    }

    pub fn count_pause(&self, time: Duration) {
        self.pauses.observe(time.as_secs_f64());
        self.longest_pause.set(self.longest_pause.get().max(time.as_secs_f64()));
    }

    /// Writes all metrics as text. `size` is `None` unless the three servers are serving.
    pub fn render(&self, size: Option<TableSize>) -> String {
        self.serving.set(size.is_some().into());
        size.map(|size| self.capacity.set(size.capacity as i64));
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &self.registry)
            .expect("a string takes any text");
        text
    }
}
