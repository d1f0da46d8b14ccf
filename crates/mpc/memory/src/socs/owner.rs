//! The owner's side. It stores no array, only the positions that it has been asked for.

use veilram_channels::Channels;
use veilram_error::Result;

use super::helper::OwnerSeeds;
use super::pads::{ByteStream, Pads, bit, xor};
use super::plan::{Content, HELPER, SocsPlan};

pub(super) struct Owner {
    cover: ByteStream,
    shares: Pads,
    keys: ByteStream,
    seen: Vec<u32>,
}

impl Owner {
    /// Receives the seeds that fix the owner's side of a set-up, before the chooser can have any of
    /// it.
    pub fn await_seeds(net: &mut Channels, plan: SocsPlan) -> Result<Self> {
        let seeds = net.receive_vec::<OwnerSeeds>(HELPER, 1)?[0];
        let cover = ByteStream::new(seeds.cover);
        let keys = ByteStream::new(seeds.keys);
        Ok(Self {
            cover,
            shares: Pads::new(seeds.shares, plan.entry_bytes()),
            keys,
            seen: Vec::new(),
        })
    }

    /// Sends the covered content, and returns once the chooser has all of it.
    pub fn hand_over(&self, net: &mut Channels, plan: SocsPlan, content: Content) -> Result<()> {
        let size = plan.entry_bytes();
        for chunk in plan.chunks(plan.entries()) {
            let mut entries = vec![0; chunk.len() * size];
            content(chunk.start, &mut entries);
            self.cover.mask(chunk.start * size, &mut entries);
            net.send(plan.chooser(), &entries);
            net.flush()?;
        }
        net.receive(plan.chooser(), &mut [0u8])
    }

    /// Hands its old shares over as the content of the `new` set-up: those at the positions that it
    /// has not seen, in their order. So the helper, which knows the old permutation, is not told
    /// which positions are dead.
    pub fn pass_to(&self, new: &Self, net: &mut Channels, plan: SocsPlan) -> Result<()> {
        let mut dead = self.seen.clone();
        net.while_busy(|| dead.sort_unstable());
        if !dead.is_sorted_by(|a, b| a < b) {
            return Err(
                net.protocol_violation(&[plan.chooser()], "it has asked for a position twice")
            );
        }
        let mut dead = dead.into_iter().peekable();
        let mut live = (0..plan.positions()).filter(|position| dead.next_if_eq(position).is_none());
        new.hand_over(net, plan, &mut |_, entries| {
            let positions: Vec<_> =
                live.by_ref().take(entries.len() / plan.entry_bytes()).collect();
            self.shares.mask(&positions, entries);
        })
    }

    pub fn await_request(net: &mut Channels, plan: SocsPlan, count: usize) -> Result<Vec<u8>> {
        net.receive_vec(plan.chooser(), 4 * count + count.div_ceil(8))
    }

    /// Answers a request (Figure 3). It offers its share of the entry and its share of the value,
    /// of which the chooser can unmask one. Returns the positions and choices that it was shown.
    pub fn answer(
        &mut self,
        net: &mut Channels,
        plan: SocsPlan,
        mut request: Vec<u8>,
        values: &[u8],
        found: &mut [u8],
    ) -> Result<(&[u32], Vec<u8>)> {
        let size = plan.entry_bytes();
        let first = self.seen.len();
        let count = values.len() / size;
        let keys = self.keys.read(2 * first * size..2 * (first + count) * size);

        let choices = request.split_off(4 * count);
        self.seen.extend(request.as_chunks().0.iter().map(|&bytes| u32::from_le_bytes(bytes)));
        let positions = &self.seen[first..];
        if positions.iter().any(|&position| position >= plan.positions()) {
            return Err(net.protocol_violation(
                &[plan.chooser()],
                "it has asked for a position beyond the array",
            ));
        }
        self.shares.mask(positions, found);

        let mut offers = [&*found, values].concat();
        let (reads, writes) = offers.split_at_mut(values.len());
        let each = reads.chunks_mut(size).zip(writes.chunks_mut(size)).zip(keys.chunks(2 * size));
        for (at, ((read, write), pair)) in each.enumerate() {
            let swap = usize::from(bit(&choices, at)) * size;
            xor(read, &pair[swap..][..size]);
            xor(write, &pair[size - swap..][..size]);
        }
        net.send(plan.chooser(), &offers);
        net.flush().map(|()| (positions, choices))
    }
}
