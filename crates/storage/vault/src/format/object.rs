//! The names of what a vault stores, as paths in a store and as `vault serve` is sent them.

use std::fmt;

use serde::{Deserialize, Serialize};
use veilram_error::Error;
use veilram_shuffle::Piece;

use crate::names::{EpochName, PageName, RunName, ShuffleName};
use crate::numbers::Period;

pub(crate) const ROOT: &str = "root";
pub(crate) const FOLDERS: [&str; 3] = ["runs", "cells", "log"];

/// A BLAKE3 hash.
pub type Checksum = [u8; 32];

/// One stored object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the fields are the parts of the name")]
pub enum Object {
    /// The wrapped key and the manifest.
    Root,
    /// Part of a bucket of a run.
    Segment { run: RunName, bucket: u64, segment: u64 },
    /// Pages of a run's filter.
    Filter { run: RunName, column: u64, part: u64 },
    /// Cells of a shuffle under way.
    Cells { shuffle: ShuffleName, step: u64, part: u64 },
    /// The queries and results of one period.
    Log { epoch: EpochName, period: Period },
    /// An old part of the history.
    History(PageName),
}

/// Objects that are deleted together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Group {
    /// A run with its filter.
    Run(RunName),
    /// The cells of a shuffle.
    Cells(ShuffleName),
    /// The log of an epoch's period.
    Log(EpochName, Period),
}

/// How far an instance has followed the vault.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Cursor {
    /// The log that it is in.
    pub log: Object,
    /// The bytes of that log that it has.
    pub offset: u64,
    /// The root that it knows, if it wants to hear of another.
    pub root: Option<Checksum>,
}

impl Object {
    pub(crate) fn cells(shuffle: ShuffleName, Piece { step, part }: Piece) -> Self {
        Self::Cells { shuffle, step, part }
    }

    /// Returns `None` for the root and the history, which are never deleted.
    pub fn group(self) -> Option<Group> {
        match self {
            Self::Segment { run, .. } | Self::Filter { run, .. } => Some(Group::Run(run)),
            Self::Cells { shuffle, .. } => Some(Group::Cells(shuffle)),
            Self::Log { epoch, period } => Some(Group::Log(epoch, period)),
            Self::Root | Self::History(_) => None,
        }
    }
}

impl Group {
    /// All that a run may have stored: itself, and the cells from which its filter is built.
    pub(crate) fn of_run(run: RunName) -> [Self; 2] {
        [Self::Run(run), Self::Cells(run.into())]
    }

    /// Recognises `entry` of `folder`. What the vault did not name is not the vault's to delete.
    pub(crate) fn parse(folder: &str, entry: &str) -> Option<Self> {
        let mut name = [0; 16];
        hex::decode_to_slice(entry.get(..32)?, &mut name).ok()?;
        let group = match folder {
            "runs" => Self::Run(RunName(name)),
            "cells" => Self::Cells(ShuffleName(name)),
            _ => Self::Log(EpochName(name), Period(entry.get(33..)?.parse().ok()?)),
        };
        (group.to_string() == format!("{folder}/{entry}")).then_some(group)
    }
}

impl fmt::Display for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Run(name) => write!(f, "runs/{name}"),
            Self::Cells(name) => write!(f, "cells/{name}"),
            Self::Log(epoch, period) => write!(f, "log/{epoch}-{period}"),
        }
    }
}

impl fmt::Display for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Segment { run, bucket, segment } => {
                write!(f, "{}/{bucket}-{segment}", Group::Run(run))
            }
            Self::Filter { run, column, part } => {
                write!(f, "{}/filter-{column}-{part}", Group::Run(run))
            }
            Self::Cells { shuffle, step, part } => {
                write!(f, "{}/{step}-{part}", Group::Cells(shuffle))
            }
            Self::Log { epoch, period } => Group::Log(epoch, period).fmt(f),
            Self::Root => f.write_str(ROOT),
            Self::History(name) => write!(f, "history/{name}"),
        }
    }
}

/// The error for an object that is not as the vault wrote it.
pub(crate) fn altered(object: Object) -> Error {
    Error::tampered(format!("the vault's storage was altered: {object} fails its check"))
}
