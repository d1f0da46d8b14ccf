//! Stopping a server or a mount cleanly.

use signal_hook::consts::SIGHUP;
use signal_hook::low_level::emulate_default_handler;
use veilram_base::Result;

/// Calls `stop` at the first SIGINT, SIGTERM or SIGHUP. A further SIGINT or SIGTERM ends the process
/// at once. A further SIGHUP does not, because a terminal that closes often sends two.
pub fn on_termination(stop: impl FnOnce() + Send + 'static) -> Result<()> {
    let mut stop = Some(stop);
    veilram_destination::signals::watch(move |signal| match stop.take() {
        Some(stop) => drop(std::thread::spawn(stop)),
        None if signal == SIGHUP => {}
        None => drop(emulate_default_handler(signal)),
    })
}
