//! The three-party building blocks. Each party runs on other instructions than the one before, so
//! the portable kernels are checked against the fast ones throughout.

use std::collections::HashMap;

use veilram_channels::{Flow, Options, Transport, run_local};
use veilram_crypto::Entropy;
use veilram_error::Result;
use veilram_kernel::{Aes, Isa, Prg};
use veilram_rep3::{Candidate, Matcher, Prf, Rep3};
use veilram_testkit::outside_vectors;

fn three<T: Send>(program: impl Fn(&mut Rep3) -> Result<T> + Sync) -> Vec<T> {
    let outcome = run_local(
        3,
        Transport::InProcess,
        &Options { threads: 3, ..Options::default() },
        |channels| {
            let me = channels.me();
            let available = Isa::available();
            let mut engine = Rep3::with_isa(
                channels,
                &Entropy::seeded(me as u64),
                available[me % available.len()],
            )?;
            let result = program(&mut engine)?;
            engine.net().close().map(|()| result)
        },
    );
    outcome.unwrap()
}

fn xor<T: Copy + std::ops::BitXor<Output = T>>(a: &[T], b: &[T]) -> Vec<T> {
    a.iter().zip(b).map(|(&a, &b)| a ^ b).collect()
}

/// Every block under every key, on shares, beside another computation.
fn encrypt(prf: Prf, keys: &[u128], blocks: &[u128]) -> Vec<u128> {
    let shares = three(|engine| {
        let mut expanded = Vec::new();
        for key in keys {
            let key = engine.input_words(0, bytemuck::cast_slice(&[*key]), 2)?;
            expanded.push(engine.prf_key(prf, &key)?);
        }
        let blocks = engine.input_words(1, bytemuck::cast_slice(blocks), 2 * blocks.len())?;
        engine.start_prf(&expanded.iter().collect::<Vec<_>>(), &blocks);
        let rows = engine.input_words(2, &[0b1110, 0b0111, 0b1111], 3)?;
        let all = engine.all(rows, 1)?;
        assert_eq!(engine.open(&all)?, [0b0110]);
        engine.finish_prf()
    });
    xor(&xor(&shares[0], &shares[1]), &shares[2])
}

#[test]
fn lowmc_matches_the_designers_vectors() {
    let Some(path) = outside_vectors("lowmc.txt") else { return };
    let text = std::fs::read_to_string(path).unwrap();
    let numbers = |line: &str| {
        line.split(' ').map(|hex| u128::from_str_radix(hex, 16).unwrap()).collect::<Vec<_>>()
    };
    let rows: Vec<_> =
        text.lines().filter_map(|line| line.strip_prefix("128 128 42 13 ")).map(numbers).collect();
    assert_eq!(rows.len(), 8);
    let keys: Vec<_> = rows.iter().map(|row| row[0]).collect();
    // Packed, bit-sliced, both, and bit-sliced with padding.
    for count in [8, 256, 304, 1000] {
        let blocks: Vec<_> = (0..count).map(|at| rows[at % 8][1]).collect();
        let outputs = encrypt(Prf::LowMc, &keys, &blocks);
        assert_eq!(outputs.len(), 8 * count);
        (0..count).for_each(|at| assert_eq!(outputs[at % 8 * count + at], rows[at % 8][2]));
    }
}

#[test]
fn aes_matches_fips_197_and_the_library() {
    let [key, plain, cipher] = [
        0x000102030405060708090a0b0c0d0e0f,
        0x00112233445566778899aabbccddeeff,
        0x69c4e0d86a7b0430d8cdb78070b4c55a,
    ]
    .map(u128::swap_bytes);
    assert_eq!(encrypt(Prf::Aes, &[key], &[plain]), [cipher]);
    let mut random = Prg::new(Isa::best(), 1);
    let keys = random.blocks(3);
    let blocks = random.blocks(70);
    let mut expected = blocks.repeat(3);
    keys.iter()
        .zip(expected.chunks_mut(70))
        .for_each(|(&key, blocks)| Aes::new(Isa::PORTABLE, key).encrypt(blocks));
    assert_eq!(encrypt(Prf::Aes, &keys, &blocks), expected);
}

#[test]
fn both_matchers_notice_every_compared_bit_and_no_other() {
    for (matcher, bits) in [Matcher::Garbled, Matcher::Lookup]
        .into_iter()
        .flat_map(|matcher| [(matcher, 43), (matcher, 72), (matcher, 80)])
    {
        let shares = three(|engine| {
            let mut masks = Prg::new(Isa::best(), 5);
            let first = u128::from(engine.me() == 1);
            let candidate = |bit: u64| Candidate {
                difference: masks.block() ^ first << bit,
                on_match: masks.block() as u64 ^ ((first as u64 * bit) << 50),
                always: masks.block() as u64 ^ (first as u64 * bit),
            };
            engine.choose(matcher, &(0..100).map(candidate).collect::<Vec<_>>(), bits)
        });
        let expected: Vec<_> =
            (0..100).map(|bit| if bit < bits as u64 { bit } else { bit ^ bit << 50 }).collect();
        assert_eq!(shares[1], shares[2]);
        assert_eq!(xor(&shares[0], &shares[1]), expected);
    }
}

#[test]
fn a_dealer_hears_nothing_and_the_results_are_the_rings() {
    for words in [1, 255, 257, 70_000] {
        let [a, b] = [1, 2].map(|seed| Prg::new(Isa::best(), seed).words(words));
        let numbers: Vec<u8> = (0..=255).collect();
        let results = three(|engine| {
            let [a, b] = [engine.input_words(0, &a, words)?, engine.input_words(1, &b, words)?];
            let split: Vec<_> =
                numbers
                    .iter()
                    .map(|n| {
                        if engine.is_builder() {
                            n.wrapping_mul(77) ^ n
                        } else {
                            n.wrapping_mul(77)
                        }
                    })
                    .collect();
            engine.net().record();
            engine.start_dealing();
            let product = engine.and_words(&a, &b)?;
            let vectors = engine.one_hot(&split)?;
            engine.choose(Matcher::Lookup, &[Candidate::default(); 3], 70)?;
            engine.stop_dealing()?;
            let heard = engine.net().record().len();
            Ok((heard, engine.open(&product)?, engine.open(&vectors)?))
        });
        let vectors: Vec<_> = numbers.iter().map(|number| 1u128 << (number % 128)).collect();
        for (me, (heard, product, found)) in results.into_iter().enumerate() {
            assert_eq!(heard == 0, me == 0);
            assert!(product.into_iter().eq(a.iter().zip(&b).map(|(a, b)| a & b)));
            assert_eq!(found, bytemuck::cast_slice::<_, u64>(&vectors));
        }
    }
}

#[test]
fn the_builder_hears_its_part_of_a_coin_before_it_tells_any() {
    let results = three(|engine| {
        engine.net().transcript();
        Ok((engine.toss_coin()?, engine.net().transcript()[0].flow))
    });
    assert!(matches!(results[0].1, Flow::From(2)));
    assert!(results.iter().all(|(coin, _)| *coin == results[0].0 && *coin != 0));
}

#[test]
fn a_lookup_matches_no_difference_however_many_bits_it_has() {
    let shares = three(|engine| {
        let first = u64::from(engine.me() == 1);
        let candidate = |set: u32| Candidate {
            difference: u128::from(first) * ((1 << set) - 1),
            on_match: first,
            always: 0,
        };
        engine.choose(Matcher::Lookup, &(0..=80).map(candidate).collect::<Vec<_>>(), 80)
    });
    assert_eq!(xor(&shares[0], &shares[1]), [&[1][..], &[0; 80]].concat());
}

#[test]
fn the_builder_knows_where_the_persistent_shuffle_put_each_row() {
    for (rows, stride) in [(1, 1), (5, 3), (70_001, 2), (300, 700)] {
        let words: Vec<_> = (0..(rows * stride) as u64).collect();
        let results = three(|engine| {
            let shares = engine.input_words(1, &words, words.len())?;
            let mut half = engine.halve(shares);
            Ok((engine.shuffle_for_builder(&mut half, rows, stride)?, half))
        });
        let places = &results[0].0;
        let shuffled = xor(&results[1].1, &results[2].1);
        let restored: Vec<_> = places
            .iter()
            .flat_map(|&place| &shuffled[place as usize * stride..][..stride])
            .copied()
            .collect();
        assert_eq!(restored, words);
    }
}

#[test]
fn shuffles_are_uniform() {
    let orders = three(|engine| {
        let shuffle = |_| {
            let mut half = engine.halve(engine.public(vec![0, 1, 2]));
            engine
                .shuffle(&mut half, 3, 1)
                .and_then(|()| engine.open_halves(&mut half))
                .map(|()| half)
        };
        (0..3000).map(shuffle).collect::<Result<Vec<_>>>()
    });
    let mut counts: HashMap<_, f64> = HashMap::new();
    orders[1].iter().for_each(|order| *counts.entry(order).or_default() += 1.0);
    assert_eq!(counts.len(), 6);
    let chi_square: f64 = counts.values().map(|n| (n - 500.0).powi(2) / 500.0).sum();
    assert!(chi_square < 20.5, "{chi_square}"); // The 99.9th percentile at 5 degrees.
}

/// Party 2 hears nothing of an input of party 0, so nothing tells it that it has skipped one.
#[test]
fn a_party_that_skips_an_input_does_not_give_its_mask_away() {
    const SECRET: u64 = 0x0123_4567_89ab_cdef;
    let guesses = three(|engine| {
        let masked = match engine.me() {
            2 => 0,
            _ => engine.input_words(0, &[SECRET], 1)?.own[0],
        };
        let known_mask = engine.pair((engine.me() + 1) % 3).clone().words(1)[0];
        Ok(masked ^ engine.reshare(vec![0])?.next[0] ^ known_mask)
    });
    assert_ne!(guesses[1], SECRET);
}
