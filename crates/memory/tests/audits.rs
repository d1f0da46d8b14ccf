//! Every scheme's leak test finds nothing, and catches the variant that leaks on purpose.

use veilram_base::Result;
use veilram_base::audit::Findings;
use veilram_memory::audit;

fn passes_and_catches(run: fn(u64, bool) -> Result<Findings>, broken_claim: &str) {
    let failed = |leaky| {
        run(1, leaky).unwrap().checks.into_iter().filter(|check| !check.passed).collect::<Vec<_>>()
    };
    assert_eq!(failed(false).first().map(|check| format!("{check:?}")), None);
    assert!(failed(true).iter().any(|check| check.claim == broken_claim));
}

#[test]
fn giga() {
    passes_and_catches(audit::giga, "tags of queries never repeat");
}

#[test]
fn sqrt() {
    passes_and_catches(audit::sqrt, "places are uniform");
}

#[test]
fn circuit() {
    passes_and_catches(audit::circuit, "leaves are uniform");
}

#[test]
fn socs() {
    passes_and_catches(audit::socs, "positions are unrelated to the last set-up's");
}
