//! Taking in one party's table.

use std::collections::HashMap;

use veilram_error::{Error, Result};
use veilram_input::clean;

use super::kind::{Cell, HASH_BITS, Kind, normal_form};
use super::lazy::Lazy;
use super::table::{Field, Frame, check_names};
use crate::bulk::Bulk;
use crate::column::Column;

/// Turns the cells of one column into the bits by which they are compared.
pub(super) struct Encoder<'a> {
    kind: &'a Kind,
    codes: HashMap<String, u128>,
    salt: [u8; 32],
}

impl<'a> Encoder<'a> {
    pub fn new(bulk: &Bulk, kind: &'a Kind) -> Result<Self> {
        let names = if let Kind::Category(names) = kind { &names[..] } else { &[] };
        let salt = if let Kind::Text { .. } = kind { bulk.salt()? } else { [0; 32] };
        Ok(Self { kind, codes: names.iter().map(|name| clean(name)).zip(0..).collect(), salt })
    }

    /// Returns `None` for a cell that is missing or blank. A text is left in its normal form.
    pub fn encode(&self, cell: &mut Cell) -> Result<Option<u128>, String> {
        if let Cell::Text(text) = cell {
            *text = normal_form(text, matches!(self.kind, Kind::Text { folds_case: true, .. }));
        }
        Ok(Some(match (&*cell, self.kind) {
            (Cell::Missing, _) => return Ok(None),
            (Cell::Text(text), _) if text.is_empty() => return Ok(None),
            (&Cell::Boolean(truth), Kind::Boolean) => truth.into(),
            (&Cell::Number { units, places }, kind) if kind.is_signed() => {
                let [own, bits] = [kind.places().unwrap_or(0), kind.width() as u32];
                let scaled = match 10i128.checked_pow(own.abs_diff(places)) {
                    Some(factor) if places <= own => units.checked_mul(factor),
                    Some(factor) if units % factor == 0 => Some(units / factor),
                    _ => return Err(format!("{cell} has more than {own} decimal places")),
                };
                let fitting = scaled.filter(|units| matches!(units >> (bits - 1), 0 | -1));
                fitting.ok_or_else(|| format!("{cell} does not fit in {bits} bits"))? as u128
            }
            (Cell::Text(name), Kind::Category(_)) => *self
                .codes
                .get(name)
                .ok_or_else(|| format!("{name:?} is not one of the categories"))?,
            (Cell::Text(text), Kind::Text { .. }) => hash(&self.salt, text),
            (_, kind) => return Err(format!("{:?} is not {}", cell.to_string(), kind.noun())),
        }))
    }
}

fn hash(salt: &[u8; 32], text: &str) -> u128 {
    u128::from_le_bytes(blake3::keyed_hash(salt, text.as_bytes()).as_bytes().as_chunks().0[0])
        >> (128 - HASH_BITS)
}

impl Bulk {
    /// Takes in the hashes of so many texts of `owner`. The others' `texts` are ignored.
    pub fn input_hashes(&self, owner: usize, rows: usize, texts: &[String]) -> Result<Column> {
        let salt = self.salt()?;
        let hashes: Vec<_> = texts.iter().map(|text| hash(&salt, text)).collect();
        self.input(owner, rows, HASH_BITS, |row, word| (hashes[row] >> (64 * word)) as u64)
    }
}

impl Frame {
    /// Takes in a table of `owner`, column by column. Its number of rows becomes public. The others'
    /// `columns` are ignored.
    #[doc(hidden)]
    pub fn input(
        bulk: &Bulk,
        owner: usize,
        schema: &[(String, Kind)],
        mut columns: Vec<Vec<Cell>>,
    ) -> Result<Self> {
        check_names(schema.iter().map(|(name, _)| name))?;
        schema.iter().try_for_each(|(_, kind)| kind.check())?;
        let own_rows = columns.first().map_or(0, Vec::len);
        if bulk.party().me() != owner {
            columns = vec![Vec::new(); schema.len()];
        } else if columns.len() != schema.len()
            || columns.iter().any(|column| column.len() != own_rows)
        {
            return Err(Error::invalid(
                "a frame needs equally many cells for each column of its schema",
            ));
        }
        bulk.program().note_public(format!("a frame of party {owner}: {schema:?}").as_bytes());
        bulk.program().confirm()?;
        let rows = bulk.publish_rows(owner, own_rows)?;
        let field = |((name, kind), cells): (&(String, Kind), _)| {
            Ok((name.clone(), input_field(bulk, owner, rows, name, kind, cells)?))
        };
        let columns = schema.iter().zip(columns).map(field).collect::<Result<_>>()?;
        Ok(Self::new(bulk, rows, None, true, columns))
    }
}

fn fault(name: &str, row: usize, why: &str) -> Error {
    Error::invalid(format!("column {name:?}, row {row} (from 0): {why}"))
}

fn input_field(
    bulk: &Bulk,
    owner: usize,
    rows: usize,
    name: &str,
    kind: &Kind,
    mut cells: Vec<Cell>,
) -> Result<Field> {
    let (encoder, width) = (Encoder::new(bulk, kind)?, kind.width());
    let encode = |(row, cell)| encoder.encode(cell).map_err(|why| fault(name, row, &why));
    let codes: Vec<_> = cells.iter_mut().enumerate().map(encode).collect::<Result<_>>()?;
    let shared = bulk.input(owner, rows, width + 1, |row, word| {
        let Some(code) = codes[row] else { return 0 };
        let value = (code & u128::MAX >> (128 - width)).unbounded_shr(64 * word as u32) as u64;
        value | u64::from(word == width / 64) << (width % 64)
    })?;
    let mut field = Field::ready(kind.clone(), shared);
    if let &Kind::Text { length, .. } = kind {
        let (name, texts) = (name.to_owned(), cells.into_iter().map(into_text).collect::<Vec<_>>());
        field.text = Some(Lazy::later(move |bulk| {
            if let Some(row) =
                texts.iter().position(|text| text.len() > length || text.contains('\0'))
            {
                let why = format!("the text has a NUL, or more than its length of {length} bytes");
                return Err(fault(&name, row, &why));
            }
            bulk.input(owner, rows, 8 * length, |row, word| {
                let byte = |at: usize| {
                    length
                        .checked_sub(8 * word + at + 1)
                        .and_then(|at| texts[row].as_bytes().get(at))
                };
                u64::from_le_bytes(std::array::from_fn(|at| byte(at).copied().unwrap_or(0)))
            })
        }));
    }
    Ok(field)
}

fn into_text(cell: Cell) -> String {
    if let Cell::Text(text) = cell { text } else { String::new() }
}
