//! Finds what separates the columns.

use veilram_base::Result;

use crate::rows::{RawRow, sample};
use crate::source::Source;

pub(crate) const SEPARATORS: [u8; 4] = [b',', b';', b'\t', b'|'];

/// The separator that a first line such as `sep=;` names.
pub(crate) fn stated(text: &str) -> Option<u8> {
    let stated = text.trim_start_matches('"').strip_prefix("sep=")?.bytes().next()?;
    ((stated.is_ascii_punctuation() && stated != b'"') || stated == b'\t').then_some(stated)
}

/// The candidate that leaves the fewest rows in one piece, or `None` if none splits a row. Between
/// equals, the one that splits them most evenly. `width` is `None` for a row that does not count.
pub(crate) fn guess(
    source: &mut Source,
    candidates: &[u8],
    width: impl Fn(&RawRow) -> Option<usize>,
) -> Result<Option<u8>> {
    let misfits = |separator| {
        let (split, whole): (Vec<_>, Vec<_>) =
            sample(source, separator).iter().filter_map(&width).partition(|&width| width > 1);
        let first = split.first()?;
        let uneven = split.iter().filter(|&width| width != first).count();
        Some(((whole.len(), uneven), separator))
    };
    let mut ranking: Vec<_> = candidates.iter().copied().filter_map(misfits).collect();
    ranking.sort_unstable();
    match ranking[..] {
        [(best, a), (second, b), ..] if best == second => Err(source.error(format_args!(
            "is ambiguous: both {:?} and {:?} could separate the columns; say which in a first \
             line such as sep=;",
            char::from(a),
            char::from(b)
        ))),
        _ => Ok(ranking.first().map(|&(_, separator)| separator)),
    }
}
