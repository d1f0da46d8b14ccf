//! The conformance suite of the `Memory` trait: every memory against a plain array.

mod common;

use common::{on_every_engine, random_number, three, two};
use veilram_circuit::{Party, Uint};
use veilram_crypto::Stream;
use veilram_error::Result;
use veilram_memory::giga::{Giga, GigaPlan, Prf, Usage};
use veilram_memory::{
    Access, CircuitOram, Dpf, DpfPlan, Init, Memory, Scan, Shape, SlicedScan, Sqrt, SqrtPlan,
    TransferScan,
};

/// Entries wider than 128 bits repeat their lowest 128.
fn widen(party: &Party, value: &Uint, width: usize) -> Uint {
    Uint::join(party, &vec![value.clone(); width.div_ceil(128)]).resize(width)
}

/// Makes about `accesses` accesses of every kind, and then reads every entry.
fn check<M: Memory>(
    party: &Party,
    shape: Shape,
    accesses: usize,
    most_batch: u32,
    make: impl Fn(Init<'_>) -> Result<M>,
) -> Result<M> {
    let entries = shape.entries as usize;
    let width = shape.width.min(128);
    let mut random = Stream::seeded(shape.entries + shape.width as u64);
    let start = (entries + shape.width) % 3;
    let mut model: Vec<_> = (0..entries)
        .map(|_| if start == 0 { 0 } else { random_number(&mut random, width) })
        .collect();
    let secrets = |values: &[u128]| {
        Ok(party
            .input(1, values, width)?
            .iter()
            .map(|v| widen(party, v, shape.width))
            .collect::<Vec<_>>())
    };
    let bytes =
        |value: &u128| value.to_le_bytes().into_iter().cycle().take(shape.width.div_ceil(8));
    let mut memory = match start {
        0 => make(Init::Zeros)?,
        1 => make(Init::Values(&secrets(&model)?))?,
        _ => make(Init::Private {
            owner: 1,
            bytes: &model.iter().flat_map(bytes).filter(|_| party.is(1)).collect::<Vec<_>>(),
        })?,
    };

    let mut found = Vec::new();
    let mut expected = Vec::new();
    while expected.len() < accesses {
        let kind = random.below(6);
        let count = if kind < 2 { 1 + random.below(most_batch) } else { 1 };
        // Anywhere, among a few with address 0, at the end, and beyond it.
        let index = |random: &mut Stream| match random.below(8) {
            0 | 1 => random.below(3),
            2 => entries as u32 - 1 + random.below(2),
            3 => random.below(4 * entries as u32),
            _ => random.below(entries as u32),
        };
        let places: Vec<u128> = (0..count).map(|_| index(&mut random).into()).collect();
        let values: Vec<_> = places.iter().map(|_| random_number(&mut random, width)).collect();
        let coins: Vec<u128> = (0..=count).map(|_| (random.below(3) > 0).into()).collect();
        let indexes = party.input(0, &places, shape.index_bits() + 2)?;
        let new = secrets(&values)?;
        let bits: Vec<_> = party.input(0, &coins, 1)?.iter().map(|coin| coin.bit(0)).collect();
        let batch: Vec<_> = (0..places.len())
            .map(|at| Access {
                index: indexes[at].clone(),
                write: bits[at + 1].clone(),
                value: new[at].clone(),
            })
            .collect();
        found.extend(match kind {
            0 => memory.batch(&batch)?,
            1 => party.when(&bits[0], || memory.batch(&batch))?,
            2 => vec![memory.read(&indexes[0])?],
            3 => vec![memory.apply(&indexes[0], &mut |old| old ^ &new[0])?],
            4 => memory.write(&indexes[0], &new[0]).map(|()| Vec::new())?,
            _ => {
                party.when(&bits[0], || memory.write(&indexes[0], &new[0])).map(|()| Vec::new())?
            }
        });
        for (at, (&place, &value)) in places.iter().zip(&values).enumerate() {
            let mut nowhere = 0;
            let entry = model.get_mut(place as usize).unwrap_or(&mut nowhere);
            expected.extend((kind < 4).then_some(*entry));
            let writes =
                [coins[at + 1], coins[at + 1] & coins[0], 0, 1, 1, coins[0]][kind as usize] == 1;
            *entry = if !writes {
                *entry
            } else if kind == 3 {
                *entry ^ value
            } else {
                value
            };
        }
    }
    let read = |index| Access {
        index: party.constant(index, shape.index_bits()),
        write: party.bit(false),
        value: party.constant(0, 1),
    };
    found.extend(memory.batch(&(0..entries as u128).map(read).collect::<Vec<_>>())?);
    expected.extend(model);
    assert_eq!(
        party.reveal(&found.iter().map(|value| value.resize(width)).collect::<Vec<_>>())?,
        expected,
        "{shape:?}"
    );
    let rest: Vec<_> =
        found.iter().map(|value| value ^ widen(party, &value.resize(width), shape.width)).collect();
    assert_eq!(party.reveal(&[Uint::join(party, &rest).is_zero().to_uint()])?, [1], "{shape:?}");
    Ok(memory)
}

const SIZES: [u64; 10] = [1, 2, 3, 15, 16, 17, 63, 64, 65, 150];
const WIDTHS: [usize; 6] = [1, 13, 64, 65, 128, 400];

fn shapes() -> impl Iterator<Item = Shape> {
    let each = |(at, entries): (usize, u64)| {
        (0..3).map(move |turn| Shape { entries, width: WIDTHS[(at + 2 * turn) % 6] })
    };
    SIZES.into_iter().enumerate().flat_map(each)
}

#[test]
fn scans() {
    for shape in shapes() {
        on_every_engine(|party| {
            check(party, shape, 30, 4, |init| Scan::new(party, shape, init)).map(drop)
        });
        two(|party| {
            check(party, shape, 30, 4, |init| TransferScan::new(party, shape, init)).map(drop)
        });
        three(|party| {
            check(party, shape, 30, 4, |init| SlicedScan::new(party, shape, init)).map(drop)
        });
    }
}

#[test]
fn a_scan_by_transfers_spans_several_messages() {
    let shape = Shape { entries: 700, width: 8000 };
    two(|party| check(party, shape, 10, 1, |init| TransferScan::new(party, shape, init)).map(drop));
}

#[test]
fn sqrt_with_the_periods_that_it_chooses() {
    for shape in shapes().chain([Shape { entries: 1000, width: 128 }]) {
        two(|party| check(party, shape, 200, 4, |init| Sqrt::new(party, shape, init)).map(drop));
    }
}

/// With a period of 3, the position map gains a level at 17 and at 129 entries; of 1, at 9 and 65.
#[test]
fn sqrt_around_each_recursion_threshold() {
    let sizes = [
        (8, 1),
        (9, 1),
        (64, 1),
        (65, 1),
        (16, 3),
        (17, 3),
        (18, 3),
        (128, 3),
        (129, 3),
        (137, 3),
        (72, 9),
        (5, 5),
    ];
    for ((entries, period), digit_bits) in
        sizes.into_iter().flat_map(|size| [(size, None), (size, Some(3))])
    {
        let shape = Shape { entries, width: 59 + entries as usize % 3 };
        let plan = SqrtPlan { period, digit_bits };
        two(|party| {
            check(party, shape, 30 * period, 3, |init| Sqrt::with_plan(party, shape, init, plan))
                .map(drop)
        });
    }
}

#[test]
fn sqrt_by_digits_with_stashes_of_several_words() {
    for (width, digit_bits) in [(53, 4), (120, 8)] {
        let shape = Shape { entries: 1100, width };
        let plan = SqrtPlan { period: 130, digit_bits: Some(digit_bits) };
        two(|party| {
            check(party, shape, 400, 3, |init| Sqrt::with_plan(party, shape, init, plan)).map(drop)
        });
    }
}

/// With one scanned block, the position map gains a level at 9 and at 65 entries.
#[test]
fn circuit_oram_around_each_recursion_threshold() {
    for entries in [1, 2, 3, 8, 9, 59, 61, 64, 65] {
        let shape = Shape { entries, width: 13 + entries as usize % 4 };
        on_every_engine(|party| {
            let accesses = if party.parties() == 1 { 300 } else { 20 };
            check(party, shape, accesses, 3, |init| {
                CircuitOram::with_scanned_entries(party, shape, init, 1)
            })
            .map(drop)
        });
    }
    let shape = Shape { entries: 150, width: 400 };
    two(|party| check(party, shape, 20, 3, |init| CircuitOram::new(party, shape, init)).map(drop));
}

fn check_giga(shape: Shape, plan: GigaPlan, lives: u64) {
    let accesses = (lives * plan.period(plan.levels - 1)) as usize;
    three(|party| {
        let memory = check(party, shape, accesses, 2 * plan.batch as u32, |init| {
            Giga::with_plan(party, shape, init, plan)
        })?;
        assert!(memory.bottoms_built() >= lives);
        Ok(())
    });
}

const SMALL: GigaPlan =
    GigaPlan { prf: Prf::LowMc, cache: 4, levels: 3, amplification: 2, batch: 4, garbled_batch: 2 };

/// The sizes lie around the periods and around whole words of the bit planes.
#[test]
fn giga_at_every_small_size() {
    shapes().for_each(|shape| check_giga(shape, SMALL, 12));
}

#[test]
fn giga_with_every_kind_of_plan() {
    for (entries, plan) in [
        (40, GigaPlan { cache: 1, batch: 1, levels: 5, ..SMALL }),
        (41, GigaPlan { cache: 7, batch: 5, levels: 1, garbled_batch: 0, ..SMALL }),
        (42, GigaPlan { cache: 6, amplification: 5, prf: Prf::Aes, ..SMALL }),
        (255, GigaPlan { cache: 70, batch: 70, levels: 2, prf: Prf::Aes, ..SMALL }),
        (256, GigaPlan { cache: 200, batch: 130, levels: 2, garbled_batch: 130, ..SMALL }),
        (257, GigaPlan { cache: 512, batch: 256, levels: 2, amplification: 3, ..SMALL }),
        (1000, GigaPlan { cache: 64, batch: 64, amplification: 4, ..SMALL }),
    ] {
        check_giga(Shape { entries, width: 64 }, plan, 4);
    }
}

/// Around one chunk of a rebuild, and large enough for several threads.
#[test]
fn giga_with_large_rebuilds() {
    for entries in [8191, 8192, 8193, 50_000] {
        check_giga(
            Shape { entries, width: 32 },
            GigaPlan { cache: 512, batch: 256, amplification: 4, ..SMALL },
            1,
        );
    }
}

#[test]
fn giga_with_the_plans_that_it_chooses() {
    for (entries, batch) in [(1, 1), (2, 50), (3, 1), (3000, 1), (3001, 100)] {
        let shape = Shape { entries, width: 64 };
        three(|party| {
            let usage = Usage { batch, ..Usage::default() };
            check(party, shape, 1500, batch.max(8) as u32, |init| {
                Giga::new(party, shape, init, usage)
            })
            .map(drop)
        });
    }
}

#[test]
fn dpf_at_every_small_size_and_with_every_split_of_the_index() {
    for (turn, shape) in shapes().enumerate() {
        let (low_bits, period) = (turn % (shape.index_bits() + 1), 1 + turn * 3);
        for plan in [DpfPlan::choose(shape), DpfPlan { low_bits, period, pass: 1 + turn % 5 * 20 }]
        {
            three(|party| {
                check(party, shape, 400, 70, |init| Dpf::with_plan(party, shape, init, plan))
                    .map(drop)
            });
        }
    }
}

/// Around one tile, and with a last one of a single row.
#[test]
fn dpf_over_several_tiles() {
    for (entries, width) in [(8191, 3), (8192, 64), (8193, 65), (20_000, 17)] {
        let shape = Shape { entries, width };
        three(|party| {
            let mut memory = check(party, shape, 500, 4, |init| Dpf::new(party, shape, init))?;
            let last = party.constant(u128::from(entries) - 1, 20);
            memory.write(&last, &party.constant(5, 3))?;
            let ends =
                [memory.read(&party.constant(u128::from(entries) - 2, 20))?, party.constant(5, 3)];
            assert_eq!(
                party.reveal(&memory.contents(party, entries - 2..entries)?)?,
                party.reveal(&ends)?
            );
            Ok(())
        });
    }
}

#[test]
fn dpf_reads_in_two_trips_and_writes_in_three() {
    three(|party| {
        let mut memory = Dpf::new(party, Shape { entries: 1 << 20, width: 64 }, Init::Zeros)?;
        let mut found = party.constant(900_000, 64);
        for (write, trips) in [(None, 2), (Some(party.bit(true)), 3)] {
            party.agree("the count starts")?;
            let before = party.cost().rounds;
            for _ in 0..40 {
                let (index, value) = (&found ^ 77, &found ^ 1_000_001);
                found ^= &match write.clone() {
                    None => memory.read(&index)?,
                    Some(write) => memory.batch(&[Access { index, write, value }])?.remove(0),
                };
            }
            assert!((party.cost().rounds - before).abs_diff(40 * trips) <= 1);
        }
        let mut trips_of_read = || {
            let before = party.cost().rounds;
            memory.read(&found).map(|_| party.cost().rounds - before)
        };
        let trips = (0..300).map(|_| trips_of_read()).collect::<Result<Vec<_>>>()?;
        assert_eq!([trips[9], trips[299]], [3, 2]);
        memory.write(&party.constant(900_000, 20), &party.constant(7, 3))?;
        assert_eq!(party.reveal(&memory.contents(party, 900_000..900_002)?)?, [7, 0]);
        assert_eq!(party.reveal(&[memory.read(&party.constant(900_000, 20))?])?, [7]);
        Ok(())
    });
}
