//! Waksman networks of any size (Beauquier and Darrot, 2002), laid out in place.
//!
//! A column of switches feeds one smaller network on the even positions and one on the odd, and
//! another column joins them. An odd last position has no switch, and an even last one none on the
//! way out.

/// Returns the number of switches for so many positions.
pub fn switch_count(size: usize) -> usize {
    let depth = size.next_power_of_two().ilog2() as usize;
    if size < 2 { 0 } else { size * depth + 1 - (1 << depth) }
}

/// Calls `visit` with the two positions of every switch, in order.
pub(crate) fn walk<E>(
    size: usize,
    first: usize,
    step: usize,
    visit: &mut impl FnMut([usize; 2]) -> Result<(), E>,
) -> Result<(), E> {
    let pair = |switch: usize| [first + 2 * switch * step, first + (2 * switch + 1) * step];
    (0..size / 2).try_for_each(|switch| visit(pair(switch)))?;
    if size > 2 {
        walk(size.div_ceil(2), first, 2 * step, visit)?;
        walk(size / 2, first + step, 2 * step, visit)?;
        (0..(size - 1) / 2).try_for_each(|switch| visit(pair(switch)))?;
    }
    Ok(())
}

/// Returns whether each switch has to cross, so that position `i` ends up with what was at
/// `order[i]`.
pub(crate) fn route(order: &[u32]) -> Vec<bool> {
    let mut crossings = Vec::with_capacity(switch_count(order.len()));
    route_into(order, &mut vec![0; 4 * order.len() + 256], &mut crossings);
    crossings
}

fn route_into(order: &[u32], scratch: &mut [u32], crossings: &mut Vec<bool>) {
    const UNSET: u32 = 2;
    let size = order.len();
    if size <= 2 {
        return crossings.extend((size == 2).then(|| order[0] == 1));
    }
    // `is_odd` says for each output whether it comes through the odd network.
    let (is_odd, scratch) = scratch.split_at_mut(size);
    let (inner, scratch) = scratch.split_at_mut(size);
    let output_of = &mut *inner;
    (0..).zip(order).for_each(|(output, &input)| output_of[input as usize] = output);
    is_odd.fill(UNSET);
    // Two inputs of a switch take different networks, and so do two outputs. That forms cycles, and
    // for an odd size one path from the last output to the last input, which both are even.
    let fixed = (size - 1) & !1;
    for mut output in std::iter::once(fixed).chain((0..fixed).step_by(2)) {
        while is_odd[output] == UNSET {
            is_odd[output] = 0;
            let Some(&sibling) = output_of.get(order[output] as usize ^ 1) else { break };
            is_odd[sibling as usize] = 1;
            output = sibling as usize ^ 1;
        }
    }
    crossings.extend((0..size / 2).map(|switch| is_odd[output_of[2 * switch] as usize] == 1));
    let evens = size.div_ceil(2);
    for (output, &input) in order.iter().enumerate() {
        inner[is_odd[output] as usize * evens + output / 2] = input / 2;
    }
    route_into(&inner[..evens], scratch, crossings);
    route_into(&inner[evens..], scratch, crossings);
    crossings.extend((0..(size - 1) / 2).map(|switch| is_odd[2 * switch] == 1));
}

#[cfg(test)]
mod tests {
    use veilram_kernel::{Isa, Prg};

    use super::*;

    #[test]
    fn every_size_routes_every_tried_permutation() {
        let mut prg = Prg::new(Isa::best(), 1);
        for size in (0..70).flat_map(|size| [size; 40]).chain([1000, 1023, 1025]) {
            let order = prg.permutation(size);
            let mut items = (0..size).collect::<Vec<_>>();
            let mut crossings = route(&order).into_iter();
            assert_eq!(crossings.len(), switch_count(size as usize));
            let mut switch = |[a, b]: [usize; 2]| {
                crossings.next().map(|crosses| items.swap(a, if crosses { b } else { a })).ok_or(())
            };
            walk(size as usize, 0, 1, &mut switch).unwrap();
            assert_eq!((items, crossings.len()), (order, 0));
        }
    }
}
