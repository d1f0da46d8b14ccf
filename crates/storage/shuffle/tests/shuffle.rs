//! The shuffle against a plain sort, and its trace against that of other inputs.

use std::cell::RefCell;
use std::collections::HashMap;

use veilram_crypto::Key;
use veilram_error::{ErrorKind, Result};
use veilram_shuffle::{Piece, Scratch, Shuffle, ShuffleInput, ShufflePlan};

#[derive(Default)]
struct Recording {
    objects: RefCell<HashMap<Piece, Vec<u8>>>,
    trace: RefCell<Vec<(Piece, Option<u64>, usize)>>,
}

impl Scratch for Recording {
    fn put(&self, piece: Piece, bytes: &[u8]) -> Result<()> {
        self.trace.borrow_mut().push((piece, None, bytes.len()));
        self.objects.borrow_mut().insert(piece, bytes.to_vec());
        Ok(())
    }

    fn get(&self, piece: Piece, offset: u64, buffer: &mut [u8]) -> Result<()> {
        self.trace.borrow_mut().push((piece, Some(offset), buffer.len()));
        buffer.copy_from_slice(&self.objects.borrow()[&piece][offset as usize..][..buffer.len()]);
        Ok(())
    }
}

/// Shuffles `fill` records a row, and checks that each arrives once, in its column.
fn run(input: ShuffleInput, column_bits: u32, fill: u64, seed: u8) -> Recording {
    let plan = ShufflePlan::new(input, column_bits);
    let scratch = Recording::default();
    let key = Key::from_bytes([0; 32]);
    let routes = Key::from_bytes([seed; 32]);
    let route = |record: &[u8]| routes.number(&record[..8]);
    let shuffle = Shuffle { plan: &plan, key: &key, scratch: &scratch, route: &route };
    let mut rows = |row: u64, records: &mut Vec<u8>| {
        for number in row * fill..(row + 1) * fill {
            records.extend(number.to_le_bytes().repeat(input.record_size / 8));
        }
        Ok(())
    };
    let mut records = Vec::new();
    let mut arrived = Vec::new();
    for step in 0..plan.steps() {
        shuffle.scatter(step, &mut rows, &mut records).unwrap();
    }
    for column in 0..plan.columns() {
        shuffle.gather(column, &mut rows, &mut records).unwrap();
        for record in records.chunks(input.record_size) {
            assert_eq!(route(record).unbounded_shr(64 - column_bits), column);
            assert_eq!(record, record[..8].repeat(input.record_size / 8));
            arrived.push(u64::from_le_bytes(record[..8].try_into().unwrap()));
        }
    }
    arrived.sort();
    assert_eq!(arrived, (0..input.rows * fill).collect::<Vec<_>>());

    let moved: usize = scratch.trace.borrow().iter().map(|request| request.2).sum();
    let predicted = plan.traffic();
    assert_eq!(predicted.bytes(), moved as u64);
    assert_eq!(predicted.requests, scratch.trace.borrow().len() as u64);
    scratch
}

fn input(record_size: usize, rows: u64, row_records: u64) -> ShuffleInput {
    ShuffleInput { record_size, rows, row_records, records: rows * row_records }
}

#[test]
fn the_trace_depends_on_neither_the_routes_nor_the_count() {
    for (input, column_bits) in [
        (input(8, 1, 5), 0),
        (input(8, 3, 100), 2),
        (input(16, 200, 64), 8),
        (input(8, 2, 64), 5),
        (input(4096, 3, 700), 2),
    ] {
        let full = run(input, column_bits, input.row_records, 1).trace;
        assert_eq!(full, run(input, column_bits, input.row_records, 2).trace);
        assert_eq!(full, run(input, column_bits, 1, 3).trace);
    }
}

#[test]
fn little_memory_takes_more_passes() {
    assert_eq!(ShufflePlan::new(input(16, 16, 65_536), 4).steps(), 16);
    assert!(ShufflePlan::new(input(16, 200, 64), 8).steps() > 400);
}

#[test]
fn an_altered_cell_is_refused_and_so_is_an_overflow() {
    let input = input(8, 4, 1000);
    let key = Key::from_bytes([0; 32]);
    let plan = ShufflePlan::new(input, 2);
    let scratch = run(input, 2, 10, 1);
    let shuffle = Shuffle { plan: &plan, key: &key, scratch: &scratch, route: &|_| 0 };
    shuffle.verify(3).unwrap();
    let (piece, size) = plan.pieces(3).last().unwrap();
    scratch.objects.borrow_mut().get_mut(&piece).unwrap()[size as usize - 20] ^= 1;
    assert_eq!(shuffle.verify(3).unwrap_err().kind(), ErrorKind::Tampered);

    let mut all_to_one_cell = |_, records: &mut Vec<u8>| {
        records.resize(8000, 0);
        Ok(())
    };
    assert!(shuffle.scatter(0, &mut all_to_one_cell, &mut Vec::new()).is_err());
}
