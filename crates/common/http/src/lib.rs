//! An HTTP/1.1 server with limits, with or without TLS. Internal: depend on `veilram` instead.

mod certificate;
mod connections;
mod messages;
mod monitor;
mod server;

pub use certificate::{CertificateFiles, tls_config};
pub use connections::LastUse;
pub use messages::{BINARY, JSON, METRICS, Refusal, protect_page, read_body, response};
pub use monitor::{Figure, Monitor};
pub use server::{Routes, Server};
