//! What a column holds, and how one cell becomes bits.

use std::fmt::{self, Display};
use std::sync::Arc;

use veilram_error::{Error, Result};
use veilram_input::clean;

use crate::column::bits_for;

/// Texts are compared by a hash of so many bits. Among 2^27 texts, two collide with a chance of 2^-43.
pub const HASH_BITS: usize = 96;
/// The most decimal places, also of a result.
const MAX_PLACES: u32 = 30;
/// The most bits in a number that was computed.
const MAX_BITS: usize = 1024;
const MAX_TEXT: usize = 4096;

/// What a column holds. That is public.
#[derive(Clone, Debug, PartialEq)]
pub enum Kind {
    /// Whole numbers with a sign.
    Integer {
        /// The width, with the sign.
        bits: usize,
    },
    /// Exact numbers with a fixed count of decimal places.
    Decimal {
        /// The digits behind the point.
        places: u32,
        /// The width of the number of units, with the sign.
        bits: usize,
    },
    /// True or false.
    Boolean,
    /// One of a public list of names, which also gives their order.
    Category(Arc<[String]>),
    /// Any text, trimmed and in Unicode NFC.
    Text {
        /// The most bytes. That counts only where the column is revealed or sorted by.
        length: usize,
        /// Whether it is put in lower case.
        folds_case: bool,
    },
}

/// One value of a table.
#[derive(Clone, Debug, PartialEq)]
pub enum Cell {
    /// There is no value.
    Missing,
    /// True or false.
    Boolean(bool),
    /// The number `units` / 10^`places`.
    Number {
        /// The digits, without the point.
        units: i128,
        /// How many of them are behind the point.
        places: u32,
    },
    /// A text, or a category's name.
    Text(String),
}

impl From<i64> for Cell {
    fn from(number: i64) -> Self {
        Self::Number { units: number.into(), places: 0 }
    }
}

impl From<&str> for Cell {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

impl Display for Cell {
    fn fmt(&self, to: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Missing => Ok(()),
            Self::Boolean(truth) => truth.fmt(to),
            Self::Text(text) => text.fmt(to),
            Self::Number { units, places: 0 } => units.fmt(to),
            Self::Number { units, places } => {
                let digits = format!("{:0>1$}", units.unsigned_abs(), *places as usize + 1);
                let (whole, fraction) = digits.split_at(digits.len() - *places as usize);
                write!(to, "{}{whole}.{fraction}", if *units < 0 { "-" } else { "" })
            }
        }
    }
}

impl Kind {
    /// Returns the kind of a number that was computed. Without `places` it is whole.
    pub(super) fn number(bits: usize, places: Option<u32>) -> Result<Self> {
        match places {
            _ if bits > MAX_BITS => {
                Err(Error::invalid(format!("this result needs more than {MAX_BITS} bits")))
            }
            None => Ok(Self::Integer { bits }),
            Some(places @ ..=MAX_PLACES) => Ok(Self::Decimal { places, bits }),
            Some(_) => {
                Err(Error::invalid(format!("this needs more than {MAX_PLACES} decimal places")))
            }
        }
    }

    /// Refuses a kind that no party can bring in.
    pub fn check(&self) -> Result<()> {
        let why = match self {
            Self::Integer { bits } | Self::Decimal { bits, .. } if !(2..=128).contains(bits) => {
                "a number has 2 to 128 bits"
            }
            Self::Decimal { places, .. } if *places > MAX_PLACES => {
                "a number has at most 30 decimal places"
            }
            Self::Text { length, .. } if !(1..=MAX_TEXT).contains(length) => {
                "a text has a length of 1 to 4,096 bytes"
            }
            Self::Category(names) => {
                let mut cleaned: Vec<_> = names.iter().map(|name| clean(name)).collect();
                cleaned.sort();
                match cleaned.first().is_some_and(|first| !first.is_empty())
                    && cleaned.is_sorted_by(|a, b| a < b)
                {
                    true => return Ok(()),
                    false => "a category needs names, none of them blank and none twice",
                }
            }
            _ => return Ok(()),
        };
        Err(Error::invalid(why))
    }

    /// Returns the bits by which two cells are compared.
    pub(super) fn width(&self) -> usize {
        match self {
            Self::Integer { bits } | Self::Decimal { bits, .. } => *bits,
            Self::Boolean => 1,
            Self::Category(names) => bits_for(names.len() - 1),
            Self::Text { .. } => HASH_BITS,
        }
    }

    pub(super) fn places(&self) -> Option<u32> {
        if let Self::Decimal { places, .. } = self { Some(*places) } else { None }
    }

    pub(super) fn is_signed(&self) -> bool {
        matches!(self, Self::Integer { .. } | Self::Decimal { .. })
    }

    /// Returns how many different values there can be, if that is few.
    pub(super) fn value_count(&self) -> Option<usize> {
        match self {
            Self::Category(names) => Some(names.len()),
            _ => (self.width() < 32).then(|| 1 << self.width()),
        }
    }

    pub(super) fn noun(&self) -> &'static str {
        match self {
            Self::Integer { .. } | Self::Decimal { .. } => "a number",
            Self::Boolean => "true or false",
            Self::Category(_) => "a category",
            Self::Text { .. } => "text",
        }
    }
}

/// Returns a text as it is compared and revealed.
pub(super) fn normal_form(text: &str, folds_case: bool) -> String {
    match (text.is_ascii(), folds_case) {
        (true, false) => text.trim().to_owned(),
        (false, false) => clean(text),
        (_, true) => clean(&text.to_lowercase()),
    }
}
