//! The settings of a running server.

use std::path::PathBuf;

use veilram_channels::Options;

/// What an operator chooses when starting a server.
#[derive(Clone)]
pub struct ServeOptions {
    /// Where to listen for clients, if not at the `client_address`.
    pub listen: Option<String>,
    /// How to reach the other servers.
    pub peers: Options,
    /// The PEM files of a certificate chain and of its key, which browsers are shown.
    pub certificate: Option<[PathBuf; 2]>,
    /// The origins of pages that may call this server, or `*`.
    pub origins: Vec<String>,
    /// How many operations one client may make in a second.
    pub rate_limit: u32,
}

impl Default for ServeOptions {
    fn default() -> Self {
        Self {
            listen: None,
            peers: Options::default(),
            certificate: None,
            origins: Vec::new(),
            rate_limit: 100_000,
        }
    }
}
