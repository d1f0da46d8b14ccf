//! Reading the logs that follow a manifest, and verifying their chain.

use veilram_error::{Error, Result};

use crate::checkpoint::{Manifest, StoredRoot};
use crate::context::{Epoch, Mode};
use crate::format::{ChainEnd, Checksum, Object, altered};
use crate::history::{Head, History, KnownHeads};
use crate::layout::WorkerPool;
use crate::log::{Entry, Frame, Frames, Source, periods_from, read_log_from};
use crate::numbers::{Generation, Period};

/// The most bytes of logs that are fetched before they are used.
const READ_AHEAD_BYTES: u64 = 32 << 20;

/// What the logs turned out to hold.
pub(crate) struct Walk {
    pub end: ChainEnd,
    pub history: History,
    pub head: Head,
    pub logs: Vec<WalkedLog>,
    /// Whether the writer of the last entry shared the vault.
    pub was_last_shared: bool,
    /// Whether the writer of any entry past the manifest did.
    pub was_shared_since_manifest: bool,
}

pub(crate) struct WalkedLog {
    pub period: Period,
    /// The size up to the end of its last good entry.
    pub size: u64,
    /// The checksum of what a crash left after that.
    pub torn: Option<Checksum>,
}

impl Walk {
    /// Gives `visit` each entry in order. The history has to pass through the `known` heads.
    /// Without any, the logs end at the first bad entry past what the manifest vouches for.
    pub fn through(
        epoch: &Epoch,
        manifest: &Manifest,
        known: Option<&KnownHeads<'_>>,
        source: Source,
        mut visit: impl FnMut(&Entry<'_>) -> Result<()>,
    ) -> Result<Self> {
        let pages = epoch.history_pages();
        let roster = manifest.keys.verified_roster(epoch.context.id)?;
        known.iter().try_for_each(|known| known.check_roster(roster.as_ref()))?;
        let mut walk = Self {
            end: manifest.before_first_period,
            history: manifest.history.clone(),
            head: Head::default(),
            logs: Vec::new(),
            was_last_shared: false,
            was_shared_since_manifest: false,
        };
        let vouched = manifest.history.since(pages, walk.end.last_entry + 1)?;
        let periods = periods_from(epoch, manifest.first_period)?;
        for log in read_logs(epoch, &periods, source) {
            let (period, (mut bytes, from_copy)) = log?;
            let mut frames = Frames::new(epoch, period, 0, &mut bytes);
            let mut size = 0;
            let mut is_overtaken = false;
            while let Some(frame) = frames.next() {
                let entry = match frame {
                    Frame::Entry(entry) if walk.end.is_followed_by(&entry) => entry,
                    // Only the storage's own bytes can show that a log is torn.
                    Frame::Torn if size >= from_copy => break,
                    _ if known.is_none() => break,
                    _ => {
                        epoch.context.disk_cache.distrust_logs();
                        return Err(frames.damage());
                    }
                };
                if entry.author.generation > manifest.generation {
                    // Others may have moved on since the root was read. The engine follows later.
                    is_overtaken = has_root_reached(epoch, entry.author.generation)?;
                    if is_overtaken || known.is_none() {
                        break;
                    }
                    return Err(altered(epoch.log(period)));
                }
                // Two forks share their first entries, so the chain alone does not tie a log to its
                // root. This check comes before the entry is used for anything.
                if entry.number <= manifest.last_entry
                    && entry.author.writer != vouched.recent_writer(entry.number)
                {
                    return Err(Error::tampered(format!(
                        "the vault was forked: {} belongs to another history than its root",
                        epoch.log(period)
                    )));
                }
                visit(&entry)?;
                walk.follow(&entry, manifest);
                size = frames.offset;
            }
            walk.logs.push(WalkedLog { period, size, torn: frames.torn });
            if is_overtaken {
                break;
            }
        }
        walk.check_end(epoch, manifest)?;
        walk.head = walk.history.head(walk.end.last_entry, manifest.generation);
        known.iter().try_for_each(|known| known.check(pages, &walk.history, walk.head))?;
        if let Some(roster) = roster.filter(|_| known.is_some()) {
            // Looking must work without a state folder. An access fails later, when it keeps its head.
            let _ = epoch.context.remember_roster(&roster);
        }
        Ok(walk)
    }

    fn follow(&mut self, entry: &Entry<'_>, manifest: &Manifest) {
        self.end.follow(entry.kind, entry.tag);
        self.was_last_shared = entry.author.is_sharing;
        if entry.number > manifest.last_entry {
            self.history.note(entry.number, entry.author.writer);
            self.was_shared_since_manifest |= entry.author.is_sharing;
        }
    }

    fn check_end(&self, epoch: &Epoch, manifest: &Manifest) -> Result<()> {
        if epoch.context.mode != Mode::Exclusive && !self.logs.is_empty() {
            // A log may have been deleted while it was read, and then made anew by an instance that
            // was left behind. An entry in a log that is still needed vouches for all before it.
            let last = self.logs.iter().rfind(|log| log.size > 0);
            let last = last.map_or(manifest.first_period, |log| log.period);
            let now = StoredRoot::read(&epoch.context)?.manifest;
            if now.epoch != manifest.epoch || now.first_period > last {
                return Err(Error::tampered(
                    "the vault's log is retired faster than it can be read",
                ));
            }
        }
        if self.end.last_entry < manifest.last_entry {
            return Err(Error::tampered(format!(
                "the vault's storage was altered: its log ends at entry {} of {}",
                self.end.last_entry, manifest.last_entry
            )));
        }
        Ok(())
    }

    /// Makes all that was read durable, since a killed writer may not have, and then remembers
    /// the head. In the other order an honest power cut would look like a rollback.
    pub fn make_durable(&self, epoch: &Epoch) -> Result<()> {
        let last = self.logs.iter().rfind(|log| log.size > 0);
        let unsure: Vec<_> =
            last.map(|log| epoch.log(log.period)).into_iter().chain([Object::Root]).collect();
        epoch.context.server.persist(&unsure)?;
        epoch.context.heads.remember(self.head)
    }
}

/// Yields each period with its log, and how much of that is from this machine's copy. Over a network,
/// several are fetched at once.
fn read_logs(
    epoch: &Epoch,
    periods: &[Period],
    source: Source,
) -> impl Iterator<Item = Result<(Period, (Vec<u8>, u64))>> {
    let workers = WorkerPool::new(&epoch.context);
    let at_once = match epoch.context.mode {
        Mode::Exclusive => 1,
        Mode::Shared(_) => (READ_AHEAD_BYTES / epoch.geometry.period_bytes()).max(1),
    };
    periods.chunks(at_once as usize).flat_map(move |periods| {
        let read = |number: u64, _: &mut Vec<u8>| {
            let period = periods[number as usize];
            Ok((period, read_log_from(epoch, period, source)?))
        };
        match workers.run(periods.len() as u64, read) {
            Ok(mut logs) => {
                logs.sort_by_key(|&(period, _)| period);
                logs.into_iter().map(Ok).collect()
            }
            Err(error) => vec![Err(error)],
        }
    })
}

/// Whether other instances have brought the root to this generation.
fn has_root_reached(epoch: &Epoch, generation: Generation) -> Result<bool> {
    Ok(epoch.context.mode != Mode::Exclusive
        && generation <= StoredRoot::read(&epoch.context)?.manifest.generation)
}
