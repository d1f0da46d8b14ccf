//! Finds what separates the columns.

use veilram_error::{Error, Result};

use crate::header::looks_like_data;
use crate::rows::{Row, Split};
use crate::source::{Source, extension};

const SEPARATORS: [u8; 4] = [b',', b';', b'\t', b'|'];

/// The separator that a first line such as `sep=;` names.
pub(crate) fn stated(line: &Row) -> Option<u8> {
    let stated = line.written.trim_start_matches('"').strip_prefix("sep=")?.bytes().next()?;
    ((stated.is_ascii_punctuation() && stated != b'"') || stated == b'\t').then_some(stated)
}

/// Finds the separator that splits the row which `find_top` takes for the first of the table. If
/// several do, the one that splits the rows below most evenly wins. Spaces separate only if that is
/// allowed and nothing else does.
pub(crate) fn find(
    source: &Source,
    allows_spaces: bool,
    find_top: impl Fn(&[Row]) -> usize,
) -> Result<u8> {
    if source.is_converted {
        return Ok(b',');
    }
    if let Some(stated) = source.sample(Split::Lines).first().and_then(stated) {
        return Ok(stated);
    }
    let usual = if matches!(&*extension(&source.name), "tsv" | "tab") { b'\t' } else { b',' };
    let rank = |separator| {
        let sample = source.sample(Split::At(separator));
        let (titles, table) = sample.split_at_checked(find_top(&sample))?;
        let top = table.first().filter(|top| top.width() > 1)?;
        // Decimal commas split every row but the header, which then passes for a title.
        let has_lost_header = !titles.is_empty() && top.cells().any(looks_like_data);
        Some(((misfits(table), has_lost_header), separator))
    };
    let mut ranking: Vec<_> = SEPARATORS.into_iter().filter_map(rank).collect();
    ranking.sort_unstable();
    match ranking[..] {
        [] if allows_spaces => Ok(b' '),
        // There is one column, in whose cells other separators are plain characters.
        [] => Ok(usual),
        _ if usual == b'\t' && ranking.iter().any(|&(_, found)| found == usual) => Ok(usual),
        [(best, one), (second, other), ..] if best == second => Err(Error::invalid(format!(
            "{} is ambiguous: both {:?} and {:?} could separate the columns; say which in a first \
             line such as sep=;",
            source.name.display(),
            char::from(one),
            char::from(other)
        ))),
        [(_, best), ..] => Ok(best),
    }
}

/// Measures how badly a separator fits, with the worst sign first. It counts the rows that stay in
/// one piece, then the rows that are split unlike the first, and then the cells with a lone
/// quotation mark, which is what splitting inside a quoted cell leaves.
fn misfits(table: &[Row]) -> (usize, usize, usize) {
    let widths = table.iter().map(|row| row.check_quotes().map_or(1, |()| row.width()));
    let (split, whole): (Vec<_>, Vec<_>) = widths.partition(|&width| width > 1);
    let uneven = split.iter().filter(|&width| Some(width) != split.first()).count();
    let cells = table.iter().flat_map(Row::cells);
    (whole.len(), uneven, cells.filter(|cell| cell.matches('"').count() % 2 == 1).count())
}
