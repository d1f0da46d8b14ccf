//! One party's part in a run, once it is connected.

use veilram_channels::Channels;
use veilram_circuit::{Party, UserProgram};
use veilram_crypto::Entropy;
use veilram_error::Result;
use veilram_memory::start_party;

use crate::format::{self, Language};

fn start_engine(channels: Channels) -> Result<Party> {
    start_party(channels, &Entropy::from_os()?)
}

/// Starts the engine, runs `work` on it, and waits until the other parties have finished too.
pub fn compute<T>(channels: Channels, work: impl FnOnce(&Party) -> Result<T>) -> Result<T> {
    let party = start_engine(channels)?;
    let result = work(&party)?;
    party.close()?;
    Ok(result)
}

/// Starts the engine for a program that a user wrote. The caller has to end it as [`run_program`]
/// does.
pub fn start_program(mut channels: Channels, language: Language) -> Result<UserProgram> {
    channels.agree(format::program_job(language))?;
    UserProgram::new(start_engine(channels)?)
}

/// Runs a user's program to its end. If `body` fails, the others are told so, and not why.
pub fn run_program<T>(
    channels: Channels,
    language: Language,
    body: impl FnOnce(&UserProgram) -> Result<T>,
) -> Result<T> {
    let program = start_program(channels, language)?;
    let outcome = match body(&program) {
        Ok(result) => program.finish().map(|()| result),
        Err(error) => {
            program.party().call_off();
            Err(error)
        }
    };
    // A secret value that outlives the run would otherwise keep the connections open.
    program.party().leave();
    outcome
}
