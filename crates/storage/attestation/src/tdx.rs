//! Checking a quote of Intel TDX. `dcap-qvl` checks the chain, the revocation lists and the patch level.

use dcap_qvl::quote::{Quote, TDReport10};
use dcap_qvl::verify::QuoteVerifier;
use dcap_qvl::{QuoteCollateralV3, QuotePolicy};
use veilram_error::Result;

use crate::policy::TdxImage;
use crate::verdict::{Verified, refused, require};

pub(crate) fn verify(
    quote: &[u8],
    collateral: &[Vec<u8>],
    now: i64,
    images: &[TdxImage],
) -> Result<Verified> {
    let unknown = || refused("it is neither a TDX quote nor an SEV-SNP report, in binary");
    let parsed = Quote::parse(quote).map_err(|_| unknown())?;
    let report = parsed.report.as_td10().ok_or_else(unknown)?;
    require(report.td_attributes[0] & 1 == 0, "debugging is on, so the host can read the VM")?;
    let image = matching_image(report, images)?;

    let now = u64::try_from(now).unwrap_or(0);
    // These three describe the hardware, and hold for nearly every server that has TDX.
    let strict = (QuotePolicy::strict(now).allow_dynamic_platform(true))
        .allow_cached_keys(true)
        .allow_smt(true);
    let policy = image.also_accept.iter().copied().fold(strict, QuotePolicy::allow_status);
    // Each family of processors has its own collateral, so there may be several.
    let mut failure = refused("no collateral is Intel's, in JSON; give it with --collateral");
    for file in collateral {
        let Ok(collateral) = serde_json::from_slice::<QuoteCollateralV3>(file) else { continue };
        match QuoteVerifier::new_prod().verify_with_policy(quote, collateral, now, &policy) {
            Ok(_) => {
                return Ok(Verified {
                    platform: "tdx",
                    measurement: report.mr_td,
                    report_data: report.report_data,
                    unchecked: Vec::new(),
                });
            }
            Err(cause) => failure = refused(format!("the check of Intel's chain says: {cause:#}")),
        }
    }
    Err(failure)
}

fn matching_image<'a>(report: &TDReport10, images: &'a [TdxImage]) -> Result<&'a TdxImage> {
    let rtmrs = [report.rt_mr0, report.rt_mr1, report.rt_mr2, report.rt_mr3];
    let mut failure =
        format!("its measurement (MRTD) {} is not in the policy", hex::encode(report.mr_td));
    for image in images.iter().filter(|image| image.mrtd.0 == report.mr_td) {
        let Some(number) = (0..4).find(|&at| image.rtmrs[at].0 != rtmrs[at]) else {
            return Ok(image);
        };
        failure = format!("its RTMR {number}, {}, is not the policy's", hex::encode(rtmrs[number]));
    }
    Err(refused(failure))
}
