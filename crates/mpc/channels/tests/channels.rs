//! The conformance suite of the channels, on both transports.

use std::time::{Duration, Instant};

use veilram_channels::{Channels, LinkProfile, Options, Transport, run_local};
use veilram_error::{Error, ErrorKind, Result};

fn on_both<T: Send>(
    options: Options,
    program: impl Fn(&mut Channels) -> Result<T> + Sync,
    check: impl Fn(Vec<Result<T>>),
) {
    for transport in [Transport::InProcess, Transport::Tls] {
        check(
            run_local(3, transport, &options, |mut channels| Ok(program(&mut channels))).unwrap(),
        );
    }
}

fn all_succeed(results: Vec<Result<()>>) {
    results.into_iter().for_each(Result::unwrap);
}

fn impatient() -> Options {
    Options { timeout: Duration::from_secs(2), ..Options::default() }
}

#[track_caller]
fn others_blame_party_2(results: Vec<Result<()>>, kind: ErrorKind) {
    for error in results.into_iter().take(2).map(Result::unwrap_err) {
        assert!(error.to_string().starts_with("party 2") && error.kind() == kind, "{error:?}");
    }
}

#[test]
fn large_simultaneous_messages_arrive_and_are_metered() {
    const WORDS: usize = 3 << 20;
    let program = |channels: &mut Channels| {
        let me = channels.me();
        let before = channels.gather(&[0u8]).map(|_| channels.traffic())?;
        let message = |from: usize| (from as u64..).take(WORDS).collect::<Vec<_>>();
        channels.record();
        for _ in 0..2 {
            assert!(channels.gather(&message(me))? == [0, 1, 2].map(message));
        }
        assert_eq!(channels.traffic().bytes - before.bytes, 4 * (8 * WORDS as u64 + 8));
        assert_eq!(channels.traffic().rounds - before.rounds, 2);
        let senders: Vec<_> = channels.record().iter().map(|message| message.from).collect();
        assert_eq!(senders, channels.others().collect::<Vec<_>>().repeat(2));
        channels.close()
    };
    on_both(Options::default(), program, all_succeed);
}

#[test]
fn the_workers_channels_are_separate_and_counted() {
    let program = |channels: &mut Channels| {
        let mut workers = channels.lend_workers();
        let before = channels.traffic().bytes;
        assert_eq!(workers.len(), 3);
        for (number, mut worker) in (0u8..).zip(workers.drain(..)) {
            assert_eq!(worker.gather(&[number])?, [[number]; 3]);
            channels.return_worker(worker);
        }
        assert_eq!(channels.traffic().bytes - before, 3 * 2 * 9);
        Ok(())
    };
    on_both(Options { threads: 4, ..Options::default() }, program, all_succeed);
}

#[test]
fn a_simulated_link_delivers_nothing_early() {
    let link = LinkProfile { rtt: Duration::from_millis(40), bandwidth: Some(8_000_000) };
    let program = |channels: &mut Channels| {
        let me = channels.me();
        let start = Instant::now();
        if me == 0 {
            channels.send(1, &[0u8; 60_000]);
        }
        let mut message = channels.receive_vec::<u8>((me + 2) % 3, 60_000)?;
        message.truncate(if me == 0 { 0 } else { 60_000 });
        channels.send((me + 1) % 3, &message);
        assert!(me != 0 || start.elapsed() >= 3 * Duration::from_millis(20 + 60));
        channels.close()
    };
    on_both(Options { link, ..Options::default() }, program, all_succeed);
}

/// Party 0 waits for party 1, which waits for party 2.
fn wait_in_a_chain(channels: &mut Channels) -> Result<()> {
    let message = channels.receive_vec::<u8>(channels.me() + 1, 4)?;
    if channels.me() == 1 {
        channels.send(0, &message);
    }
    channels.flush()
}

#[test]
fn a_party_that_dies_is_named_also_to_those_who_wait_for_another() {
    let program = |channels: &mut Channels| {
        if channels.me() == 2 { Ok(()) } else { wait_in_a_chain(channels) }
    };
    on_both(Options::default(), program, |results| {
        others_blame_party_2(results, ErrorKind::Unreachable)
    });
    let writing = |channels: &mut Channels| match channels.me() {
        2 => Ok(()),
        _ => (0..1000).try_for_each(|_| (channels.send(2, &[0u8; 1 << 16]), channels.flush()).1),
    };
    on_both(Options::default(), writing, |results| {
        others_blame_party_2(results, ErrorKind::Unreachable)
    });
}

#[test]
fn a_silent_party_is_named_and_a_busy_one_is_awaited() {
    let pause = || std::thread::sleep(Duration::from_secs(3));
    let silent = |channels: &mut Channels| {
        if channels.me() == 2 { Ok(()).map(|()| pause()) } else { wait_in_a_chain(channels) }
    };
    let busy = |channels: &mut Channels| {
        if channels.me() < 2 {
            return wait_in_a_chain(channels).and_then(|()| channels.close());
        }
        channels.while_busy(pause);
        channels.send(1, b"done");
        channels.close()
    };
    std::thread::scope(|scope| {
        scope.spawn(|| {
            on_both(impatient(), silent, |results| {
                others_blame_party_2(results, ErrorKind::Unreachable)
            })
        });
        on_both(impatient(), busy, all_succeed);
    });
}

#[test]
fn a_long_transfer_is_no_silence_to_the_third_party_on_any_thread() {
    let program = |channels: &mut Channels| {
        let me = channels.me();
        for _ in (0..30).filter(|_| me < 2) {
            std::thread::sleep(Duration::from_millis(100));
            channels.send(1 - me, b"part");
            channels.receive_vec::<u8>(1 - me, 4)?;
        }
        let mut worker = channels.lend_workers().remove(0);
        worker.gather(b"side")?;
        channels.close()
    };
    on_both(Options { threads: 2, ..impatient() }, program, all_succeed);
}

#[test]
fn closing_fails_if_another_party_never_ends() {
    let program =
        |channels: &mut Channels| if channels.me() == 2 { Ok(()) } else { channels.close() };
    on_both(Options::default(), program, |results| {
        others_blame_party_2(results, ErrorKind::Unreachable)
    });
}

#[test]
fn a_message_of_the_wrong_length_is_refused() {
    let program = |channels: &mut Channels| match channels.me() {
        2 => (channels.send(1, &vec![0u8; 1 << 20]), channels.close()).1,
        _ => wait_in_a_chain(channels),
    };
    on_both(Options::default(), program, |results| {
        others_blame_party_2(results, ErrorKind::Tampered)
    });
}

#[test]
fn different_jobs_and_reasons_for_giving_up_are_reported() {
    let program = |channels: &mut Channels| {
        channels.agree(if channels.me() == 2 { "sum\x1b[2J" } else { "search" })
    };
    on_both(Options::default(), program, |results| {
        assert!(
            results[0]
                .as_ref()
                .unwrap_err()
                .to_string()
                .contains("runs \"sum[2J\", but party 0 runs \"search\"")
        );
        others_blame_party_2(results, ErrorKind::InvalidInput);
    });
    let program = |channels: &mut Channels| match channels.me() {
        2 => Err(channels.fail(Error::new(ErrorKind::Full, "party 2 is full"))),
        _ => wait_in_a_chain(channels),
    };
    on_both(Options::default(), program, |results| others_blame_party_2(results, ErrorKind::Full));
}
