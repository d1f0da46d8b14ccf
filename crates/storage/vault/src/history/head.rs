//! A point in a vault's history, and its text form.

use std::fmt;
use std::str::FromStr;

use veilram_error::{Error, Result};

use crate::keys::RosterMark;
use crate::names::WriterName;
use crate::numbers::{EntryNumber, Generation};

/// A point in a vault's history. Equal heads mean equal content.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Head {
    pub(crate) entry: EntryNumber,
    pub(crate) generation: Generation,
    pub(crate) writer: WriterName,
    /// A head for users also names the roster, since a revoked member could forge all the rest.
    pub(crate) roster: Option<RosterMark>,
}

impl Head {
    /// Returns the later of two heads of one history.
    pub(crate) fn latest(self, other: Option<Self>) -> Self {
        let other = other.unwrap_or_default();
        let later = if other.entry > self.entry { other } else { self };
        Self { generation: self.generation.max(other.generation), ..later }
    }
}

impl fmt::Display for Head {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}-{}", self.entry, self.generation, self.writer)?;
        self.roster.iter().try_for_each(|roster| write!(f, "-{roster}"))
    }
}

impl FromStr for Head {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parse = || {
            let mut parts = text.trim().splitn(4, '-');
            let entry = EntryNumber(parts.next()?.parse().ok()?);
            let generation = Generation(parts.next()?.parse().ok()?);
            let writer = WriterName(hex::decode(parts.next()?).ok()?.try_into().ok()?);
            let roster = parts.next().map(str::parse).transpose().ok()?;
            Some(Self { entry, generation, writer, roster })
        };
        parse()
            .ok_or_else(|| Error::invalid(format!("{text:?} is not a head, as `info` prints it")))
    }
}
