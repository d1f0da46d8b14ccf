//! Stopping a server cleanly.

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use veilram_base::{Error, Result};

/// Calls `stop` at the first signal to end. A second one ends the process at once.
pub fn on_termination(stop: impl FnOnce() + Send + 'static) -> Result<()> {
    let watch = || {
        let mut signals = Signals::new([SIGINT, SIGTERM])?;
        std::thread::Builder::new().spawn(move || {
            let mut arrivals = signals.forever();
            arrivals.next();
            std::thread::spawn(stop);
            arrivals.next().map(signal_hook::low_level::emulate_default_handler)
        })
    };
    watch().map(drop).map_err(|cause| Error::io("cannot watch for signals", cause))
}
