//! Tables, lists and Bristol circuits. The first byte picks the reader.
#![no_main]

mod file;

use veilram_circuit::bristol::Circuit;
use veilram_circuit::{Clear, Party};
use veilram_input::{Amounts, Dialect, Edges, Numbers, Preferences, Records};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((reader, bytes)) = input.split_first() else { return };
    let path = &file::holding(bytes);
    let dialect = &Dialect { has_no_header: reader & 8 != 0, ..Dialect::default() };
    match reader % 8 {
        0 => drop(Records::open(path, dialect, None).map(Iterator::count)),
        1 => drop(Amounts::read(path, dialect, "v", None)),
        2 => drop(Edges::read(path, dialect, None)),
        3 => drop(Preferences::read(path, dialect)),
        4 => drop(Numbers::read(path, dialect, 64, true)),
        5 => drop(veilram_input::keys(path, dialect)),
        _ => {
            let Ok(circuit) = Circuit::load(path) else { return };
            // What is accepted has to run.
            if circuit.input_widths().iter().all(|&width| width < 1 << 12) {
                let party = Party::new(Clear::new(true));
                let widths = circuit.input_widths().iter();
                let inputs: Vec<_> = widths.map(|&width| party.constant(5, width)).collect();
                circuit.evaluate(&party, &inputs).unwrap();
            }
        }
    }
});
