//! The conformance suite of the `Engine` trait, through the circuit layer.

mod common;

use common::{on_every_engine, random_number};
use veilram_circuit::bristol::Circuit;
use veilram_circuit::{Audience, Bit, Clear, Party, Queue, Uint};
use veilram_crypto::Stream;
use veilram_testkit::outside_vectors;

#[test]
fn operators_agree_with_plain_integers() {
    on_every_engine(|party| {
        let mut random = Stream::seeded(1);
        for width in [1, 2, 3, 7, 16, 33, 64] {
            let top = (1u128 << width) - 1;
            let mut pairs =
                vec![(0, 0), (top, top), (top, 1), (1, top), (top, 0), (top / 2, top / 2 + 1)];
            pairs.extend((0..4).map(|at| {
                (random_number(&mut random, width), random_number(&mut random, width) >> at)
            }));
            for (a, b) in pairs {
                let x = &party.input(0, &[a], width)?[0];
                let y = &party.input(1, &[b], width)?[0];
                let truth = |bit: Bit| bit.to_uint();
                let cases = [
                    (x + y, a + b),
                    (x - y, a.wrapping_sub(b)),
                    (x * y, a * b),
                    (x / y, a.checked_div(b).unwrap_or(top)),
                    (x % y, a.checked_rem(b).unwrap_or(a)),
                    (x & y, a & b),
                    (x | y, a | b),
                    (x ^ y, a ^ b),
                    (!x, !a),
                    (x << 2, a << 2),
                    (x >> 2, a >> 2),
                    (x + 1, a + 1),
                    (Uint::sums([[x, x], [x, y], [y, y]])[1].clone(), a + b),
                    (x + y.resize(1), a + (b & 1)),
                    (truth(x.equals(y)), (a == b).into()),
                    (truth(x.less_than(y)), (a < b).into()),
                    (truth(x.at_most(y)), (a <= b).into()),
                    (truth(x.below(b)), (a < b).into()),
                    (truth(x.below(top + 1)), 1),
                    (truth(x.bit(0) | !y.bit(0)), (a | !b) & 1),
                    (x.less_than(y).select(x, y), a.min(b)),
                ];
                let (secrets, expected): (Vec<_>, Vec<_>) =
                    cases.into_iter().map(|(secret, plain)| (secret, plain & top)).unzip();
                assert_eq!(party.reveal(&secrets)?, expected, "{a} and {b} in {width} bits");
            }
        }
        Ok(())
    });
}

#[test]
fn conditions_nest_and_reveals_reach_only_their_audience() {
    on_every_engine(|party| {
        for input in 0..4 {
            let bits = &party.input(1, &[input], 2)?[0];
            let mut total = party.constant(0, 8);
            let mut flag = party.bit(false);
            party.when(&bits.bit(0), || {
                party.when(&bits.bit(1), || {
                    total.assign(&party.constant(10, 8));
                    flag.assign(&party.bit(true));
                });
                total.assign(&(&total + 1));
            });
            total.assign(&(&total + 100));
            let expected = vec![[100, 101, 100, 111][input as usize], (input == 3).into()];
            assert_eq!(
                party.reveal_to(&[total, flag.to_uint()], Audience::Only(1))?,
                party.is(1).then_some(expected)
            );
        }
        Ok(())
    });
}

#[test]
fn random_bits_are_balanced_and_fresh() {
    on_every_engine(|party| {
        let numbers =
            party.reveal(&(0..100).map(|_| party.random(100)).collect::<Result<Vec<_>, _>>()?)?;
        assert!(
            (4750..5250).contains(&numbers.iter().map(|number| number.count_ones()).sum::<u32>())
        );
        assert_eq!(numbers.iter().collect::<std::collections::HashSet<_>>().len(), 100);
        Ok(())
    });
}

#[test]
fn a_queue_agrees_with_a_plain_one_from_empty_to_full() {
    on_every_engine(|party| {
        for capacity in [1, 2, 3, 4, 7, 8, 9, 33] {
            let mut queue = Queue::new(party, capacity, 12);
            let mut model = std::collections::VecDeque::new();
            let mut random = Stream::seeded(capacity as u64);
            let mut found = Vec::new();
            let mut expected = Vec::new();
            for step in 0..if party.parties() == 1 { 4000 } else { 200 } {
                let pushes = random.below(10) < [8, 5, 2][step / 150 % 3];
                let holds = random.below(5) > 0 && !(pushes && model.len() == capacity);
                party.when(&party.bit(holds), || match pushes {
                    true => queue.push(&party.constant(step as u128, 12)),
                    false => found.extend(
                        [queue.pop()]
                            .into_iter()
                            .flat_map(|(exists, item)| [exists.to_uint(), item]),
                    ),
                });
                if !pushes {
                    expected.extend(model.front().map_or([0, 0], |&item| [1, item]));
                }
                match (holds, pushes) {
                    (true, true) => model.push_back(step as u128),
                    (true, false) => drop(model.pop_front()),
                    _ => {}
                }
            }
            assert_eq!(party.reveal(&found)?, expected, "capacity {capacity}");
        }
        Ok(())
    });
}

#[test]
fn an_index_decodes_to_at_most_one_bit() {
    let party = Party::new(Clear::new(true));
    for (width, count) in
        (0..8).flat_map(|width| [1, 2, 3, 5, 16, 17, 70].map(|count| (width, count)))
    {
        for index in 0..1 << width {
            let hot: Vec<u128> = (0..count).map(|at| (at == index).into()).collect();
            assert_eq!(party.decode(party.constant(index, width).wires(), count as usize), hot);
        }
    }
}

#[test]
fn the_bristol_circuits_compute_what_they_are_named_for() {
    let Some(folder) = outside_vectors("bristol") else { return };
    let a = 0xfedc_ba98_7654_3210u64;
    let b = 0x1357_9bdf_0246_8aceu64;
    let cases = [
        ("adder64.txt", [a.into(), b.into()], a.wrapping_add(b).into()),
        ("mult64.txt", [a.into(), b.into()], a.wrapping_mul(b).into()),
        (
            "aes_128.txt",
            [0x000102030405060708090a0b0c0d0e0f, 0x00112233445566778899aabbccddeeff],
            0x69c4e0d86a7b0430d8cdb78070b4c55a,
        ),
    ];
    for (name, inputs, expected) in cases {
        let circuit = Circuit::load(&folder.join(name)).unwrap();
        on_every_engine(|party| {
            let input = |owner: usize| {
                Ok(party.input(owner, &[inputs[owner]], circuit.input_widths()[owner])?.remove(0))
            };
            let inputs: Vec<Uint> = (0..2).map(input).collect::<veilram_error::Result<_>>()?;
            assert_eq!(party.reveal(&circuit.evaluate(party, &inputs)?)?, [expected]);
            Ok(())
        });
    }
}

#[test]
fn every_bristol_gate_works_and_faults_are_named() {
    let text = "5 9\n2 2 2\n1 4\n\n4 2 0 1 2 3 4 5 MAND\n1 1 1 6 EQ\n1 1 4 7 EQW\n2 1 4 5 4 XOR\n1 1 4 8 INV\n";
    let party = Party::new(Clear::new(false));
    let outputs = Circuit::parse(text)
        .unwrap()
        .evaluate(&party, &[party.constant(3, 2), party.constant(1, 2)]);
    assert_eq!(party.reveal(&outputs.unwrap()).unwrap(), [0b0110]);
    for (from, to, cause) in [
        ("5 9", "6 9", "states 6 gates"),
        ("5 9", "5 99999999999", "line 1"),
        ("2 2 2", "2 2 18446744073709551615", "line 2"),
        ("1 4\n", "4\n", "line 3"),
        ("4 7 EQW", "8 7 EQW", "line 7: wire 8 is read before"),
        ("4 8 INV", "4 9 INV", "beyond"),
        ("4 8 INV", "4 4 INV", "wire 8"),
        ("XOR", "NAND", "no gate NAND"),
        ("2 1 4 5 4", "2 1 4 x 4", "not a number"),
    ] {
        let message = Circuit::parse(&text.replacen(from, to, 1)).err().unwrap().to_string();
        assert!(message.contains(cause), "{message}");
    }
}
