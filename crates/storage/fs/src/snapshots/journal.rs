//! This machine's notes on a backup that has not finished, by which the next one carries on.
//!
//! The notes only say which file became which blob. Whether that blob is in the vault is asked of the vault.

use std::os::unix::ffi::OsStrExt;

use veilram_error::Result;

use super::catalogue::{Run, read_runs};
use super::sealed_file::SealedFile;
use crate::commands::FileSystem;
use crate::format::{CONTENT_STREAM, JournalHeader, NodeId, NodePrefix, decode, encode};
use crate::local::Selection;
use crate::model::{Entry, Orphan, Page, Superblock};
use crate::nodes::written_blocks;
use crate::path::VaultPath;

/// The first byte of a frame.
const HEADER: u8 = 0;
const LEAF: u8 = 1;
const ENTRIES_IN_A_LEAF: usize = 40;

pub(super) struct Journal<'a> {
    file: SealedFile<'a>,
    pub header: JournalHeader,
    /// The positions of the leaves.
    pub leaves: Vec<u64>,
    unwritten: Vec<Entry>,
}

impl<'a> Journal<'a> {
    /// While a process has the journal, no other takes its backup for a killed one.
    pub fn open(files: &'a FileSystem, source: &Selection<'_>, path: &VaultPath) -> Self {
        let places = encode(&(source.unfollowed("".as_ref()).as_os_str().as_bytes(), path.names()));
        let hash: Option<[u8; 8]> =
            files.store().local_cache().map(|cache| cache.key.hash(&places));
        let name = format!("journal-{}", hex::encode(hash.unwrap_or_default()));
        let (mut header, mut leaves) = (JournalHeader::default(), Vec::new());
        let file = SealedFile::open(files.store(), &name, |position, frame| match frame {
            [HEADER, rest @ ..] => header = decode(rest).map(|(it, _)| it).unwrap_or_default(),
            _ => leaves.push(position),
        });
        Self { file, header, leaves, unwritten: Vec::new() }
    }

    pub fn write_header(&mut self) {
        self.file.push(&encode(&(HEADER, &self.header)));
    }

    /// Notes a file whose content has just been put into a stream.
    pub fn note(&mut self, entry: Entry) {
        self.unwritten.push(entry);
        if self.unwritten.len() >= ENTRIES_IN_A_LEAF {
            self.flush();
        }
    }

    pub fn flush(&mut self) {
        if !self.unwritten.is_empty() {
            let leaf = Page::encode_shared(&std::mem::take(&mut self.unwritten));
            self.leaves.push(self.file.push(&[&[LEAF], &leaf[..]].concat()));
        }
    }

    /// Returns the files of a leaf whose blobs are in the vault.
    pub fn stored_entries(&self, position: u64) -> Result<Vec<Entry>> {
        let Page::Leaf(mut entries) = Page::decode_shared(&self.file.get(position)?[1..])? else {
            return Ok(Vec::new());
        };
        entries.retain(|entry| {
            let Some(blob) = entry.attributes.extra.content else { return false };
            self.header
                .whole
                .iter()
                .any(|&(run, length)| run == blob.stream.prefix && blob.end() <= length)
        });
        Ok(entries)
    }

    /// Forgets all but the new tree's top, since the backup has ended.
    pub fn finish(&mut self, top: &Entry) {
        self.file.cut(0);
        self.header =
            JournalHeader { last_top: top.attributes.extra.content, ..JournalHeader::default() };
        self.leaves.clear();
        self.write_header();
    }

    /// Finds out what earlier runs have left. The streams of the last move from their lease into the
    /// catalogue, where they stay until the next collection.
    pub fn take_over(&mut self, files: &FileSystem, mut superblock: Superblock) -> Result<()> {
        let header = &mut self.header;
        if header.collections != superblock.collections.count {
            header.collections = superblock.collections.count;
            header.whole.clear();
        }
        if !header.whole.is_empty() {
            // The vault may have been set back to an old copy.
            let runs = files.read(read_runs)?;
            header.whole.retain(|(prefix, _)| runs.iter().any(|run| run.prefix == *prefix));
        }
        if let Some(prefix) = header.last_run.take()
            && let Some(&mut Orphan::Backup(_, bounds)) = superblock.leased(prefix)
        {
            header
                .whole
                .extend(enter_unfinished(files, prefix, bounds)?.map(|length| (prefix, length)));
        }
        Ok(())
    }
}

/// Returns how much of the run's content was written, unless a sweep has taken the run meanwhile.
fn enter_unfinished(
    files: &FileSystem,
    prefix: NodePrefix,
    bounds: [u32; 2],
) -> Result<Option<u64>> {
    let block_size = files.volume.limits()?.block_size;
    let stream = NodeId { prefix, number: CONTENT_STREAM };
    let written = written_blocks(&files.volume.accesses()?, stream, bounds[0].into(), 0)?.start;
    files.volume.change(|transaction| {
        let Some(&mut Orphan::Backup(_, bounds)) = transaction.superblock.leased(prefix) else {
            return Ok(None);
        };
        transaction.superblock.end_lease(prefix);
        let run = Run::unfinished(prefix, bounds.map(|blocks| u64::from(blocks) * block_size));
        transaction.set_catalogue_entry(&run.name(), Some(run.entry()))?;
        Ok(Some(written * block_size))
    })
}
