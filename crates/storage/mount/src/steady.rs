//! The thread that fills a steady mount's unwanted turns.

use veilram_fs::store::SteadyStore;

use crate::state::MountState;

/// Stops the filling when it is dropped, so that a panic does not wait for that thread for ever.
struct Filling<'a>(&'a SteadyStore);

impl Drop for Filling<'_> {
    fn drop(&mut self) {
        self.0.stop_filling();
    }
}

/// Runs `serve`. If the mount is steady, no turn goes unused until that returns.
pub(crate) fn while_filling<T>(state: &MountState, serve: impl FnOnce() -> T) -> T {
    let Some(steady) = &state.steady else { return serve() };
    std::thread::scope(|scope| {
        let _filling = Filling(steady);
        scope.spawn(|| {
            while let Err(error) = steady.fill(None) {
                state.reporter.note(&error);
            }
        });
        serve()
    })
}
