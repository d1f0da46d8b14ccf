//! The largest inputs. A party that announces a larger one has broken the protocol, so no peer can
//! make another allocate without bound.

/// The most bytes in the name of a vertex, a proposer or a reviewer.
pub const NAME_BYTES: usize = 1024;
/// The most edges that one party brings to a search of a graph.
pub const EDGES: usize = 1 << 22;
/// The most names on one side of a matching.
pub const SIDE_NAMES: usize = 4096;
/// The most numbers in a sorted list, a list of queries, a column or a list of picks.
pub const LIST_LENGTH: usize = 1 << 26;
