//! What can be asked of a group, which totals that takes, and how it follows from them.

use veilram_circuit::{Bit, Uint};
use veilram_error::{Error, Result};

use super::kind::Kind;
use super::series::{bits_of_power, cell_of, in_order};

/// A mean and a variance get so many more decimal places than exact sums of their terms have.
const MORE_PLACES: u32 = 6;

/// A figure about the values that are present in one column of a group.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Statistic {
    /// The number of rows, whether they have a value or not.
    Size,
    /// The number of values.
    Count,
    /// The exact sum.
    Sum,
    /// The mean, rounded to six more places.
    Mean,
    /// The sample variance, which divides by one less than the count.
    Var,
    /// The least value.
    Min,
    /// The greatest value.
    Max,
    /// The middle value, or the mean of the two in the middle.
    Median,
}

/// A number that each row has a term of, and that a scan gathers for each group.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Total {
    Rows,
    Values,
    /// The number of people who have a row, if one can have several.
    People,
    /// The same for those who have a value.
    PeopleWithValues,
    Sum,
    Squares,
    /// The least of the values in their order as unsigned numbers.
    Least,
    /// The same for their complements.
    LeastComplement,
    /// Twice the median.
    Middles,
}

impl Statistic {
    /// Returns the statistic of this name, as pandas spells it.
    pub fn from_name(name: &str) -> Result<Self> {
        use Statistic::*;
        let all = [Size, Count, Sum, Mean, Var, Min, Max, Median];
        all.into_iter().find(|one| format!("{one:?}").to_lowercase() == name).ok_or_else(|| {
            Error::invalid(format!(
                "{name:?} is none of size, count, sum, mean, var, min, max and median"
            ))
        })
    }

    /// Lists its totals. The first is the count of what it is about.
    pub(super) fn totals(self) -> &'static [Total] {
        match self {
            Self::Size => &[Total::Rows],
            Self::Count => &[Total::Values],
            Self::Sum | Self::Mean => &[Total::Values, Total::Sum],
            Self::Var => &[Total::Values, Total::Sum, Total::Squares],
            Self::Min => &[Total::Values, Total::Least],
            Self::Max => &[Total::Values, Total::LeastComplement],
            Self::Median => &[Total::Values, Total::Middles],
        }
    }

    /// Returns the kind of the result for a column of this kind, in groups whose size has `count_bits`.
    pub(super) fn kind(self, of: &Kind, count_bits: usize) -> Result<Kind> {
        let is_number = of.is_signed() || *of == Kind::Boolean;
        let (bits, places) = (of.width().max(2), of.places().unwrap_or(0));
        match self {
            Self::Size | Self::Count => Kind::number(count_bits + 1, None),
            Self::Min | Self::Max if !matches!(of, Kind::Text { .. }) => Ok(of.clone()),
            _ if !is_number => Err(Error::invalid(
                format!("{self:?} needs numbers, and not {}", of.noun()).to_lowercase(),
            )),
            Self::Mean => {
                Kind::number(bits + bits_of_power(MORE_PLACES), Some(places + MORE_PLACES))
            }
            Self::Var => {
                Kind::number(2 * bits + bits_of_power(MORE_PLACES), Some(2 * places + MORE_PLACES))
            }
            Self::Median => Kind::number(bits + 4, Some(places + 1)),
            _ => Kind::number(bits + count_bits, of.places()),
        }
    }

    /// Returns the cell for one group. It is missing unless it `may_be_shown`.
    pub(super) fn finish(self, totals: &[&Uint], result: &Kind, may_be_shown: &Bit) -> Uint {
        let (count, width) = (totals[0], result.width());
        let (value, fewest) = match self {
            Self::Size | Self::Count => (count.resize(width), 0),
            Self::Sum => (totals[1].sign_extend(width), 0),
            Self::Mean => {
                let is_negative = totals[1].bit(totals[1].width() - 1);
                let magnitude = rounded_quotient(&negated_if(totals[1], &is_negative), count);
                (negated_if(&magnitude.resize(width), &is_negative), 1)
            }
            Self::Var => {
                let wide = totals[2].width() + count.width();
                let sum = negated_if(totals[1], &totals[1].bit(totals[1].width() - 1));
                let spread = count.product(totals[2], wide) - sum.product(&sum, wide);
                (
                    rounded_quotient(&spread, &count.product(&(count - 1), 2 * count.width()))
                        .resize(width),
                    2,
                )
            }
            Self::Min => (in_order(result, totals[1]), 1),
            Self::Max => (in_order(result, &!totals[1]), 1),
            Self::Median => (totals[1].sign_extend(width) * 5, 1),
        };
        cell_of(value, &(!count.below(fewest) & may_be_shown))
    }
}

fn negated_if(number: &Uint, condition: &Bit) -> Uint {
    (number ^ condition.to_uint().sign_extend(number.width())) + condition.to_uint()
}

/// Returns the quotient with `MORE_PLACES` decimal places. A half is rounded up.
fn rounded_quotient(dividend: &Uint, divisor: &Uint) -> Uint {
    let scaled = dividend.resize(dividend.width() + bits_of_power(MORE_PLACES) + 1)
        * 10u128.pow(MORE_PLACES);
    (scaled + (divisor >> 1)).short_quotient(divisor)
}
