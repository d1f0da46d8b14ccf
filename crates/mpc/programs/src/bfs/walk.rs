//! The search as a walk with a queue, whose vertices and edges lie in memories with secret indexes.

use veilram_circuit::{Party, Queue, Uint};
use veilram_columns::{Column, bits_for};
use veilram_error::Result;
use veilram_memory::{Demand, Estimate, Init, Memory, Scheme, Setting, Shape};

use super::joint::{JointGraph, Sizes};

/// Gives every vertex that can be reached its depth: one more than its distance.
///
/// `edges` has each party's list of neighbours for each vertex, with a mark on each list's end. A
/// vertex has its depth, and for each party where its list starts and whether there is one. The two loops of the textbook are one here,
/// which takes an edge in every iteration, so that nobody sees where a list ends.
fn breadth_first(
    party: &Party,
    widths: Widths,
    vertices: &mut dyn Memory,
    edges: &mut dyn Memory,
    start: &Uint,
) -> Result<()> {
    let mut queue =
        Queue::new(party, vertices.shape().entries as usize, widths.cursor + widths.depth);
    let mut visit = |queue: &mut Queue, vertex: &Uint, depth: &Uint| -> Result<()> {
        let mut is_new = party.bit(false);
        let old = vertices.apply(vertex, &mut |old| {
            is_new = old.resize(widths.depth).is_zero();
            is_new.select(&(old ^ depth), old)
        })?;
        party.when(&is_new, || {
            for list in old.slice(widths.depth..old.width()).words(widths.cursor + 1) {
                let item = Uint::join(party, [&list.resize(widths.cursor), depth]);
                party.when(&list.bit(widths.cursor), || queue.push(&item));
            }
        });
        Ok(())
    };

    visit(&mut queue, start, &party.constant(1, widths.depth))?;
    let mut current = party.constant(0, widths.cursor + widths.depth);
    let mut is_active = party.bit(true);
    let mut list_ended = party.bit(true);
    for _ in 0..edges.shape().entries {
        party.when(&list_ended, || {
            let (exists, next) = queue.pop();
            is_active.assign(&exists);
            current.assign(&next);
        });
        let [cursor, depth] = current.split([widths.cursor, widths.depth]);
        let [neighbour, is_last] = edges.read(&cursor)?.split([widths.depth, 1]);
        party.when(&is_active, || visit(&mut queue, &neighbour, &(&depth + 1)))?;
        current = Uint::join(party, [&(cursor + 1), &depth]);
        list_ended = is_last.bit(0);
    }
    Ok(())
}

#[derive(Clone, Copy)]
struct Widths {
    /// The width of a depth, and of a vertex's number.
    depth: usize,
    /// The width of a position among the lists' entries.
    cursor: usize,
    /// The number of parties that have edges.
    lists: usize,
}

impl Widths {
    fn of(sizes: Sizes) -> Self {
        let lists = sizes.names.iter().filter(|&&count| count > 0).count();
        Self { depth: sizes.vertex_bits(), cursor: bits_for(steps(sizes)), lists }
    }
}

/// Returns the entries of all lists. Each ends with its own vertex, so none is empty.
fn steps(sizes: Sizes) -> usize {
    sizes.vertices() + sizes.arcs[0] + sizes.arcs[1]
}

pub(super) fn arrays(sizes: Sizes) -> Vec<(Shape, Demand)> {
    let (widths, count, steps) = (Widths::of(sizes), sizes.vertices() as u64, steps(sizes) as u64);
    let vertices =
        Shape { entries: count, width: widths.depth + widths.lists * (widths.cursor + 1) };
    vec![
        (Shape { entries: steps, width: widths.depth + 1 }, Demand::reads(steps)),
        (vertices, Demand { changes: steps + 1, ..Demand::reads(count) }),
    ]
}

pub(super) fn other_work(sizes: Sizes, setting: Setting) -> Estimate {
    let (widths, steps) = (Widths::of(sizes), steps(sizes) as f64);
    let item = (widths.cursor + widths.depth) as f64;
    let operations = (widths.lists + 1) as f64;
    let levels = widths.depth.saturating_sub(2) as f64;
    let queue = setting.gates(item * (5.0 + 13.5 * levels), 12.0) * operations;
    (queue + setting.additions(3.0, widths.cursor) + setting.gates(4.0 * item, 6.0)) * steps
        + Estimate::memory(48.0 * item * steps)
}

/// Returns the entries of one party's lists, and its vertices' marked starts among all entries.
fn input_lists(graph: &JointGraph<'_>, owner: usize, widths: Widths) -> Result<[Column; 2]> {
    let (bulk, sizes) = (&graph.bulk, graph.sizes);
    let mut neighbours = vec![Vec::new(); graph.own[owner].names.len()];
    graph.own_arcs(owner).for_each(|[from, to]| neighbours[from as usize].push((to, false)));
    let (mut entries, mut starts) = (Vec::new(), Vec::new());
    for (vertex, list) in (0..).zip(neighbours) {
        starts.push(
            (owner * (sizes.names[0] + sizes.arcs[0]) + entries.len()) as u64 | 1 << widths.cursor,
        );
        entries.extend(list.into_iter().chain([(vertex, true)]));
    }
    let length = sizes.names[owner] + sizes.arcs[owner];
    let ends = bulk.input(owner, length, 1, |row, _| entries[row].1.into())?;
    let entries =
        Column::join([&graph.input_vertices(owner, length, |row| entries[row].0)?, &ends]);
    Ok([entries, bulk.input(owner, sizes.names[owner], widths.cursor + 1, |row, _| starts[row])?])
}

/// Returns each vertex's depth.
pub(super) fn depths(graph: &JointGraph<'_>, scheme: Scheme) -> Result<Column> {
    let (bulk, sizes, widths) = (&graph.bulk, graph.sizes, Widths::of(graph.sizes));
    let party = bulk.program().party();
    let (mut edges, mut vertices) = (Vec::new(), bulk.constant(0, sizes.vertices(), widths.depth));
    for owner in (0..2).filter(|&owner| sizes.names[owner] > 0) {
        let [entries, starts] = input_lists(graph, owner, widths)?;
        edges.extend(bulk.numbers_of(&entries)?);
        vertices = Column::join([&vertices, &graph.by_vertex(owner, &starts)?]);
    }
    let arrays = arrays(sizes);
    let array = |at: usize, content: Vec<Uint>| {
        scheme.array(party, arrays[at].0, Init::Values(&content), arrays[at].1)
    };
    let (mut edges, mut vertices) = (array(0, edges)?, array(1, bulk.numbers_of(&vertices)?)?);
    breadth_first(party, widths, &mut *vertices, &mut *edges, &graph.start)?;
    Ok(bulk.column_of(&vertices.contents(party, 0..sizes.vertices() as u64)?, widths.depth))
}
