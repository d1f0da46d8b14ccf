//! The descriptions that the parties of a user's program compare before they go on.
//!
//! These texts are frozen. The parties compare their hashes, so a changed letter would keep this
//! release from running with an earlier one.

use veilram_memory::{Demand, Scheme, Shape};

/// The API in which a user's program is written. All parties of a run have to use the same.
#[derive(Clone, Copy, Debug)]
pub enum Language {
    /// The crate `veilram`.
    Rust,
    /// The package `veilram`.
    Python,
}

pub(crate) fn program_job(language: Language) -> &'static str {
    match language {
        Language::Rust => "a Rust program, 3",
        Language::Python => "a Python program, 3",
    }
}

pub(crate) fn array_job(
    language: Language,
    scheme: Scheme,
    shape: Shape,
    demand: Demand,
) -> String {
    let Shape { entries, width } = shape;
    let Demand { reads, changes, is_filled, .. } = demand;
    match language {
        Language::Rust => format!("an array of Shape {{ entries: {entries}, width: {width} }}"),
        Language::Python => format!(
            "{entries} entries of {width} bits, {}, \
             Demand {{ reads: {reads}, changes: {changes}, is_filled: {is_filled} }}",
            scheme.name()
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_array_is_described_as_in_the_first_release() {
        let shape = Shape { entries: 5, width: 7 };
        let job = |language| array_job(language, Scheme::Scan, shape, Demand::reads(3));
        assert_eq!(job(Language::Rust), "an array of Shape { entries: 5, width: 7 }");
        assert_eq!(
            job(Language::Python),
            "5 entries of 7 bits, scan, Demand { reads: 3, changes: 0, is_filled: true }"
        );
    }
}
