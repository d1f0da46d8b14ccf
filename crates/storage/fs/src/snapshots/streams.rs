//! Writing the two streams of a backup.
//!
//! Their blocks gather in a local file, and go to the vault in *stages* that end where a class of size does.
//! So the storage sees an even pace within each stage, and in the end only the class of the total.

use veilram_error::Result;
use veilram_system::files::free_bytes;
use veilram_vault::{BlockId, Load, Work};

use super::journal::Journal;
use super::sealed_file::SealedFile;
use crate::commands::{FileSystem, StagingWriter};
use crate::format::{Blob, CONTENT_STREAM, NodeId, NodePrefix, PAGE_STREAM};
use crate::model::{BlockLimits, NodeRange, Orphan};
use crate::padding::{BatchSeries, NAME_COMMIT, tree_class};

/// The bytes of the first stage, and the most of any.
const FIRST_STAGE: u64 = 32 << 20;
const LARGEST_STAGE: u64 = 1 << 30;
/// A bulk load rewrites the whole vault, so its stages start larger and grow faster.
const FIRST_BULK_STAGE: u64 = 1 << 30;
const BULK_GROWTH: u64 = 3;
/// A stage takes at most this part of the free disk. A bulk load needs as much again.
const DISK_SHARE: u64 = 4;
/// The class of a night on which nothing or nearly nothing has changed.
const SMALLEST_CLASS: u64 = 2;
/// Up to this class, the blocks are written in the transaction that links them.
const SMALL_BACKUP: u64 = 18;

pub(super) struct Streams<'a, 'j> {
    files: &'a FileSystem,
    pub limits: BlockLimits,
    pub prefix: NodePrefix,
    pub journal: &'j mut Journal<'a>,
    /// The padding of the transaction that takes the lease.
    series: BatchSeries,
    /// For each stream, the bytes after its last whole block.
    tails: [Vec<u8>; 2],
    /// For each stream, the blocks that are whole, and those of them that are in the vault.
    made: [u64; 2],
    sent: [u64; 2],
    /// Holds the blocks of this stage, each after the number of its stream. This is `None` in a dry run.
    spool: Option<SealedFile<'a>>,
    /// The blocks and fillers that the stages have sent.
    padded_sent: u64,
    /// The total of blocks at which this stage ends.
    stage_end: u64,
    pub lease: Option<StagingWriter<'a>>,
}

impl<'a, 'j> Streams<'a, 'j> {
    pub fn new(
        files: &'a FileSystem,
        journal: &'j mut Journal<'a>,
        series: BatchSeries,
        is_dry_run: bool,
    ) -> Result<Self> {
        let (limits, prefix) = (files.volume.limits()?, files.volume.new_prefix());
        let spool = (!is_dry_run).then(|| SealedFile::scratch(files.store()));
        let (tails, made, sent, lease) = Default::default();
        let mut streams = Self {
            files,
            limits,
            prefix,
            journal,
            series,
            tails,
            made,
            sent,
            spool,
            padded_sent: 0,
            stage_end: 0,
            lease,
        };
        streams.stage_end = streams.next_stage_end();
        Ok(streams)
    }

    pub fn is_dry_run(&self) -> bool {
        self.spool.is_none()
    }

    fn next_stage_end(&self) -> u64 {
        let done = self.stage_end;
        let blocks = |bytes: u64| bytes / self.limits.block_size;
        let (wanted, largest) = match self.journal.header.is_bulk {
            true => (blocks(FIRST_BULK_STAGE).max(BULK_GROWTH * done), u64::MAX),
            false => (blocks(FIRST_STAGE).max(done + 1), LARGEST_STAGE),
        };
        let cache = self
            .files
            .store()
            .local_cache()
            .filter(|_| self.spool.as_ref().is_some_and(SealedFile::is_on_disk));
        let room = cache.and_then(|cache| free_bytes(&cache.folder)).unwrap_or(0) / DISK_SHARE;
        tree_class(wanted)
            .min(done + blocks(room.min(largest)).max(tree_class(self.limits.batch() as u64)))
    }

    /// Returns an empty blob at the end of a stream.
    pub fn end_of(&self, stream: u32) -> Blob {
        let offset = self.made[stream as usize] * self.limits.block_size
            + self.tails[stream as usize].len() as u64;
        Blob {
            stream: NodeId { prefix: self.prefix, number: stream },
            offset,
            length: 0,
            is_shared: true,
        }
    }

    /// Adds bytes to the stream of content.
    pub fn write_content(&mut self, bytes: &[u8]) -> Result<()> {
        self.write(CONTENT_STREAM, bytes)
    }

    /// Adds a blob to the stream of pages, within one block if it fits one.
    pub fn write_page(&mut self, bytes: &[u8]) -> Result<Blob> {
        let block_size = self.limits.block_size as usize;
        let room = block_size - self.tails[PAGE_STREAM as usize].len();
        if (room + 1..=block_size).contains(&bytes.len()) {
            self.write(PAGE_STREAM, &vec![0; room])?;
        }
        let blob = Blob { length: bytes.len() as u64, ..self.end_of(PAGE_STREAM) };
        self.write(PAGE_STREAM, bytes).map(|()| blob)
    }

    fn write(&mut self, stream: u32, mut bytes: &[u8]) -> Result<()> {
        let block_size = self.limits.block_size as usize;
        while !bytes.is_empty() {
            let tail = &mut self.tails[stream as usize];
            let part;
            (part, bytes) = bytes.split_at(bytes.len().min(block_size - tail.len()));
            tail.extend_from_slice(part);
            if tail.len() == block_size {
                self.end_block(stream)?;
            }
        }
        Ok(())
    }

    fn end_block(&mut self, stream: u32) -> Result<()> {
        if self.made.iter().sum::<u64>() == self.stage_end && !self.is_dry_run() {
            self.end_stage()?;
        }
        let tail = &mut self.tails[stream as usize];
        if let Some(spool) = &mut self.spool {
            spool.push(&[&[stream as u8], &tail[..]].concat());
        }
        tail.clear();
        self.made[stream as usize] += 1;
        Ok(())
    }

    fn end_stage(&mut self) -> Result<()> {
        self.send(self.stage_end)?;
        self.stage_end = self.next_stage_end();
        Ok(())
    }

    /// Ends both streams. If they are small, this returns their blocks and fillers for the caller to write.
    pub fn finish(&mut self) -> Result<Vec<(BlockId, Option<Vec<u8>>)>> {
        for stream in [CONTENT_STREAM, PAGE_STREAM] {
            if !self.tails[stream as usize].is_empty() {
                self.end_block(stream)?;
            }
        }
        let total: u64 = self.made.iter().sum();
        let padded = match total {
            _ if !self.files.volume.is_padded => total,
            ..=SMALLEST_CLASS => SMALLEST_CLASS,
            _ => tree_class(total),
        };
        if padded > SMALL_BACKUP || self.lease.is_some() {
            // The fillers go in the stages that blocks would, or the last stage would show the size.
            while self.stage_end < padded {
                self.end_stage()?;
            }
            return self.send(padded).map(|()| Vec::new());
        }
        self.files.store().make_room(padded + NAME_COMMIT)?;
        let mut next = reader(self.spool.as_ref(), self.prefix, self.sent);
        let block = |number| {
            if number >= total {
                return Ok((self.files.store().entropy().bytes(), None));
            }
            let mut value = Vec::new();
            next(&mut value).map(|id| (id, Some(value)))
        };
        (0..padded).map(block).collect()
    }

    /// Sends this stage's blocks, with fillers up to a total of `padded_total`.
    fn send(&mut self, padded_total: u64) -> Result<()> {
        let store = self.files.store();
        self.journal.flush();
        let lease = match &mut self.lease {
            Some(lease) => lease,
            none => {
                self.journal.header.last_run = Some(self.prefix);
                self.journal.write_header();
                let orphan = Orphan::Backup(NodeRange::new(self.prefix, 0), [0; 2]);
                none.insert(self.files.take_lease(orphan, self.series, |_| Ok(()))?)
            }
        };
        let sent: u64 = self.sent.iter().sum();
        let (count, padded) =
            (self.made.iter().sum::<u64>() - sent, padded_total - self.padded_sent);
        let batches = padded.div_ceil(self.limits.batch() as u64 - 1);
        let ordinary = Work { new_blocks: padded, ..Work::batches(padded + batches, batches) };
        let in_bulk = Work { new_blocks: padded, bulk_blocks: padded, ..Work::default() };
        let loader = store.bulk_loader().filter(|_| self.journal.header.is_bulk);
        let forecast = loader.map(|loader| loader.forecast()).transpose()?;
        let is_bulk =
            forecast.is_some_and(|it| it.traffic(in_bulk).bytes() < it.traffic(ordinary).bytes());
        self.files.reserve(count)?;
        store.check_disk_room(if is_bulk { in_bulk } else { ordinary })?;
        if !is_bulk {
            store.make_room(padded + NAME_COMMIT)?;
        }
        lease.claim = Some(self.made.map(|blocks| blocks as u32));
        let mut next = reader(self.spool.as_ref(), self.prefix, self.sent);
        lease.write(Load { count, next: &mut next }, padded, is_bulk)?;
        drop(next);
        (self.sent, self.padded_sent) = (self.made, padded_total);
        self.spool.iter_mut().for_each(|spool| spool.cut(0));
        Ok(())
    }
}

/// Returns what gives the blocks of a spool in turn. `numbers` are those of each stream's first.
fn reader(
    spool: Option<&SealedFile<'_>>,
    prefix: NodePrefix,
    mut numbers: [u64; 2],
) -> impl FnMut(&mut Vec<u8>) -> Result<BlockId> {
    let mut position = 0;
    move |value| {
        let frame = spool.expect("a dry run sends nothing").get(position)?;
        position = SealedFile::after(position, &frame);
        value.extend_from_slice(&frame[1..]);
        let number = &mut numbers[usize::from(frame[0])];
        *number += 1;
        Ok(NodeId { prefix, number: frame[0].into() }.block_id(*number - 1))
    }
}
