//! Turning secret indexes into shares of unit vectors, in one trip.
//!
//! Each share of an index is known to two parties. The third knows the rest of the index, and deals those two
//! a point function at that. They expand it shifted by their share, which moves the point to the index.

use veilram_circuit::Wire;
use veilram_error::Result;
use veilram_kernel::point::{correction_blocks, deal, expand, root};
use veilram_rep3::{Rep3, Replicated};

use super::planes::Selection;
use crate::hooks::Hooks;

/// An index, and the length of its unit vector. The index has at least the bits for that length.
pub(super) type Point<'a> = (&'a [Wire], usize);

/// Returns the selection of each point. `additive` is reshared in the same trip.
pub(super) fn select(
    engine: &mut Rep3,
    hooks: &dyn Hooks,
    points: &[Point<'_>],
    mut additive: Vec<u64>,
) -> Result<(Vec<Selection>, Replicated)> {
    let (isa, me) = (engine.isa(), engine.me());
    // Holder 0 of a dealer's keys is its previous party, for which the share in question is its own.
    let (previous, next) = ((me + 2) % 3, (me + 1) % 3);
    let drawn = [previous, next].map(|peer| engine.pair(peer).blocks(2 * points.len()));
    let seed = |peer: usize, point: usize, holder: usize| {
        hooks.point_seed(drawn[peer][2 * point + holder])
    };
    let mut dealt = Vec::new();
    for (at, (index, _)) in points.iter().enumerate() {
        let rest: Vec<_> = index.iter().map(|wire| (wire ^ wire >> 1) & 1 == 1).collect();
        dealt.extend(deal(
            isa,
            &rest,
            [seed(0, at, 0), seed(1, at, 1)],
            hooks.point_seed(engine.common_block()),
        ));
    }
    engine.blind(&mut additive);
    let net = engine.net();
    net.send(next, &dealt);
    net.send(previous, &dealt);
    net.send(previous, &additive);
    let for_own: Vec<u128> = net.receive_vec(next, dealt.len())?;
    let reshared = Replicated { next: net.receive_vec(next, additive.len())?, own: additive };
    let for_next: Vec<u128> = net.receive_vec(previous, dealt.len())?;
    net.flush()?;
    for keys in [&for_own, &for_next] {
        engine.note(
            "tags of point functions",
            0,
            1 << 64,
            keys.last().map(|&last| last >> 64).into_iter(),
        );
    }

    let mut end = 0;
    let selection = |(at, &(index, length)): (usize, &Point<'_>)| {
        let blocks = end..end + correction_blocks(index.len());
        end = blocks.end;
        [0, 1].map(|holder| {
            let shift: Vec<_> = index.iter().map(|wire| wire >> holder & 1 == 1).collect();
            let corrections = &[&for_own, &for_next][holder][blocks.clone()];
            expand(isa, root(seed(1 - holder, at, holder), holder), corrections, &shift, length)
        })
    };
    Ok((points.iter().enumerate().map(selection).collect(), reshared))
}
