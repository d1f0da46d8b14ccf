//! The log on standard error.
//!
//! No event may hold a name, a key, a value or a position. Other crates' events might, so only ours are shown.

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;
use veilram_error::{Error, Result};

const VARIABLE: &str = "VEILRAM_LOG";

/// Starts the log. `verbosity` is the number of `-v`, which outranks the variable.
pub fn start(verbosity: u8) -> Result<()> {
    let named = std::env::var(VARIABLE).unwrap_or_default();
    let level = match (verbosity, named.trim()) {
        (0, "") => LevelFilter::WARN,
        (0, name) => name.parse().map_err(|_| {
            Error::invalid(format!("{VARIABLE} is off, error, warn, info or debug"))
        })?,
        (1, _) => LevelFilter::INFO,
        _ => LevelFilter::DEBUG,
    };
    let lines =
        tracing_subscriber::fmt::layer().with_writer(std::io::stderr).log_internal_errors(false);
    // A program that has a log of its own keeps it.
    let _ = tracing_subscriber::registry()
        .with(lines)
        .with(Targets::new().with_target("veilram", level))
        .try_init();
    Ok(())
}
