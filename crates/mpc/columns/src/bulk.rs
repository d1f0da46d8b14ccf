//! One party's handle for work on columns, and how columns enter and leave a computation.

use std::sync::{Arc, OnceLock};

use veilram_circuit::{Audience, Party, Uint, UserProgram, Value, Wire};
use veilram_error::{Error, Result};
use veilram_kernel::Isa;
use veilram_memory::Setting;
use veilram_rep3::{Rep3, Replicated};
use veilram_system::machine::check_memory;
use veilram_yao::Yao;

use crate::bits::{self, words_for};
use crate::column::{Column, Plane, bits_for};
use crate::hooks::{Hooks, Sound};
use crate::transpose::{to_planes, to_rows};

/// The most rows that a party may bring in.
pub const MAX_ROWS: usize = 1 << 26;
/// Work on fewer bits is not checked against the free memory, since asking costs more than it.
const FEW_BITS: usize = 1 << 26;

/// Computes on columns, between two parties or three. Its calls are not added to the program's hash.
#[derive(Clone)]
pub struct Bulk {
    program: UserProgram,
    pub(crate) setting: Setting,
    pub(crate) isa: Isa,
    pub(crate) hooks: &'static dyn Hooks,
    salt: Arc<OnceLock<[u8; 32]>>,
}

impl Bulk {
    /// Makes the handle for a program.
    pub fn new(program: &UserProgram) -> Result<Self> {
        let setting = Setting::of(program.party())?;
        Ok(Self {
            program: program.clone(),
            setting,
            isa: Isa::best(),
            hooks: &Sound,
            salt: Arc::default(),
        })
    }

    /// Returns the program.
    pub fn program(&self) -> &UserProgram {
        &self.program
    }

    pub(crate) fn party(&self) -> &Party {
        self.program.party()
    }

    /// Returns how many shares of a plane this party holds.
    pub(crate) fn share_count(&self) -> usize {
        self.setting.parties - 1
    }

    /// Returns a value that stands for the result of the step that was noted last.
    pub(crate) fn token(&self) -> Value {
        self.program.value(self.party().constant(0, 0))
    }

    /// Refuses work that needs memory for so many copies of such a column.
    pub(crate) fn check_room(&self, rows: usize, width: usize, copies: usize) -> Result<()> {
        match rows.saturating_mul(width) {
            ..FEW_BITS => Ok(()),
            bits => check_memory(bits as f64 / 8.0 * (self.share_count() * copies) as f64),
        }
    }

    /// Makes a column from a function that gives all planes of one share.
    pub(crate) fn assemble(
        &self,
        rows: usize,
        mut planes: impl FnMut(usize) -> Vec<Vec<u64>>,
    ) -> Column {
        let first = planes(0);
        let mut second = if self.share_count() == 2 { planes(1) } else { Vec::new() }.into_iter();
        let planes =
            first.into_iter().map(|own| Arc::new([own, second.next().unwrap_or_default()]));
        Column { rows, planes: planes.collect() }
    }

    /// Returns one share of each row, in whole words.
    pub(crate) fn share_rows(&self, column: &Column, share: usize) -> Vec<u64> {
        let planes: Vec<_> = column.planes.iter().map(|plane| &plane[share][..]).collect();
        to_rows(self.isa, if share < self.share_count() { column.rows } else { 0 }, &planes)
    }

    /// Returns a plane that has the bit of this wire in every row.
    pub(crate) fn plane_of(&self, wire: Wire, rows: usize) -> Plane {
        let length = |share| if share < self.share_count() { words_for(rows) } else { 0 };
        Arc::new([0, 1].map(|share| vec![(wire as u64 >> share & 1).wrapping_neg(); length(share)]))
    }

    /// Returns so many copies of a number.
    pub fn broadcast(&self, number: &Uint, rows: usize) -> Column {
        let planes = [0, 1, 2, 3].map(|_| OnceLock::new());
        let plane = |&wire: &Wire| {
            planes[wire as usize & 3].get_or_init(|| self.plane_of(wire, rows)).clone()
        };
        Column { rows, planes: number.wires().iter().map(plane).collect() }
    }

    /// Returns so many copies of a public number.
    pub fn constant(&self, value: u128, rows: usize, width: usize) -> Column {
        self.broadcast(&self.party().constant(value, width), rows)
    }

    /// Cuts each number to `width` bits, or extends it with zeros.
    pub fn resize(&self, column: &Column, width: usize) -> Column {
        let zeros = self.constant(0, column.rows, width.saturating_sub(column.width()));
        Column::join([column, &zeros]).bits(0..width)
    }

    /// Returns the numbers from 0 up to `rows`.
    pub fn positions(&self, rows: usize) -> Column {
        self.assemble(rows, |share| {
            let one = (self.party().one() as u64 >> share & 1).wrapping_neg();
            to_planes(self.isa, rows, bits_for(rows.saturating_sub(1)), |row, _| row as u64 & one)
        })
    }

    /// Makes a column of single numbers, cut or extended to `width`.
    pub fn column_of(&self, numbers: &[Uint], width: usize) -> Column {
        self.assemble(numbers.len(), |share| {
            to_planes(self.isa, numbers.len(), width, |row, word| {
                let wires = numbers[row].wires().iter().skip(64 * word).take(64);
                wires.rev().fold(0, |word, &wire| word << 1 | wire as u64 >> share & 1)
            })
        })
    }

    /// Returns the rows as single numbers.
    pub fn numbers_of(&self, column: &Column) -> Result<Vec<Uint>> {
        let (rows, width) = (column.rows, column.width());
        UserProgram::check_room(rows.saturating_mul(width + 4))?;
        let [own, next] = [0, 1].map(|share| {
            let mut words = Vec::new();
            for (row, more) in
                self.share_rows(column, share).chunks(words_for(width).max(1)).enumerate()
            {
                bits::append(&mut words, row * width, more, width);
            }
            words
        });
        let wires = match self.setting.parties {
            2 => self.party().with(|engine: &mut Yao| engine.to_wires(&own, 0..rows * width))?,
            _ => Replicated { own, next }.wires(0..rows * width),
        };
        let number = |row| Uint::from_wires(self.party(), wires[row * width..][..width].to_vec());
        Ok((0..rows).map(number).collect())
    }

    /// Tells everyone how many rows `owner` has.
    pub fn publish_rows(&self, owner: usize, own: usize) -> Result<usize> {
        let told = self.party().publish(owner, &(own as u64).to_le_bytes(), 8)?;
        let rows =
            told.try_into().map(u64::from_le_bytes).ok().filter(|&rows| rows <= MAX_ROWS as u64);
        Ok(rows.ok_or_else(|| Error::invalid("a vector or a frame has at most 2^26 rows"))?
            as usize)
    }

    /// Takes in numbers of `owner`. `word` is called only there, with a row and the number of one of its
    /// words. Bits past the width are ignored.
    pub fn input(
        &self,
        owner: usize,
        rows: usize,
        width: usize,
        word: impl Fn(usize, usize) -> u64,
    ) -> Result<Column> {
        self.check_room(rows, width, 4)?;
        let is_owner = self.party().me() == owner;
        let own = to_planes(self.isa, if is_owner { rows } else { 0 }, width, word);
        let length = words_for(rows);
        let shares = match self.setting.parties {
            // The other party's share is zero. What it later sees of this one is always masked.
            2 if is_owner => return Ok(self.assemble(rows, |_| own.clone())),
            2 => return Ok(self.constant(0, rows, width)),
            _ => self.party().with(|engine: &mut Rep3| {
                engine.input_words(owner, &own.concat(), width * length)
            })?,
        };
        Ok(self.assemble(rows, |share| {
            let words = [&shares.own, &shares.next][share];
            (0..width).map(|plane| words[plane * length..][..length].to_vec()).collect()
        }))
    }

    /// Opens the planes, one after the other. The caller has confirmed that all took the same steps.
    pub(crate) fn open_planes(&self, column: &Column, to: Audience) -> Result<Option<Vec<u64>>> {
        let [mut own, next] = [0, 1].map(|share| {
            let mut words = Vec::new();
            for plane in &column.planes {
                words.extend_from_slice(&plane[share]);
                // The rubbish past the last row may be made of secrets.
                bits::clear_tail(&mut words, column.rows);
            }
            words
        });
        match self.setting.parties {
            2 => {
                self.party().with(|engine: &mut Yao| {
                    engine.open(&mut own, to).and_then(|()| engine.net().flush())
                })?;
                Ok(to.includes(self.party().me()).then_some(own))
            }
            _ => {
                self.party().with(|engine: &mut Rep3| engine.open_to(&Replicated { own, next }, to))
            }
        }
    }

    pub(crate) fn open_rows(&self, column: &Column, to: Audience) -> Result<Option<Vec<u64>>> {
        Ok(self.open_planes(column, to)?.map(|words| {
            let planes: Vec<_> = words.chunks(words_for(column.rows).max(1)).collect();
            to_rows(self.isa, column.rows, &planes)
        }))
    }

    /// Shows the audience each row in whole words, but only if all parties have taken the same steps.
    pub fn reveal(&self, column: &Column, to: Audience) -> Result<Option<Vec<u64>>> {
        self.program.reveal(&[], to)?;
        self.open_rows(column, to)
    }

    /// Returns the public key under which this run hashes texts. Nobody could choose a text for it.
    pub(crate) fn salt(&self) -> Result<[u8; 32]> {
        if let Some(salt) = self.salt.get() {
            return Ok(*salt);
        }
        let halves = self.party().reveal(&self.party().random(256)?.words(128))?;
        let bytes: Vec<_> = halves.iter().flat_map(|half| half.to_le_bytes()).collect();
        Ok(*self.salt.get_or_init(|| blake3::hash(&bytes).into()))
    }
}
