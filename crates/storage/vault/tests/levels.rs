//! The shared suites on the levels, and what concerns the levels alone.

mod common;
mod suites;

use common::samples::restore;
use common::*;
use veilram_audit::Leak;
use veilram_store::Operation;
use veilram_vault::LayoutKind;

const LAYOUT: LayoutKind = LayoutKind::Levels;

#[test]
fn a_tiny_budget_forces_remote_filters_and_the_external_shuffle() {
    for (ram, is_tiny) in [(TINY_RAM, true), (AMPLE_RAM, false)] {
        let (mut rig, mut model) = (Rig::new(1, ram), Model::new());
        let vault = rig.create(5000);
        rig.churn(&vault, &mut model, 15_000, 5000);
        let events = rig.recorder.take();
        let reads = |part: &str| {
            events
                .iter()
                .filter(|e| e.operation == Operation::Read && e.name.contains(part))
                .count()
        };
        assert_eq!(reads("/filter-") > 15_000, is_tiny);
        assert_eq!(reads("cells/") > 0, is_tiny);
        assert_eq!(read_all(&vault, 5000).unwrap(), model);
    }
}

#[test]
fn the_audit_passes_and_catches_the_leaky_variant() {
    let checks = veilram_vault::audit::run_on(|layout| layout == LAYOUT, 1, None).unwrap().checks;
    let failed: Vec<_> = checks.iter().filter(|check| !check.passed).collect();
    assert!(failed.is_empty(), "{failed:?}");
    assert!(checks.iter().any(|check| check.claim.contains("pages")));
    let leaky =
        veilram_vault::audit::run_on(|layout| layout == LAYOUT, 1, Some(Leak::RepeatedDummy))
            .unwrap()
            .checks;
    for claim in ["twice", "buckets are uniform", "slots within"] {
        assert!(leaky.iter().any(|check| !check.passed && check.claim.contains(claim)), "{claim}");
    }
}

/// It has runs with filters, a shuffle under way, a page of history, a bulk load's epoch, a new
/// capacity and password, entries of a served instance, and a batch that was killed after it
/// registered. Block n of the first 250 holds n, unless 7 divides n.
#[test]
fn version_2_opens_whole() {
    for ram in [TINY_RAM, AMPLE_RAM] {
        let mut rig = Rig::new(1, ram);
        restore(&rig, "version-2");
        let kept = (0..250u32).filter(|number| number % 7 != 0);
        let mut model: Model = kept.map(|number| (number, number.to_le_bytes().to_vec())).collect();
        let vault = rig.open().unwrap();
        assert_eq!(vault.check(&mut |_, _| {}).unwrap().capacity_blocks, 1100);
        assert_eq!(read_all(&vault, 300).unwrap(), model);
        rig.churn(&vault, &mut model, 1000, 300);
    }
}

/// Finishing the killed batch must repeat the probes of the release that began it.
#[test]
fn version_2_is_probed_where_it_always_was() {
    let mut rig = Rig::new(1, AMPLE_RAM);
    restore(&rig, "version-2");
    rig.open().unwrap().usage().unwrap();
    let events = rig.recorder.take();
    let probes: Vec<_> =
        events.iter().filter(|event| event.length == SLOT_SIZE).map(|probe| probe.offset).collect();
    assert_eq!(
        probes,
        [1829, 1373, 2798, 1829, 3596, 2399, 4964, 2228, 3482, 3881, 2627, 1601, 4348, 7540, 6229]
    );
}
