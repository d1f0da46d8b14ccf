//! Finding what a party can work out from its own random choices.
//!
//! A mask that its receiver knows looks random to every statistic, and one message in thousands
//! moves none. So a short run is repeated with the observer's choices held fixed, and the rest drawn
//! afresh. Whatever then stays the same follows from what the observer knows and from the workload.
//! If it stays the same under each of two workloads, and differs between them, it is a leak.
//!
//! That is asked of every bit of the view, and of the XOR of any two of its bytes. The view is taken
//! from the messages, both sent and received, and not only from the protocol's list of openings.

use std::collections::HashMap;

use veilram_audit::{Check, Leak, Verdict};
use veilram_channels::Flow;
use veilram_circuit::Party;
use veilram_error::Result;

use super::run::{Coins, PartyRecord, Setup};
use super::workload::{WORKLOADS, Workload};

/// Something that is alike under both workloads stays suspect for so many runs of each with a chance
/// of at most 2 / 4^RUNS, which is 2^-59.
const RUNS: u64 = 30;
const PAIR: [&Workload; 2] = [&WORKLOADS[0], &WORKLOADS[2]];
const THREADS: usize = 2;

/// One workload's views, as far as they have stayed the same.
struct Reruns {
    first: Vec<u8>,
    /// The bits that have differed from the first view's in some run.
    varied: Vec<u8>,
    /// For each byte, a hash of how it has differed in every run. Two bytes have equal hashes if
    /// their XOR has stayed the same.
    histories: Vec<u64>,
}

impl Reruns {
    fn new(first: Vec<u8>) -> Self {
        Self { varied: vec![0; first.len()], histories: vec![0; first.len()], first }
    }

    fn add(&mut self, view: &[u8]) {
        let known = self.first.iter().zip(&mut self.varied).zip(&mut self.histories);
        for (byte, ((first, varied), history)) in view.iter().zip(known) {
            *varied |= byte ^ first;
            *history = mix(*history ^ u64::from(byte ^ first));
        }
    }
}

fn mix(word: u64) -> u64 {
    word.wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29)
}

/// Returns the bytes with a bit that is fixed under each workload, and differs between them.
fn telling_bits([a, b]: &[Reruns; 2]) -> Vec<usize> {
    let tells = |&at: &usize| (a.first[at] ^ b.first[at]) & !(a.varied[at] | b.varied[at]) != 0;
    (0..a.first.len()).filter(tells).collect()
}

/// Returns the bytes whose XOR with another one is fixed under each workload, and differs between
/// them.
fn telling_pairs([a, b]: &[Reruns; 2]) -> Vec<usize> {
    let varying = (0..a.first.len()).filter(|&at| a.varied[at] | b.varied[at] != 0);
    let key = |at: usize| (mix(a.histories[at]) ^ b.histories[at], at as u32);
    let mut by_history: Vec<_> = varying.map(key).collect();
    by_history.sort_unstable_by_key(|&(history, _)| history);
    let difference = |&(_, at): &(u64, u32)| a.first[at as usize] ^ b.first[at as usize];
    let groups = by_history.chunk_by(|x, y| x.0 == y.0);
    let telling =
        groups.filter(|group| group.iter().any(|byte| difference(byte) != difference(&group[0])));
    telling.flatten().map(|&(_, at)| at as usize).collect()
}

/// Returns all that a party saw as one string. A received message is followed by its XOR with the
/// last one of that length that the party sent, since in a resharing those two are its shares of
/// one secret.
fn flatten(record: &PartyRecord) -> Vec<u8> {
    let mut view = Vec::new();
    let mut last_sent = HashMap::new();
    for seen in &record.transcript {
        view.extend_from_slice(&seen.bytes);
        match (seen.flow, last_sent.get(&seen.bytes.len())) {
            (Flow::To(_), _) => drop(last_sent.insert(seen.bytes.len(), &seen.bytes)),
            (Flow::From(_), Some(sent)) => {
                view.extend(seen.bytes.iter().zip(*sent).map(|(a, b)| a ^ b))
            }
            _ => {}
        }
    }
    view.extend(record.opened.iter().flat_map(|opening| opening.value.to_le_bytes()));
    view
}

/// Checks each party's view of a memory.
pub(super) fn examine(setup: &Setup, seed: u64, leak: Option<Leak>) -> Result<Vec<Check>> {
    for_each_observer(setup.name, setup.parties, seed, |workload, coins| {
        setup.record(&PAIR[workload].steps(setup.accesses, 0), coins, THREADS, leak)
    })
}

/// What one run of [`compare_reruns`] is to do.
pub struct Trial {
    /// Which of the two workloads it is, 0 or 1.
    pub workload: usize,
    /// The party whose view is examined. Its inputs and results have to be the same in both workloads.
    pub observer: usize,
    /// The party whose inputs may differ.
    pub owner: usize,
}

/// Checks that no party's view of `exercise` tells its two workloads apart.
pub fn compare_reruns(
    name: &str,
    parties: usize,
    seed: u64,
    leak: Option<Leak>,
    exercise: &(dyn Fn(&Party, &Trial) -> Result<()> + Sync),
) -> Result<Vec<Check>> {
    for_each_observer(name, parties, seed, |workload, coins| {
        let trial = Trial { workload, observer: coins.observer, owner: coins.owner(parties) };
        coins.record(parties, THREADS, leak, |party| {
            exercise(party, &trial).map(|()| Some(Vec::new()))
        })
    })
}

/// Checks each party's view in turn, until one shows a leak.
fn for_each_observer(
    name: &str,
    parties: usize,
    seed: u64,
    record: impl Fn(usize, Coins) -> Result<Vec<PartyRecord>>,
) -> Result<Vec<Check>> {
    let mut checks = Vec::new();
    for observer in 0..parties {
        let subject = format!("{name}, repeated with the choices of party {observer} fixed");
        let view = |workload, variation| {
            Ok(flatten(&record(workload, Coins { seed, observer, variation })?[observer]))
        };
        checks.extend(
            judge(view)?.into_iter().map(|(claim, verdict)| Check::new(&subject, claim, verdict)),
        );
        if checks.iter().any(|check| !check.passed) {
            break;
        }
    }
    Ok(checks)
}

/// Reruns until nothing is suspect, or until what is suspect can no longer be chance. `view` takes
/// the workload, and the variation of what the observer is not told.
fn judge(view: impl Fn(usize, u64) -> Result<Vec<u8>>) -> Result<Vec<(&'static str, Verdict)>> {
    let mut both = [Reruns::new(view(0, 0)?), Reruns::new(view(1, 1)?)];
    let length = both[0].first.len();
    let mut lengths = vec![length, both[1].first.len()];
    let is_aligned = |lengths: &[usize]| lengths.iter().all(|&other| other == length);
    for run in 1..RUNS {
        if !is_aligned(&lengths)
            || (telling_bits(&both).is_empty() && telling_pairs(&both).is_empty())
        {
            break;
        }
        for (workload, reruns) in both.iter_mut().enumerate() {
            let again = view(workload, 2 * run + workload as u64)?;
            lengths.push(again.len());
            reruns.add(&again);
        }
    }
    let mut verdicts = vec![(
        "every run shows equally much",
        Verdict::same(&vec![length; lengths.len()], &lengths),
    )];
    if is_aligned(&lengths) {
        let caption =
            "The bytes that tell the workloads apart, in each sixteenth of all that was seen";
        verdicts.extend([
            (
                "no byte that it sees gives the workload away",
                Verdict::nowhere(&telling_bits(&both), length, caption),
            ),
            (
                "no two bytes together give it away",
                Verdict::nowhere(&telling_pairs(&both), length, caption),
            ),
        ]);
    }
    Ok(verdicts)
}

#[cfg(test)]
mod tests {
    use veilram_crypto::Entropy;

    use super::*;

    /// Which checks pass for views that are noise, but for what `leak` does with the workload.
    fn passed(leak: fn(&mut [u8; 2000], u8)) -> Vec<bool> {
        let verdicts = judge(|workload, variation| {
            let mut view = Entropy::seeded(variation).bytes();
            leak(&mut view, workload as u8);
            Ok(view.to_vec())
        });
        verdicts.unwrap().iter().map(|(_, verdict)| verdict.passed).collect()
    }

    #[test]
    fn one_bit_shows_and_so_do_two_shares_of_it() {
        assert_eq!(passed(|_, _| {}), [true; 3]);
        assert_eq!(passed(|view, _| [view[5], view[900]] = [view[7], 42]), [true; 3]);
        assert_eq!(passed(|view, secret| view[5] = view[5] << 1 | secret), [true, false, true]);
        assert_eq!(passed(|view, secret| view[5] = view[1999] ^ secret), [true, true, false]);
    }
}
