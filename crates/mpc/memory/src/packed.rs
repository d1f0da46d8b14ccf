//! Converting between the circuit layer's numbers and the engines' packed words.

use veilram_circuit::{Party, Uint, Wire};
use veilram_error::Result;
use veilram_rep3::{Rep3, Replicated};
use veilram_yao::Yao;

use crate::{Init, Shape};

/// Cuts each number to `width` bits, and packs it into `stride` words.
pub(crate) fn pack<'a>(
    values: impl IntoIterator<Item = &'a Uint>,
    width: usize,
    stride: usize,
) -> Replicated {
    Replicated::from_wires(
        values.into_iter().map(|value| &value.wires()[..width.min(value.width())]),
        stride,
    )
}

pub(crate) fn pack_bits(wires: &[Wire]) -> Replicated {
    Replicated::from_wires([wires], wires.len().div_ceil(64))
}

pub(crate) fn unpack(party: &Party, values: &Replicated, width: usize) -> Vec<Uint> {
    let firsts = (0..64 * values.words()).step_by(width.next_multiple_of(64));
    firsts.map(|first| Uint::from_wires(party, values.wires(first..first + width))).collect()
}

/// Returns replicated shares of the content, with each entry in whole words.
pub(crate) fn pack_init(party: &Party, shape: Shape, init: Init<'_>) -> Result<Replicated> {
    let stride = shape.width.div_ceil(64);
    let count = shape.entries as usize * stride;
    match init {
        Init::Zeros => Ok(Replicated::zeros(count)),
        Init::Values(values) => Ok(pack(values, shape.width, stride)),
        Init::Private { owner, bytes } => {
            let words = if party.is(owner) { to_rows(bytes, shape, stride) } else { Vec::new() };
            party.with(|engine: &mut Rep3| engine.input_words(owner, &words, count))
        }
    }
}

/// Returns this party's XOR share of the content, for the two-party engine. It takes no message.
pub(crate) fn share_init(party: &Party, shape: Shape, init: Init<'_>, stride: usize) -> Vec<u64> {
    match init {
        Init::Values(values) => values
            .iter()
            .flat_map(|value| {
                Yao::to_share(&value.wires()[..value.width().min(shape.width)], stride)
            })
            .collect(),
        Init::Private { owner, bytes } if party.is(owner) => to_rows(bytes, shape, stride),
        _ => vec![0; shape.entries as usize * stride],
    }
}

fn to_rows(bytes: &[u8], shape: Shape, stride: usize) -> Vec<u64> {
    let mut words = vec![0u64; shape.entries as usize * stride];
    for (entry, bytes) in words.chunks_exact_mut(stride).zip(bytes.chunks(shape.entry_bytes())) {
        bytemuck::cast_slice_mut(entry)[..bytes.len()].copy_from_slice(bytes);
        entry[(shape.width - 1) / 64] &= !0 >> (63 - (shape.width - 1) % 64);
    }
    words
}
