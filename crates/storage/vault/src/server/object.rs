//! The names of what a vault stores.

use std::fmt;

use serde::{Deserialize, Serialize};
use veilram_shuffle::Piece;

/// A random or pseudorandom name.
pub type Name = [u8; 16];

pub(super) const ROOT: &str = "root";
pub(super) const FOLDERS: [&str; 3] = ["runs", "cells", "log"];

/// One stored object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the fields are the parts of the name")]
pub enum Object {
    /// The wrapped key and the manifest.
    Root,
    /// Part of a bucket of a run.
    Segment { run: Name, bucket: u64, segment: u64 },
    /// Pages of a run's filter.
    Filter { run: Name, column: u64, part: u64 },
    /// Cells of a shuffle under way.
    Cells { shuffle: Name, step: u64, part: u64 },
    /// The queries and results of one period.
    Log { epoch: Name, period: u64 },
    /// An old part of the history.
    History(Name),
}

/// Objects that are deleted together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Group {
    /// A run with its filter.
    Run(Name),
    /// The cells of a shuffle.
    Cells(Name),
    /// The log of an epoch's period.
    Log(Name, u64),
}

impl Object {
    pub(crate) fn cells(shuffle: Name, Piece { step, part }: Piece) -> Self {
        Self::Cells { shuffle, step, part }
    }

    /// `None` for the root and the history, which are never deleted.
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
    /// The group stored as `entry` of `folder`. What the vault did not name is not its to delete.
    pub(super) fn parse(folder: &str, entry: &str) -> Option<Self> {
        let mut name = Name::default();
        hex::decode_to_slice(entry.get(..32)?, &mut name).ok()?;
        let group = match folder {
            "runs" => Self::Run(name),
            "cells" => Self::Cells(name),
            _ => Self::Log(name, entry.get(33..)?.parse().ok()?),
        };
        (group.to_string() == format!("{folder}/{entry}")).then_some(group)
    }
}

struct Hex<'a>(&'a Name);

impl fmt::Display for Hex<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", u128::from_be_bytes(*self.0))
    }
}

impl fmt::Display for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Run(name) => write!(f, "runs/{}", Hex(name)),
            Self::Cells(name) => write!(f, "cells/{}", Hex(name)),
            Self::Log(epoch, period) => write!(f, "log/{}-{period}", Hex(epoch)),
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
            Self::History(name) => write!(f, "history/{}", Hex(&name)),
        }
    }
}
