//! Many files at once within the budget for buffers, which is 4 MiB here.

use super::*;

#[test]
fn bytes_that_wait_for_many_files_are_stored_to_keep_the_budget() {
    let mut rig = Rig::new(30, 16_384);
    let live = rig.mount_with(live::Settings { is_padded: false, ..SETTINGS });
    let ids: Vec<_> = (0..30).map(|number| create(&live, &number.to_string())).collect();
    for (number, &id) in ids.iter().enumerate() {
        let position = if number % 2 == 0 { At(0) } else { Position::End };
        live.write(id, position, &[number as u8; 250_000]).unwrap();
    }
    let listed = rig.command().list(&path("/"), false, false).unwrap();
    let stored: u64 = listed.iter().map(|entry| entry.attributes.size).sum();
    assert!(30 * 250_000 - stored <= (4 << 20) + 250_000, "{stored}");

    // Readers that take turns push out what the others have read ahead.
    live.flush_older_than(Duration::ZERO).unwrap();
    let live = rig.mount();
    let ids: Vec<_> = (0..30).map(|number| open(&live, &number.to_string())).collect();
    for offset in (0..250_000).step_by(50_000) {
        for (number, &id) in ids.iter().enumerate() {
            assert!(live.read(id, offset, 50_000).unwrap() == [number as u8; 50_000]);
        }
    }
}
