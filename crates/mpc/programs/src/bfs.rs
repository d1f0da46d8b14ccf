//! Breadth-first search of a graph whose edges parties 0 and 1 have between them. Both learn every
//! vertex's distance. Each one's vertex names and number of edges are public, and so is the start.

use veilram_circuit::{Party, Queue, Uint};
use veilram_error::{Error, Result};
use veilram_memory::{Demand, Estimate, Init, Memory, Scheme, Setting, Shape};

use crate::program::{Program, bits_for};
use crate::{limits, public};

/// Gives every vertex that can be reached its depth: one more than its distance.
///
/// `edges` has each party's list of neighbours for each vertex, with a mark on each list's end. A
/// vertex has its depth, and where its lists start. The two loops of the textbook are one here,
/// which takes an edge in every iteration, so that nobody sees where a list ends.
fn breadth_first(
    party: &Party,
    widths: Widths,
    vertices: &mut dyn Memory,
    edges: &mut dyn Memory,
    start: &Uint,
) -> Result<()> {
    let lists = vertices.shape().entries as usize * widths.lists;
    let mut queue = Queue::new(party, lists, widths.cursor + widths.depth);
    let mut visit = |queue: &mut Queue, vertex: &Uint, depth: &Uint| -> Result<()> {
        let mut is_new = party.bit(false);
        let old = vertices.apply(vertex, &mut |old| {
            is_new = old.resize(widths.depth).is_zero();
            is_new.select(&(old ^ depth), old)
        })?;
        party.when(&is_new, || {
            for first in (widths.depth..old.width()).step_by(widths.cursor) {
                queue.push(&Uint::join(party, [&old.slice(first..first + widths.cursor), depth]));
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

/// One party's edges.
#[derive(Clone, Copy, Default)]
pub struct Graph<'a> {
    /// The names of the vertices, sorted.
    pub names: &'a [String],
    /// Each edge's start and end, as positions in `names`.
    pub pairs: &'a [[u32; 2]],
}

/// The search, with this party's input.
pub struct Bfs<'a> {
    names: Vec<String>,
    start: usize,
    is_directed: bool,
    edges: [Graph<'a>; 2],
    /// The number of entries in each party's lists together.
    lengths: [usize; 2],
}

impl<'a> Bfs<'a> {
    /// Exchanges the public sizes and names. Each party passes its own edges, and none for the
    /// other.
    pub fn prepare(
        party: &Party,
        edges: [Graph<'a>; 2],
        start: &str,
        is_directed: bool,
    ) -> Result<Self> {
        let mut names = Vec::new();
        let mut counts = [0; 2];
        for owner in 0..2 {
            counts[owner] = public::count(party, owner, edges[owner].pairs.len(), limits::EDGES)?;
            names.extend(public::names(party, owner, edges[owner].names, 2 * counts[owner])?);
        }
        names.sort();
        names.dedup();
        let unknown =
            |_| Error::invalid(format!("no edge has the vertex {start}, which --from names"));
        let start = names.binary_search_by(|name| name.as_str().cmp(start)).map_err(unknown)?;
        let lengths = counts.map(|count| {
            if count == 0 { 0 } else { names.len() + count * if is_directed { 1 } else { 2 } }
        });
        Ok(Self { names, start, is_directed, edges, lengths })
    }

    /// Returns the vertices of both parties, sorted.
    pub fn names(&self) -> &[String] {
        &self.names
    }

    fn widths(&self) -> Widths {
        let lists = self.lengths.iter().filter(|&&length| length > 0).count();
        Widths {
            depth: bits_for(self.names.len()),
            cursor: bits_for(self.lengths.iter().sum()),
            lists,
        }
    }

    /// Returns this party's lists, and where each starts. A list ends with its own vertex, so none
    /// is empty.
    fn own_lists(&self, owner: usize) -> (Vec<u128>, Vec<u128>) {
        let mut neighbours = vec![Vec::new(); self.names.len()];
        let Graph { names, pairs } = self.edges[owner];
        let position = |own: &String| self.names.partition_point(|name| name < own);
        let positions: Vec<_> = names.iter().map(position).collect();
        for pair in pairs {
            let [from, to] = pair.map(|end| positions[end as usize]);
            neighbours[from].push(to as u128);
            neighbours[to].extend((!self.is_directed).then_some(from as u128));
        }
        let mut entries = Vec::new();
        let mut starts = Vec::new();
        for (vertex, list) in (0..).zip(neighbours) {
            starts.push((owner * self.lengths[0] + entries.len()) as u128);
            entries.extend(list.into_iter().chain([vertex | 1 << self.widths().depth]));
        }
        (entries, starts)
    }
}

impl Program for Bfs<'_> {
    /// Each vertex, by name, with its hops from the start if it can be reached.
    type Output = Vec<(String, Option<u64>)>;

    fn arrays(&self) -> Vec<(Shape, Demand)> {
        let widths = self.widths();
        let count = self.names.len() as u64;
        let steps = self.lengths.iter().sum::<usize>() as u64;
        vec![
            (Shape { entries: steps, width: widths.depth + 1 }, Demand::reads(steps)),
            (
                Shape { entries: count, width: widths.depth + widths.lists * widths.cursor },
                Demand { changes: steps + 1, ..Demand::reads(count) },
            ),
        ]
    }

    fn other_work(&self, setting: Setting) -> Estimate {
        let widths = self.widths();
        let steps = self.lengths.iter().sum::<usize>() as f64;
        let item = (widths.cursor + widths.depth) as f64;
        let operations = (widths.lists + 1) as f64;
        let levels = bits_for(self.names.len() * widths.lists).saturating_sub(2) as f64;
        let queue = setting.gates(item * (5.0 + 13.5 * levels), 12.0) * operations;
        (queue + setting.additions(3.0, widths.cursor) + setting.gates(4.0 * item, 6.0)) * steps
            + Estimate::memory(48.0 * item * steps)
    }

    fn run(&self, party: &Party, scheme: Scheme) -> Result<Option<Self::Output>> {
        let widths = self.widths();
        let count = self.names.len();
        let mut edges = Vec::new();
        let mut vertices = vec![party.constant(0, widths.depth); count];
        for owner in (0..2).filter(|&owner| self.lengths[owner] > 0) {
            let (entries, starts) = self.own_lists(owner);
            edges.extend(public::input(
                party,
                owner,
                &entries,
                self.lengths[owner],
                widths.depth + 1,
            )?);
            for (vertex, start) in
                vertices.iter_mut().zip(public::input(party, owner, &starts, count, widths.cursor)?)
            {
                *vertex = Uint::join(party, [&*vertex, &start]);
            }
        }
        let array = |at: usize, content: Vec<Uint>| {
            scheme.array(party, self.arrays()[at].0, Init::Values(&content), self.arrays()[at].1)
        };
        let mut edges = array(0, edges)?;
        let mut vertices = array(1, vertices)?;
        let number = |vertex: usize| party.constant(vertex as u128, widths.depth);
        breadth_first(party, widths, &mut *vertices, &mut *edges, &number(self.start))?;

        let depths: Vec<_> = (0..count)
            .map(|vertex| Ok(vertices.read(&number(vertex))?.resize(widths.depth)))
            .collect::<Result<_>>()?;
        let hops = |depths: Vec<u128>| {
            self.names
                .iter()
                .cloned()
                .zip(depths.into_iter().map(|depth| (depth as u64).checked_sub(1)))
                .collect()
        };
        Ok(public::reveal_to_both(party, &depths)?.map(hops))
    }
}
