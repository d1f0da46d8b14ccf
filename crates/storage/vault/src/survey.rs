//! A verified view of a stored vault, for those who look at it without running an engine.

use std::sync::Arc;

use veilram_error::{Error, ErrorKind, Result};

use crate::checkpoint::{Manifest, StoredRoot};
use crate::context::{Context, Epoch, Mode};
use crate::format::{Notice, decode};
use crate::history::KnownHeads;
use crate::layout::Layout;
use crate::layouts;
use crate::log::{Kind, LogPosition, Source};
use crate::walk::Walk;

const ATTEMPTS: usize = 32;

/// Reads the vault from its root on. Beside other instances, what the root names may be deleted
/// meanwhile, so a failure counts only if the root is still the same, and if this machine's copies had
/// no part in it.
pub(crate) fn from_the_root<T>(
    context: &Context,
    mut read: impl FnMut(&KnownHeads<'_>, Arc<StoredRoot>) -> Result<T>,
) -> Result<T> {
    for _ in 0..ATTEMPTS {
        let known = context.known_heads()?;
        let root = Arc::new(StoredRoot::read(context)?);
        let generation = root.manifest.generation;
        match read(&known, root) {
            Err(error)
                if error.kind() == ErrorKind::Tampered
                    && context.mode != Mode::Exclusive
                    && (StoredRoot::read(context)?.manifest.generation > generation
                        || context.disk_cache.were_logs_suspect()) => {}
            outcome => return outcome,
        }
    }
    Err(Error::new(
        ErrorKind::Unreachable,
        "the other instances change the vault faster than this one can read it; try again",
    ))
}

/// Deletes this machine's copies of what a verified manifest no longer needs.
pub(crate) fn prune_copies(context: &Context, manifest: &Manifest) {
    let needs = manifest.needs();
    context.disk_cache.retain(|group| needs.includes(group));
}

pub(crate) struct Survey {
    pub epoch: Arc<Epoch>,
    pub manifest: Manifest,
    /// The layout as the manifest has it, without the logs' results.
    pub layout: Box<dyn Layout>,
    pub walk: Walk,
    pub root_size: u64,
    /// The tick is the manifest's. The next query and the capacity are those at the log's end.
    pub position: LogPosition,
}

impl Survey {
    pub fn take(context: &Arc<Context>, source: Source) -> Result<Self> {
        from_the_root(context, |known, root| {
            let manifest = root.manifest.clone();
            let epoch =
                Epoch::new(context, &manifest.keys.master, manifest.epoch, manifest.geometry);
            let mut position = manifest.position();
            let walk = Walk::through(&epoch, &manifest, Some(known), source, |entry| {
                match entry.kind {
                    Kind::Registration { first } => {
                        position.next_query =
                            position.next_query.max(first + entry.keys().len() as u64);
                    }
                    Kind::Notice { .. } => {
                        if let Notice::Grow(blocks) = decode(entry.payload)? {
                            position.capacity = position.capacity.max(blocks);
                        }
                    }
                    Kind::Result { live_blocks } => position.make_room(live_blocks),
                }
                Ok(())
            })?;
            prune_copies(context, &manifest);
            let layout = layouts::open(&epoch, &manifest);
            Ok(Self { epoch, manifest, layout, walk, root_size: root.bytes.len() as u64, position })
        })
    }
}
