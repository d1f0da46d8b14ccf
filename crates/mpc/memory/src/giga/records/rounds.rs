//! Computing on up to 64 operations at once, in steps that share their rounds.
//!
//! Each `await` here takes one round. Futures that are joined advance in lockstep, and their messages travel
//! together, so a computation takes as many rounds as its longest branch.

use std::cell::{RefCell, RefMut};
use std::future::poll_fn;
use std::ops::BitXor;
use std::pin::pin;
use std::task::{Context, Poll, Waker};

use veilram_error::Result;
use veilram_kernel::transpose;
use veilram_rep3::{Rep3, Replicated};

/// The most operations in a computation.
pub(super) const LANES: usize = 64;

/// Replicated shares of a word, which usually has one bit for each operation.
#[derive(Clone, Copy, Default)]
pub(super) struct Bits {
    own: u64,
    next: u64,
}

impl BitXor for Bits {
    type Output = Self;
    fn bitxor(self, other: Self) -> Self {
        Self { own: self.own ^ other.own, next: self.next ^ other.next }
    }
}

impl Bits {
    pub fn of(words: &Replicated) -> Vec<Self> {
        words.own.iter().zip(&words.next).map(|(&own, &next)| Self { own, next }).collect()
    }

    pub fn join(words: &[Self]) -> Replicated {
        let (own, next) = words.iter().map(|word| (word.own, word.next)).unzip();
        Replicated { own, next }
    }

    /// Returns an additive share of the AND.
    pub fn times(self, other: Self) -> u64 {
        self.own & (other.own ^ other.next) ^ self.next & other.own
    }

    /// Keeps the bits of a public mask.
    pub fn within(self, mask: u64) -> Self {
        Self { own: self.own & mask, next: self.next & mask }
    }

    /// Returns one operation's bit in all places.
    pub fn lane(self, at: usize) -> Self {
        let spread = |word: u64| (word >> at & 1).wrapping_neg();
        Self { own: spread(self.own), next: spread(self.next) }
    }
}

pub(super) fn xor_all(words: impl IntoIterator<Item = Bits>) -> Bits {
    words.into_iter().fold(Bits::default(), Bits::bitxor)
}

pub(super) struct Rounds<'a> {
    engine: RefCell<&'a mut Rep3>,
    /// The additive shares for the next round.
    queued: RefCell<Vec<u64>>,
    /// What the last round has made of them.
    shared: RefCell<Vec<Bits>>,
    pub ones: Bits,
    /// The number of operations.
    pub count: usize,
}

impl<'a> Rounds<'a> {
    pub fn run<T>(
        engine: &'a mut Rep3,
        count: usize,
        work: impl AsyncFnOnce(&Self) -> Result<T>,
    ) -> Result<T> {
        let ones = Bits::of(&engine.public(vec![!0]))[0];
        let rounds = Self {
            engine: engine.into(),
            queued: RefCell::default(),
            shared: RefCell::default(),
            ones,
            count,
        };
        let mut work = pin!(work(&rounds));
        loop {
            if let Poll::Ready(outcome) =
                work.as_mut().poll(&mut Context::from_waker(Waker::noop()))
            {
                return outcome;
            }
            let shared = rounds.engine().reshare(rounds.queued.take())?;
            rounds.shared.replace(Bits::of(&shared));
        }
    }

    /// Lends the engine to a step with messages of its own, for which all branches wait.
    pub fn engine(&self) -> RefMut<'_, &'a mut Rep3> {
        self.engine.borrow_mut()
    }

    /// Turns additive shares into replicated ones.
    pub async fn share(&self, additive: impl IntoIterator<Item = u64>) -> Vec<Bits> {
        let first = self.queued.borrow().len();
        self.queued.borrow_mut().extend(additive);
        let end = self.queued.borrow().len();
        let mut has_waited = false;
        poll_fn(|_| {
            if std::mem::replace(&mut has_waited, true) { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
        self.shared.borrow()[first..end].to_vec()
    }

    pub fn not(&self, bits: Bits) -> Bits {
        bits ^ self.ones
    }

    pub async fn and<const N: usize>(&self, pairs: [(Bits, Bits); N]) -> [Bits; N] {
        let products = self.share(pairs.map(|(a, b)| a.times(b))).await;
        std::array::from_fn(|at| products[at])
    }

    /// Returns the AND of each group, none of which may be empty.
    pub async fn all_of(&self, mut groups: Vec<Vec<Bits>>) -> Vec<Bits> {
        while groups.iter().any(|group| group.len() > 1) {
            let pairs = groups.iter().flat_map(|group| group.chunks_exact(2));
            let mut products =
                self.share(pairs.map(|pair| pair[0].times(pair[1]))).await.into_iter();
            for group in &mut groups {
                let pairs = group.len() / 2;
                group.splice(..2 * pairs, products.by_ref().take(pairs));
            }
        }
        groups.into_iter().map(|group| group[0]).collect()
    }

    pub async fn all(&self, terms: impl Into<Vec<Bits>>) -> Bits {
        self.all_of(vec![terms.into()]).await[0]
    }

    /// Returns for each place whether a carry leaves it, by Sklansky's parallel prefix.
    pub async fn carries(&self, mut generates: Vec<Bits>, mut passes_on: Vec<Bits>) -> Vec<Bits> {
        let places = generates.len();
        for span in (0..).map(|level| 1 << level).take_while(|&span| span < places) {
            let upper = || (0..places).filter(move |place| place & span != 0);
            let products = upper().flat_map(|place| {
                let below = place / span * span - 1;
                [generates[below], passes_on[below]].map(|bits| passes_on[place].times(bits))
            });
            let products = self.share(products).await;
            for (place, products) in upper().zip(products.chunks_exact(2)) {
                generates[place] = generates[place] ^ products[0];
                passes_on[place] = products[1];
            }
        }
        generates
    }

    /// Turns a row for each operation into a word for each of the rows' first `bits`.
    pub fn planes(&self, rows: &Replicated, bits: usize) -> Vec<Bits> {
        let isa = self.engine().isa();
        Bits::of(&rows.map(|rows| transpose(isa, rows, self.count, bits)))
    }

    /// Undoes [`Self::planes`]. Each row is padded to whole words.
    pub fn rows(&self, planes: &[Bits]) -> Replicated {
        let isa = self.engine().isa();
        Bits::join(planes).map(|words| transpose(isa, words, planes.len(), self.count))
    }
}
