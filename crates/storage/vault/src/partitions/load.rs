//! Learning from the runs' headers which records they hold, when an instance starts.
//!
//! Every header of a live run is read, whole and in the manifest's order, so this shows nothing.

use veilram_error::Result;

use super::header::{Fate, Header};
use super::partition::Partition;
use super::run::Run;
use crate::context::Context;
use crate::format::altered;
use crate::numbers::QueryNumber;
use crate::record::BlockKey;

/// Fills in the runs that are live at `now`, and gives `take` each key with its version, if that is
/// alive as far as the headers tell. Made-up keys pad the count to the runs' room.
pub(super) fn read_headers(
    context: &Context,
    partitions: &mut [Partition],
    now: QueryNumber,
    mut take: impl FnMut(BlockKey, Option<QueryNumber>),
) -> Result<()> {
    let all = partitions.iter().flat_map(|partition| &partition.runs);
    let runs: Vec<_> = all.map(|held| held.run.clone()).filter(|run| run.is_live(now)).collect();
    let wanted: Vec<_> = runs.iter().map(|run| (run.segment(0), run.size.header_size)).collect();
    let open = |number: usize, sealed: &mut [u8]| Header::open(&runs[number], sealed);
    let mut headers = Vec::new();
    context.disk_cache.read_headers(&*context.server, &wanted, open, |number, header| {
        headers.push(header);
        let run = &runs[number];
        let partition = &mut partitions[run.shape.partition as usize];
        if run.shape.cut == partition.covered {
            fill(partition, run, &std::mem::take(&mut headers), &mut take)?;
        }
        Ok(())
    })
}

/// `headers` are those of the partition's live runs, of which `newest` is the last.
fn fill(
    partition: &mut Partition,
    newest: &Run,
    headers: &[Header],
    take: &mut impl FnMut(BlockKey, Option<QueryNumber>),
) -> Result<()> {
    for (held, header) in partition.runs.iter_mut().zip(headers) {
        held.fill(header.entries.iter().map(|&(_, version)| version).collect());
        if held.run.name != newest.name {
            let fates = headers.last().and_then(|last| last.fates_of(&held.run));
            let fates = fates.ok_or_else(|| altered(newest.segment(0)))?;
            held.fates.copy_from_slice(&fates[..header.entries.len()]);
        }
        for (&(key, version), &fate) in header.entries.iter().zip(&held.fates) {
            take(key, (fate == Fate::Alive).then_some(version));
        }
        let start = BlockKey::from_le_bytes(held.run.name.0);
        for number in header.entries.len() as u64..held.run.size.room {
            take(start.wrapping_add(number.into()).wrapping_mul(0x9E37_79B9_7F4A_7C15), None);
        }
    }
    Ok(())
}
