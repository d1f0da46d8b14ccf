//! The descriptions that the parties compare before they set up a memory.
//!
//! These texts are frozen, since their hashes are sent. They are written out here, so that renaming
//! a type or a field does not keep this release from running with another. The number names the protocol.

use veilram_rep3::Prf;

use super::cleanse::Occupancy;
use super::plan::GigaPlan;
use crate::Shape;

pub(super) fn array_job(
    Shape { entries, width }: Shape,
    occupancy: Occupancy,
    plan: GigaPlan,
) -> String {
    let occupancy = match occupancy {
        Occupancy::Full => "Full",
        Occupancy::Live => "Live",
        Occupancy::Present => "Present",
    };
    format!("giga 2: {entries} entries of {width} bits, {occupancy}, {}", describe(plan))
}

pub(super) fn map_job(
    entries: usize,
    capacity: u64,
    key_bits: usize,
    width: usize,
    plan: GigaPlan,
) -> String {
    format!(
        "giga map 2: {entries} of \
         MapShape {{ capacity: {capacity}, key_bits: {key_bits}, width: {width} }}, {}",
        describe(plan)
    )
}

fn describe(plan: GigaPlan) -> String {
    let GigaPlan { prf, cache, levels, amplification, batch, garbled_batch } = plan;
    let prf = match prf {
        Prf::LowMc => "LowMc",
        Prf::Aes => "Aes",
    };
    format!(
        "Plan {{ prf: {prf}, cache: {cache}, levels: {levels}, amplification: {amplification}, \
         batch: {batch}, garbled_batch: {garbled_batch} }}"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memories_are_described_in_fixed_words() {
        let plan = GigaPlan {
            prf: Prf::LowMc,
            cache: 16,
            levels: 3,
            amplification: 4,
            batch: 2,
            garbled_batch: 1,
        };
        let text = "Plan { prf: LowMc, cache: 16, levels: 3, amplification: 4, batch: 2, \
                    garbled_batch: 1 }";
        assert_eq!(
            array_job(Shape { entries: 5, width: 7 }, Occupancy::Live, plan),
            format!("giga 2: 5 entries of 7 bits, Live, {text}")
        );
        assert_eq!(
            map_job(1, 5, 9, 7, plan),
            format!("giga map 2: 1 of MapShape {{ capacity: 5, key_bits: 9, width: 7 }}, {text}")
        );
    }
}
