//! The search hop by hop, without any memory: the arcs are sorted once by each end, and every hop then
//! moves one bit along all of them (Araki, Furukawa, Ohara, Pinkas, Rosemarin and Tsuchida, 2021).

use veilram_columns::{Column, Requests, cost};
use veilram_error::Result;
use veilram_memory::{Estimate, Setting};

use super::joint::{JointGraph, Sizes};

pub(super) fn estimate(sizes: Sizes, hops: usize, setting: Setting) -> Estimate {
    let (vertices, arcs) = (sizes.vertices(), sizes.arcs[0] + sizes.arcs[1]);
    sizes.matching(setting, 2 * sizes.arcs[1])
        + cost::requests(setting, vertices, arcs) * 2.0
        + cost::exchange(setting, vertices + arcs, 1) * (2 * hops) as f64
}

/// Returns each vertex's depth, which is one more than its distance, or zero beyond so many hops.
pub(super) fn depths(graph: &JointGraph<'_>, hops: usize) -> Result<Column> {
    let (bulk, count, bits) = (&graph.bulk, graph.sizes.vertices(), graph.sizes.vertex_bits());
    let ends_of = |owner: usize| {
        let (arcs, length) = (graph.own_arcs(owner).collect::<Vec<_>>(), graph.sizes.arcs[owner]);
        let both =
            graph.input_vertices(owner, 2 * length, |row| arcs[row % length][row / length])?;
        Ok([both.slice(0..length), both.slice(length..2 * length)])
    };
    let [first, second] = [ends_of(0)?, ends_of(1)?];
    let sorted =
        |end: usize| Requests::new(bulk, count, &Column::stack(&[&first[end], &second[end]]));
    let (sources, targets) = (sorted(0)?, sorted(1)?);
    let start = bulk.broadcast(&graph.start, count);
    let mut reached =
        bulk.map(&[&bulk.positions(count), &start], |x| x[0].equals(&x[1]).to_uint())?;
    let mut depths = bulk.resize(&reached, bits);
    for depth in (2..).take(hops) {
        let further = targets.combine(&reached, &sources.read(&reached)?, &|a, b| a | b)?;
        depths = bulk.map(&[&depths, &reached, &further], |x| {
            &x[0] ^ ((&x[1] ^ &x[2]).sign_extend(bits) & depth)
        })?;
        reached = further;
    }
    Ok(depths)
}
