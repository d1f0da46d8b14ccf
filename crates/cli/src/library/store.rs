//! Opening a library's store.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use veilram_error::Result;
use veilram_remote::{ConnectOptions, Location};
use veilram_store::Store;

pub fn open_store(written: &Path, timeout: Duration, create: bool) -> Result<Arc<dyn Store>> {
    Location::parse(written)?.store(&ConnectOptions::new(timeout), create)
}
