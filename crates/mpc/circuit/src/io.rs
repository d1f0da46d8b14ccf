//! How numbers enter and leave a computation: constants, private inputs, and reveals.

use veilram_error::{Error, Result};

use crate::{Audience, Party, Uint};

impl Party {
    /// Turns a public number into a secret one. It is cut if it does not fit the width.
    pub fn constant(&self, value: u128, width: usize) -> Uint {
        let wire = |bit| if bit < 128 && value >> bit & 1 == 1 { self.one() } else { 0 };
        Uint::from_wires(self, (0..width).map(wire).collect())
    }

    /// Takes in bits of `owner` as one number, lowest first. Of the others' bits only the count
    /// matters.
    pub fn input_bits(&self, owner: usize, bits: &[bool]) -> Result<Uint> {
        self.check_number(owner)?;
        Ok(Uint::from_wires(self, self.with_engine(|engine| engine.input(owner, bits))?))
    }

    /// Takes in bytes of `owner` as one little-endian number. The others' bytes are ignored.
    pub fn input_bytes(&self, owner: usize, bytes: &[u8], length: usize) -> Result<Uint> {
        let bit = |at: usize| bytes.get(at / 8).is_some_and(|byte| byte >> (at % 8) & 1 == 1);
        self.input_bits(owner, &(0..8 * length).map(bit).collect::<Vec<_>>())
    }

    /// Returns a uniform number that nobody knows.
    pub fn random(&self, width: usize) -> Result<Uint> {
        Ok(Uint::from_wires(self, self.with_engine(|engine| engine.random(width))?))
    }

    /// Tells everyone bytes of `owner`, in the clear. The others' bytes are ignored.
    pub fn publish(&self, owner: usize, bytes: &[u8], limit: usize) -> Result<Vec<u8>> {
        self.check_number(owner)?;
        self.with_engine(|engine| {
            let Some(channels) = engine.channels() else { return Ok(bytes.to_vec()) };
            if channels.me() == owner {
                for to in channels.others() {
                    channels.send(to, &[bytes.len() as u64]);
                    channels.send(to, bytes);
                }
                return channels.flush().map(|()| bytes.to_vec());
            }
            match channels.receive_vec::<u64>(owner, 1)?[0] {
                length if length <= limit as u64 => channels.receive_vec(owner, length as usize),
                _ => {
                    Err(channels
                        .protocol_violation(&[owner], "its public input is beyond the limit"))
                }
            }
        })
    }

    /// Takes in numbers of `owner`. Of the others' numbers only the count matters.
    pub fn input(&self, owner: usize, values: &[u128], width: usize) -> Result<Vec<Uint>> {
        if self.is(owner) && values.iter().any(|value| value.unbounded_shr(width as u32) > 0) {
            return Err(Error::invalid(format!("an input does not fit in {width} bits")));
        }
        let bits_of =
            |&value: &u128| (0..width).map(move |bit| value.unbounded_shr(bit as u32) & 1 == 1);
        let all = self.input_bits(owner, &values.iter().flat_map(bits_of).collect::<Vec<_>>())?;
        Ok((0..values.len()).map(|at| all.slice(at * width..(at + 1) * width)).collect())
    }

    /// Opens a number of any width. Returns its bits, lowest first, if this party is in the
    /// audience.
    pub fn reveal_bits(&self, value: &Uint, to: Audience) -> Result<Option<Vec<bool>>> {
        if let Audience::Only(party) = to {
            self.check_number(party)?;
        }
        self.with_engine(|engine| engine.reveal(value.wires(), to))
    }

    /// Opens numbers of at most 128 bits, and returns them if this party is in the audience.
    pub fn reveal_to(&self, values: &[Uint], to: Audience) -> Result<Option<Vec<u128>>> {
        if values.iter().any(|value| value.width() > 128) {
            return Err(Error::invalid("a number of more than 128 bits is revealed as bits"));
        }
        Ok(self.reveal_bits(&Uint::join(self, values), to)?.map(|bits| {
            let mut bits = bits.into_iter();
            let number = |value: &Uint| {
                (0..value.width()).zip(&mut bits).map(|(at, bit)| u128::from(bit) << at).sum()
            };
            values.iter().map(number).collect()
        }))
    }

    /// Shows numbers of at most 128 bits to every party.
    pub fn reveal(&self, values: &[Uint]) -> Result<Vec<u128>> {
        self.reveal_to(values, Audience::All).map(Option::unwrap_or_default)
    }
}
