//! The counters of a vault. Each has a type, so that none passes for another. The distance between
//! two values of one counter is a plain number.

use std::fmt;
use std::ops::{Add, AddAssign, Sub};

use serde::{Deserialize, Serialize};

macro_rules! counters {
    ($($(#[$doc:meta])* $name:ident,)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(pub u64);

        impl Add<u64> for $name {
            type Output = Self;

            fn add(self, steps: u64) -> Self {
                Self(self.0 + steps)
            }
        }

        impl AddAssign<u64> for $name {
            fn add_assign(&mut self, steps: u64) {
                self.0 += steps;
            }
        }

        impl Sub for $name {
            type Output = u64;

            fn sub(self, earlier: Self) -> u64 {
                self.0 - earlier.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    )*};
}

counters! {
    /// Counts the queries, one for each block that is accessed. The record that a query writes has
    /// this number as its version.
    QueryNumber,
    /// Counts the logs. Each has room for a fixed number of queries.
    Period,
    /// Counts the entries of the log, from 1.
    EntryNumber,
    /// Counts the commits of the root.
    Generation,
}
