//! Filling an operation's accesses up, so that the storage learns only its class of size.

mod accesses;
mod block_source;
mod classes;

pub(crate) use accesses::PaddedAccesses;
pub(crate) use block_source::{BlockSource, CachedBlocks, NextReads};
pub(crate) use classes::{
    BatchSeries, NAME_COMMIT, file_blocks, file_class, padded_count, path_reads, read_class,
    tree_class,
};
