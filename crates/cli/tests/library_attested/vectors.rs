//! `verify-quote` on quotes from real processors.

use veilram_testkit::outside_vectors;

use crate::authority::{MEASURED, POLICY_FLAGS, REPORT_DATA};
use crate::common::{Machine, text};

/// The offsets in a TDX quote of version 4, from Intel's specification.
const TD_ATTRIBUTES: usize = 168;
const MRTD: usize = 184;
const RTMRS: usize = 376;
const TD_REPORT_DATA: usize = 568;

fn flipped(bytes: &[u8], at: usize, bit: u8) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    bytes[at] ^= bit;
    bytes
}

fn tdx_policy(quote: &[u8]) -> String {
    let rtmrs: Vec<_> = quote[RTMRS..][..4 * 48].chunks(48).map(hex::encode).collect();
    format!("[[tdx]]\nmrtd = '{}'\nrtmrs = {rtmrs:?}\n", hex::encode(&quote[MRTD..][..48]))
}

#[test]
fn a_real_tdx_quote_passes_and_every_fault_is_named() {
    let Some(vectors) = outside_vectors("attestation/intel") else { return };
    let machine = Machine::new();
    machine.copy(vectors, "intel");
    let quote = machine.read("intel/tdx_quote");
    let line = |more: &str| {
        format!(
            "library verify-quote quote --policy policy --collateral intel/tdx_quote_collateral.json {more}"
        )
    };
    let refuse = |code, quote: &[u8], policy: &str, more: &str, cause: &str| {
        machine.write("quote", quote);
        machine.write("policy", policy);
        machine.refuse(code, &line(more), cause);
    };
    let (policy, then) = (tdx_policy(&quote), "--at 2025-07-01");
    refuse(0, &quote, &policy, then, "");
    let data = hex::encode(&quote[TD_REPORT_DATA..][..64]);
    assert_eq!(
        machine.json(&line(&format!("{then} --nonce {}", &data[64..])))["report_data"],
        data
    );

    refuse(5, &quote, &tdx_policy(&flipped(&quote, MRTD, 1)), then, "measurement");
    for number in 0..4 {
        let other = tdx_policy(&flipped(&quote, RTMRS + 48 * number, 1));
        refuse(5, &quote, &other, then, &format!("RTMR {number}"));
    }
    refuse(5, &quote, &policy, "--at 2026-01-01", "xpired");
    refuse(5, &flipped(&quote, TD_REPORT_DATA, 1), &policy, then, "signature");
    refuse(5, &flipped(&quote, TD_ATTRIBUTES, 1), &policy, then, "debugging is on");
    refuse(5, &quote, &policy, &format!("{then} --nonce {}", "0".repeat(64)), "stale nonce");
    refuse(
        5,
        &quote,
        &policy,
        &format!("{then} --gateway-key veilram1{}", "0".repeat(64)),
        "another TLS key",
    );
    for length in [0, 47, 700, 4000] {
        refuse(5, &quote[..length], &policy, then, "neither");
    }
    refuse(2, &quote, policy.split("rtmrs").next().unwrap(), then, "all four RTMRs");
    refuse(2, &quote, &(policy.clone() + "rtmr = []"), then, "unknown field");
    refuse(2, &quote, "", then, "trusts nothing");

    let outdated = machine.read("intel/tdx_quote_outdated");
    machine.write("quote", &outdated);
    // This one has version 5, whose report starts six bytes later.
    machine.write("policy", tdx_policy(&outdated[6..]));
    let collateral = "--collateral intel/tdx_quote_outdated_collateral.json";
    machine.refuse(
        5,
        &format!("library verify-quote quote --policy policy {collateral} --at 2026-03-01"),
        "TCB",
    );
}

#[test]
fn a_real_snp_report_passes_and_every_fault_is_named() {
    let Some(vectors) = outside_vectors("attestation/amd") else { return };
    let machine = Machine::new();
    machine.copy(vectors, "amd");
    let report = hex::decode(text(&machine.read("amd/report_milan.hex")).trim()).unwrap();
    let policy_of = |report: &[u8]| {
        format!("[[snp]]\nmeasurement = '{}'\n", hex::encode(&report[MEASURED..][..48]))
    };
    let refuse = |code, report: &[u8], policy: &str, more: &str, cause: &str| {
        machine.write("report", report);
        machine.write("policy", policy);
        let line = format!(
            "library verify-quote report --policy policy --collateral amd/cert_chain_milan {more}"
        );
        machine.refuse(code, &line, cause);
    };
    let (policy, own) = (policy_of(&report), "--collateral amd/vcek_milan.der --at 2026-01-01");
    refuse(0, &report, &policy, own, "revocation list was not checked");
    refuse(0, &report, &(policy.clone() + "min_tcb = { snp = 8, microcode = 115 }"), own, "");
    refuse(5, &report, &(policy.clone() + "min_tcb = { microcode = 116 }"), own, "min_tcb");
    refuse(5, &report, &policy_of(&flipped(&report, MEASURED, 1)), own, "measurement");
    refuse(5, &report, &policy, "--collateral amd/vcek_turin.der", "another processor's key");
    refuse(5, &report, &policy, "--collateral amd/vcek_milan.der --at 2031-01-01", "expired");
    refuse(5, &flipped(&report, REPORT_DATA, 1), &policy, own, "altered");
    refuse(5, &flipped(&report, POLICY_FLAGS, 8), &policy, own, "debugging is on");
}
