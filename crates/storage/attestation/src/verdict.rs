//! What comes of checking a quote.

use std::fmt::Display;

use veilram_error::Error;

/// A quote that has passed.
#[derive(Debug)]
pub struct Verified {
    /// `tdx` or `snp`.
    pub platform: &'static str,
    /// The MRTD, or the launch measurement.
    pub measurement: [u8; 48],
    /// The bytes that the VM has chosen.
    pub report_data: [u8; 64],
    /// What could not be checked, since neither the policy nor the collateral gave it.
    pub unchecked: Vec<&'static str>,
}

pub(crate) fn refused(why: impl Display) -> Error {
    Error::tampered(format!("the quote is refused: {why}"))
}

pub(crate) fn require(holds: bool, otherwise: impl Display) -> Result<(), Error> {
    if holds { Ok(()) } else { Err(refused(otherwise)) }
}
