//! Breadth-first search of a graph whose edges parties 0 and 1 have between them. Each learns the distances
//! of its own vertices. Each one's numbers of vertices and edges are public, and so is the start.

mod hops;
mod joint;
mod walk;

use std::collections::BTreeMap;

use veilram_circuit::{Audience, Party};
use veilram_error::Result;
use veilram_memory::{Demand, Estimate, Scheme, Setting, Shape};

pub use self::joint::Graph;
use self::joint::{JointGraph, Sizes};
use crate::program::Program;
use crate::{limits, public};

/// What all parties have to ask alike.
#[derive(Clone, Copy, Debug)]
pub struct Question<'a> {
    /// The name of the vertex to start at.
    pub start: &'a str,
    /// Whether an edge leads only from its first vertex to its second.
    pub is_directed: bool,
    /// Vertices that are further away count as out of reach.
    pub max_hops: Option<usize>,
    /// Whether the names are public, and both parties learn all distances.
    pub shares_names: bool,
}

/// The search, with this party's input.
pub struct Bfs<'a> {
    question: Question<'a>,
    sizes: Sizes,
    own: [Graph<'a>; 2],
    /// Each party's names, if they are shared.
    shared: [Vec<String>; 2],
    /// The hops to make by sorting, if that is expected to be faster than a walk.
    sorted_hops: Option<usize>,
}

impl<'a> Bfs<'a> {
    /// Exchanges what is public. Each party passes its own edges, and none for the other.
    pub fn prepare(
        party: &Party,
        own: [Graph<'a>; 2],
        question: Question<'a>,
        scheme: Scheme,
    ) -> Result<Self> {
        let mut sizes = Sizes { names: [0; 2], arcs: [0; 2], is_directed: question.is_directed };
        let mut shared = [Vec::new(), Vec::new()];
        for owner in 0..2 {
            let edges = public::count(party, owner, own[owner].pairs.len(), limits::EDGES)?;
            sizes.arcs[owner] = edges * if question.is_directed { 1 } else { 2 };
            sizes.names[owner] = public::count(party, owner, own[owner].names.len(), 2 * edges)?;
            if question.shares_names {
                shared[owner] = public::names(party, owner, own[owner].names, sizes.names[owner])?;
            }
            if edges > 0 && sizes.names[owner] == 0 {
                return Err(public::impossible(owner));
            }
        }
        let mut search = Self { question, sizes, own, shared, sorted_hops: None };
        let setting = Setting::of(party)?;
        // No shortest path has more hops than this.
        let hops = question.max_hops.unwrap_or(usize::MAX).min(sizes.vertices().saturating_sub(1));
        let is_faster = |&hops: &usize| {
            setting.seconds(hops::estimate(sizes, hops, setting))
                < setting.seconds(search.estimate(scheme, setting))
        };
        search.sorted_hops = Some(hops).filter(|hops| scheme == Scheme::Auto && is_faster(hops));
        Ok(search)
    }

    /// Returns the names that this party knows, sorted.
    pub fn known_names(&self) -> Vec<String> {
        let mut names =
            [self.own[0].names, self.own[1].names, &self.shared[0], &self.shared[1]].concat();
        names.sort();
        names.dedup();
        names
    }

    /// Whether both parties have names, which neither can hold against the other's.
    pub fn matches_in_secret(&self) -> bool {
        !self.question.shares_names && !self.sizes.names.contains(&0)
    }
}

impl Program for Bfs<'_> {
    /// Each vertex that this party knows, by name, with its hops from the start if it can be reached.
    type Output = Vec<(String, Option<u64>)>;

    fn arrays(&self) -> Vec<(Shape, Demand)> {
        if self.sorted_hops.is_some() { Vec::new() } else { walk::arrays(self.sizes) }
    }

    fn other_work(&self, setting: Setting) -> Estimate {
        let sizes = self.sizes;
        match self.sorted_hops {
            Some(hops) => hops::estimate(sizes, hops, setting),
            None => {
                sizes.matching(setting, sizes.names[1] + sizes.arcs[1])
                    + walk::other_work(sizes, setting)
            }
        }
    }

    fn run(&self, party: &Party, scheme: Scheme) -> Result<Option<Self::Output>> {
        let graph = JointGraph::new(party, self.sizes, self.own, self.question.start)?;
        let bulk = &graph.bulk;
        let depths = match (self.sorted_hops, self.question.max_hops) {
            (Some(hops), _) => hops::depths(&graph, hops)?,
            (None, None) => walk::depths(&graph, scheme)?,
            (None, Some(hops)) => bulk.map(&[&walk::depths(&graph, scheme)?], |x| {
                x[0].below(hops as u128 + 2).select(&x[0], &x[0].party().constant(0, 1))
            })?,
        };
        let mut hops = BTreeMap::new();
        for owner in 0..2 {
            let depths = graph.by_name(owner, &depths)?;
            let names = if self.question.shares_names {
                &self.shared[owner]
            } else {
                self.own[owner].names
            };
            for receiver in
                (0..2).filter(|&receiver| receiver == owner || self.question.shares_names)
            {
                let shown = bulk.reveal(&depths, Audience::Only(receiver))?.into_iter().flatten();
                hops.extend(names.iter().cloned().zip(shown.map(|depth| depth.checked_sub(1))));
            }
        }
        Ok((party.me() < 2).then(|| hops.into_iter().collect()))
    }
}
