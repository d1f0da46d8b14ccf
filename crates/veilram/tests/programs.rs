//! Programs that users write against the public crate.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use veilram::mpc::{self, Party, Uint};
use veilram::{ErrorKind, Result};

type Step = fn(&Party, Uint, Uint) -> Result<Uint>;

fn is_last(party: &Party) -> bool {
    party.me() + 1 == party.parties()
}

#[test]
fn parties_that_take_different_steps_are_shown_nothing() {
    let steps: [Step; 7] = [
        |party, a, b| Ok(if is_last(party) { a } else { b }),
        |party, a, _| Ok(a >> party.me()),
        |party, a, _| Ok(a + (4 + u128::from(is_last(party)))),
        |party, a, _| Ok(a.below(101 + 2 * party.me() as u128).to_uint()),
        |party, a, b| Ok(if party.me() == 0 { a - b } else { a.wrapping_add(&b) }),
        |party, a, b| Ok(if party.me() == 1 { a & b } else { a ^ b }),
        |party, a, b| {
            let mut arrays = [party.array(4, 16)?, party.array(4, 16)?];
            arrays[usize::from(is_last(party))].write(&party.constant(1, 2), &a)?;
            arrays[0].read(&b)
        },
    ];
    for parties in [2, 3] {
        for (number, step) in steps.iter().enumerate() {
            let was_shown = AtomicBool::new(false);
            let outcome = mpc::run_local(parties, |party| {
                let result = step(party, party.input(0, 5000, 16)?, party.input(1, 1, 16)?)?;
                party.reveal(&result).inspect(|_| was_shown.store(true, Relaxed))
            });
            let error = outcome.expect_err(&format!("step {number} among {parties}"));
            assert_eq!(error.kind(), ErrorKind::InvalidInput, "step {number}: {error}");
            assert!(error.to_string().contains("different steps"), "{error}");
            assert!(!was_shown.load(Relaxed), "step {number} among {parties}");
        }
    }
}

#[test]
fn a_number_is_shown_to_its_audience_alone() {
    for parties in [2, 3] {
        let seen = mpc::run_local(parties, |party| {
            let secret = party.input(1, u128::MAX - 7, 128)?;
            (0..parties).map(|to| party.reveal_to(to, &secret)).collect::<Result<Vec<_>>>()
        });
        for (me, seen) in seen.unwrap().into_iter().enumerate() {
            assert!(
                seen.into_iter().eq((0..parties).map(|to| (to == me).then_some(u128::MAX - 7)))
            );
        }
    }
}

#[test]
fn sums_and_products_are_exact_and_grow_slowly() {
    let results = mpc::run_local(3, |party| {
        let bytes = party.input_list(0, &[255; 100], 8)?;
        let sum = bytes[1..].iter().fold(bytes[0].clone(), |sum, byte| sum + byte);
        let wide = party.input(1, u64::MAX.into(), 64)?;
        let product = &wide * &sum * 3;
        let wrapped = wide.wrapping_mul(&wide);
        Ok((sum.width(), party.reveal(&product)?, party.reveal(&wrapped)?))
    });
    assert_eq!(results.unwrap()[0], (15, u128::from(u64::MAX) * 25_500 * 3, 1));
}

#[test]
fn a_huge_array_of_zeros_takes_memory_only_as_it_is_used() {
    let found = mpc::run_local(3, |party| {
        let mut array = party.array(1 << 31, 64)?;
        let index = party.constant(2_000_000_000, 31);
        array.write(&index, &party.constant(7, 64))?;
        party.reveal(&array.read(&index)?)
    });
    assert_eq!(found.unwrap(), [7; 3]);
}
