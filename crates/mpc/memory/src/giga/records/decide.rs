//! Deciding what a pass's adds, conditional writes and puts do. Every operation takes all of these steps,
//! whatever its kind, and nothing is opened.
//!
//! The operations of a pass are concurrent, so they may be put in any order. For each key, it is this:
//!
//! 1. whatever changes nothing when it meets the value from before the pass,
//! 2. the adds, or if none of them changes the value, the first conditional write that does,
//! 3. the other conditional writes, which fail, since they come just after the first change,
//! 4. the plain gets, puts and deletes, in their order.

use futures_util::future::{join, join3, try_join};
use veilram_error::Result;
use veilram_rep3::Replicated;

use super::content::{
    ADDS, CONDITIONAL, CROWDED, FAILED, OVERFLOWED, PRESENT, REFUSED, RecordShape, WRITES,
};
use super::decimal;
use super::numbers::{self, COUNT_BITS, Number};
use super::rounds::{Bits, Rounds};
use crate::matrix::{columns, mask_rows};

/// The operations of a pass, and what they have fetched.
pub(super) struct Pass<'a, 'e> {
    pub rounds: &'a Rounds<'e>,
    pub shape: RecordShape,
    /// The planes of the last word of the operations' records. One that may not write has no flags.
    pub flags: Vec<Bits>,
    /// The record that each operation would write.
    pub asked: &'a Replicated,
    /// The value that it expects, or its amount.
    pub operands: &'a Replicated,
    /// The record that its key had before the pass.
    pub found: &'a Replicated,
    /// For each operation, those that have its key.
    pub same: Vec<Bits>,
    /// The first operation with each key.
    pub firsts: Bits,
    /// How many more entries fit.
    pub free: Number,
}

pub(super) struct Decision {
    /// The XOR of a key's record before and after step 3. One operation has it, and the others have zeros.
    pub change: Replicated,
    /// The plain operations that write.
    pub writes: Replicated,
    /// For each operation a word of flags, and a word with the sum that it has made.
    pub flags: Replicated,
    pub sums: Replicated,
}

struct Adds {
    is_number: Bits,
    done: Bits,
    crowded: Bits,
    /// The last add that changes its key's value.
    last: Bits,
    /// The operations whose key's value an add changes.
    is_changed: Bits,
    values: Replicated,
    sums: Vec<Bits>,
}

struct Conditions {
    conditional: Bits,
    plain: Bits,
    /// Those that match, and would leave the value as it is.
    idle: Bits,
    /// The first for its key that matches, and would change the value.
    first: Bits,
    /// The operations that would make an entry.
    inserts: Bits,
    /// The operations whose key is absent, and finds no room.
    denied: Bits,
}

/// These say for which operations the one at a place counts.
const ALL: fn(usize) -> u64 = |_| !0;
const FROM_IT_ON: fn(usize) -> u64 = |at| !0 << at;
const AFTER_IT: fn(usize) -> u64 = |at| !0 << at << 1;
const BEFORE_IT: fn(usize) -> u64 = |at| !(!0 << at);

impl Pass<'_, '_> {
    pub async fn decide(&self) -> Result<Decision> {
        let (rounds, shape) = (self.rounds, self.shape);
        let (adds, conditions) = try_join(self.adds(), self.conditions()).await?;
        let Conditions { conditional, plain, idle, first, inserts, denied } = conditions;
        let admitted = rounds.not(denied);
        let [refused, added, done, wins, overflowed] = rounds
            .and([
                (inserts, denied),
                (adds.last, admitted),
                (adds.done, admitted),
                (first, rounds.not(adds.is_changed)),
                (self.flag(ADDS) ^ adds.done ^ adds.crowded, adds.is_number),
            ])
            .await;
        let [swapped, writes] = rounds.and([(wins, admitted), (plain, rounds.not(refused))]).await;

        let added_records = self.asked.zip(&adds.values, |asked, values| {
            let both = asked.chunks(shape.words()).zip(values.chunks(shape.value_words()));
            both.flat_map(|(asked, value)| asked[..shape.key_words].iter().chain(value))
                .copied()
                .collect()
        });
        let change_to = |records: Replicated, is_chosen| {
            mask_rows(&(records ^ self.found), shape.words(), &Bits::join(&[is_chosen]))
        };
        let change =
            change_to(added_records, added).into_iter().zip(change_to(self.asked.clone(), swapped));
        let sums = adds.sums.iter().map(|plane| plane.times(done));
        let (change, sums) =
            join(rounds.share(change.map(|(a, b)| a ^ b)), rounds.share(sums)).await;

        let failed = conditional ^ idle ^ wins ^ self.flag(ADDS) ^ adds.done;
        let mut flags = [Bits::default(); 64];
        for (flag, bits) in [
            (REFUSED, refused),
            (FAILED, failed),
            (OVERFLOWED, overflowed),
            (CROWDED, adds.crowded),
        ] {
            flags[flag.ilog2() as usize] = bits;
        }
        Ok(Decision {
            change: Bits::join(&change),
            writes: Bits::join(&[writes]),
            flags: rounds.rows(&flags),
            sums: rounds.rows(&sums),
        })
    }

    fn flag(&self, flag: u64) -> Bits {
        self.flags[flag.ilog2() as usize]
    }

    fn present(&self, rows: &Replicated) -> Bits {
        let words = rows.words() / self.rounds.count;
        self.rounds.planes(&rows.map(|rows| columns(rows, words, words - 1..words)), 64)[63]
    }

    /// Returns for each operation those with its key, if its own bit is set.
    async fn picks(&self, bits: Bits, counts_for: fn(usize) -> u64) -> Vec<Bits> {
        let lines = self.same.iter().enumerate();
        self.rounds
            .share(lines.map(|(at, same)| same.within(counts_for(at)).times(bits.lane(at))))
            .await
    }

    /// Returns for each operation whether one that has its key, and counts for it, has its bit set.
    async fn any(&self, bits: Bits, counts_for: fn(usize) -> u64) -> Bits {
        let rounds = self.rounds;
        let unpicked: Vec<_> =
            self.picks(bits, counts_for).await.into_iter().map(|line| rounds.not(line)).collect();
        rounds.not(rounds.all(unpicked).await)
    }

    /// An add is first tried alone, so that one that overflows does not spoil the others. If their running sum
    /// overflows all the same, the rest of them are not tried, and are told so.
    async fn adds(&self) -> Result<Adds> {
        let (rounds, shape) = (self.rounds, self.shape);
        let planes = rounds.planes(self.operands, 64);
        let weights: Vec<_> = (0..64).map(|bit| (1i64 << bit).into()).collect();
        let amounts = numbers::weigh(rounds, &planes, &weights)?;
        let plus = |left: &[Number], right: &[Number]| {
            left.iter().zip(right).map(|(a, b)| a + b).collect::<Vec<_>>()
        };

        let (before, checks) = decimal::parse(rounds, shape, &shape.values(self.found)).await?;
        let is_idle =
            planes.iter().map(|&plane| rounds.not(plane)).chain([self.present(self.found)]);
        let checks = async {
            let checks = rounds.all_of(vec![checks, is_idle.collect()]).await;
            (checks[0], checks[1], rounds.and([(self.flag(ADDS), checks[0])]).await)
        };
        let ((is_number, is_idle, [is_valid]), overflows) =
            join(checks, decimal::overflows(rounds, shape, &plus(&before, &amounts))).await;
        let [tries] = rounds.and([(is_valid, rounds.not(overflows))]).await;
        let picks = self.picks(tries, FROM_IT_ON).await;
        let sums = plus(&before, &numbers::running_sums(&mut rounds.engine(), &picks, &amounts)?);

        let outcome = async {
            let [overflows] =
                rounds.and([(tries, decimal::overflows(rounds, shape, &sums).await)]).await;
            let is_spoilt = join(self.any(overflows, FROM_IT_ON), self.any(overflows, AFTER_IT));
            let ([moves], (is_spoilt, is_late)) =
                join(rounds.and([(tries, rounds.not(is_idle))]), is_spoilt).await;
            let is_sound = rounds.not(is_spoilt);
            let [done, changes, crowded] =
                rounds.and([(tries, is_sound), (moves, is_sound), (tries, is_late)]).await;
            let (is_followed, is_changed) =
                join(self.any(changes, BEFORE_IT), self.any(changes, ALL)).await;
            (done, crowded, rounds.and([(changes, rounds.not(is_followed))]).await, is_changed)
        };
        let ((done, crowded, [last], is_changed), (values, sums)) =
            join(outcome, decimal::format(rounds, shape, &sums)).await;
        Ok(Adds { is_number, done, crowded, last, is_changed, values, sums })
    }

    /// Returns whether each of these values equals the one that was found. Absent ones equal each other.
    async fn equals_found(&self, values: Replicated) -> Bits {
        let (rounds, shape) = (self.rounds, self.shape);
        let are_absent = [self.found, &values].map(|rows| rounds.not(self.present(rows)));
        let agreeing = Bits::of(&rounds.engine().not(&(values ^ &shape.values(self.found))));
        let words =
            rounds.all_of(agreeing.chunks(shape.value_words()).map(Vec::from).collect()).await;
        let tests =
            rounds.all_of(vec![rounds.planes(&Bits::join(&words), 64), are_absent.into()]).await;
        let [differs] = rounds.and([(rounds.not(tests[0]), rounds.not(tests[1]))]).await;
        rounds.not(differs)
    }

    async fn conditions(&self) -> Result<Conditions> {
        let (rounds, shape) = (self.rounds, self.shape);
        let no_add = rounds.not(self.flag(ADDS));
        let kinds = vec![
            vec![self.flag(CONDITIONAL), no_add],
            vec![self.flag(WRITES), no_add, rounds.not(self.flag(CONDITIONAL))],
        ];
        let expected = self.equals_found(shape.without_flags(self.operands));
        let (kinds, is_expected, stays) =
            join3(rounds.all_of(kinds), expected, self.equals_found(shape.values(self.asked)))
                .await;
        let (conditional, plain) = (kinds[0], kinds[1]);
        let [matches] = rounds.and([(conditional, is_expected)]).await;
        let [idle, puts] =
            rounds.and([(matches, stays), (plain ^ matches, self.flag(PRESENT))]).await;
        let (changes, inserts) = (matches ^ idle, puts ^ self.flag(ADDS));
        let (is_preceded, denied) = join(self.any(changes, AFTER_IT), self.denied(inserts)).await;
        let [first] = rounds.and([(changes, rounds.not(is_preceded))]).await;
        Ok(Conditions { conditional, plain, idle, first, inserts, denied: denied? })
    }

    /// New keys claim room in the order of their first occurrence. What a pass deletes is free only after it.
    async fn denied(&self, inserts: Bits) -> Result<Bits> {
        let rounds = self.rounds;
        let is_absent = rounds.not(self.present(self.found));
        let claims = rounds.all([self.any(inserts, ALL).await, is_absent, self.firsts]).await;
        let left =
            numbers::weigh(rounds, &[claims], &[1])?.into_iter().scan(self.free, |free, claim| {
                *free -= claim;
                Some(*free)
            });
        let [denied] =
            rounds.and([(claims, numbers::are_negative(rounds, left, COUNT_BITS).await)]).await;
        let lines = self.same.iter().enumerate();
        Ok(rounds.share([lines.fold(0, |sum, (at, same)| sum ^ same.times(denied.lane(at)))]).await
            [0])
    }
}
