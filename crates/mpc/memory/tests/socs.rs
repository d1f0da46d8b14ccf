//! SOCS-ORAM against a plain array.

use std::collections::HashSet;
use std::sync::Mutex;

use veilram_channels::{Channels, Options, Transport, run_local};
use veilram_crypto::{Entropy, Stream};
use veilram_error::{ErrorKind, Result};
use veilram_memory::socs::{HELPER, Pick, Socs, SocsPlan};
use veilram_memory::{Shape, start_party};

fn among<T: Send>(parties: usize, program: impl Fn(Channels) -> Result<T> + Sync) -> Vec<T> {
    run_local(parties, Transport::InProcess, &Options { threads: 1, ..Options::default() }, program)
        .unwrap()
}

fn plan(entries: u64, width: usize, accesses: u32, owner: usize) -> SocsPlan {
    SocsPlan { shape: Shape { entries, width }, accesses, owner }
}

fn random_bytes(random: &mut Stream, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    random.fill(&mut bytes);
    bytes
}

fn xor(a: &[u8], b: &[u8]) -> Vec<u8> {
    a.iter().zip(b).map(|(a, b)| a ^ b).collect()
}

fn reads(indexes: impl IntoIterator<Item = u32>) -> Vec<Pick> {
    indexes.into_iter().map(|index| Pick { index, write: false }).collect()
}

/// Entry `i` holds the byte `100 + i`.
fn counting(net: &mut Channels, plan: SocsPlan) -> Result<Socs> {
    let mut content = |first, entries: &mut [u8]| {
        (100 + first as u8..).zip(entries).for_each(|(n, entry)| *entry = n)
    };
    Socs::new(net, &Entropy::seeded(1), plan, &mut content)
}

#[test]
fn random_batches_with_repeats_agree_with_a_plain_array_through_many_set_ups() {
    let cases =
        [(1, 1, 1), (5, 4, 7), (50, 3, 200), (300, 17, 31), (70_000, 4, 400), (20, 9000, 90)];
    for (seed, (entries, size, accesses)) in (0..).zip(cases) {
        let plan = plan(entries, 8 * size, accesses, seed as usize % 2);
        let mut random = Stream::seeded(seed);
        let content = random_bytes(&mut random, entries as usize * size);
        let mut model = content.clone();
        let mut expected = Vec::new();
        let mut batches = Vec::new();
        for _ in 0..40 {
            let range = [entries as u32, entries.min(4) as u32][random.below(2) as usize];
            let pick = |random: &mut Stream| Pick {
                index: random.below(range),
                write: random.below(2) == 0,
            };
            let picks: Vec<_> = (0..random.below(60)).map(|_| pick(&mut random)).collect();
            let shares = [(); 3].map(|()| random_bytes(&mut random, picks.len() * size));
            for (pick, value) in picks.iter().zip(xor(&shares[0], &shares[1]).chunks(size)) {
                let entry = &mut model[pick.index as usize * size..][..size];
                expected.extend_from_slice(entry);
                if pick.write {
                    entry.copy_from_slice(value);
                }
            }
            batches.push((picks, shares));
        }
        let found = among(3, |mut net| {
            let me = net.me();
            let entropy = Entropy::seeded(seed);
            let mut fill =
                |first, to: &mut [u8]| to.copy_from_slice(&content[first * size..][..to.len()]);
            let mut array = Socs::new(&mut net, &entropy, plan, &mut fill)?;
            let mut found = Vec::new();
            for (picks, shares) in &batches {
                let picks = if me == plan.chooser() { &picks[..] } else { &[] };
                found.extend(array.access(&mut net, &entropy, picks, &shares[me])?);
            }
            net.close().map(|()| found)
        });
        assert!(xor(&found[0], &found[1]) == expected, "{entries} entries of {size}");
    }
}

#[test]
fn the_traffic_is_as_stated_and_no_position_comes_twice() {
    let entries = 100_000;
    let accesses = 10_240;
    let costs = among(3, |mut net| {
        let entropy = Entropy::seeded(2);
        let mut array =
            Socs::new(&mut net, &entropy, plan(entries, 32, accesses, 0), &mut |_, _| {})?;
        net.dismiss_last_party()?;
        let set_up = net.traffic();
        net.record();
        for _ in 0..if net.me() == HELPER { 0 } else { 10 } {
            array.access(&mut net, &entropy, &reads([7; 1024]), &[0; 4096])?;
        }
        Ok((set_up, net.traffic(), net.record()))
    });
    let set_up: u64 = costs.iter().map(|cost| cost.0.bytes).sum();
    let all: u64 = costs.iter().map(|cost| cost.1.bytes).sum();
    assert!(set_up as f64 <= 1.01 * 4.0 * (2.0 * entries as f64 + f64::from(accesses)), "{set_up}");
    assert!(all - set_up <= 13 * u64::from(accesses));
    assert_eq!(costs[1].1.rounds - costs[1].0.rounds, 20);
    let positions: HashSet<_> =
        costs[0].2.iter().flat_map(|request| request.bytes[..4096].chunks(4)).collect();
    assert_eq!(positions.len(), accesses as usize);
}

#[test]
fn without_a_helper_a_spent_array_refuses_and_goes_on_when_one_comes() {
    let plan = plan(10, 8, 4, 0);
    let entropy = Entropy::seeded(3);
    let held = [(); 3].map(|()| Mutex::new(None));
    let first = among(3, |mut net| {
        let mut array = counting(&mut net, plan)?;
        net.dismiss_last_party()?;
        if net.me() == HELPER {
            return Ok(Vec::new());
        }
        let value = [net.me() as u8 * 55];
        array.access(&mut net, &entropy, &[Pick { index: 2, write: true }], &value)?;
        let refusal = array.access(&mut net, &entropy, &reads(0..4), &[0; 4]).unwrap_err();
        assert!(
            refusal.kind() == ErrorKind::Full && refusal.to_string().contains("needs the helper")
        );
        let found = array.access(&mut net, &entropy, &reads(1..4), &[0; 3])?;
        *held[net.me()].lock().unwrap() = Some(array);
        Ok(found)
    });
    assert_eq!(xor(&first[0], &first[1]), [101, 55, 103]);

    // The first helper that comes goes away in mid-set-up.
    let renewed = among(3, |mut net| match &mut *held[net.me()].lock().unwrap() {
        Some(array) => Ok(array.renew(&mut net, &entropy).is_ok()),
        None => {
            net.agree("socs 1, 10 entries of 8 bits of party 0, 4 accesses")?;
            net.gather(&[0u64])?;
            net.send(0, &[7u128; 3]);
            net.send(1, &[8u128; 2]);
            net.send(1, &[9u8; 10]);
            net.flush().map(|()| false)
        }
    });
    assert_eq!(renewed, [false; 3]);
    let second = among(3, |mut net| match &mut *held[net.me()].lock().unwrap() {
        Some(array) => {
            array.renew(&mut net, &entropy)?;
            net.dismiss_last_party()?;
            array.access(&mut net, &entropy, &reads([9, 2, 0, 3]), &[0; 4])
        }
        None => Socs::help(&mut net, &entropy, plan)
            .and_then(|()| net.dismiss_last_party())
            .map(|()| Vec::new()),
    });
    assert_eq!(xor(&second[0], &second[1]), [109, 55, 100, 103]);
}

#[test]
fn entries_pass_into_both_engines_and_back() {
    for (helper_stays, owner) in [(false, 0), (false, 1), (true, 0), (true, 1)] {
        let results = among(3, |mut net| {
            let entropy = Entropy::seeded(4 + net.me() as u64);
            let mut array =
                counting(&mut net, plan(10, 7, if helper_stays { 2 } else { 9 }, owner))?;
            if !helper_stays {
                net.dismiss_last_party()?;
                if net.me() == HELPER {
                    return Ok(vec![]);
                }
            }
            let party = start_party(net, &entropy)?;
            let zeros = vec![party.constant(0, 7); 2];
            let found = array.access_numbers(&party, &entropy, &reads([3, 9]), &zeros)?;
            let write = [Pick { index: 0, write: true }];
            array.access_numbers(&party, &entropy, &write, &[&found[0] + &found[1]])?;
            let found = array.access_numbers(&party, &entropy, &reads([0, 3]), &zeros)?;
            party.reveal(&found).and_then(|values| party.close().map(|()| values))
        });
        assert_eq!(results[0], [(103 + 109) % 128, 103]);
    }
}

#[test]
fn a_bad_index_or_position_is_an_error() {
    let kinds = among(3, |mut net| {
        let mut array = counting(&mut net, plan(10, 8, 4, 0))?;
        let entropy = Entropy::seeded(5);
        net.dismiss_last_party()?;
        let mut access = |net: &mut Channels, index| {
            array.access(net, &entropy, &reads([index]), &[0]).err().map(|error| error.kind())
        };
        Ok(match net.me() {
            0 => access(&mut net, 0),
            1 => {
                net.send(0, &[14u8, 0, 0, 0, 0]);
                net.flush()?;
                access(&mut net, 10)
            }
            _ => None,
        })
    });
    assert_eq!(kinds, [Some(ErrorKind::Tampered), Some(ErrorKind::InvalidInput), None]);
}

#[test]
fn an_owner_that_missed_the_end_of_a_set_up_catches_up() {
    let plan = plan(10, 8, 2, 0);
    let entropy = Entropy::seeded(6);
    let held = [(); 2].map(|()| Mutex::new(None));
    let job = "socs 1, 10 entries of 8 bits of party 0, 2 accesses";
    among(3, |mut net| {
        let mut array = counting(&mut net, plan)?;
        array.access(&mut net, &entropy, &reads([4, 5]), &[0; 2])?;
        if let Some(held) = held.get(net.me()) {
            *held.lock().unwrap() = Some(array);
        }
        net.close()
    });
    // The two meet apart, each with a stand-in for the other and the same deal from the helper.
    let entries = Mutex::new(Vec::new());
    for real in [0, 1] {
        let renewed = among(3, |mut net| match net.me() {
            HELPER => Socs::help(&mut net, &Entropy::seeded(7), plan).map(|()| false),
            me if me == real => {
                let mut held = held[me].lock().unwrap();
                Ok(held.as_mut().unwrap().renew(&mut net, &entropy).is_ok())
            }
            me => {
                net.agree(job).and_then(|()| net.gather(&[1u64]))?;
                if me == 1 {
                    *entries.lock().unwrap() = net.receive_vec::<u8>(0, 10)?;
                    net.receive(HELPER, &mut [0u128; 2])?;
                    net.receive(HELPER, &mut [0u8; 10])?;
                    net.receive(HELPER, &mut [0u8; 2])?;
                } else {
                    net.send(1, &entries.lock().unwrap());
                    net.receive(1, &mut [0u8])?;
                }
                Ok(false)
            }
        });
        assert_eq!(renewed[real], real == 1);
    }
    let found = among(3, |mut net| match held.get(net.me()) {
        Some(held) => {
            let mut array = held.lock().unwrap().take().unwrap();
            array.renew(&mut net, &entropy).and_then(|()| net.dismiss_last_party())?;
            array.access(&mut net, &entropy, &reads([4, 9]), &[0; 2])
        }
        None => Socs::help(&mut net, &entropy, plan).and(net.dismiss_last_party()).map(|()| vec![]),
    });
    assert_eq!(xor(&found[0], &found[1]), [104, 109]);
}

#[test]
fn no_seed_comes_twice_and_the_helper_hears_nothing_of_the_accesses() {
    let views = |indexes: [u32; 4], value: u8| {
        among(3, |mut net| {
            let entropy = Entropy::seeded(3 + net.me() as u64);
            net.record();
            let mut fill = |_, entries: &mut [u8]| entries.fill(value);
            let mut array = Socs::new(&mut net, &entropy, plan(9, 8, 4, 0), &mut fill)?;
            for _ in 0..5 {
                array.access(&mut net, &entropy, &reads(indexes), &[value; 4])?;
            }
            let view: Vec<_> = net.record().into_iter().map(|m| (m.from, m.bytes)).collect();
            net.close().map(|()| view)
        })
    };
    let hot = views([7; 4], 0);
    assert_eq!(hot[HELPER], views([0, 1, 2, 3], 255)[HELPER]);
    let seeds: Vec<_> = [(0, 48), (1, 32)]
        .into_iter()
        .flat_map(|(party, size)| {
            hot[party].iter().filter(move |m| m.0 == HELPER && m.1.len() == size)
        })
        .flat_map(|(_, bytes)| bytes.chunks(16))
        .collect();
    assert!(seeds.len() >= 5 * 5, "{} seeds", seeds.len());
    assert_eq!(seeds.iter().collect::<HashSet<_>>().len(), seeds.len());
}
