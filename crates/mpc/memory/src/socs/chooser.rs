//! The chooser's side. It keeps its shares by index, so an entry that moves stays in place here.

use std::ops::Range;

use veilram_channels::Channels;
use veilram_error::Result;

use super::helper::ChooserSeeds;
use super::pads::{bit, xor};
use super::plan::{HELPER, Pick, SocsPlan};

pub(super) struct Chooser {
    /// First each entry, by index, XOR the owner's share at its position. Then for each access the
    /// owner's share at its shelter position, XOR one of that access's keys.
    shares: Vec<u8>,
    /// The position of each entry, and then the shelter position of each access.
    positions: Vec<u32>,
    /// A bit for each access, which says which of its two keys the chooser has.
    choices: Vec<u8>,
}

impl Chooser {
    pub fn set_up(net: &mut Channels, plan: SocsPlan) -> Result<Self> {
        let size = plan.entry_bytes();
        Self::receive(net, plan, |shares, chunk, entries| {
            shares[chunk.start * size..chunk.end * size].copy_from_slice(entries)
        })
        .inspect(|_| confirm(net, plan))
    }

    /// Takes part in a new set-up. The owner puts in its old shares at the live positions, in
    /// ascending order, so the chooser has to map that order back to indexes.
    pub fn renewed(&self, net: &mut Channels, plan: SocsPlan) -> Result<Self> {
        let size = plan.entry_bytes();
        let entries = plan.entries();
        let indexes = net.while_busy(|| {
            let mut indexes = vec![u32::MAX; self.positions.len()];
            (0..)
                .zip(&self.positions[..entries])
                .for_each(|(index, &at)| indexes[at as usize] = index);
            indexes.retain(|&index| index != u32::MAX);
            indexes
        });
        let mut new = Self::receive(net, plan, |shares, chunk, entries| {
            for (&index, entry) in indexes[chunk].iter().zip(entries.chunks(size)) {
                let share = &mut shares[index as usize * size..][..size];
                xor(share, entry);
                xor(share, &self.shares[index as usize * size..][..size]);
            }
        })?;
        net.while_busy(|| {
            let by_rank = new.positions[..entries].to_vec();
            indexes.iter().zip(by_rank).for_each(|(&index, at)| new.positions[index as usize] = at);
        });
        confirm(net, plan);
        Ok(new)
    }

    /// Receives a set-up. `store` puts a chunk of the owner's entries, each XOR its new share,
    /// among the shares.
    fn receive(
        net: &mut Channels,
        plan: SocsPlan,
        mut store: impl FnMut(&mut [u8], Range<usize>, &[u8]),
    ) -> Result<Self> {
        let seeds = net.receive_vec::<ChooserSeeds>(HELPER, 1)?[0];
        let size = plan.entry_bytes();
        let positions = seeds.order(net, plan);
        let mut shares = veilram_kernel::scattered_zeros(positions.len() * size);
        for chunk in plan.chunks(plan.entries()) {
            let mut entries = net.receive_vec(plan.owner, chunk.len() * size)?;
            xor(&mut entries, &net.receive_vec(HELPER, chunk.len() * size)?);
            store(&mut shares, chunk, &entries);
        }
        let shelter = &mut shares[plan.entries() * size..];
        for chunk in plan.chunks(plan.accesses as usize) {
            net.receive(HELPER, &mut shelter[chunk.start * size..chunk.end * size])?;
        }
        Ok(Self { shares, positions, choices: seeds.choices(plan) })
    }

    /// Makes the accesses from number `first` on (Figure 3). An entry's next position does not
    /// depend on the owner's answer, so a batch may name an index twice.
    pub fn ask(
        &mut self,
        net: &mut Channels,
        plan: SocsPlan,
        first: usize,
        picks: &[Pick],
        values: &[u8],
        found: &mut [u8],
    ) -> Result<()> {
        let size = plan.entry_bytes();
        let count = picks.len();
        let (positions, next_positions) = self.positions.split_at_mut(plan.entries());
        let mut request = vec![0; 4 * count + count.div_ceil(8)];
        let (asked, choices) = request.split_at_mut(4 * count);
        // Safe to reveal: no position is asked for twice, and the owner has no other word of the
        // permutation. A choice is masked by a bit that is used once.
        for ((asked, pick), &next) in
            asked.as_chunks_mut().0.iter_mut().zip(picks).zip(&next_positions[first..])
        {
            *asked = std::mem::replace(&mut positions[pick.index as usize], next).to_le_bytes();
        }
        for (at, pick) in picks.iter().enumerate() {
            choices[at / 8] |= u8::from(bit(&self.choices, first + at) ^ pick.write) << (at % 8);
        }
        net.send(plan.owner, &request);
        net.try_flush();
        // Touching the shares now lets their cache misses pass while the request is under way.
        let touched = picks.iter().map(|pick| self.shares[pick.index as usize * size]);
        std::hint::black_box(touched.fold(0, |all, byte| all ^ byte));

        let offers = net.receive_vec::<u8>(plan.owner, 2 * values.len())?;
        let (shares, shelter) = self.shares.split_at_mut(plan.entries() * size);
        for (at, (pick, found)) in picks.iter().zip(found.chunks_mut(size)).enumerate() {
            let share = &mut shares[pick.index as usize * size..][..size];
            xor(found, share);
            if pick.write {
                share.copy_from_slice(&values[at * size..][..size]);
            }
            xor(share, &offers[(usize::from(pick.write) * count + at) * size..][..size]);
            xor(share, &shelter[(first + at) * size..][..size]);
        }
        Ok(())
    }
}

/// Tells the owner that the set-up has arrived. The owner may act on this as soon as it is sent, so
/// the set-up must not fail after it.
fn confirm(net: &mut Channels, plan: SocsPlan) {
    net.send(plan.owner, &[1u8]);
    net.try_flush();
}
