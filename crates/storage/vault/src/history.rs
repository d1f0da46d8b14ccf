//! Detecting a rollback or a fork (section 5.6).
//!
//! An instance writes under a random *writer* name, after it has verified all that came before,
//! and takes a new name whenever entries that it offered were displaced. So a log entry's number and
//! writer pin the whole history up to it. The history lists each *turn*, where one writer follows
//! another, and outlives the logs: its tail lies in the manifest, and older parts in pages that are
//! linked by their hashes. It does the work of the paper's hash tree, with one leaf for each turn
//! in place of one for each period.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use veilram_error::{Error, Result};

use crate::context::Context;
use crate::manifest::{decode, encode};
use crate::place::Acquaintance;
use crate::run::altered;
use crate::server::{Name, Object};

const PAGE_TURNS: usize = 64;
const MAX_PAGE_TURNS: usize = 32 << 10;
const MAX_PAGE_SIZE: u64 = 1 << 20;

/// A point in a vault's history. Equal heads mean equal content.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Head {
    pub(crate) sequence: u64,
    pub(crate) generation: u64,
    pub(crate) writer: Name,
}

impl Head {
    /// The later of two heads of one history.
    pub(crate) fn latest(self, other: Option<Self>) -> Self {
        let other = other.unwrap_or_default();
        let later = if other.sequence > self.sequence { other } else { self };
        Self { generation: self.generation.max(other.generation), ..later }
    }
}

/// The heads that this machine has seen or was told to expect, each with its source. Take them
/// before reading the vault, or what another process adds meanwhile would look withheld.
pub(crate) struct KnownHeads {
    heads: Vec<(Head, &'static str)>,
    acquaintance: Acquaintance,
}

impl KnownHeads {
    pub fn recall(context: &Context) -> Result<Self> {
        let known = [
            (context.settings.memo.recall(&context.id)?, "this machine last saw"),
            (*context.last_head.lock(), "this process last saw"),
            (context.settings.expect_head, "--expect-head names"),
        ];
        let heads: Vec<_> =
            known.into_iter().filter_map(|(head, source)| Some((head?, source))).collect();
        Ok(Self { acquaintance: Acquaintance::recall(context, !heads.is_empty())?, heads })
    }

    /// Fails unless `history`, which ends at `now`, passes through all of them.
    pub fn check(&self, context: &Context, history: &History, now: Head) -> Result<()> {
        for &(head, source) in &self.heads {
            let what = if head.sequence > now.sequence || head.generation > now.generation {
                "rolled back"
            } else if history.writer_of(context, head.sequence)? != head.writer {
                "forked"
            } else {
                continue;
            };
            return Err(Error::tampered(format!(
                "the vault was {what}: it is at {now}, and its history lacks {head}, which \
                 {source}; if you restored an old copy on purpose, run `vault accept-rollback`"
            )));
        }
        self.acquaintance.check(context, now)
    }
}

impl fmt::Display for Head {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}-{}", self.sequence, self.generation, hex::encode(self.writer))
    }
}

impl FromStr for Head {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parse = || {
            let mut parts = text.trim().splitn(3, '-');
            let (sequence, generation) = (parts.next()?.parse().ok()?, parts.next()?.parse().ok()?);
            let writer = hex::decode(parts.next()?).ok()?.try_into().ok()?;
            Some(Self { sequence, generation, writer })
        };
        parse()
            .ok_or_else(|| Error::invalid(format!("{text:?} is not a head, as `info` prints it")))
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct History {
    /// The page with the turns before these.
    earlier: Option<Name>,
    /// The first entry of each writer.
    turns: Vec<(u64, Name)>,
}

impl History {
    pub fn note(&mut self, sequence: u64, writer: Name) {
        if self.turns.last().is_none_or(|last| last.1 != writer) {
            self.turns.push((sequence, writer));
        }
    }

    /// The head, given that `sequence` is the last entry.
    pub fn head(&self, sequence: u64, generation: u64) -> Head {
        let turn = self.turns[..self.turns.partition_point(|turn| turn.0 <= sequence)].last();
        Head { sequence, generation, writer: turn.map(|turn| turn.1).unwrap_or_default() }
    }

    /// Takes over `stored`, which is this history up to entry `sequence` with less of it in memory.
    pub fn rebase(&mut self, stored: &Self, sequence: u64) {
        let later = std::mem::replace(self, stored.clone()).turns;
        self.turns.extend(later.into_iter().filter(|turn| turn.0 > sequence));
    }

    pub fn writer_of(&self, context: &Context, sequence: u64) -> Result<Name> {
        let mut page = self.clone();
        while let Some(earlier) = page.page_before(sequence) {
            page = Self::read_page(context, earlier)?;
        }
        Ok(page.head(sequence, 0).writer)
    }

    /// This history with all turns from entry `sequence` on in memory.
    pub fn since(&self, context: &Context, sequence: u64) -> Result<Self> {
        let mut history = self.clone();
        while let Some(earlier) = history.page_before(sequence) {
            let later = std::mem::replace(&mut history, Self::read_page(context, earlier)?);
            history.turns.extend(later.turns);
        }
        Ok(history)
    }

    /// The page to read next, if the turn of entry `sequence` is not in memory.
    fn page_before(&self, sequence: u64) -> Option<Name> {
        self.earlier.filter(|_| self.turns.first().is_none_or(|turn| turn.0 > sequence))
    }

    /// Moves all but the last turn to a durable page, once there are enough of them.
    pub fn archive(&mut self, context: &Context) -> Result<()> {
        while self.turns.len() > PAGE_TURNS {
            let last = MAX_PAGE_TURNS.min(self.turns.len() - 1);
            let bytes = encode(&Self { earlier: self.earlier, turns: self.turns[..last].to_vec() });
            let name = page_name(context, &bytes);
            context.server.write(Object::History(name), &bytes)?;
            context.server.persist(&[Object::History(name)])?;
            *self = Self { earlier: Some(name), turns: self.turns.split_off(last) };
        }
        Ok(())
    }

    /// Pages are not secret: the storage sees for itself when a turn begins.
    fn read_page(context: &Context, name: Name) -> Result<Self> {
        let object = Object::History(name);
        let mut bytes = vec![0; context.server.size(object)?.min(MAX_PAGE_SIZE) as usize];
        context.server.stream(object, 0, &mut bytes)?;
        if page_name(context, &bytes) == name { decode(&bytes) } else { Err(altered(object)) }
    }
}

fn page_name(context: &Context, bytes: &[u8]) -> Name {
    context.master.derive("history page", bytes).hash(&[])
}
