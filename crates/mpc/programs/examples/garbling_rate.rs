//! Measures how fast two parties evaluate a Bristol Fashion circuit, over TLS on loopback.

use std::time::Instant;

use veilram_circuit::bristol::Circuit;
use veilram_error::{Error, Result};
use veilram_runtime::{RunOptions, Runtime, compute};

const AND_GATES: u64 = 60_000_000;

fn main() -> Result<()> {
    let path =
        std::env::args_os().nth(1).ok_or_else(|| Error::invalid("name a Bristol Fashion file"))?;
    let circuit = Circuit::load(path.as_ref())?;
    let rates = Runtime::local(2, RunOptions::default())?.run(|channels| {
        compute(channels, |party| {
            let inputs: Vec<_> = circuit
                .input_widths()
                .iter()
                .map(|&width| party.random(width))
                .collect::<Result<_>>()?;
            let start = Instant::now();
            for _ in 0..AND_GATES / circuit.size().and_gates.max(1) as u64 {
                circuit.evaluate(party, &inputs)?;
            }
            party.agree("done")?;
            Ok(party.cost().and_gates as f64 / start.elapsed().as_secs_f64())
        })
    })?;
    println!("{:.1} million AND gates a second", rates[0].min(rates[1]) / 1e6);
    Ok(())
}
