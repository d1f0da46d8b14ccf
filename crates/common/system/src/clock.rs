//! The date.

use std::time::UNIX_EPOCH;

/// Returns the seconds since 1970.
pub fn unix_seconds() -> i64 {
    UNIX_EPOCH.elapsed().map_or(0, |since| since.as_secs() as i64)
}
