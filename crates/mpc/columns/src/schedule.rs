//! Ordering a trace's gates into layers, and giving each a place to keep its result.

use veilram_circuit::{Gate, Trace};

/// Where the value of a wire is.
#[derive(Clone, Copy)]
pub(crate) enum Place {
    /// The plane of the operands with this number.
    Input(usize),
    /// Slot 0 holds the constant zero, and slot 1 one.
    Slot(usize),
}

/// A gate's two operands, and the slot of its result.
pub(crate) type Operation = ([Place; 2], usize);

/// XORs that are done in order, and then ANDs that are done at once.
#[derive(Default)]
pub(crate) struct Layer {
    pub xors: Vec<Operation>,
    pub ands: Vec<Operation>,
}

/// The gates that the outputs depend on. Each XOR comes as late as it can, so that few slots are in use.
pub(crate) struct Schedule {
    pub layers: Vec<Layer>,
    pub outputs: Vec<Place>,
    pub slots: usize,
    pub and_gates: usize,
}

impl Schedule {
    pub fn of(Trace { record, outputs }: Trace) -> Self {
        let depth = outputs.iter().map(|&gate| record.depths[gate as usize]).max().unwrap_or(0);
        let mut uses = vec![0u32; record.gates.len()];
        let mut due = vec![depth; record.gates.len()];
        let mut by_layer = vec![[Vec::new(), Vec::new()]; depth as usize + 1];
        outputs.iter().for_each(|&gate| uses[gate as usize] += 1);
        for (at, &gate) in record.gates.iter().enumerate().rev() {
            let (operands, layer, is_and) = match gate {
                Gate::Xor(a, b) if uses[at] > 0 => ([a, b], due[at], false),
                Gate::And(a, b) if uses[at] > 0 => ([a, b], record.depths[at] - 1, true),
                _ => continue,
            };
            by_layer[layer as usize][usize::from(is_and)].push((operands, at));
            for operand in operands.map(|operand| operand as usize) {
                uses[operand] += 1;
                due[operand] = due[operand].min(layer);
            }
        }

        let first_place = |at| if at < 2 { Place::Slot(at) } else { Place::Input(at - 2) };
        let mut places: Vec<_> = (0..record.gates.len()).map(first_place).collect();
        let (mut slots, mut free) = (2, Vec::new());
        let mut assign = |(operands, at): ([u32; 2], usize)| {
            let slot = free.pop().unwrap_or_else(|| {
                slots += 1;
                slots - 1
            });
            places[at] = Place::Slot(slot);
            let sources = operands.map(|operand| {
                let operand = operand as usize;
                uses[operand] -= 1;
                if let (0, Place::Slot(slot @ 2..)) = (uses[operand], places[operand]) {
                    free.push(slot);
                }
                places[operand]
            });
            (sources, slot)
        };
        let layer = |both: [Vec<_>; 2]| {
            let [xors, ands] = both.map(|gates| gates.into_iter().rev().map(&mut assign).collect());
            Layer { xors, ands }
        };
        let layers: Vec<_> = by_layer.into_iter().map(layer).collect();
        let and_gates = layers.iter().map(|layer| layer.ands.len()).sum();
        let outputs = outputs.iter().map(|&gate| places[gate as usize]).collect();
        Self { layers, outputs, slots, and_gates }
    }

    /// Returns the rounds that it takes among three.
    pub fn depth(&self) -> usize {
        self.layers.len() - 1
    }
}
