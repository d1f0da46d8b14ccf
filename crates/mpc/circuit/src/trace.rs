//! Turning a function of secret numbers into a list of gates, which can then be run on many rows.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::{Party, Record, Uint};

/// The gates of a function. Its inputs are the gates from number 2 on, operand after operand.
pub struct Trace {
    /// All gates, also those that no output depends on.
    pub record: Record,
    /// The gate of each bit of the result.
    pub outputs: Vec<u32>,
}

impl Trace {
    /// Records `function` on operands of these widths. With `is_shallow` the circuits have few layers,
    /// and otherwise few gates.
    pub fn of(widths: &[usize], is_shallow: bool, function: impl FnOnce(&[Uint]) -> Uint) -> Self {
        let record = Arc::new(Mutex::new(Record::default()));
        let party = Party::recording(record.clone(), is_shallow);
        let input = |&width: &usize| Uint::from_wires(&party, record.lock().inputs(width));
        let result = function(&widths.iter().map(input).collect::<Vec<_>>());
        let outputs = result.wires().iter().map(|&wire| wire as u32).collect();
        Self { record: std::mem::take(&mut record.lock()), outputs }
    }
}
