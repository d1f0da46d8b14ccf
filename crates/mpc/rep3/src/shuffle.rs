//! Shuffling rows that the holders share (Laur, Willemson and Zhang, 2011; GigaDORAM, section 5.1).
//!
//! Each pair of parties in turn has the halves, permutes them, and passes one on. Every party
//! misses one pair's permutation, and receives only masked words.

use veilram_error::Result;

use crate::{BUILDER, HOLDERS, Rep3};

/// Which row of the input each row of the output is.
type Order = Option<Vec<u32>>;

impl Rep3 {
    /// Puts `rows` rows of `stride` words in an order that nobody knows.
    pub fn shuffle(&mut self, half: &mut Vec<u64>, rows: usize, stride: usize) -> Result<()> {
        let among_holders =
            if self.is_builder() { None } else { Some(self.draw_order(self.partner(), rows)) };
        self.passes(half, rows, stride, among_holders).map(drop)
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
        let [Some(first), Some(second)] = self.passes(half, rows, stride, None)? else {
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

    /// Runs the three passes. In each, two parties permute and mask their halves, and one of them
    /// sends its half to the third. Returns the orders of the builder's two passes, as far as this
    /// party knows them.
    fn passes(
        &mut self,
        half: &mut Vec<u64>,
        rows: usize,
        stride: usize,
        among_holders: Order,
    ) -> Result<[Order; 2]> {
        let orders = HOLDERS.map(|holder| match self.me() {
            BUILDER => Some(self.draw_order(holder, rows)),
            me => (me == holder).then(|| self.draw_order(BUILDER, rows)),
        });
        let [first, second] = HOLDERS;
        let mut spare = Vec::new();
        for (sender, keeper, order) in [
            (second, first, &among_holders),
            (first, BUILDER, &orders[0]),
            (BUILDER, second, &orders[1]),
        ] {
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
        Ok(orders)
    }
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
        2 => fixed::<2>(input, order, output),
        3 => fixed::<3>(input, order, output),
        4 => fixed::<4>(input, order, output),
        stride => (output.chunks_exact_mut(stride).zip(order))
            .for_each(|(to, &from)| to.copy_from_slice(&input[from as usize * stride..][..stride])),
    }
}
