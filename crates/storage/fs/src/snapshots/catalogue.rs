//! Reading and changing the list of snapshots.

use std::time::SystemTime;

use jiff::tz::TimeZone;
use jiff::{Timestamp, civil};
use veilram_crypto::checksum;
use veilram_error::{Error, Result};

use crate::attempt::{Attempt, Fault};
use crate::commands::FileSystem;
use crate::format::{
    Blob, CATALOGUE, CONTENT_STREAM, DESCRIPTION_VERSION, Description, KEPT_SUFFIX, Kind, LISTED,
    NodeId, NodePrefix, PAGE_STREAM, RUN_SUFFIX, SNAPSHOT_TOP, Time, decode, malformed, run_name,
    split_version,
};
use crate::model::{Attributes, Entry, Inode, Page};
use crate::nodes::{Transaction, View, Walker};
use crate::padding::NextReads;
use crate::path::VaultPath;
use crate::totals::Totals;

/// The state that a path of the vault had at one time.
#[derive(Clone, Debug)]
pub struct Snapshot {
    /// Twelve hex digits.
    pub id: String,
    /// When the backup began.
    pub time: SystemTime,
    /// The machine that made the backup.
    pub host: String,
    /// Where in the vault it was made.
    pub path: VaultPath,
    /// Whether this is what a backup replaced, which somebody else had written.
    pub is_kept: bool,
    /// What it holds. That is not known of one that was kept.
    pub totals: Option<Totals>,
    /// Its top, under its name in the catalogue.
    pub(crate) top: Entry,
}

/// What the catalogue says of one run of a backup.
#[derive(Clone)]
pub(crate) struct Run {
    pub time: Time,
    pub prefix: NodePrefix,
    pub is_listed: bool,
    pub content_length: u64,
    /// It ends the stream of pages. A run that was killed has an empty one.
    pub description: Blob,
    pub kept: Option<Entry>,
}

impl Run {
    /// Returns the run of a backup that did not finish, with the lengths of its streams.
    pub fn unfinished(prefix: NodePrefix, [content_length, pages_length]: [u64; 2]) -> Self {
        let stream = NodeId { prefix, number: PAGE_STREAM };
        let description = Blob { stream, offset: pages_length, length: 0, is_shared: true };
        Self { time: Time(0, 0), prefix, is_listed: false, content_length, description, kept: None }
    }

    pub fn name(&self) -> Vec<u8> {
        run_name(self.time, self.prefix)
    }

    pub fn kept_name(&self) -> Vec<u8> {
        let mut name = self.name();
        name.pop();
        name.push(KEPT_SUFFIX);
        name
    }

    /// Returns all of the stream of pages, and all of the stream of content.
    pub fn streams(&self) -> [Blob; 2] {
        let pages = Blob { offset: 0, length: self.description.end(), ..self.description };
        let stream = NodeId { prefix: self.prefix, number: CONTENT_STREAM };
        [pages, Blob { stream, length: self.content_length, ..pages }]
    }

    pub fn entry(&self) -> Entry {
        let mut attributes =
            Attributes::new(Kind::File, self.content_length).modified_at(self.time);
        attributes.mode = if self.is_listed { LISTED } else { 0 };
        attributes.extra.has_no_inode = true;
        attributes.extra.content = Some(self.description);
        Entry::new(&self.name(), NodeId { prefix: self.prefix, number: SNAPSHOT_TOP }, attributes)
    }

    fn of(entry: &Entry, kept: Option<Entry>) -> Result<Self> {
        let Attributes { mode, size, seconds, nanoseconds, extra, .. } = entry.attributes;
        let description =
            extra.content.ok_or_else(|| malformed("a snapshot without a description"))?;
        let (time, prefix) = (Time(seconds, nanoseconds), entry.node.prefix);
        Ok(Self {
            time,
            prefix,
            is_listed: mode == LISTED,
            content_length: size,
            description,
            kept,
        })
    }

    /// Returns its snapshots, from the bytes of its description.
    pub fn snapshots(&self, description: &[u8]) -> Result<Vec<Snapshot>> {
        let (_, rest) = split_version(description, DESCRIPTION_VERSION..=DESCRIPTION_VERSION)?;
        let (Description { host, path, top, extra, files, folders, bytes }, _) = decode(rest)?;
        let own = Entry { attributes: Attributes::from_stored(top, None, extra), ..self.entry() };
        let snapshot = |top: Entry, is_kept: bool| Snapshot {
            id: id_of(&top.name),
            time: self.time.into(),
            host: host.clone(),
            path: VaultPath::from_names(&path),
            is_kept,
            totals: (!is_kept).then_some(Totals { files, folders, bytes }),
            top,
        };
        let kept = self.kept.clone().map(|top| snapshot(top, true));
        Ok(kept.into_iter().chain(self.is_listed.then(|| snapshot(own, false))).collect())
    }
}

pub(super) fn id_of(name: &[u8]) -> String {
    hex::encode(&checksum(name)[..6])
}

/// Returns all runs that still take room, oldest first.
pub(crate) fn read_runs(walker: &mut Walker<'_>) -> Attempt<Vec<Run>> {
    walker.blocks.prepare_for(NextReads::Tree)?;
    let Some(catalogue) = walker.inodes(&[CATALOGUE])?.remove(0) else { return Ok(Vec::new()) };
    let mut runs = Vec::new();
    let mut kept: Option<Entry> = None;
    for entry in walker.entries(&catalogue, "".as_ref())? {
        match entry.name.split_last() {
            Some((&RUN_SUFFIX, stem)) => {
                runs.push(Run::of(&entry, kept.take().filter(|kept| kept.name.starts_with(stem)))?);
            }
            _ => kept = Some(entry),
        }
    }
    Ok(runs)
}

/// Returns the snapshots of these runs. A salvage passes over those whose description is lost.
pub(crate) fn read_snapshots(walker: &mut Walker<'_>, runs: &[Run]) -> Attempt<Vec<Snapshot>> {
    let runs: Vec<_> = runs.iter().filter(|run| run.is_listed || run.kept.is_some()).collect();
    let descriptions = walker.blobs(&runs.iter().map(|run| run.description).collect::<Vec<_>>())?;
    let mut snapshots = Vec::new();
    for (run, description) in runs.into_iter().zip(descriptions) {
        match description {
            Some(bytes) => snapshots.extend(run.snapshots(&bytes)?),
            None if walker.losses.is_some() => {}
            None => return Err(Fault::Changed),
        }
    }
    Ok(snapshots)
}

/// Returns the end of the day, or the moment, that a user has named. Without a zone it is local.
fn parse_time(text: &str) -> Option<SystemTime> {
    let local = |time: civil::DateTime| Some(time.to_zoned(TimeZone::system()).ok()?.timestamp());
    // A time is shown to the second, so it stands for all of that second.
    let last = |time: Timestamp| Timestamp::new(time.as_second(), 999_999_999).ok();
    let moment = match text.parse::<Timestamp>() {
        Ok(time) if time.subsec_nanosecond() > 0 => Some(time),
        Ok(time) => last(time),
        Err(_) if text.contains(':') => last(local(text.parse().ok()?)?),
        Err(_) => local(text.parse::<civil::Date>().ok()?.to_datetime(civil::Time::MAX)),
    };
    moment.map(Into::into)
}

/// Returns the one snapshot whose id begins so.
pub(super) fn by_id<'a>(all: &'a [Snapshot], id: &str) -> Result<&'a Snapshot> {
    let start = id.trim().to_ascii_lowercase();
    let mut found =
        all.iter().filter(|snapshot| start.len() >= 4 && snapshot.id.starts_with(&start));
    match (found.next(), found.next()) {
        (Some(snapshot), None) => Ok(snapshot),
        (None, _) => Err(Error::not_found(format!("there is no snapshot {id}"))),
        _ => Err(Error::invalid(format!("several snapshots begin with {id}; give more digits"))),
    }
}

/// Finds a snapshot by its id. `latest`, a date or a time stands for the last one until then whose
/// backup covered `path`.
pub(crate) fn choose<'a>(
    all: &'a [Snapshot],
    name: &str,
    path: &VaultPath,
) -> Result<&'a Snapshot> {
    let is_id = name.trim().bytes().all(|byte| byte.is_ascii_hexdigit());
    let until = match name {
        _ if is_id => return by_id(all, name),
        "latest" => None,
        _ => Some(parse_time(name).ok_or_else(|| {
            Error::invalid(format!(
                "{name:?} is neither a snapshot's id, \"latest\", nor a date such as 2026-12-31"
            ))
        })?),
    };
    let fits = |snapshot: &&Snapshot| {
        !snapshot.is_kept
            && snapshot.path.overlaps(path)
            && until.is_none_or(|end| snapshot.time <= end)
    };
    all.iter().rfind(fits).ok_or_else(|| match until {
        Some(_) => {
            Error::not_found(format!("there is no snapshot of {path} from {name} or before"))
        }
        None => Error::not_found(format!("there is no snapshot of {path}")),
    })
}

impl Snapshot {
    pub(crate) fn view(&self) -> View {
        View::new(self.path.names(), self.top.node, self.top.attributes, self.time.into())
    }
}

impl FileSystem {
    /// Returns the snapshots that cover `path`, oldest first.
    pub fn snapshots(&self, path: &VaultPath) -> Result<Vec<Snapshot>> {
        let mut all = self.read(|walker| {
            walker.view = None;
            read_runs(walker).and_then(|runs| read_snapshots(walker, &runs))
        })?;
        all.retain(|snapshot| snapshot.path.overlaps(path));
        Ok(all)
    }

    /// Returns a handle that reads a snapshot, in which files have the paths that they had then. It is
    /// named by its id, or else is the last that covers `path`: `latest`, or until a date or a time.
    pub fn at_snapshot(&self, name: &str, path: &VaultPath) -> Result<Self> {
        Ok(self.with_view(choose(&self.snapshots(&VaultPath::default())?, name, path)?.view()))
    }
}

impl Transaction<'_> {
    pub(super) fn catalogue(&mut self) -> Attempt<Inode> {
        let empty = || Inode::empty_folder(CATALOGUE, Inode::empty_root().attributes);
        Ok(self.try_inode(CATALOGUE)?.unwrap_or_else(empty))
    }

    pub(super) fn catalogue_entry(&mut self, name: &[u8]) -> Attempt<Option<Entry>> {
        let catalogue = self.catalogue()?;
        self.find_entry(&catalogue, name)
    }

    /// Adds, replaces or removes an entry. An empty catalogue takes no room.
    pub(super) fn set_catalogue_entry(&mut self, name: &[u8], entry: Option<Entry>) -> Attempt<()> {
        let mut catalogue = self.catalogue()?;
        self.set_entry(&mut catalogue, name, entry)?;
        if Page::decode(&catalogue.inline, CATALOGUE)?.is_empty() {
            self.write(CATALOGUE.inode_id(), None);
        }
        Ok(())
    }
}
