//! Circuits in the Bristol Fashion format.

use std::path::Path;

use veilram_error::{Error, Result};
use veilram_system::text;

use crate::{Party, Uint};

const FILE_LIMIT: u64 = 512 << 20;
const WIRE_LIMIT: usize = 1 << 25;
/// Nodes 0 and 1 are the constants, and the inputs follow them.
const ZERO: u32 = 0;
const ONE: u32 = 1;
const UNSET: u32 = u32::MAX;

/// A circuit, sorted into layers of AND gates.
pub struct Circuit {
    inputs: Vec<usize>,
    outputs: Vec<Vec<u32>>,
    /// Each layer says whether its gates are XORs, and lists each gate's two input slots and its
    /// output slot.
    layers: Vec<(bool, Vec<[u32; 3]>)>,
    slots: usize,
    fingerprint: [u8; 32],
}

/// What a circuit costs.
pub struct Size {
    /// The number of AND gates.
    pub and_gates: usize,
    /// The most AND gates on one path.
    pub depth: usize,
    /// The most values that it holds at once.
    pub wires: usize,
}

struct Gate {
    /// The most AND gates on a path to this gate, itself included.
    depth: u32,
    is_xor: bool,
    inputs: [u32; 2],
    output: u32,
}

/// Gives every value a node of its own, so a file may assign a wire twice.
struct Builder {
    node_of_wire: Vec<u32>,
    depths: Vec<u32>,
    gates: Vec<Gate>,
}

fn numbers(words: &[&str]) -> Result<Vec<usize>, String> {
    let number = |word: &&str| word.parse().map_err(|_| format!("{word:.20} is not a number"));
    words.iter().map(number).collect()
}

impl Builder {
    fn node(&self, wire: usize) -> Result<u32, String> {
        let node = self.node_of_wire.get(wire).filter(|&&node| node != UNSET);
        node.copied().ok_or_else(|| format!("wire {wire} is read before it is set"))
    }

    fn gate(&mut self, is_xor: bool, inputs: [u32; 2]) -> u32 {
        let [a, b] = inputs.map(|node| self.depths[node as usize]);
        let depth = a.max(b) + u32::from(!is_xor);
        let output = self.depths.len() as u32;
        self.depths.push(depth);
        self.gates.push(Gate { depth, is_xor, inputs, output });
        output
    }

    /// Renumbers the nodes behind the `given` ones, so that a value takes the place of one that is
    /// no longer needed and all stay in the processor's cache. Returns the number of places.
    fn share_slots(&mut self, given: usize, outputs: &mut [Vec<u32>]) -> usize {
        let mut uses = vec![0u32; self.depths.len()];
        let reads = self.gates.iter().flat_map(|gate| &gate.inputs).chain(outputs.iter().flatten());
        reads.for_each(|&node| uses[node as usize] += 1);
        let mut slot_of: Vec<_> = (0..uses.len() as u32).collect();
        let mut free = Vec::new();
        let mut slots = given as u32;
        for gate in &mut self.gates {
            for input in &mut gate.inputs {
                let node = *input as usize;
                *input = slot_of[node];
                uses[node] -= 1;
                free.extend((uses[node] == 0).then_some(*input));
            }
            slots += u32::from(free.is_empty());
            slot_of[gate.output as usize] = free.pop().unwrap_or(slots - 1);
            gate.output = slot_of[gate.output as usize];
        }
        outputs.iter_mut().flatten().for_each(|node| *node = slot_of[*node as usize]);
        slots as usize
    }

    fn add_line(&mut self, words: &[&str]) -> Result<(), String> {
        let (name, words) = words.split_last().ok_or("a gate is missing")?;
        let fields = numbers(words)?;
        let (inputs, outputs) = match &fields[..] {
            [ins, outs, wires @ ..] if ins.checked_add(*outs) == Some(wires.len()) => {
                wires.split_at(*ins)
            }
            _ => return Err("a gate is two counts, that many wires, and a name".into()),
        };
        let nodes = match (&*name.to_ascii_uppercase(), inputs, outputs.len()) {
            ("XOR", &[a, b], 1) => vec![self.gate(true, [self.node(a)?, self.node(b)?])],
            ("INV" | "NOT", &[a], 1) => vec![self.gate(true, [self.node(a)?, ONE])],
            ("EQW", &[a], 1) => vec![self.node(a)?],
            ("EQ", &[value @ (0 | 1)], 1) => vec![[ZERO, ONE][value]],
            ("AND" | "MAND", _, count) if inputs.len() == 2 * count => (0..count)
                .map(|at| {
                    Ok(self.gate(false, [self.node(inputs[at])?, self.node(inputs[count + at])?]))
                })
                .collect::<Result<_, String>>()?,
            _ => return Err(format!("there is no gate {name:.20} with these wires")),
        };
        for (&wire, node) in outputs.iter().zip(nodes) {
            *self
                .node_of_wire
                .get_mut(wire)
                .ok_or(format!("wire {wire} is beyond the stated count"))? = node;
        }
        Ok(())
    }
}

impl Circuit {
    /// Reads a circuit from a file.
    pub fn load(path: &Path) -> Result<Self> {
        Self::parse(&text::read(path, FILE_LIMIT)?)
            .map_err(|cause| Error::invalid(format!("{}, {cause}", path.display())))
    }

    /// Reads a circuit from a text.
    pub fn parse(text: &str) -> Result<Self> {
        let at = |line: usize| move |why: String| Error::invalid(format!("line {line}: {why}"));
        let lines = (1..).zip(text.lines()).filter(|(_, line)| !line.trim().is_empty());
        let mut lines =
            lines.map(|(number, line)| (number, line.split_whitespace().collect::<Vec<_>>()));
        let mut header = || match lines.next() {
            Some((line, words)) => numbers(&words).map(|fields| (line, fields)).map_err(at(line)),
            None => Err(at(1)("a Bristol Fashion file starts with three lines of counts".into())),
        };
        let (gates, wires) = match header()? {
            (_, fields) if fields.len() == 2 && fields[1] <= WIRE_LIMIT => (fields[0], fields[1]),
            (line, _) => Err(at(line)(format!(
                "expected the counts of gates and of wires, at most {WIRE_LIMIT}"
            )))?,
        };
        let mut widths = || {
            let (line, mut fields) = header()?;
            let total = fields[1..].iter().fold(0, |sum: usize, &width| sum.saturating_add(width));
            match fields.remove(0) == fields.len() && total <= wires {
                true => Ok((fields, total)),
                false => Err(at(line)(
                    "expected a count and that many widths, within the wires; \
                    the older Bristol format is not read"
                        .into(),
                )),
            }
        };
        let (inputs, input_wires) = widths()?;
        let (outputs, output_wires) = widths()?;

        let mut node_of_wire: Vec<_> = (ONE + 1..).take(input_wires).collect();
        node_of_wire.resize(wires, UNSET);
        let mut builder =
            Builder { node_of_wire, depths: vec![0; 2 + input_wires], gates: Vec::new() };
        let found = lines.try_fold(0, |count, (line, words)| {
            builder.add_line(&words).map(|()| count + 1).map_err(at(line))
        })?;
        if found != gates {
            return Err(at(1)(format!("the file states {gates} gates and has {found}")));
        }
        let mut last_wires = (wires - output_wires..).map(|wire| builder.node(wire).map_err(at(3)));
        let mut outputs: Vec<Vec<u32>> = outputs
            .iter()
            .map(|&width| last_wires.by_ref().take(width).collect())
            .collect::<Result<_>>()?;
        // The AND gates of one depth form one layer, and so take one round. The sort is stable,
        // which keeps each XOR behind the XORs that it depends on.
        builder.gates.sort_by_key(|gate| (gate.depth, gate.is_xor));
        let slots = builder.share_slots(2 + input_wires, &mut outputs);
        let layers = builder.gates.chunk_by(|a, b| (a.depth, a.is_xor) == (b.depth, b.is_xor));
        let layers = layers.map(|layer| {
            (
                layer[0].is_xor,
                layer.iter().map(|gate| [gate.inputs[0], gate.inputs[1], gate.output]).collect(),
            )
        });
        let words: String = text.split_whitespace().flat_map(|word| [word, " "]).collect();
        let fingerprint = veilram_crypto::checksum(words.as_bytes());
        Ok(Self { inputs, outputs, layers: layers.collect(), slots, fingerprint })
    }

    /// Returns a hash of the file that ignores its spaces and line ends.
    pub fn fingerprint(&self) -> [u8; 32] {
        self.fingerprint
    }

    /// Returns what the circuit costs.
    pub fn size(&self) -> Size {
        let ands = || self.layers.iter().filter(|(is_xor, _)| !is_xor);
        Size {
            and_gates: ands().map(|(_, gates)| gates.len()).sum(),
            depth: ands().count(),
            wires: self.slots,
        }
    }

    /// Returns the width of each input.
    pub fn input_widths(&self) -> &[usize] {
        &self.inputs
    }

    /// Computes the outputs. Bit `i` of a number is its wire `i`.
    pub fn evaluate(&self, party: &Party, inputs: &[Uint]) -> Result<Vec<Uint>> {
        if !inputs.iter().map(Uint::width).eq(self.inputs.iter().copied()) {
            return Err(Error::invalid(format!(
                "the circuit takes inputs of {:?} bits",
                self.inputs
            )));
        }
        let mut nodes = [&[0, party.one()], Uint::join(party, inputs).wires()].concat();
        nodes.resize(self.slots, 0);
        for (is_xor, gates) in &self.layers {
            if *is_xor {
                gates.iter().for_each(|&[a, b, output]| {
                    nodes[output as usize] = nodes[a as usize] ^ nodes[b as usize]
                });
            } else {
                let side = |at: usize| {
                    gates.iter().map(|gate| nodes[gate[at] as usize]).collect::<Vec<_>>()
                };
                let products = party.and(side(0), &side(1));
                gates.iter().zip(products).for_each(|(gate, wire)| nodes[gate[2] as usize] = wire);
            }
        }
        let output = |ids: &Vec<u32>| {
            Uint::from_wires(party, ids.iter().map(|&id| nodes[id as usize]).collect())
        };
        party.check().map(|()| self.outputs.iter().map(output).collect())
    }
}
