//! What is particular to GigaDORAM: sparse keys, the Alibi rule, bad peers, and the audit.

mod common;

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use common::{random_number, three, try_three};
use veilram_channels::{Options, Transport, run_local};
use veilram_circuit::{Party, Uint};
use veilram_crypto::{Entropy, Stream};
use veilram_error::{ErrorKind, Result};
use veilram_memory::giga::{Giga, GigaMap, GigaPlan, MapAccess, MapShape, Prf, Usage};
use veilram_memory::{Init, Memory, Shape};
use veilram_rep3::Rep3;

const PLAN: GigaPlan =
    GigaPlan { prf: Prf::LowMc, cache: 8, levels: 3, amplification: 3, batch: 8, garbled_batch: 2 };

/// Each step is a key, whether it writes, whether that stores, and a value.
fn run_batch(
    party: &Party,
    map: &mut GigaMap,
    key_bits: usize,
    steps: &[[u128; 4]],
) -> Result<Vec<Option<u128>>> {
    let column = |at: usize, width| {
        party.input(2, &steps.iter().map(|step| step[at]).collect::<Vec<_>>(), width)
    };
    let keys = column(0, key_bits)?;
    let writes = column(1, 1)?;
    let present = column(2, 1)?;
    let values = column(3, 64)?;
    let access = |at: usize| MapAccess {
        key: keys[at].clone(),
        write: writes[at].bit(0),
        present: present[at].bit(0),
        value: values[at].clone(),
    };
    let found = map.batch(&(0..steps.len()).map(access).collect::<Vec<_>>())?;
    let found: Vec<Uint> =
        found.into_iter().flat_map(|(present, value)| [present.to_uint(), value]).collect();
    let entry = |&[present, value]: &[u128; 2]| {
        assert!(present == 1 || value == 0);
        (present == 1).then_some(value)
    };
    Ok(party.reveal(&found)?.as_chunks().0.iter().map(entry).collect())
}

#[test]
fn a_map_agrees_with_a_plain_one() {
    for (capacity, key_bits, filled) in [
        (1, 1, 0),
        (2, 127, 2),
        (3, 48, 1),
        (63, 49, 0),
        (64, 64, 64),
        (65, 112, 9),
        (130, 113, 100),
    ] {
        three(|party| {
            let mut random = Stream::seeded(capacity);
            let mut keys: Vec<_> =
                (0..3 * capacity).map(|_| random_number(&mut random, key_bits)).collect();
            keys[..2].copy_from_slice(&[0, (1 << key_bits) - 1]);
            let mut model: HashMap<_, _> = keys.iter().copied().zip(0..filled).collect();
            let values = party.input(0, &(0..filled).collect::<Vec<_>>(), 64)?;
            let entries: Vec<_> =
                party.input(1, &keys, key_bits)?.into_iter().zip(values).collect();
            let mut map = GigaMap::with_plan(
                party,
                MapShape { capacity, key_bits, width: 64 },
                &entries,
                PLAN,
            )?;
            while map.bottoms_built() < 10 {
                let mut steps = Vec::new();
                let mut expected = Vec::new();
                for _ in 0..[1, 1, 2, 7, 20][random.below(5) as usize] {
                    let among = [3, keys.len() as u32][random.below(2) as usize];
                    let key = keys[random.below(among) as usize];
                    let value = random_number(&mut random, 64);
                    let fits = model.len() < capacity as usize || model.contains_key(&key);
                    let write = random.below(2) == 0;
                    let present = fits && random.below(4) > 0;
                    steps.push([key, write.into(), present.into(), value]);
                    expected.push(match (write, present) {
                        (false, _) => model.get(&key).copied(),
                        (true, true) => model.insert(key, value),
                        (true, false) => model.remove(&key),
                    });
                }
                assert_eq!(
                    run_batch(party, &mut map, key_bits, &steps)?,
                    expected,
                    "capacity {capacity}"
                );
            }
            Ok(())
        });
    }
}

#[test]
fn an_overfull_map_and_a_repeated_first_key_are_errors() {
    let shape = MapShape { capacity: 71, key_bits: 32, width: 64 };
    let error = try_three(|party| {
        let steps: Vec<_> = (0..72).map(|key| [key, 1, 1, key]).collect();
        run_batch(party, &mut GigaMap::with_plan(party, shape, &[], PLAN)?, 32, &steps)
    });
    assert_eq!(error.unwrap_err().kind(), ErrorKind::Full);
    let error = try_three(|party| {
        let entries: Vec<_> =
            [4, 5, 4].map(|key| (party.constant(key, 32), party.constant(0, 64))).into();
        GigaMap::with_plan(party, shape, &entries, PLAN).map(drop)
    });
    assert!(error.unwrap_err().to_string().contains("a key twice"));
}

#[test]
fn two_billion_empty_addresses_need_no_set_up() {
    three(|party| {
        let mut memory =
            Giga::new(party, Shape { entries: 1 << 31, width: 64 }, Init::Zeros, Usage::default())?;
        assert!(party.cost().bytes < 1000);
        let indexes = party.input(0, &[0, (1 << 31) - 1, 1 << 30], 31)?;
        memory.write(&indexes[0], &party.constant(5, 64))?;
        memory.write(&indexes[1], &party.constant(6, 64))?;
        let values: Vec<_> =
            indexes.iter().map(|index| memory.read(index)).collect::<Result<_>>()?;
        assert_eq!((party.reveal(&values)?, memory.bottoms_built()), (vec![5, 6, 0], 0));
        Ok(())
    });
}

/// Were a stashed key not sought, the tags that the holders see would never collide three at a
/// time, unlike random ones.
#[test]
fn stashed_keys_are_sought_in_their_table() {
    let opened = three(|party| {
        party.with(|engine: &mut Rep3| Ok(engine.openings.replace(Vec::new())))?;
        let mut memory = Giga::with_plan(
            party,
            Shape { entries: 72, width: 8 },
            Init::Values(&vec![party.constant(1, 8); 72]),
            PLAN,
        )?;
        (0..72).try_for_each(|index| memory.read(&party.constant(index, 7)).map(drop))?;
        party.with(|engine: &mut Rep3| Ok(engine.openings.take().unwrap()))
    });
    let of_bottom = |party: usize, kind| {
        opened[party].iter().filter(move |seen| seen.kind == kind && seen.structure == 0)
    };
    let tags = |party, kind| of_bottom(party, kind).map(|seen| seen.value).collect::<HashSet<_>>();
    assert!(of_bottom(1, "places").count() > 72, "there is a stash");
    assert_eq!(tags(0, "tags of rows").len(), 72);
    assert_eq!(tags(0, "tags of rows"), tags(1, "tags of queries"));
}

#[test]
fn a_party_with_other_parameters_is_named() {
    let error = try_three(|party| {
        Giga::new(
            party,
            Shape { entries: 9 + party.me() as u64 / 2, width: 8 },
            Init::Zeros,
            Usage::default(),
        )
        .map(drop)
    });
    let message = error.unwrap_err().to_string();
    assert!(message.starts_with("party 2 runs \"giga 2: 10 entries"), "{message}");
}

/// A party whose generator is out of step sends noise of just the right lengths.
#[test]
fn a_party_that_sends_noise_is_suspected_by_the_others() {
    for (culprit, from_access) in
        (0..3).flat_map(|culprit| [0, 7, 30, 71].map(|access| (culprit, access)))
    {
        let options = Options { timeout: Duration::from_secs(20), ..Options::default() };
        let errors = run_local(3, Transport::InProcess, &options, |channels| {
            let entropy = Entropy::seeded(channels.me() as u64);
            let party = Party::new(Rep3::new(channels, &entropy)?);
            let mut memory =
                Giga::with_plan(&party, Shape { entries: 50, width: 8 }, Init::Zeros, PLAN)?;
            let mut access = |step: u128| {
                if party.me() == culprit && step == from_access {
                    party.with(|engine: &mut Rep3| Ok(engine.pair((culprit + 1) % 3).block()))?;
                }
                memory.read(&party.constant(step % 50, 6)).map(drop)
            };
            Ok((0..200).try_for_each(&mut access).unwrap_err())
        });
        for (_, error) in errors.unwrap().iter().enumerate().filter(|(party, _)| *party != culprit)
        {
            assert!(error.to_string().contains(&format!("party {culprit}")), "{culprit}: {error}");
        }
    }
}
