//! A map with secret keys for any engine: GigaDORAM's among three, and otherwise a scan.

use veilram_circuit::{Bit, Party, Uint, Wire};
use veilram_error::Result;

use crate::giga::{GigaMap, MapAccess, MapShape, Usage};
use crate::{Demand, Scheme, Setting, Shape};

/// Up to so many entries, a scan is the faster among three too.
const FEW_ENTRIES: u64 = 128;

/// Values at secret keys. How many there are stays secret.
pub struct Dictionary {
    party: Party,
    shape: MapShape,
    store: Store,
}

enum Store {
    Giga(Box<GigaMap>),
    /// Each slot has a key, whether it is in use, and a value.
    Slots(Vec<Wire>),
}

impl Dictionary {
    fn is_scanned(shape: MapShape, parties: usize) -> bool {
        parties < 3 || shape.capacity <= FEW_ENTRIES
    }

    /// Returns the bytes that each party needs for a full one.
    pub fn memory(shape: MapShape, setting: Setting) -> f64 {
        let rows = Shape { entries: shape.capacity, width: shape.key_bits + 1 + shape.width };
        match Self::is_scanned(shape, setting.parties) {
            true => 5.0 * size_of::<Wire>() as f64 * rows.entries as f64 * rows.width as f64,
            false => Scheme::Giga.estimate(rows, Demand::changes(shape.capacity), setting).memory,
        }
    }

    /// Makes an empty one.
    pub fn new(party: &Party, shape: MapShape) -> Result<Self> {
        shape.check()?;
        let store = match Self::is_scanned(shape, party.parties()) {
            true => {
                Store::Slots(vec![0; shape.capacity as usize * (shape.key_bits + 1 + shape.width)])
            }
            false => Store::Giga(GigaMap::new(party, shape, &[], Usage::default())?.into()),
        };
        Ok(Self { party: party.clone(), shape, store })
    }

    /// Returns whether the key has an entry, and its value or zero.
    pub fn get(&mut self, key: &Uint) -> Result<(Bit, Uint)> {
        let (party, key) = (&self.party, key.resize(self.shape.key_bits));
        match &mut self.store {
            Store::Slots(slots) => Ok(find(party, self.shape, slots, &key).1),
            Store::Giga(map) => {
                let [write, present] = [false; 2].map(|no| party.bit(no));
                Ok(map
                    .batch(&[MapAccess { key, write, present, value: party.constant(0, 1) }])?
                    .remove(0))
            }
        }
    }

    /// Makes an access, and returns what [`Self::get`] would have before it. The bit beside that is set if
    /// the entry found no room. GigaDORAM loses none, and ends the run itself once it finds too many.
    pub fn change(&mut self, access: &MapAccess) -> Result<((Bit, Uint), Bit)> {
        let (party, shape) = (&self.party, self.shape);
        let key = access.key.resize(shape.key_bits);
        let slots = match &mut self.store {
            Store::Slots(slots) => slots,
            Store::Giga(map) => {
                return Ok((
                    map.batch(&[MapAccess { key, ..access.clone() }])?.remove(0),
                    party.bit(false),
                ));
            }
        };
        let (matches, (is_found, old)) = find(party, shape, slots, &key);
        let new =
            Uint::join(party, &[key, access.present.to_uint(), access.value.resize(shape.width)]);
        let used: Vec<_> = slots.chunks(new.width()).map(|slot| slot[shape.key_bits]).collect();
        let first_free = Uint::from_wires(party, party.firsts(&party.not(&used), 1));
        let has_room =
            Bit::from_wire(party, first_free.wires().iter().fold(0, |any, wire| any ^ wire));
        let target =
            access.write.select(&is_found.select(&matches, &first_free), &party.constant(0, 0));
        let changes: Vec<_> =
            slots.iter().zip(new.wires().iter().cycle()).map(|(old, new)| old ^ new).collect();
        slots
            .iter_mut()
            .zip(party.mask(target.wires(), &changes))
            .for_each(|(wire, change)| *wire ^= change);
        let is_lost = &access.write & &access.present & !&is_found & !has_room;
        party.check().map(|()| ((is_found, old), is_lost))
    }
}

/// Returns a bit for each slot that says whether it has the key, and what was found.
fn find(party: &Party, shape: MapShape, slots: &[Wire], key: &Uint) -> (Uint, (Bit, Uint)) {
    let stride = shape.key_bits + 1 + shape.width;
    let matches = party.matches(&[key.wires(), &[party.one()]].concat(), slots, stride);
    let values: Vec<_> =
        slots.chunks(stride).flat_map(|slot| &slot[shape.key_bits + 1..]).copied().collect();
    let mut value = vec![0; shape.width];
    for masked in party.mask(&matches, &values).chunks(shape.width) {
        value.iter_mut().zip(masked).for_each(|(sum, wire)| *sum ^= wire);
    }
    let is_found = Bit::from_wire(party, matches.iter().fold(0, |any, wire| any ^ wire));
    (Uint::from_wires(party, matches), (is_found, Uint::from_wires(party, value)))
}
