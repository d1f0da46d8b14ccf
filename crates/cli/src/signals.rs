//! Stopping a server or a mount cleanly.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use signal_hook::consts::SIGHUP;
use signal_hook::low_level::emulate_default_handler;
use veilram_error::{Error, Result};

/// Calls `stop` at the first SIGINT, SIGTERM or SIGHUP. A further SIGINT or SIGTERM ends the process
/// at once. A further SIGHUP does not, because a terminal that closes often sends two.
pub fn on_termination(stop: impl FnOnce() + Send + 'static) -> Result<()> {
    watch(stop, true)
}

/// Like [`on_termination`], but SIGHUP only sets the flag that is returned, even under `nohup`.
pub fn on_termination_or_reload(stop: impl FnOnce() + Send + 'static) -> Result<Arc<AtomicBool>> {
    let must_reload = Arc::<AtomicBool>::default();
    signal_hook::flag::register(SIGHUP, must_reload.clone())
        .map_err(|cause| Error::io("cannot watch for signals", cause))?;
    watch(stop, false).map(|()| must_reload)
}

fn watch(stop: impl FnOnce() + Send + 'static, stops_on_hangup: bool) -> Result<()> {
    let mut stop = Some(stop);
    veilram_destination::signals::watch(move |signal| {
        match stop.take_if(|_| signal != SIGHUP || stops_on_hangup) {
            Some(stop) => drop(std::thread::spawn(stop)),
            None if signal == SIGHUP => {}
            None => drop(emulate_default_handler(signal)),
        }
    })
}
