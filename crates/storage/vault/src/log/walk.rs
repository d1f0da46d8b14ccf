//! Reading the logs that follow a manifest, and verifying their chain.

use std::time::Duration;

use veilram_error::{Error, Result};

use super::period::result_size;
use super::{ENTRY_OVERHEAD, Entry, Frame, Frames, Link};
use crate::context::Epoch;
use crate::history::{Head, History, KnownHeads};
use crate::manifest::Manifest;
use crate::root::Root;
use crate::run::altered;
use crate::server::{Checksum, Cursor, Group, News, Object, TAIL_BYTES};

/// Room for notices, which take no query number.
const LOG_SLACK: u64 = 16 << 20;

/// What the logs turned out to hold.
pub(crate) struct Walk {
    pub link: Link,
    pub history: History,
    pub head: Head,
    pub logs: Vec<WalkedLog>,
    /// Whether the last entry's writer shared the vault, and whether any past the manifest did.
    pub was_shared: bool,
    pub has_shared_news: bool,
}

pub(crate) struct WalkedLog {
    pub period: u64,
    /// Up to the end of its last good entry.
    pub size: u64,
    /// What a crash left after that.
    pub torn: Option<Checksum>,
}

/// Adds to `news` the rest of its log, and the root as it is after that. Counts the requests.
pub(crate) fn read_on(epoch: &Epoch, at: Cursor, news: &mut News) -> Result<u64> {
    let per_query = result_size(epoch.geometry) + 16 + 2 * ENTRY_OVERHEAD;
    let longest = epoch.geometry.period * per_query as u64 + LOG_SLACK;
    let Some(entries) = &mut news.entries else { return Ok(0) };
    let (mut last, mut requests) = (entries.len(), 0);
    while last as u64 >= TAIL_BYTES {
        let offset = at.offset + entries.len() as u64;
        if offset > longest {
            return Err(altered(at.log));
        }
        let more = epoch.context.server.follow(Cursor { offset, ..at }, Duration::ZERO)?;
        (last, requests) = (more.entries.as_ref().map_or(0, Vec::len), requests + 1);
        entries.extend(more.entries.unwrap_or_default());
        news.root = more.root.or(news.root.take());
    }
    Ok(requests)
}

/// All that is stored of a period's log.
pub(crate) fn read_log(epoch: &Epoch, period: u64) -> Result<Vec<u8>> {
    let at = Cursor { log: epoch.log(period), offset: 0, root: None };
    let mut news = epoch.context.server.follow(at, Duration::ZERO)?;
    read_on(epoch, at, &mut news)?;
    Ok(news.entries.unwrap_or_default())
}

/// The stored logs of `epoch` from period `first` on, in order.
pub(crate) fn periods_from(epoch: &Epoch, first: u64) -> Result<Vec<u64>> {
    let period = |group| match group {
        Group::Log(name, period) if name == epoch.name && period >= first => Some(period),
        _ => None,
    };
    Ok(epoch.context.server.groups()?.into_iter().filter_map(period).collect())
}

impl Walk {
    /// Gives `visit` each entry in order. The history has to pass through the `known` heads.
    /// Without any, the logs end at the first bad entry past what the manifest vouches for.
    pub fn through(
        epoch: &Epoch,
        manifest: &Manifest,
        known: Option<&KnownHeads>,
        mut visit: impl FnMut(&Entry<'_>) -> Result<()>,
    ) -> Result<Self> {
        let (context, (first, mut link)) = (&epoch.context, manifest.first_log);
        let (mut history, mut logs) = (manifest.history.clone(), Vec::new());
        let vouched = manifest.history.since(context, link.sequence + 1)?;
        let generation_now = || Root::read(context).map(|stored| stored.manifest.generation);
        let (mut is_overtaken, mut was_shared, mut has_shared_news) = (false, false, false);
        for period in periods_from(epoch, first)? {
            let (mut bytes, mut size) = (read_log(epoch, period)?, 0);
            let mut frames = Frames::new(epoch, period, 0, &mut bytes);
            while let Some(frame) = frames.next() {
                match frame {
                    Frame::Entry(entry) if link.is_followed_by(&entry) => {
                        let generation = entry.author.generation;
                        if generation > manifest.generation {
                            // Others have moved on since the root was read, and so will we.
                            is_overtaken = context.is_shared() && generation <= generation_now()?;
                            if is_overtaken || known.is_none() {
                                break;
                            }
                            return Err(altered(epoch.log(period)));
                        }
                        // Two forks share their first entries, so the chain alone does not tie
                        // a log to its root. This comes before the entry is used for anything.
                        if entry.sequence <= manifest.sequence
                            && entry.author.writer != vouched.head(entry.sequence, 0).writer
                        {
                            return Err(Error::tampered(format!(
                                "the vault was forked: {} belongs to another history than its root",
                                epoch.log(period)
                            )));
                        }
                        visit(&entry)?;
                        link.follow(entry.kind, entry.tag);
                        if link.sequence > manifest.sequence {
                            history.note(link.sequence, entry.author.writer);
                            has_shared_news |= entry.author.is_shared;
                        }
                        was_shared = entry.author.is_shared;
                        size = frames.offset;
                    }
                    Frame::Torn => break,
                    _ if known.is_none() => break,
                    _ => return Err(frames.damage()),
                }
            }
            logs.push(WalkedLog { period, size, torn: frames.torn });
            if is_overtaken {
                break;
            }
        }
        if context.is_shared() && !logs.is_empty() {
            // One that was left behind may have written into a log that was deleted while we read it.
            let now = Root::read(context)?.manifest;
            if now.epoch != manifest.epoch || now.first_log.0 > first {
                return Err(Error::tampered(
                    "the vault's log is retired faster than it can be read",
                ));
            }
        }
        if link.sequence < manifest.sequence {
            return Err(Error::tampered(format!(
                "the vault's storage was altered: its log ends at entry {} of {}",
                link.sequence, manifest.sequence
            )));
        }
        let head = history.head(link.sequence, manifest.generation);
        known.iter().try_for_each(|known| known.check(context, &history, head))?;
        Ok(Self { link, history, head, logs, was_shared, has_shared_news })
    }

    /// Makes all that was read durable, since a killed writer may not have, and then remembers
    /// the head. In the other order an honest power cut would look like a rollback.
    pub fn settle(&self, epoch: &Epoch) -> Result<()> {
        let context = &epoch.context;
        let last = self.logs.iter().rfind(|log| log.size > 0);
        let unsure: Vec<_> =
            last.map(|log| epoch.log(log.period)).into_iter().chain([Object::Root]).collect();
        context.server.persist(&unsure)?;
        context.remember(self.head, false)
    }
}
