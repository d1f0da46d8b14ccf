//! Column names: finding the key's, and refusing one that comes twice.

use std::collections::HashSet;

use crate::{clean, shown};

/// The most names that a message lists.
const LISTED: usize = 100;

/// Returns the form in which a name is compared if no column has it exactly.
pub(crate) fn folded(name: &str) -> String {
    clean(name).to_lowercase()
}

/// Finds the column that is named `wanted` exactly, or else the only one that matches when case and
/// outer spaces are ignored.
pub(crate) fn find(names: &[&str], wanted: &str) -> Result<usize, String> {
    let exact: Vec<_> = names.iter().copied().filter(|&name| name == wanted).collect();
    check_distinct(&exact)?;
    if let Some(position) = names.iter().position(|&name| name == wanted) {
        return Ok(position);
    }
    let loosely = folded(wanted);
    let mut similar = (0..names.len()).filter(|&column| folded(names[column]) == loosely);
    match (similar.next(), similar.next()) {
        (Some(only), None) => Ok(only),
        (Some(a), Some(b)) => Err(format!(
            "the column {} could be {} or {}; spell it exactly",
            shown(wanted),
            shown(names[a]),
            shown(names[b])
        )),
        (None, _) => {
            Err(format!("there is no column {}; the columns are {}", shown(wanted), list(names)))
        }
    }
}

/// Like [`find`], for a column that need not be there.
pub(crate) fn find_any(names: &[&str], wanted: &str) -> Result<Option<usize>, String> {
    names.iter().any(|name| folded(name) == folded(wanted)).then(|| find(names, wanted)).transpose()
}

pub(crate) fn list(names: &[&str]) -> String {
    let listed = names.iter().take(LISTED).map(|name| shown(name)).collect::<Vec<_>>().join(", ");
    match names.len().saturating_sub(LISTED) {
        0 => listed,
        more => format!("{listed} and {more} more"),
    }
}

pub(crate) fn check_distinct(names: &[&str]) -> Result<(), String> {
    let mut seen = HashSet::with_capacity(names.len());
    match names.iter().find(|&name| !seen.insert(name)) {
        Some(again) => Err(format!("two columns are named {}; rename one", shown(again))),
        None => Ok(()),
    }
}
