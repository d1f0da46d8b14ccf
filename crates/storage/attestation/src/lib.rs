//! Asking a confidential VM for a quote, and checking one offline. Internal: depend on `veilram` instead.
//!
//! A *quote* is the processor's signed statement of what the VM runs, with 64 bytes of the VM's choosing.
//! *Collateral* is what the vendor publishes to check that signature. Its own signatures lead to roots that
//! are built in, so it may come from anybody.

mod binding;
mod kernel;
mod policy;
mod snp;
mod stand_in;
mod tdx;
mod verdict;

pub use binding::{Expected, report_data};
pub use kernel::QuoteSource;
pub use policy::{MAX_COLLATERAL, Policy, read_binary};
use veilram_error::Result;
pub use verdict::Verified;

impl Policy {
    /// Checks a quote as of `now`, in seconds since 1970. `offered` is collateral from the other side, which
    /// serves if the policy has none of its own. Every refusal is of the kind `Tampered`.
    pub fn verify(
        &self,
        quote: &[u8],
        offered: &[Vec<u8>],
        now: i64,
        expected: Expected,
    ) -> Result<Verified> {
        let collateral = if self.collateral.is_empty() { offered } else { &self.collateral };
        let verified = match quote.len() {
            snp::REPORT_BYTES => snp::verify(quote, collateral, now, &self.snp)?,
            _ => tdx::verify(quote, collateral, now, &self.tdx)?,
        };
        expected.check(&verified.report_data).map(|()| verified)
    }
}
