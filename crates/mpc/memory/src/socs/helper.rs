//! The helper's part of the set-up (Figure 2), with seeds in place of random arrays.
//!
//! The chooser only ever uses the XOR of the paper's shelter mask and its transfer key. So the two
//! are sent as one, and the owner needs no mask beside its keys.

use bytemuck::{Pod, Zeroable};
use veilram_channels::Channels;
use veilram_crypto::Entropy;
use veilram_error::Result;
use veilram_kernel::{Isa, Prg};

use super::pads::{ByteStream, Pads, bit, xor};
use super::plan::SocsPlan;
use crate::hooks::Hooks;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct OwnerSeeds {
    /// The seed of the mask that hides the content on its way to the chooser.
    pub cover: u128,
    /// The seed of the owner's share at each position.
    pub shares: u128,
    /// The seed of the two transfer keys of each access.
    pub keys: u128,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct ChooserSeeds {
    /// The seed of the permutation.
    pub order: u128,
    /// The seed of the bits that say which of each access's keys the chooser has.
    pub choices: u128,
}

impl ChooserSeeds {
    /// Returns the position of each entry, and then the shelter position of each access.
    pub fn order(self, net: &mut Channels, plan: SocsPlan) -> Vec<u32> {
        net.while_busy(|| Prg::new(Isa::best(), self.order).permutation(plan.positions()))
    }

    pub fn choices(self, plan: SocsPlan) -> Vec<u8> {
        ByteStream::new(self.choices).read(0..(plan.accesses as usize).div_ceil(8))
    }
}

/// Sends both parties their seeds, and the chooser the masks that turn the owner's covered content
/// into shares at the permuted positions.
pub(super) fn deal(
    net: &mut Channels,
    entropy: &Entropy,
    plan: SocsPlan,
    hooks: &dyn Hooks,
) -> Result<()> {
    let for_owner: OwnerSeeds = bytemuck::pod_read_unaligned(&entropy.bytes::<48>());
    let mut for_chooser: ChooserSeeds = bytemuck::pod_read_unaligned(&entropy.bytes::<32>());
    for_chooser.order = hooks.order_seed(for_chooser.order);
    net.send(plan.owner, &[for_owner]);
    net.send(plan.chooser(), &[for_chooser]);
    net.flush()?;

    let size = plan.entry_bytes();
    let order = for_chooser.order(net, plan);
    let (homes, shelter) = order.split_at(plan.entries());
    let cover = ByteStream::new(for_owner.cover);
    let shares = Pads::new(for_owner.shares, size);
    for chunk in plan.chunks(homes.len()) {
        let mut masks = cover.read(chunk.start * size..chunk.end * size);
        shares.mask(&homes[chunk], &mut masks);
        net.send(plan.chooser(), &masks);
        net.flush()?;
    }
    let keys = ByteStream::new(for_owner.keys);
    let choices = for_chooser.choices(plan);
    for chunk in plan.chunks(shelter.len()) {
        let pairs = keys.read(2 * chunk.start * size..2 * chunk.end * size);
        let mut masks = vec![0; chunk.len() * size];
        shares.mask(&shelter[chunk.clone()], &mut masks);
        for ((mask, pair), access) in masks.chunks_mut(size).zip(pairs.chunks(2 * size)).zip(chunk)
        {
            xor(mask, &pair[usize::from(bit(&choices, access)) * size..][..size]);
        }
        net.send(plan.chooser(), &masks);
        net.flush()?;
    }
    Ok(())
}
