//! The rate that a user asks for, and the times that follow from it.

use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use veilram_error::{Error, Result};

/// The accesses in every turn.
pub(super) const TURN_ACCESSES: usize = 32;

/// Slower turns would not show a server that the mount lives, and faster ones would have no room
/// for their pauses.
const RATES: RangeInclusive<f64> = 4.0..=10_000.0;

/// A caller's work gets at least a millisecond for each so many bytes of a block.
const BLOCK_BYTES_PER_MILLISECOND: u64 = 4096;
/// A slow rate gives a caller's work more time, up to this much.
const AMPLE_WORK: Duration = Duration::from_millis(20);

/// A number of accesses a second that a steady mount can be asked to make.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SteadyRate(f64);

impl SteadyRate {
    /// Fails unless the rate is from 4 to 10,000.
    pub fn new(accesses_per_second: f64) -> Result<Self> {
        match RATES.contains(&accesses_per_second) {
            true => Ok(Self(accesses_per_second)),
            false => Err(Error::invalid(format!(
                "a steady rate is a number from {} to {} accesses a second",
                RATES.start(),
                RATES.end()
            ))),
        }
    }
}

impl FromStr for SteadyRate {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::new(text.parse().unwrap_or(f64::NAN))
    }
}

/// The times of the turns, which follow from public numbers alone.
#[derive(Clone, Copy)]
pub(crate) struct Pace {
    /// The time from the start of one turn to that of the next.
    pub period: Duration,
    /// The time between a batch's reading and its writing, however little its caller has to do.
    pub work: Duration,
}

impl Pace {
    pub fn new(rate: SteadyRate, block_size: u64) -> Self {
        let period = Duration::from_secs_f64(TURN_ACCESSES as f64 / rate.0);
        let least_work = Duration::from_millis(block_size.div_ceil(BLOCK_BYTES_PER_MILLISECOND));
        Self { period, work: (period / 8).min(AMPLE_WORK).max(least_work) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_is_a_number_within_the_limits() {
        for bad in ["", "fast", "0", "-100", "3.9", "10001", "inf", "NaN"] {
            let error = bad.parse::<SteadyRate>().unwrap_err();
            assert!(error.to_string().contains("from 4 to 10000"), "{bad}: {error}");
        }
        for (good, micros) in [("4", 8_000_000), ("62.5", 512_000), ("10000", 3200)] {
            assert_eq!(Pace::new(good.parse().unwrap(), 4096).period.as_micros(), micros);
        }
    }
}
