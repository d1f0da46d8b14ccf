//! Running a program on each engine.
#![allow(dead_code, reason = "each test file uses its own part")]

use veilram_channels::{Options, Transport, run_local};
use veilram_circuit::{Clear, Party};
use veilram_crypto::{Entropy, Stream};
use veilram_error::Result;
use veilram_memory::start_party;

pub fn try_among<T: Send>(
    parties: usize,
    program: impl Fn(&Party) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    run_local(
        parties,
        Transport::InProcess,
        &Options { threads: 3, ..Options::default() },
        |channels| {
            let entropy = Entropy::seeded(channels.me() as u64);
            let party = start_party(channels, &entropy)?;
            let result = program(&party)?;
            party.close().map(|()| result)
        },
    )
}

pub fn try_three<T: Send>(program: impl Fn(&Party) -> Result<T> + Sync) -> Result<Vec<T>> {
    try_among(3, program)
}

pub fn two<T: Send>(program: impl Fn(&Party) -> Result<T> + Sync) -> Vec<T> {
    try_among(2, program).unwrap()
}

pub fn three<T: Send>(program: impl Fn(&Party) -> Result<T> + Sync) -> Vec<T> {
    try_three(program).unwrap()
}

pub fn on_every_engine(program: impl Fn(&Party) -> Result<()> + Sync) {
    for is_interactive in [false, true] {
        program(&Party::new(Clear::new(is_interactive))).unwrap();
    }
    two(&program);
    three(program);
}

pub fn random_number(random: &mut Stream, width: usize) -> u128 {
    let mut bytes = [0; 16];
    random.fill(&mut bytes);
    u128::from_le_bytes(bytes) >> 128usize.saturating_sub(width)
}
