//! The two parties' graphs as one, whose vertices are matched by name in secret.
//!
//! Party 0's vertices keep their numbers, and party 1's follow. One of party 1's that party 0 has too takes
//! party 0's number, and its own then stays unused.

use veilram_circuit::{Party, Uint, UserProgram};
use veilram_columns::{Bulk, Column, HASH_BITS, Requests, bits_for, cost};
use veilram_error::{Error, Result};
use veilram_memory::{Estimate, Setting};

/// One party's edges.
#[derive(Clone, Copy, Default)]
pub struct Graph<'a> {
    /// The names of the vertices, sorted.
    pub names: &'a [String],
    /// Each edge's start and end, as positions in `names`.
    pub pairs: &'a [[u32; 2]],
}

/// What is public about each party's graph.
#[derive(Clone, Copy)]
pub(super) struct Sizes {
    pub names: [usize; 2],
    /// An edge without a direction is two arcs.
    pub arcs: [usize; 2],
    pub is_directed: bool,
}

impl Sizes {
    pub fn vertices(self) -> usize {
        self.names[0] + self.names[1]
    }

    /// Returns the width of a vertex's number, and of a depth.
    pub fn vertex_bits(self) -> usize {
        bits_for(self.vertices())
    }

    /// Estimates matching the names, and renumbering so many of party 1's vertices.
    pub fn matching(self, setting: Setting, renumbered: usize) -> Estimate {
        let (all, theirs, bits) = (self.vertices(), self.names[1], self.vertex_bits());
        let work = cost::sort(setting, all, HASH_BITS)
            + cost::additions(setting, all, HASH_BITS)
            + cost::exchange(setting, all, bits)
            + cost::requests(setting, all, theirs)
            + cost::exchange(setting, all + theirs, bits) * 2.0
            + cost::requests(setting, theirs, renumbered)
            + cost::exchange(setting, theirs + renumbered, bits);
        if theirs > 0 { work } else { Estimate::default() }
    }
}

pub(super) struct JointGraph<'a> {
    pub bulk: Bulk,
    pub sizes: Sizes,
    pub own: [Graph<'a>; 2],
    pub start: Uint,
    /// The number of each of party 1's vertices, if it has any, also as requests into all vertices.
    theirs: Option<(Column, Requests)>,
}

impl<'a> JointGraph<'a> {
    pub fn new(party: &Party, sizes: Sizes, own: [Graph<'a>; 2], start: &str) -> Result<Self> {
        let bulk = Bulk::new(&UserProgram::built_in(party.clone()))?;
        let start = find_start(party, sizes, own, start)?;
        if sizes.names[1] == 0 {
            return Ok(Self { bulk, sizes, own, start, theirs: None });
        }
        let hashes = |owner: usize| bulk.input_hashes(owner, sizes.names[owner], own[owner].names);
        let sorted = bulk.sort(&Column::stack(&[&hashes(0)?, &hashes(1)?]))?;
        let positions = bulk.resize(&bulk.positions(sizes.vertices()), sizes.vertex_bits());
        let firsts = bulk.scan_down(
            &sorted.apply(&bulk, &positions)?,
            &bulk.repeats(&sorted.keys)?,
            &|first, _| first.clone(),
        )?;
        let numbers = sorted.undo(&bulk, &firsts)?.slice(sizes.names[0]..sizes.vertices());
        let requests = Requests::new(&bulk, sizes.vertices(), &numbers)?;
        Ok(Self { bulk, sizes, own, start, theirs: Some((numbers, requests)) })
    }

    /// Lists the arcs of `owner`, if this is that party.
    pub fn own_arcs(&self, owner: usize) -> impl Iterator<Item = [u32; 2]> {
        let directions = if self.sizes.is_directed { 1 } else { 2 };
        self.own[owner]
            .pairs
            .iter()
            .flat_map(move |&[a, b]| [[a, b], [b, a]].into_iter().take(directions))
    }

    /// Takes in vertices of `owner` by their positions among its names, and returns their numbers.
    pub fn input_vertices(
        &self,
        owner: usize,
        count: usize,
        position: impl Fn(usize) -> u32,
    ) -> Result<Column> {
        let positions = self
            .bulk
            .input(owner, count, self.sizes.vertex_bits(), |row, _| position(row).into())?;
        match &self.theirs {
            Some((numbers, _)) if owner == 1 => {
                Requests::new(&self.bulk, numbers.rows(), &positions)?.read(numbers)
            }
            _ => Ok(positions),
        }
    }

    /// Moves a value for each name of `owner` to that vertex's number. The other vertices get zero.
    pub fn by_vertex(&self, owner: usize, values: &Column) -> Result<Column> {
        let zeros = |rows| self.bulk.constant(0, rows, values.width());
        match &self.theirs {
            Some((_, requests)) if owner == 1 => {
                requests.combine(&zeros(self.sizes.vertices()), values, &|a, b| a ^ b)
            }
            _ => Ok(Column::stack(&[values, &zeros(self.sizes.names[1])])),
        }
    }

    /// Undoes [`Self::by_vertex`].
    pub fn by_name(&self, owner: usize, values: &Column) -> Result<Column> {
        match &self.theirs {
            Some((_, requests)) if owner == 1 => requests.read(values),
            _ => Ok(values.slice(0..self.sizes.names[owner])),
        }
    }
}

/// Returns the start's number. All learn whether there is such a vertex, and not who has it.
fn find_start(party: &Party, sizes: Sizes, own: [Graph<'_>; 2], name: &str) -> Result<Uint> {
    let bits = sizes.vertex_bits();
    let marked = |owner: usize| {
        let position = own[owner].names.binary_search_by(|own| own.as_str().cmp(name));
        let number =
            position.map_or(0, |position| (owner * sizes.names[0] + position) as u128 | 1 << bits);
        Ok(party.input(owner, &[number], bits + 1)?.remove(0))
    };
    let [first, second] = [marked(0)?, marked(1)?];
    let start = first.bit(bits).select(&first, &second);
    match party.reveal(&[start.bit(bits).to_uint()])?[..] {
        [1] => Ok(start.resize(bits)),
        _ => Err(Error::invalid(format!("no edge has the vertex {name}, which --from names"))),
    }
}
