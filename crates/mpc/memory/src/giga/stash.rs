//! How large a cuckoo table and its stash have to be.
//!
//! Slots are the vertices of a graph, and each row is an edge between its two slots. A stash of
//! `s` fails only if some subgraph without leaves, in which every component has more edges than
//! vertices, has `k = s + 1` more in all (Aumüller, Dietzfelbinger and Woelfel, 2014). With `m`
//! slots a side and load `r`, one of `e` edges and `c` components occurs `2^c r^e / m^k` times on
//! average, at most, divided by its symmetries. Each is a *kernel*, whose vertices have degree
//! three or more, with a path for every edge. So the sum over them all is finite.

use std::sync::LazyLock;

/// The chance that one table's stash overflows, which is an error and never a wrong answer.
const FAILURE: f64 = 1.0 / (1u64 << 41) as f64;
const MAX_STASH: usize = 8;

/// The number of kernels, each divided by its symmetries. It is indexed by excess and then by
/// vertices.
static KERNELS: LazyLock<Vec<Vec<f64>>> =
    LazyLock::new(|| (0..=MAX_STASH + 1).map(count_kernels).collect());

/// Counts the kernels of one excess. A kernel is a choice of degrees and a pairing of the edges'
/// ends.
fn count_kernels(excess: usize) -> Vec<f64> {
    let factorial = |n: usize| (1..=n).map(|factor| factor as f64).product::<f64>();
    // For each number of ends, `ways` counts the ways to give them to the vertices so far.
    let mut ways = vec![0.0; 6 * excess + 1];
    ways[0] = 1.0;
    let kernels = (1..=2 * excess).map(|vertices| {
        ways = (0..ways.len())
            .map(|ends| (3..=ends).map(|degree| ways[ends - degree] / factorial(degree)).sum())
            .collect();
        let ends = 2 * (vertices + excess);
        let pairings: f64 = (1..ends).step_by(2).map(|choices| choices as f64).product();
        pairings * ways[ends] / factorial(vertices)
    });
    std::iter::once(0.0).chain(kernels).collect()
}

/// Returns an upper bound on the chance that more than `stash` rows find no place. Only operations
/// that IEEE 754 fixes are used, so all parties get the same sizes.
fn failure_bound(rows: usize, side: usize, stash: usize) -> f64 {
    let power = |base: f64, exponent: usize| std::iter::repeat_n(base, exponent).product::<f64>();
    let excess = stash + 1;
    let load = rows as f64 / side as f64;
    let subgraphs = KERNELS[excess].iter().enumerate().map(|(vertices, kernels)| {
        kernels * power(2.0, vertices.min(excess)) * power(load / (1.0 - load), vertices + excess)
    });
    subgraphs.sum::<f64>() / power(side as f64, excess)
}

/// Returns the slots on each side, which are a power of two, and the rows in the stash.
pub(super) fn geometry(rows: usize) -> (usize, usize) {
    let mut side = (rows + rows * 2 / 3 + 1).next_power_of_two();
    loop {
        match (0..=MAX_STASH).find(|&stash| failure_bound(rows, side, stash) <= FAILURE) {
            Some(stash) => return (side, stash.min(rows)),
            None => side *= 2,
        }
    }
}

#[cfg(test)]
mod tests {
    use veilram_kernel::{Isa, Prg};

    use super::super::cuckoo::place;
    use super::*;

    /// The figure of eight; the theta graph and the dumbbell.
    #[test]
    fn the_smallest_kernels_are_counted_as_by_hand() {
        assert!((KERNELS[1][1] - 1.0 / 8.0).abs() < 1e-12);
        assert!((KERNELS[1][2] - (1.0 / 12.0 + 1.0 / 8.0)).abs() < 1e-12);
    }

    #[test]
    fn the_bound_holds_for_real_tables_and_is_not_far_off() {
        const TRIALS: usize = 200_000;
        let mut prg = Prg::new(Isa::best(), 1);
        let needed: Vec<_> = (0..TRIALS).map(|_| place(&prg.blocks(19), 32).stash.len()).collect();
        for (stash, slack) in [(0, 30.0), (1, 3000.0)] {
            let failures = needed.iter().filter(|&&needed| needed > stash).count() as f64;
            let bound = failure_bound(19, 32, stash) * TRIALS as f64;
            assert!(failures < bound && failures > bound / slack, "{failures} against {bound}");
        }
    }

    #[test]
    fn large_tables_need_small_stashes() {
        assert_eq!(geometry(1 << 20), (1 << 21, 2));
        assert_eq!(geometry(1).1, 1);
        assert!(geometry(1000).1 > 3);
    }
}
