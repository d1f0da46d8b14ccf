//! Appends from several mounts, and through failures.

use veilram_store::Fault::Kill;

use super::*;

fn writes_of_two_mounts_all_arrive_whole_and_in_order(blocks: Blocks) {
    let mut rig = Rig::new(blocks, 10, 4096);
    write(&rig.command(), "log", b"");
    let mounts = [rig.mount(), rig.mount()];
    let ids = mounts.each_ref().map(|mounted| open(mounted, "log"));
    let mut written = [Vec::new(), Vec::new()];
    for number in 0..200 {
        let at = rig.random.below(2) as usize;
        // The longest takes more than one atomic update.
        let length = if number % 50 == 7 { 300_000 } else { rig.size() % 25_000 };
        let line = format!("{at} {number} {}\n", "x".repeat(length));
        let (front, back) = line.as_bytes().split_at(line.len() / 2);
        mounts[at].write(ids[at], Position::EndUnfinished, front).unwrap();
        mounts[at].write(ids[at], Position::End, back).unwrap();
        written[at].push(line);
        if rig.random.below(8) == 0 {
            mounts[at].sync(ids[at]).unwrap();
        }
    }
    (0..2).for_each(|at| mounts[at].release(ids[at]).unwrap());
    let found = String::from_utf8(read(&rig.command(), "log")).unwrap();
    for (at, written) in written.iter().enumerate() {
        let lines = found.split_inclusive('\n').filter(|line| line.starts_with(&at.to_string()));
        assert!(lines.eq(written));
    }
    assert_eq!(found.lines().count(), 200);
    drop(mounts);
    assert_eq!(rig.empty_out(), EMPTY);
}

fn a_reader_never_sees_appended_bytes_move(blocks: Blocks) {
    let mut rig = Rig::new(blocks, 11, 1024);
    write(&rig.command(), "log", b"old ");
    let mounts = [rig.mount(), rig.mount()];
    let ids = mounts.each_ref().map(|mounted| open(mounted, "log"));
    mounts[0].write(ids[0], Position::End, b"first ").unwrap();
    assert_eq!(mounts[0].stat(ids[0]).unwrap().size, 10);
    assert_eq!(mounts[0].read(ids[0], 0, 99).unwrap(), b"old first ");
    mounts[1].write(ids[1], Position::End, b"second").unwrap();
    mounts[1].write(ids[1], At(0), b"O").unwrap();
    mounts[1].sync(ids[1]).unwrap();
    assert_eq!(read(&rig.command(), "log"), b"Old first second");
}

#[test]
fn an_append_whose_outcome_is_unknown_is_stored_once() {
    // How many failed syncs had stored nothing, and how many had stored their bytes.
    let mut failures = [0, 0];
    for operations in 0.. {
        let mut rig = Rig::new(Blocks::Vault, 12, 1024);
        write(&rig.command(), "log", b"");
        let mounts = [rig.mount(), rig.mount()];
        let ids = mounts.each_ref().map(|mounted| open(mounted, "log"));
        mounts[0].write(ids[0], Position::End, b"same\n").unwrap();
        rig.store.fail_after(operations, Kill);
        if mounts[0].sync(ids[0]).is_ok() {
            break;
        }
        rig.store.repair();
        failures[read(&rig.command(), "log").len() / 5] += 1;
        // The other mount's equal line must not pass for the first mount's.
        mounts[1].write(ids[1], Position::End, b"same\n").unwrap();
        mounts[1].sync(ids[1]).unwrap();
        mounts[0].write(ids[0], Position::End, b"last\n").unwrap();
        mounts[0].sync(ids[0]).unwrap();
        assert_eq!(read(&rig.command(), "log"), b"same\nsame\nlast\n", "after {operations}");
    }
    assert!(failures[0] > 0 && failures[1] > 0, "{failures:?}");
}

on_both_stores! {
    writes_of_two_mounts_all_arrive_whole_and_in_order,
    a_reader_never_sees_appended_bytes_move,
}
