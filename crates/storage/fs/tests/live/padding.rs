//! What the storage records of a mount's bursts.

use veilram_store::Operation;
use veilram_vault::Op;

use super::*;

const UNPADDED: live::Settings = live::Settings { is_padded: false, ..SETTINGS };
/// Pairs of sizes in one class. The last files are longer than the longest batch.
const CLASSES: [[usize; 2]; 4] =
    [[10, 5000], [70_000, 100_000], [530_000, 900_000], [2_200_000, 3_700_000]];

/// The sizes of the log's entries since the last call. Each batch makes two.
fn log_entries(rig: &Rig) -> Vec<u64> {
    let events = rig.recorder.take().into_iter();
    let appends = events.filter(|e| e.operation == Operation::Write && e.name.starts_with("log"));
    appends.map(|event| event.length).collect()
}

/// The batches of a new mount during `act`, as the storage works them out from the log.
fn batches(rig: &mut Rig, settings: live::Settings, act: impl FnOnce(&Live)) -> Vec<u64> {
    let fs = rig.command();
    let [one, two] = [1, 2].map(|count| {
        log_entries(rig);
        fs.vault().update(&vec![[0; 32]; count], |_| Ok(())).unwrap();
        log_entries(rig)[0]
    });
    let live = rig.mount_with(settings);
    live.list(ROOT).unwrap();
    live.pad_now().unwrap();
    // The vault cuts batches at multiples of 256 accesses, so all bursts start at one.
    fs.vault().refresh().unwrap();
    let to_next_cut = fs.vault().room().unwrap().1 as usize;
    fs.vault().batch(&vec![Op::Read([0; 32]); to_next_cut]).unwrap();
    live.list(ROOT).unwrap();
    log_entries(rig);
    act(&live);
    live.pad_now().unwrap();
    log_entries(rig).iter().step_by(2).map(|length| 1 + (length - one) / (two - one)).collect()
}

fn reading(size: usize, settings: live::Settings) -> Vec<u64> {
    let mut rig = Rig::new(40, 16_384);
    write(&rig.command(), "file", &vec![7; size]);
    batches(&mut rig, settings, |live| {
        let id = open(live, "file");
        let parts = (0..size as u64).step_by(1 << 17).map(|at| live.read(id, at, 1 << 17).unwrap());
        assert!(parts.collect::<Vec<_>>().concat() == vec![7; size]);
        live.release(id).unwrap();
    })
}

fn writing(size: usize, position: fn(u64) -> Position, settings: live::Settings) -> Vec<u64> {
    batches(&mut Rig::new(41, 16_384), settings, |live| {
        let id = create(live, "file");
        for (at, part) in (0..).step_by(1 << 15).zip(vec![7; size].chunks(1 << 15)) {
            live.write(id, position(at), part).unwrap();
        }
        live.release(id).unwrap();
    })
}

fn assert_alike([first, second]: [Vec<u64>; 2]) {
    assert_eq!(first, second);
    let total: u64 = first.iter().sum();
    assert!(total.is_power_of_two() && total >= 16, "{first:?}");
}

#[test]
fn files_of_one_class_are_read_in_the_same_batches() {
    for sizes in CLASSES {
        assert_alike(sizes.map(|size| reading(size, SETTINGS)));
    }
    let [small, large] = CLASSES[1].map(|size| reading(size, UNPADDED).iter().sum::<u64>());
    assert!(small < large && large < 128);
}

#[test]
fn the_kernel_s_requests_may_come_out_of_order() {
    let mut rig = Rig::new(40, 16_384);
    write(&rig.command(), "file", &vec![7; 380_000]);
    let found = batches(&mut rig, SETTINGS, |live| {
        let id = open(live, "file");
        for part in [2, 0, 1] {
            live.read(id, part << 17, 1 << 17).unwrap();
        }
        live.release(id).unwrap();
    });
    assert_eq!(found, reading(300_000, SETTINGS));
}

#[test]
fn files_of_one_class_are_written_in_the_same_batches() {
    for sizes in CLASSES {
        assert_alike(sizes.map(|size| writing(size, At, SETTINGS)));
    }
    assert_alike(CLASSES[1].map(|size| writing(size, |_| Position::End, SETTINGS)));
    let [small, large] = CLASSES[1].map(|size| writing(size, At, UNPADDED).iter().sum::<u64>());
    assert!(small < large && large < 128);
}

#[test]
fn scattered_reads_are_filled_up_in_a_pause() {
    let mut rig = Rig::new(42, 16_384);
    write(&rig.command(), "file", &vec![7; 2_000_000]);
    let found = batches(&mut rig, SETTINGS, |live| {
        let id = open(live, "file");
        for number in 0..70 {
            live.operate(|live| live.read(id, 500_000 * (1 + number % 3), 1)).unwrap();
        }
        live.release(id).unwrap();
        (0..20).for_each(|_| live.pad_in_pause(Duration::ZERO).unwrap());
        // It is a new burst, if the last one was filled up.
        live.make(ROOT, b"new", FILE).unwrap();
    });
    assert_eq!(found.iter().sum::<u64>(), 128 + 16, "{found:?}");
}

#[test]
fn a_file_that_is_read_with_pauses_still_takes_the_accesses_of_its_class() {
    let totals = CLASSES[3].map(|size| {
        let mut rig = Rig::new(43, 16_384);
        write(&rig.command(), "file", &vec![7; size]);
        let found = batches(&mut rig, SETTINGS, |live| {
            let id = open(live, "file");
            for offset in (0..size as u64).step_by(1 << 17) {
                live.read(id, offset, 1 << 17).unwrap();
                live.pad_now().unwrap();
            }
            live.release(id).unwrap();
        });
        found.iter().sum::<u64>()
    });
    assert_eq!(totals[0], totals[1]);
}
