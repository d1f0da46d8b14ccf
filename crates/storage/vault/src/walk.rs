//! Reading the logs that follow a manifest, and verifying their chain.

use veilram_error::{Error, Result};

use crate::checkpoint::{Manifest, StoredRoot};
use crate::context::{Epoch, Mode};
use crate::format::{ChainEnd, Checksum, Object, altered};
use crate::history::{Head, History, KnownHeads};
use crate::log::{Entry, Frame, Frames, periods_from, read_log};
use crate::numbers::{Generation, Period};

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
        mut visit: impl FnMut(&Entry<'_>) -> Result<()>,
    ) -> Result<Self> {
        let pages = epoch.context.history_pages();
        let mut walk = Self {
            end: manifest.before_first_period,
            history: manifest.history.clone(),
            head: Head::default(),
            logs: Vec::new(),
            was_last_shared: false,
            was_shared_since_manifest: false,
        };
        let vouched = manifest.history.since(pages, walk.end.last_entry + 1)?;
        for period in periods_from(epoch, manifest.first_period)? {
            let mut bytes = read_log(epoch, period)?;
            let mut frames = Frames::new(epoch, period, 0, &mut bytes);
            let mut size = 0;
            let mut is_overtaken = false;
            while let Some(frame) = frames.next() {
                let entry = match frame {
                    Frame::Entry(entry) if walk.end.is_followed_by(&entry) => entry,
                    Frame::Torn => break,
                    _ if known.is_none() => break,
                    _ => return Err(frames.damage()),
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
            // was left behind.
            let now = StoredRoot::read(&epoch.context)?.manifest;
            if now.epoch != manifest.epoch || now.first_period > manifest.first_period {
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

/// Whether other instances have brought the root to this generation.
fn has_root_reached(epoch: &Epoch, generation: Generation) -> Result<bool> {
    Ok(epoch.context.mode != Mode::Exclusive
        && generation <= StoredRoot::read(&epoch.context)?.manifest.generation)
}
