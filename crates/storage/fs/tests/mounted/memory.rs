//! Many files at once within the budget for buffers, which is 4 MiB here.

use super::*;

fn bytes_that_wait_for_many_files_are_stored_to_keep_the_budget(blocks: Blocks) {
    let mut rig = Rig::new(blocks, 30, 16_384);
    let mounted = rig.mount_with(mounted::Settings { is_padded: false, ..SETTINGS });
    let ids: Vec<_> = (0..30).map(|number| create(&mounted, &number.to_string())).collect();
    for (number, &id) in ids.iter().enumerate() {
        let position = if number % 2 == 0 { At(0) } else { Position::End };
        mounted.write(id, position, &[number as u8; 250_000]).unwrap();
    }
    let listed = rig.command().list(&path("/"), false, false).unwrap();
    let stored: u64 = listed.iter().map(|entry| entry.attributes.size).sum();
    assert!(30 * 250_000 - stored <= (4 << 20) + 250_000, "{stored}");

    // Readers that take turns push out what the others have read ahead.
    mounted.flush_older_than(Duration::ZERO).unwrap();
    let mounted = rig.mount();
    let ids: Vec<_> = (0..30).map(|number| open(&mounted, &number.to_string())).collect();
    for offset in (0..250_000).step_by(50_000) {
        for (number, &id) in ids.iter().enumerate() {
            assert!(mounted.read(id, offset, 50_000).unwrap() == [number as u8; 50_000]);
        }
    }
}

on_both_stores! {
    bytes_that_wait_for_many_files_are_stored_to_keep_the_budget,
}
