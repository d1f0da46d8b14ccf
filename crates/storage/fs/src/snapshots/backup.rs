//! Making a path equal to a local tree, and keeping that state as a snapshot.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::path::PathBuf;
use std::time::SystemTime;

use veilram_error::{Error, ErrorKind, Result, Skipped};
use veilram_vault::BlockId;

use super::builder::{Builder, Findings};
use super::catalogue::{Run, Snapshot, id_of, read_runs, read_snapshots};
use super::journal::Journal;
use super::known::{KnownContent, Leaf};
use super::page_cache::PageCache;
use super::previous::Previous;
use super::streams::Streams;
use crate::attempt::Attempt;
use crate::commands::{Differences, FileSystem, Reached, StagingWriter};
use crate::format::{Blob, CONTENT_STREAM, DESCRIPTION_VERSION, Description, Time, encode};
use crate::local::{Describer, Selection, cannot_read};
use crate::model::{Entry, Superblock};
use crate::nodes::{Transaction, Walker};
use crate::padding::{BatchSeries, NAME_COMMIT};
use crate::path::VaultPath;
use crate::totals::{Progress, Totals};

/// How often a backup starts over because a collection has run beside it. It keeps what it has stored.
const ATTEMPTS: usize = 16;
/// A backup leaves so many other pages in the cache for each of its own.
const CACHE_SLACK: usize = 7;
/// A cache of fewer pages is never worth pruning.
const FEW_PAGES: usize = 1 << 14;

/// How to back up.
#[derive(Clone, Debug, Default)]
pub struct BackupOptions {
    /// Names this machine in the snapshot. By default it is the host's name.
    pub host: Option<String>,
    /// The time of the snapshot. By default it is now.
    pub time: Option<SystemTime>,
    /// Whether to report what would change, and change nothing.
    pub is_dry_run: bool,
    /// Whether a source that has become empty is taken as it is.
    pub allows_empty: bool,
    /// See [`PutOptions::bulk`](crate::PutOptions::bulk).
    pub bulk: bool,
}

/// What a backup did.
#[derive(Clone, Debug)]
pub struct BackupReport {
    /// The id of the new snapshot, unless it was a dry run.
    pub snapshot: Option<String>,
    /// The id of the snapshot that has what others had written at the path, if they had.
    pub kept: Option<String>,
    /// What the vault did not have yet.
    pub copied: Totals,
    /// All that the snapshot holds.
    pub all: Totals,
    /// What vanished, changed or could not be read meanwhile.
    pub skipped: Vec<Skipped>,
    /// What belongs to the vault itself, and why.
    pub left_out: Vec<(PathBuf, &'static str)>,
    /// In a dry run, what would change. Of a folder that goes, only its own path is there.
    pub differences: Differences,
    /// Why room that nothing needs any more could not be freed afterwards.
    pub unfreed: Option<Error>,
}

/// What the vault has when a backup begins.
#[derive(Default)]
struct Base {
    superblock: Superblock,
    /// The path as it is stored, with what is there.
    top: Option<(VaultPath, Entry)>,
    previous: Previous,
    known: KnownContent,
    pages: HashSet<Blob>,
    /// The content of a top that may be replaced, since this source or a snapshot accounts for it.
    replaceable: Option<Blob>,
    /// That snapshot, if there is one.
    last_snapshot: Option<Snapshot>,
}

/// All that the last transaction needs.
struct Commit<'c> {
    path: &'c VaultPath,
    top: &'c Entry,
    run: &'c Run,
    /// The count of collections when the backup began.
    collections: u32,
    lease: Option<&'c StagingWriter<'c>>,
    blocks: &'c [(BlockId, Option<Vec<u8>>)],
    /// Whether killed runs have left blocks that may be garbage now.
    has_leftovers: bool,
    replaceable: Option<Blob>,
}

/// How the last transaction ended.
struct Committed {
    kept: Option<Entry>,
    /// Whether all that backups wrote of the old tree is sure to be in a snapshot.
    is_all_in_snapshots: bool,
    is_collection_due: bool,
}

impl Base {
    fn read(
        walker: &mut Walker<'_>,
        path: &VaultPath,
        own_top: Option<Blob>,
        cache: &mut PageCache<'_>,
    ) -> Attempt<Self> {
        // This comes first, so that no collection that could free what is read here goes unnoticed.
        let mut base = Self { superblock: walker.superblock()?, ..Self::default() };
        base.top = walker.resolve_entry(path)?;
        let top = base.top.as_ref().map(|(_, top)| top);
        base.previous = top.map(|top| Previous::read(walker, top)).transpose()?.unwrap_or_default();
        let mut folders = base.previous.shared_folders.clone();
        let content = top
            .filter(|top| top.attributes.is_backed_up())
            .and_then(|top| top.attributes.extra.content);
        base.replaceable = own_top;
        if content.is_none() || content != own_top {
            // Others may have removed files here that the last snapshot still has.
            let runs = read_runs(walker)?;
            let snapshots = read_snapshots(walker, &runs)?;
            let last = snapshots.iter().rfind(|it| !it.is_kept && it.path.names() == path.names());
            folders.extend(last.and_then(|last| last.top.attributes.top_page()));
            let has_top =
                |it: &&Snapshot| content.is_some() && it.top.attributes.extra.content == content;
            base.last_snapshot = snapshots.iter().rfind(has_top).cloned();
            base.replaceable = content.filter(|_| base.last_snapshot.is_some());
        }
        let Self { known, pages, .. } = &mut base;
        cache
            .walk(walker, folders, pages, |blob, bytes, page| known.add_page(blob, bytes, page))?;
        Ok(base)
    }
}

impl FileSystem {
    /// Makes `path` equal to the source, in one step, and keeps that state as a snapshot.
    pub fn backup(
        &self,
        source: &Selection<'_>,
        path: &VaultPath,
        options: &BackupOptions,
        progress: Progress<'_>,
    ) -> Result<BackupReport> {
        self.check_writable()?;
        if path.name().is_none() {
            return Err(Error::invalid(
                "a backup needs a path of its own in the vault, and not the root",
            ));
        }
        let time = Time::from(options.time.unwrap_or_else(SystemTime::now));
        if time.0 < 0 {
            return Err(Error::invalid("a snapshot cannot be dated before 1970"));
        }
        let mut backup = Backup {
            files: self,
            source,
            options,
            time,
            journal: Journal::open(self, source, path),
            cache: PageCache::open(self.store()),
        };
        for _ in 0..ATTEMPTS {
            if let Some(report) = backup.attempt(path, progress)? {
                return Ok(report);
            }
        }
        Err(Error::other("others kept forgetting snapshots meanwhile; try again"))
    }
}

struct Backup<'a> {
    files: &'a FileSystem,
    source: &'a Selection<'a>,
    options: &'a BackupOptions,
    time: Time,
    journal: Journal<'a>,
    cache: PageCache<'a>,
}

impl Backup<'_> {
    /// Reads what the vault has, and what a killed run has left.
    fn prepare(&mut self, path: &VaultPath) -> Result<Base> {
        let files = self.files;
        let is_unused =
            files.store().bulk_loader().map(|it| it.is_unused()).transpose()? == Some(true);
        if !self.options.is_dry_run {
            // After a first access the vault counts as used, so the next run has to find this noted.
            self.journal.header.is_bulk |= is_unused || self.options.bulk;
            self.journal.write_header();
        }
        let mut base = match is_unused {
            true => Base::default(),
            false => files.read(|walker| {
                Base::read(walker, path, self.journal.header.last_top, &mut self.cache)
            })?,
        };
        if !self.options.is_dry_run {
            self.journal.take_over(files, base.superblock.clone())?;
            self.journal.write_header();
            for &position in &self.journal.leaves {
                base.known.add_leaf(Leaf::Noted(position), &self.journal.stored_entries(position)?);
            }
        }
        base.known.sort();
        Ok(base)
    }

    /// Returns `None` if a collection may have freed blobs that the new tree has.
    fn attempt(
        &mut self,
        path: &VaultPath,
        progress: Progress<'_>,
    ) -> Result<Option<BackupReport>> {
        let Self { files, source, options, time, .. } = *self;
        let found = fs::metadata(&source.top).or_else(|_| fs::symlink_metadata(&source.top));
        let found = found.map_err(cannot_read(&source.top))?;
        let describer = Describer::new(&found);
        path.check_fits(describer.attributes(&found).kind)?;
        let Base { superblock, top, previous, known, mut pages, replaceable, last_snapshot } =
            self.prepare(path)?;
        let (path, old) = top.map_or((path.clone(), None), |(path, top)| (path, Some(top)));
        let has_leftovers = !self.journal.header.whole.is_empty();
        let limits = files.volume.limits()?;
        // The catalogue is read like one more name of the path.
        let series = |commit| BatchSeries::transaction(path.names().len() + 1, 1, commit, limits);
        let mut streams =
            Streams::new(files, &mut self.journal, series(NAME_COMMIT), options.is_dry_run)?;
        let mut builder = Builder {
            files,
            source,
            describer,
            allows_empty: options.allows_empty,
            streams: &mut streams,
            cache: &mut self.cache,
            previous,
            known,
            linked: HashMap::new(),
            findings: Findings::default(),
            progress,
        };
        let built = builder.build(old);
        let Builder { findings, known, .. } = builder;
        pages.extend(known.pages.into_values());
        if options.is_dry_run {
            return built.map(|_| Some(report(findings, None, None)));
        }
        let own_host = || rustix::system::uname().nodename().to_string_lossy().into_owned();
        let host = options.host.clone().unwrap_or_else(own_host);
        let ended = built.and_then(|top| {
            let description = streams.write_page(&describe(&path, &top, findings.all, &host))?;
            let content_length = streams.end_of(CONTENT_STREAM).offset;
            let run = Run {
                time,
                prefix: streams.prefix,
                is_listed: true,
                content_length,
                description,
                kept: None,
            };
            let blocks = streams.finish()?;
            files.make_way(&path)?;
            let (collections, lease) = (superblock.collections.count, streams.lease.as_ref());
            let commit = Commit {
                path: &path,
                top: &top,
                run: &run,
                collections,
                lease,
                blocks: &blocks,
                has_leftovers,
                replaceable,
            };
            let committed = files
                .edit(series(NAME_COMMIT + blocks.len() as u64), |it| it.link_backup(&commit))?;
            Ok(committed.map(|committed| (top, run, committed)))
        });
        // After any other failure, the next run carries on with what is stored.
        if let (Err(error), Some(lease)) = (&ended, &streams.lease)
            && error.kind() == ErrorKind::Full
        {
            let _ = lease.abandon();
        }
        drop(streams);
        let Some((top, run, committed)) = ended? else { return Ok(None) };
        self.journal.finish(&top);
        let foreign = last_snapshot.filter(|last| last.host != host).map(|last| last.id);
        let kept = committed.kept.as_ref().map(|kept| id_of(&kept.name));
        let mut report = report(findings, Some(id_of(&run.name())), kept.or(foreign));
        match self.tidy_up(&committed, &top, &pages, &mut report) {
            Err(error) if error.kind() == ErrorKind::Tampered => return Err(error),
            tidied => report.unfreed = tidied.err(),
        }
        Ok(Some(report))
    }

    /// Frees what nothing needs any more. `pages` are those that the cache has to keep.
    fn tidy_up(
        &mut self,
        committed: &Committed,
        top: &Entry,
        pages: &HashSet<Blob>,
        report: &mut BackupReport,
    ) -> Result<()> {
        let files = self.files;
        if let Some(kept) = &committed.kept
            && files.holds_nothing_new(kept, top, committed.is_all_in_snapshots, &self.cache)?
        {
            files.remove_kept(&kept.name)?;
            report.kept = None;
        }
        match committed.is_collection_due {
            true => files.collect(&mut self.cache),
            false => self.cache.prune(pages, CACHE_SLACK + FEW_PAGES / pages.len().max(1)),
        }
    }
}

fn describe(path: &VaultPath, top: &Entry, all: Totals, host: &str) -> Vec<u8> {
    let description = Description {
        host: host.into(),
        path: path.names().to_vec(),
        top: top.attributes.to_stored(),
        extra: top.attributes.extra,
        files: all.files,
        folders: all.folders,
        bytes: all.bytes,
    };
    encode(&(DESCRIPTION_VERSION, description))
}

fn report(findings: Findings, snapshot: Option<String>, kept: Option<String>) -> BackupReport {
    let Findings { copied, all, skipped, left_out, differences } = findings;
    BackupReport { snapshot, kept, copied, all, skipped, left_out, differences, unfreed: None }
}

impl Transaction<'_> {
    fn link_backup(&mut self, commit: &Commit<'_>) -> Attempt<Option<Committed>> {
        let Commit { path, top, run, .. } = *commit;
        if self.superblock.collections.count != commit.collections {
            return Ok(None);
        }
        let path = self.target_path(path)?;
        let (above, name) = path.split()?;
        let folder = self.make_folders(Reached::ROOT, above, usize::MAX)?.folder;
        let old = self.lookup(folder.name(name))?;
        let is_replaceable = |old: &Entry| {
            let content = old.attributes.extra.content;
            old.attributes.is_backed_up()
                && (content == commit.replaceable || content == top.attributes.extra.content)
        };
        let backed_up = old.as_ref().filter(|old| is_replaceable(old));
        if backed_up.is_none_or(|old| {
            (old.attributes, old.fingerprint) != (top.attributes, top.fingerprint)
        }) {
            // A folder keeps its id, and so do the unchanged files in it, which a mount may have open. That
            // is safe only while none of them has ever had an inode.
            let same =
                backed_up.filter(|old| old.attributes.is_folder() && top.attributes.is_folder());
            let node = same.map_or_else(|| self.new_node(), |old| old.node);
            self.set_name(
                folder.name(name),
                Some(Entry { name: name.to_vec(), node, ..top.clone() }),
            )?;
            self.superblock.detachments += 1;
        }
        // What others wrote moves into the catalogue in the same step, so none of their writes is lost.
        let kept = old
            .filter(|old| !is_replaceable(old))
            .map(|old| Entry { name: run.kept_name(), ..old });
        for entry in kept.iter().cloned().chain([run.entry()]) {
            self.set_catalogue_entry(&entry.name.clone(), Some(entry))?;
        }
        commit.lease.map(|lease| lease.end_lease(self)).transpose()?;
        commit.blocks.iter().for_each(|(id, value)| self.write(*id, value.clone()));
        // A collection that is looking for what is needed has not seen this snapshot, and has to look again.
        self.superblock.renames += 1;
        let collections = &mut self.superblock.collections;
        let is_all_in_snapshots = !collections.has_loose_blobs && !collections.is_due;
        collections.is_due |= kept.is_some() || commit.has_leftovers;
        Ok(Some(Committed { kept, is_all_in_snapshots, is_collection_due: collections.is_due }))
    }
}
