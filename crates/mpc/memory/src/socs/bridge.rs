//! Converting between the array's XOR shares and an engine's secret numbers. The owner and the
//! chooser are the engine's parties 0 and 1. If it has three, the last is the helper.

use veilram_circuit::{Party, Uint};
use veilram_crypto::Entropy;
use veilram_error::{Error, Result};
use veilram_rep3::Rep3;
use veilram_yao::Yao;

use super::{HELPER, Pick, Socs};
use crate::packed;

impl Socs {
    /// Does what `access` does, on secret numbers. There is a value for each access, and that of a
    /// read is ignored. It takes no notice of `Party::when`.
    pub fn access_numbers(
        &mut self,
        party: &Party,
        entropy: &Entropy,
        picks: &[Pick],
        values: &[Uint],
    ) -> Result<Vec<Uint>> {
        // A refusal here does not end the computation, as one inside the engine would.
        self.check_room(party.parties(), values.len())?;
        let width = self.plan.shape.width;
        let size = self.plan.entry_bytes();
        let stride = width.div_ceil(64);
        let words = match party.runs_on::<Yao>() {
            true => (values.iter())
                .flat_map(|value| Yao::to_share(&value.wires()[..width.min(value.width())], stride))
                .collect(),
            false => party
                .with(|engine: &mut Rep3| Ok(engine.split(packed::pack(values, width, stride))))?,
        };
        let rows = words.chunks(stride).flat_map(|row| &bytemuck::cast_slice::<_, u8>(row)[..size]);
        let shares: Vec<u8> = rows.copied().collect();
        let found = party.with_engine(|engine| {
            let net = engine.channels().ok_or_else(|| Error::invalid("SOCS-ORAM needs parties"))?;
            self.access(net, entropy, picks, &shares)
        })?;

        let words: Vec<u64> = bytemuck::pod_collect_to_vec(&found);
        let wires = match party.runs_on::<Yao>() {
            true => party.with(|engine: &mut Yao| engine.to_wires(&words, 0..8 * found.len()))?,
            false => {
                debug_assert!(party.me() != HELPER || words.iter().all(|&word| word == 0));
                party.with(|engine: &mut Rep3| engine.reshare(words))?.wires(0..8 * found.len())
            }
        };
        Ok(wires
            .chunks(8 * size)
            .map(|entry| Uint::from_wires(party, entry[..width].to_vec()))
            .collect())
    }
}
