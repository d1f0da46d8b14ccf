//! Every scheme's leak test finds nothing. The command's tests plant each leak.

use veilram_audit::{Findings, Leak};
use veilram_error::Result;
use veilram_memory::audit;

fn passes(run: fn(u64, Option<Leak>) -> Result<Findings>, claim: &str) {
    let checks = run(1, None).unwrap().checks;
    assert_eq!(checks.iter().find(|check| !check.passed).map(|check| format!("{check:?}")), None);
    assert!(checks.iter().any(|check| check.claim == claim));
}

#[test]
fn giga() {
    passes(audit::giga, "tags of a load never repeat");
}

#[test]
fn dpf() {
    passes(audit::dpf, "tags of point functions never repeat");
}

#[test]
fn sqrt() {
    passes(audit::sqrt, "places are uniform");
}

#[test]
fn circuit() {
    passes(audit::circuit, "leaves are uniform");
}

#[test]
fn socs() {
    passes(audit::socs, "positions are unrelated to the last set-up's");
}
