//! The points at which the audit plants its leaks.

use crate::column::Column;

/// The product uses these methods as they are.
pub(crate) trait Hooks: Sync {
    /// Picks the bits that make the keys of a sort distinct.
    fn tie_breaker(&self, positions: Column) -> Column {
        positions
    }

    /// Picks the rows that a reveal opens.
    fn rows_to_open(&self, _in_place: Column, shuffled: Column) -> Column {
        shuffled
    }
}

/// The hooks outside the audit.
pub(crate) struct Sound;

impl Hooks for Sound {}
