//! One party's part in a run, once it is connected.

use veilram_channels::Channels;
use veilram_circuit::{Party, UserProgram};
use veilram_crypto::Entropy;
use veilram_error::Result;
use veilram_memory::{Demand, Init, Memory, Scheme, Setting, Shape, start_party};
use veilram_system::machine::check_memory;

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

/// Sets up an array for a user's program, after checking that it fits in memory and that all
/// parties ask for the same one. Returns it with the scheme that was chosen.
pub fn new_array(
    party: &Party,
    language: Language,
    scheme: Scheme,
    shape: Shape,
    init: Init<'_>,
    demand: Demand,
) -> Result<(Box<dyn Memory>, Scheme)> {
    let setting = Setting::of(party)?;
    shape.check()?;
    scheme.check(party.parties())?;
    let scheme = scheme.resolve(shape, demand, setting);
    // An array of zeros may grow only as it is used. A Rust program cannot state its accesses, so
    // its demand is a guess, and only what the set-up takes is a reason to refuse it.
    let certain = match language {
        Language::Rust => Demand { reads: 0, changes: 0, ..demand },
        Language::Python => demand,
    };
    check_memory(scheme.estimate(shape, certain, setting).memory)?;
    party.agree(&format::array_job(language, scheme, shape, demand))?;
    Ok((scheme.array(party, shape, init, demand)?, scheme))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{RunOptions, Runtime};

    #[test]
    fn an_array_that_does_not_fit_in_memory_is_refused() {
        let shape = Shape { entries: 1 << 31, width: 1 << 19 };
        for language in [Language::Rust, Language::Python] {
            let outcome = Runtime::local(2, RunOptions::default()).unwrap().run(|channels| {
                run_program(channels, language, |program| {
                    let demand = Demand::changes(1);
                    new_array(program.party(), language, Scheme::Scan, shape, Init::Zeros, demand)
                        .map(drop)
                })
            });
            assert!(outcome.unwrap_err().to_string().contains("MB of memory"));
        }
    }
}
