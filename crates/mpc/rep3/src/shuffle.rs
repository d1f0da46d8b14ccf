//! Shuffling rows that the holders share (Laur, Willemson and Zhang, 2011; GigaDORAM, section 5.1).
//!
//! Each pair of parties in turn has the halves, permutes them, and passes one on. Every party
//! misses one pair's permutation, and receives only masked words.

use veilram_error::Result;

use crate::{BUILDER, HOLDERS, Rep3, Replicated};

/// Which row of the input each row of the output is.
type Order = Option<Vec<u32>>;

/// An order that nobody knows, and that can be applied and undone any number of times. Each party has two
/// of its three parts.
pub struct SecretOrder {
    rows: usize,
    among_holders: Order,
    /// The builder's part with each holder.
    with_builder: [Order; 2],
}

impl Rep3 {
    /// Draws an order of so many rows.
    pub fn secret_order(&mut self, rows: usize) -> SecretOrder {
        let among_holders = (!self.is_builder()).then(|| self.draw_order(self.partner(), rows));
        SecretOrder { rows, among_holders, with_builder: self.builders_orders(rows) }
    }

    /// Puts rows of `stride` words into the order.
    pub fn reorder(
        &mut self,
        order: &SecretOrder,
        rows: Replicated,
        stride: usize,
    ) -> Result<Replicated> {
        let mut half = self.halve(rows);
        self.forward(&mut half, stride, order)?;
        self.replicate(half, order.rows * stride)
    }

    /// Undoes [`Self::reorder`].
    pub fn restore(
        &mut self,
        order: &SecretOrder,
        rows: Replicated,
        stride: usize,
    ) -> Result<Replicated> {
        let [first, second] = HOLDERS;
        let parts = [&order.among_holders, &order.with_builder[0], &order.with_builder[1]];
        let [among_holders, with_first, with_second] =
            self.compute_locally(order.rows, || parts.map(|part| part.as_deref().map(inverse)));
        let mut half = self.halve(rows);
        let passes = [
            (first, second, &None),
            (second, BUILDER, &with_second),
            (BUILDER, first, &with_first),
        ];
        self.passes(&mut half, order.rows, stride, passes)?;
        if let Some(among_holders) = among_holders {
            let before = half.clone();
            gather(&before, &among_holders, &mut half);
        }
        self.replicate(half, order.rows * stride)
    }

    /// Puts `rows` rows of `stride` words in an order that nobody knows.
    pub fn shuffle(&mut self, half: &mut Vec<u64>, rows: usize, stride: usize) -> Result<()> {
        let order = self.secret_order(rows);
        self.forward(half, stride, &order)
    }

    /// Does the paper's persistent shuffle. It puts the rows in an order that neither holder knows,
    /// and tells the builder where each row went. So the builder must never learn which rows are
    /// read.
    pub fn shuffle_for_builder(
        &mut self,
        half: &mut Vec<u64>,
        rows: usize,
        stride: usize,
    ) -> Result<Vec<u32>> {
        let order =
            SecretOrder { rows, among_holders: None, with_builder: self.builders_orders(rows) };
        self.forward(half, stride, &order)?;
        let [Some(first), Some(second)] = order.with_builder else {
            return Ok(Vec::new());
        };
        Ok(self.compute_locally(rows, || {
            let mut places = vec![0; rows];
            (0..)
                .zip(second)
                .for_each(|(place, between)| places[first[between as usize] as usize] = place);
            places
        }))
    }

    fn draw_order(&mut self, with: usize, rows: usize) -> Vec<u32> {
        let mut generator = self.pair(with).fork();
        let sampler = self.sampler;
        let pair = [self.me(), with];
        self.compute_locally(rows, || sampler.permutation(pair, &mut generator, rows as u32))
    }

    fn builders_orders(&mut self, rows: usize) -> [Order; 2] {
        HOLDERS.map(|holder| match self.me() {
            BUILDER => Some(self.draw_order(holder, rows)),
            me => (me == holder).then(|| self.draw_order(BUILDER, rows)),
        })
    }

    fn forward(&mut self, half: &mut Vec<u64>, stride: usize, order: &SecretOrder) -> Result<()> {
        let [first, second] = HOLDERS;
        let [with_first, with_second] = &order.with_builder;
        let passes = [
            (second, first, &order.among_holders),
            (first, BUILDER, with_first),
            (BUILDER, second, with_second),
        ];
        self.passes(half, order.rows, stride, passes)
    }

    /// Runs three passes. In each, a sender and a keeper permute and mask their halves, and the sender
    /// gives its half to the third party.
    fn passes(
        &mut self,
        half: &mut Vec<u64>,
        rows: usize,
        stride: usize,
        passes: [(usize, usize, &Order); 3],
    ) -> Result<()> {
        let mut spare = Vec::new();
        for (sender, keeper, order) in passes {
            let me = self.me();
            let receiver = 3 - sender - keeper;
            // A party that has sent its half on has a buffer to spare for the next.
            if spare.is_empty() && me != sender {
                spare = vec![0; rows * stride];
            }
            let output = if me == sender { &mut [] } else { &mut spare[..] };
            let input = &*half;
            self.in_chunks(rows, stride, output, |engine, chunk, output| {
                if me == receiver {
                    return engine.channels.receive(sender, output);
                }
                let mut message = vec![0; if me == sender { chunk.len() * stride } else { 0 }];
                let permuted = if me == sender { &mut message } else { output };
                match order {
                    Some(order) => gather(input, &order[chunk], permuted),
                    None => {
                        permuted.copy_from_slice(&input[chunk.start * stride..chunk.end * stride])
                    }
                }
                engine.pair(sender + keeper - me).mask(permuted);
                engine.channels.send(receiver, &message);
                engine.channels.flush()
            })?;
            std::mem::swap(half, &mut spare);
        }
        if self.is_builder() {
            *half = Vec::new();
        }
        Ok(())
    }
}

/// Returns the order that undoes this one.
pub fn inverse(order: &[u32]) -> Vec<u32> {
    let mut inverse = vec![0; order.len()];
    (0..).zip(order).for_each(|(place, &from)| inverse[from as usize] = place);
    inverse
}

fn gather(input: &[u64], order: &[u32], output: &mut [u64]) {
    fn fixed<const STRIDE: usize>(input: &[u64], order: &[u32], output: &mut [u64]) {
        let rows = input.as_chunks::<STRIDE>().0;
        output
            .as_chunks_mut()
            .0
            .iter_mut()
            .zip(order)
            .for_each(|(to, &from)| *to = rows[from as usize]);
    }
    match output.len() / order.len() {
        1 => fixed::<1>(input, order, output),
        2 => fixed::<2>(input, order, output),
        3 => fixed::<3>(input, order, output),
        4 => fixed::<4>(input, order, output),
        stride => (output.chunks_exact_mut(stride).zip(order))
            .for_each(|(to, &from)| to.copy_from_slice(&input[from as usize * stride..][..stride])),
    }
}
