//! Vaults as released versions stored them. Never regenerate these: add a new one instead.

mod common;

use std::fs;
use std::path::Path;

use common::*;

fn restore(rig: &Rig, sample: &str) {
    let top = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/samples").join(sample);
    let (mut objects, mut stack) = (Vec::new(), vec![top.clone()]);
    while let Some(path) = stack.pop() {
        match fs::read_dir(&path) {
            Ok(entries) => stack.extend(entries.map(|entry| entry.unwrap().path())),
            Err(_) => {
                let name = path.strip_prefix(&top).unwrap().to_str().unwrap().to_owned();
                objects.push((name, fs::read(&path).unwrap()));
            }
        }
    }
    rig.store.restore(objects.into_iter().collect());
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
