//! What the storage records of a mount's bursts.

use veilram_store::Operation;
use veilram_vault::Op;

use super::*;

const UNPADDED: mounted::Settings = mounted::Settings { is_padded: false, ..SETTINGS };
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
fn batches(
    rig: &mut Rig,
    settings: mounted::Settings,
    act: impl FnOnce(&MountedFiles),
) -> Vec<u64> {
    let fs = rig.vault();
    let [one, two] = [1, 2].map(|count| {
        log_entries(rig);
        fs.vault().update(&vec![[0; 32]; count], |_| Ok(())).unwrap();
        log_entries(rig)[0]
    });
    let mounted = rig.mount_with(settings);
    mounted.list(ROOT).unwrap();
    mounted.pad_now().unwrap();
    // The vault cuts batches at multiples of 256 accesses, so all bursts start at one.
    fs.vault().refresh().unwrap();
    let to_next_cut = fs.vault().room().unwrap().1 as usize;
    fs.vault().batch(&vec![Op::Read([0; 32]); to_next_cut]).unwrap();
    mounted.list(ROOT).unwrap();
    log_entries(rig);
    act(&mounted);
    mounted.pad_now().unwrap();
    log_entries(rig).iter().step_by(2).map(|length| 1 + (length - one) / (two - one)).collect()
}

fn reading(size: usize, settings: mounted::Settings) -> Vec<u64> {
    let mut rig = Rig::new(Blocks::Vault, 40, 16_384);
    write(&rig.command(), "file", &vec![7; size]);
    batches(&mut rig, settings, |mounted| {
        let id = open(mounted, "file");
        let parts =
            (0..size as u64).step_by(1 << 17).map(|at| mounted.read(id, at, 1 << 17).unwrap());
        assert!(parts.collect::<Vec<_>>().concat() == vec![7; size]);
        mounted.release(id).unwrap();
    })
}

fn writing(size: usize, position: fn(u64) -> Position, settings: mounted::Settings) -> Vec<u64> {
    batches(&mut Rig::new(Blocks::Vault, 41, 16_384), settings, |mounted| {
        let id = create(mounted, "file");
        for (at, part) in (0..).step_by(1 << 15).zip(vec![7; size].chunks(1 << 15)) {
            mounted.write(id, position(at), part).unwrap();
        }
        mounted.release(id).unwrap();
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
    let mut rig = Rig::new(Blocks::Vault, 40, 16_384);
    write(&rig.command(), "file", &vec![7; 380_000]);
    let found = batches(&mut rig, SETTINGS, |mounted| {
        let id = open(mounted, "file");
        for part in [2, 0, 1] {
            mounted.read(id, part << 17, 1 << 17).unwrap();
        }
        mounted.release(id).unwrap();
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
    let mut rig = Rig::new(Blocks::Vault, 42, 16_384);
    write(&rig.command(), "file", &vec![7; 2_000_000]);
    let found = batches(&mut rig, SETTINGS, |mounted| {
        let id = open(mounted, "file");
        for number in 0..70 {
            mounted.operate(|mounted| mounted.read(id, 500_000 * (1 + number % 3), 1)).unwrap();
        }
        mounted.release(id).unwrap();
        (0..20).for_each(|_| mounted.pad_in_pause(Duration::ZERO).unwrap());
        // It is a new burst, if the last one was filled up.
        mounted.make(ROOT, b"new", FILE).unwrap();
    });
    assert_eq!(found.iter().sum::<u64>(), 128 + 16, "{found:?}");
}

#[test]
fn a_file_that_is_read_with_pauses_still_takes_the_accesses_of_its_class() {
    let totals = CLASSES[3].map(|size| {
        let mut rig = Rig::new(Blocks::Vault, 43, 16_384);
        write(&rig.command(), "file", &vec![7; size]);
        let found = batches(&mut rig, SETTINGS, |mounted| {
            let id = open(mounted, "file");
            for offset in (0..size as u64).step_by(1 << 17) {
                mounted.read(id, offset, 1 << 17).unwrap();
                mounted.pad_now().unwrap();
            }
            mounted.release(id).unwrap();
        });
        found.iter().sum::<u64>()
    });
    assert_eq!(totals[0], totals[1]);
}
